/* From a profile's text to its rules, with no file. */
#include "policy/describe.h"
#include "policy/load.h"
#include "unit.h"

#include <stdlib.h>
#include <string.h>

#define WORKSPACE "/no/w[1]"

struct example {
    const char *text, *expected;
};

static struct profile_review review;

/* The first problem, or else each setting beyond the default, as "key=value|". */
static const char *read_bytes(const char *bytes, size_t length)
{
    struct source source = {.label = "p", .bytes = bytes, .length = length};
    const char *all = "";

    profile_review(&source, WORKSPACE, SOURCE_BUILTIN, &review);
    if (review.problems.count)
        return review.problems.items[0];
    descriptions settings = describe_policy(&review.policy);
    list_each (setting, &settings)
        if (!setting->origin.is_default)
            all = arena_format("%s%s=%s|", all, setting->key->name, setting->value);
    return all;
}

static const char *read_text(const char *text)
{
    return read_bytes(text, strlen(text));
}

static const char *read_under(const char *section, const char *line)
{
    return read_text(arena_format("[%s]\n%s", section, line));
}

static const struct path_rule *last_path(void)
{
    return &review.policy.paths.items[review.policy.paths.count - 1];
}

TEST(untidy_spellings_read_as_the_clean_one)
{
    static const char *const texts[] = {
        "[limits]\nopen-files = 64\n",
        "[limits]\nopen-files=64",
        "\ufeff[limits]\r\nopen-files = 64\r\n",
        "[limits]\ropen-files = 64\r",
        "  [ LIMITS ]  # c\n\n\tOpen_Files : 64\t; c\n",
        "; c\n# open-files = 1\n[limits];c\nopen-files: \"64\" # it's \"c\n",
        "[limits]\n\u00a0open-files\u00a0=\u00a064\u00a0# c\n",
        "[limits]\nopen-files = 1\n[env]\n[limits]\nopen-files = '64'\u200b\n",
    };
    static const char little[] =
        "\xff\xfe[\0e\0n\0v\0]\0\r\0\n\0s\0e\0t\0=\0A\0=\0\xe9\0\x3d\xd8\0\xde";
    static const char big[] = "\xfe\xff\0[\0e\0n\0v\0]\0\n\0s\0e\0t\0=\0A\0=\0\xe9\xd8\x3d\xde\0";

    for (size_t i = 0; i < COUNT(texts); i++)
        assert_string_equal(read_text(texts[i]), "open-files=64|");
    assert_string_equal(read_bytes(little, sizeof little - 1), "set=A=\u00e9\U0001f600|");
    assert_string_equal(read_bytes(big, sizeof big - 1), "set=A=\u00e9\U0001f600|");
}

static const struct example paths[] = {
    {"read = a b", "read=" WORKSPACE "/a b|"},
    {"read = ./a//b/./../c/", "read=" WORKSPACE "/a/b/../c|"},
    {"read = .", "read=" WORKSPACE "|"},
    {"read = /", "read=/|"},
    {"read = /a#b;c # d", "read=/a#b;c|"},
    {"read = \"/a, # b \" # c", "read=/a, # b |"},
    {"read = /Bob's files # it's c", "read=/Bob's files|"},
    {"read = /My\\ Files\\ ", "read=/My Files |"},
    {"read = '/$a\\b'", "read=/$a\\b|"},
    {"read = \"/\\$a\\\"\"", "read=/$a\"|"},
    {"read = /a$/$1", "read=/a$/$1|"},
    {"read = ~", "read=/home/u|"},
    {"read = ? \"~/a b\"", "read=/home/u/a b|"},
    {"read = ~root/a", "read=/root/a|"},
    {"read = $HOME/a/${ODD}b", "read=/home/u/a/~* #$x -> yb|"},
    {"read = $ODD", "read=" WORKSPACE "/~* #$x -> y|"},
    {"read = ?$UNSET/a", ""},
    {"read = ?$EMPTY/", ""},
    {"read = /caf\xe9", "read=/caf\xe9|"},
    {"hide = /a/**/?.[ch]", "hide=/a/**/?.[ch]|"},
    {"hide = /a\\*", "hide=/a*|"},
    {"bind = ~/m->/m/../n/", "bind=/home/u/m -> /n|"},
    {"bind = \"/a b -> /c\"", "bind=/a b -> /c|"},
    {"bind_write = /a->b -> \"/c -> d\"", "bind-write=/a->b -> /c -> d|"},
    {"bind = /$ODD -> ~/m", "bind=/~* #$x -> y -> /home/u/m|"},
};

static const struct example variables[] = {
    {"pass = A,B  C_*, ", "pass=A|pass=B|pass=C_*|"},
    {"drop = \"A, B\", 'C'", "drop=A|drop=B|drop=C|"},
    {"set = A=", "set=A=|"},
    {"set: A = b", "set=A=b|"},
    {"set = A=1, B=2 C=3", "set=A=1|set=B=2|set=C=3|"},
    {"set = A=hello, big world # c", "set=A=hello, big world|"},
    {"set = A=-Xmx1g -Dx=y", "set=A=-Xmx1g -Dx=y|"},
    {"set = A=\" b=1,c=2 # d\"", "set=A= b=1,c=2 # d|"},
    {"set = \"A=b c\"", "set=A=b c|"},
    {"set = A=~/bin:$HOME$EMPTY", "set=A=/home/u/bin:/home/u|"},
    {"set = A='$HOME'", "set=A=$HOME|"},
    {"set = A=\\~/a\\d", "set=A=~/a\\d|"},
};

/* Each example must also survive being printed by `policy show` and read again. */
static void check_examples(const char *section, const struct example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *printed = "";
        assert_string_equal(read_under(section, examples[i].text), examples[i].expected);
        descriptions settings = describe_policy(&review.policy);
        list_each (setting, &settings)
            if (!setting->origin.is_default)
                printed = arena_format("%s%s = %s\n", printed, setting->key->name, setting->typed);
        assert_string_equal(read_under(section, printed), examples[i].expected);
    }
}

TEST(paths_expand_and_unquote)
{
    check_examples("files", paths, COUNT(paths));
}

TEST(variables_split_only_before_a_name)
{
    check_examples("env", variables, COUNT(variables));
}

TEST(only_typed_wildcards_make_a_glob)
{
    read_under("files", "hide = src/*/$ODD/");
    assert_string_equal(last_path()->path, WORKSPACE "/src");
    assert_string_equal(last_path()->glob, "*/~\\* #$x -> y");
    read_under("files", "guard = \"*.pem\"");
    assert_string_equal(last_path()->path, WORKSPACE);
    assert_string_equal(last_path()->glob, "*.pem");
    read_under("files", "hide = /*");
    assert_string_equal(last_path()->path, "/");
    read_under("files", "hide = $ODD");
    assert_null(last_path()->glob);
    read_under("files", "read = *.txt");
    assert_null(last_path()->glob);
}

TEST(a_mistake_gets_its_line_and_the_cure)
{
    static const struct example mistakes[] = {
        {"[netwrok]", "p:1: unknown section [netwrok] (did you mean [network]?)"},
        {"[environment]", "did you mean [env]?"},
        {"[secret A]", "p:1: the secret A has no host"},
        {"[vault]", "the sections are [files] [network]"},
        {"[files", "closing ]"},
        {"[files] read = /a", "a line of its own"},
        {"\r\n\r\nallow = a.com", "p:3: 'allow' belongs under [network]"},
        {"[files]\ninclude = a", "at the top"},
        {"[files]\nraed = /a", "p:2: unknown key 'raed' (did you mean read?)"},
        {"[files]\ntimeout = 5", "did you mean time, under [limits]?"},
        {"[files]\nworkspace-mode = read", "did you mean workspace?"},
        {"[env]\nEDITOR = vi", "set = EDITOR=VALUE"},
        {"[files]\nread /a", "write read = /a"},
        {"[files]\nhide == .env", "a single ="},
        {"[files]\n= a", "no key"},
        {"[network]\nallow = a.com,\n  b.com", "repeat its key"},
        {"[network]\nallow = a.com \\", "repeat the key"},
        {"[network]\nallow = , # c", "empty"},
        {"[network]\nallow = https://a.com/b", "p:2: "},
        {"[files]\nwrite = \"\"", "empty"},
        {"[files]\nwrite = ?", "path is missing"},
        {"[files]\nwrite = $EMPTY/", "$EMPTY is not set"},
        {"[files]\nhide = ${UNSET}/a", "${UNSET} is not set"},
        {"[files]\nread = ${A:-/b}", "cannot expand"},
        {"[files]\nread = $(pwd)", "cannot expand"},
        {"[files]\nread = ~no-such-user/a", "no user"},
        {"[files]\nhide = \"a", "closing quote"},
        {"[files]\nhide = \u201c.env\u201d", "curly quotes"},
        {"[files]\nhide = keys\\id.pem", "backslash"},
        {"[files]\nhide = .env, .envrc", "one path a line"},
        {"[files]\nhide = *.{pem,key}", "braces"},
        {"[files]\nhide = */../a", "after a wildcard"},
        {"[files]\nread = /a -> /b", "only bind"},
        {"[files]\nbind = /a:/b", "FROM -> TO"},
        {"[files]\nbind = /a -> /b -> /c", "two arrows"},
        {"[files]\nbind = /a -> /b/..", "over /"},
        {"[files]\nworkspace = readonly", "did you mean read?"},
        {"[env]\npass = A=1", "use set"},
        {"[env]\npass = $A", "leave out the $"},
        {"[env]\nset = A", "NAME=VALUE"},
        {"[env]\nset = GODEBUG=a=1,b=2", "in quotes"},
        {"[process]\ndeny-syscall = ptarce", "did you mean ptrace?"},
        {"[files]\nhide = [\".env\"]", "one path a line"},
        {"[files]\nhide = !.env.example", "does not negate"},
        {"[files]\nhide = \".env\"# keys", "a comment begins"},
        {"[files]\nhide = .env;", "a comment begins"},
        {"include = ?local", "cannot be optional"},
        {"reset = maybe", "not one of no, yes"},
        {"include = ./a.ini", "cannot include"},
    };

    for (size_t i = 0; i < COUNT(mistakes); i++) {
        const char *message = read_text(mistakes[i].text);
        if (!review.problems.count || !strstr(message, mistakes[i].expected))
            fail_msg("'%s' gave '%s'", mistakes[i].text, message);
    }
    assert_non_null(strstr(read_bytes("\n# a\0\n", 6), "p:2: a NUL byte"));
    /* UTF-16 that ends in half a character, and with half of a surrogate pair. */
    assert_non_null(strstr(read_bytes("\xff\xfe\n\0#\0a", 7), "p:2: a NUL byte"));
    assert_non_null(strstr(read_bytes("\xff\xfe\n\0#\0\0\xde\n\0", 10), "p:2: a NUL byte"));
}

TEST(the_tail_of_a_long_comment_is_not_a_key)
{
    assert_string_equal(read_text(arena_format("[files]\n#%100000s\n", "write = /")), "");
}

TEST(every_built_in_profile_is_valid)
{
    for (size_t i = 0; i < builtin_profile_count; i++) {
        const char *message = read_bytes(builtin_profiles[i].text, builtin_profiles[i].length);
        if (review.problems.count)
            fail_msg("%s: %s", builtin_profiles[i].name, message);
    }
    assert_true(builtin_profile_count > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untidy_spellings_read_as_the_clean_one),
        cmocka_unit_test(paths_expand_and_unquote),
        cmocka_unit_test(variables_split_only_before_a_name),
        cmocka_unit_test(only_typed_wildcards_make_a_glob),
        cmocka_unit_test(a_mistake_gets_its_line_and_the_cure),
        cmocka_unit_test(the_tail_of_a_long_comment_is_not_a_key),
        cmocka_unit_test(every_built_in_profile_is_valid),
    };

    setenv("HOME", "/home/u", 1);
    setenv("ODD", "~* #$x -> y", 1);
    setenv("EMPTY", "", 1);
    unsetenv("UNSET");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
