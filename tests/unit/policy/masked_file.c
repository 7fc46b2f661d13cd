/* What a masked file shows. */
#include "secret/masked_file.h"
#include "unit.h"

#include <string.h>

static void check(const char *name, const char *text, const char *expected)
{
    struct placeholder swap = {"TOKEN", "sbx_42"};
    BUFFER(view, 1 << 16);

    mask_text(name, text, strlen(text), &(placeholder_list){&swap, 1, 1}, &view);
    assert_string_equal(buffer_string(&view), expected);
}

TEST(dotenv_keeps_names_quotes_and_lines)
{
    check(".env",
          "\xef\xbb\xbf"
          "A=secret\r\n\r\n export B = 'secret' # secret\r\nC=\nD=\"\"",
          "\xef\xbb\xbf"
          "A=masked\r\n\r\n export B = 'masked' # masked\r\nC=\nD=\"\"");
    check(".env", "A=\"one\\\"\nB=two\"\nC=`three\nD=four`\n", "A=\"masked\"\n\nC=`masked`\n\n");
    check(".env", "A='it'\\''s\nB=two'\nC=three\\\nD=four\n", "A='masked'\n\nC=masked\n\n");
    check(".env", "A=\"never closed\nB=two\n", "A=\"masked\"\n\n");
    check(".env", "A=#secret\nB=12345\nC=TRUE\n", "A=masked\nB=0\nC=false\n");
}

TEST(comments_keep_their_place_and_a_name)
{
    check(".env", "# A=\"secret\n# c2VjcmV0MTI=\"\n", "# A=masked\n# masked\n");
    check(".env", "#A=secret\n## export B=\"secret\"\n# secret: for tests\n#\n",
          "#A=masked\n## export B=masked\n# masked\n#\n");
}

TEST(what_is_not_understood_is_masked)
{
    check(".env", "user:password\nhttps://u:p@host/?a=b\nc2VjcmV0MQ==\nc2VjcmV0MTI=\n",
          "# masked\n# masked\n# masked\n# masked\n");
    check(".env", "KEY=-----BEGIN KEY-----\nabc=\n-----END KEY-----\nB=secret\n",
          "KEY=masked\n# masked\n# masked\nB=masked\n");
    check(".netrc", "machine example.org\n  password secret\n", "# masked\n\n");
    check("config", "[url \"https://secret@host\"]\n", "[masked-0]\n");
    check("a.json", "{\"https://u:secret@host\": \"secret\"}", "{\"masked\": \"masked\"}");
}

TEST(binary_files_show_nothing)
{
    BUFFER(view, 100);

    mask_text(".env", "ABC=def\0ghi", 11, &(placeholder_list){0}, &view);
    assert_string_equal(view.data, "# masked\n");
}

TEST(nested_formats_keep_their_shape)
{
    check("a.json", "[{\"a\": [\"secret\", -1.5, null]}, \"secret\"] // secret\n",
          "[{\"a\": [\"masked\", 0, null]}, \"masked\"] // masked\n");
    check("a.yml", "a: &secret\n  - b: >\n      c: secret\n    d: [secret]\n  - secret\n",
          "a: \n  - b: masked\n\n    d: [masked]\n  - masked\n");
    check("a.toml", "[[a.b]]\nc = '''\nd = secret'''\n\"e f\" = {g = 'secret'}\n",
          "[[a.b]]\nc = 'masked'\n\n\"e f\" = {g = 'masked'}\n");
}

TEST(a_secret_shows_its_placeholder)
{
    check(".env", "TOKEN=secret\nTOKEN2=secret\n#TOKEN=secret\n",
          "TOKEN=sbx_42\nTOKEN2=masked\n#TOKEN=masked\n");
    check("a.json", "{\"TOKEN\": 1}", "{\"TOKEN\": \"sbx_42\"}");
}

TEST(short_values_get_a_short_filler)
{
    check(".env", "A=bc\n", "A=x\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dotenv_keeps_names_quotes_and_lines),
        cmocka_unit_test(comments_keep_their_place_and_a_name),
        cmocka_unit_test(what_is_not_understood_is_masked),
        cmocka_unit_test(binary_files_show_nothing),
        cmocka_unit_test(nested_formats_keep_their_shape),
        cmocka_unit_test(a_secret_shows_its_placeholder),
        cmocka_unit_test(short_values_get_a_short_filler),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
