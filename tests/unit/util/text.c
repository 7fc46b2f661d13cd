/* Buffers, dates, escaping and paths as text. */
#include "unit.h"
#include "util/arena.h"
#include "util/date.h"
#include "util/escape.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

TEST(a_buffer_refuses_what_would_pass_its_limit)
{
    BUFFER(buffer, 8);

    buffer_format(&buffer, "%d", 12345678);
    assert_false(buffer.full);
    buffer_add_string(&buffer, "9");
    assert_true(buffer.full);
    buffer_consume(&buffer, 5);
    assert_string_equal(buffer_string(&buffer), "678");
}

TEST(a_file_is_read_whole_whatever_size_it_claims)
{
    int fd = memfd_create("file", 0);

    assert_int_equal(write(fd, "12345678", 8), 8);
    for (size_t claimed = 0; claimed <= 10; claimed++) {
        BUFFER(roomy, 100);
        BUFFER(tight, 7);
        lseek(fd, 0, SEEK_SET);
        assert_int_equal(buffer_read_file(&roomy, fd, claimed), 0);
        assert_string_equal(buffer_string(&roomy), "12345678");
        lseek(fd, 0, SEEK_SET);
        assert_int_equal(buffer_read_file(&tight, fd, claimed), -1);
        assert_int_equal(errno, EFBIG);
    }
    close(fd);
}

TEST(dates_agree_with_the_c_library)
{
    for (time_t time = 0; time < INT32_MAX - 86400; time += 86399) {
        char expected[32];
        strftime(expected, sizeof expected, "%FT%T", gmtime(&time));
        const struct date date = date_in_utc(time);
        assert_string_equal(date.text, expected);
    }
}

TEST(escaping_keeps_text_and_defuses_the_rest)
{
    static const char *const cases[][2] = {
        {"plain caf\xc3\xa9 \xf0\x9f\x99\x82", "plain caf\xc3\xa9 \xf0\x9f\x99\x82"},
        {"\x1b[2J\r\n\x7f", "\\x1b[2J\\x0d\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},
        {"\xe2\x80\x8f", "\\xe2\\x80\\x8f"},
        {"\xff \xc0\xaf \xed\xa0\x80 \xe2\x82", "\\xff \\xc0\\xaf \\xed\\xa0\\x80 \\xe2\\x82"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        BUFFER(out, 100);
        escape_into(&out, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(buffer_string(&out), cases[i][1]);
    }
}

TEST(any_two_bytes_make_a_json_string)
{
    for (unsigned pair = 0x101; pair <= 0xffff; pair++) {
        json_t *string = escape_json((char[]){(char)(pair >> 8), (char)pair, 0});
        assert_non_null(string);
        json_decref(string);
    }
}

TEST(paths_are_cleaned_and_compared_by_component)
{
    assert_string_equal(path_clean("//a/./b/../c//"), "/a/c");
    assert_string_equal(path_clean("/../.."), "/");
    assert_string_equal(path_under("/a/b/c", "/a"), "b/c");
    assert_string_equal(path_under("/a", "/"), "a");
    assert_string_equal(path_under("/a", "/a"), "");
    assert_null(path_under("/ab", "/a"));
    assert_true(path_compare("/a", "/a/z") < 0);
    assert_true(path_compare("/a/z", "/a b") < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_refuses_what_would_pass_its_limit),
        cmocka_unit_test(a_file_is_read_whole_whatever_size_it_claims),
        cmocka_unit_test(dates_agree_with_the_c_library),
        cmocka_unit_test(escaping_keeps_text_and_defuses_the_rest),
        cmocka_unit_test(any_two_bytes_make_a_json_string),
        cmocka_unit_test(paths_are_cleaned_and_compared_by_component),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
