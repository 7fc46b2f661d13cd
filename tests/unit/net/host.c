#include "net/parse/host.h"
#include "unit.h"
#include "util/arena.h"

#include <arpa/inet.h>
#include <string.h>

/* The canonical spelling, or the error. */
static const char *as_target(const char *text)
{
    static struct error result;
    struct target target;

    if (target_parse(text, strlen(text), 0, &target, &result) == 0)
        target_format(&target, result.text);
    return result.text;
}

static const char *as_pattern(const char *text)
{
    static struct error result;
    struct host_pattern pattern;

    if (host_pattern_parse(text, strlen(text), &pattern, &result) == 0)
        host_pattern_format(&pattern, result.text);
    return result.text;
}

static void expect_refusal(const char *text, const char *result, const char *part)
{
    if (strncmp(result, "bad host", 8) != 0 || !strstr(result, part))
        fail_msg("%s gave \"%s\", not an error with \"%s\"\n", text, result, part);
}

TEST(every_spelling_of_an_address_reads_the_same)
{
    static const char *const spellings[] = {
        "127.0.0.1",
        "127.1",
        "127.0.1",
        "2130706433",
        "0x7f000001",
        "0X7F.1",
        "0177.0.0.01",
        "017700000001",
        "127.0.0.1.",
        "[::ffff:127.0.0.1]",
        "[0:0:0:0:0:FFFF:7f00:1]",
        "LocalHost.",
    };

    for (size_t i = 0; i < COUNT(spellings); i++)
        assert_string_equal(as_target(arena_format("%s:80", spellings[i])), "127.0.0.1:80");
}

TEST(nothing_that_libc_reads_as_an_address_passes_as_a_name)
{
    uint64_t seed = 1;
    unsigned addresses = 0;

    for (int round = 0; round < 200000; round++) {
        char text[12] = "";
        struct in_addr expected;
        struct target target;
        struct error error;
        for (int i = 0; i <= round % 11; i++) {
            seed = seed * 6364136223846793005U + 1442695040888963407U;
            text[i] = "0012789fxX..."[(seed >> 33) % 13];
        }
        if (!inet_aton(text, &expected))
            continue;
        addresses++;
        assert_int_equal(target_parse(text, strlen(text), 80, &target, &error), 0);
        assert_string_equal(target.name, "");
        assert_memory_equal(target.address.bytes + 12, &expected, 4);
    }
    assert_true(addresses > 10000);
}

TEST(a_target_with_odd_bytes_or_parts_is_refused)
{
    static const char *const cases[][2] = {
        {"example.com", "port"},          {"example.com:", "port"},
        {"example.com:0", "port"},        {"example.com:65536", "port"},
        {"example.com:+80", "port"},      {":80", "missing"},
        {"a..b:80", "two dots"},          {"a.b..:80", "two dots"},
        {"a@b:80", "only letters"},       {"a%2eb:80", "only letters"},
        {"a\\b:80", "only letters"},      {"1.2.3.256:80", "number"},
        {"1.2.3.4.5:80", "number"},       {"08.1:80", "number"},
        {"4294967296:80", "number"},      {"example.0x1:80", "number"},
        {"[fe80::1%lo]:80", "zone"},      {"[::1]x:80", "brackets"},
        {"[1.2.3.4]:80", "brackets"},     {"::1:80", "brackets"},
        {"*.example.com:80", "wildcard"},
    };
    struct target target;
    struct error error;

    for (size_t i = 0; i < COUNT(cases); i++)
        expect_refusal(cases[i][0], as_target(cases[i][0]), cases[i][1]);
    assert_int_equal(target_parse("a.test\0.b.test", 14, 80, &target, &error), -1);
    assert_int_equal(target_parse("[::1\0]", 6, 80, &target, &error), -1);
}

TEST(names_are_held_to_the_lengths_of_dns)
{
    const char *longest = arena_format("%063d.%063d.%063d.a%060d:65535", 0, 0, 0, 0);

    assert_string_equal(as_target(longest), longest);
    expect_refusal("254", as_target(arena_format("a.%063d.%063d.%063d.a%059d:1", 0, 0, 0, 0)),
                   "253");
    expect_refusal("64", as_target(arena_format("%064d.test:80", 0)), "63");
}

TEST(rules_read_as_people_write_them)
{
    static const char *const cases[][2] = {
        {"Example.COM.", "example.com"},
        {"*.Example.com:*", "*.example.com:*"},
        {"*", "*"},
        {"*:22", "*:22"},
        {"my_db:5432", "my_db:5432"},
        {"HTTPS://example.com/", "example.com"},
        {"http://example.com:8080", "example.com:8080"},
        {"example.com/", "example.com"},
        {"10.0.0.0/8:5432", "10.0.0.0/8:5432"},
        {"192.0.2.1/32", "192.0.2.1"},
        {"0.0.0.0/0", "0.0.0.0/0"},
        {"[2001:DB8:0::1]:443", "[2001:db8::1]:443"},
        {"[fd00::/8]:*", "[fd00::]/8:*"},
        {"[::ffff:10.0.0.0]/104", "10.0.0.0/8"},
        {"xn--bcher-kva.example", "xn--bcher-kva.example"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_string_equal(as_pattern(cases[i][0]), cases[i][1]);
        assert_string_equal(as_pattern(cases[i][1]), cases[i][1]);
    }
}

TEST(a_bad_rule_is_told_its_cure)
{
    static const char *const cases[][2] = {
        {"", "missing"},
        {"b\xc3\xbc"
         "cher.example",
         "punycode"},
        {".example.com", "*.example.com"},
        {"api.*.com", "*.example.com"},
        {"*example.com", "*.example.com"},
        {"https://example.com/a/b", "`request`"},
        {"example.com:443/a", "`request`"},
        {"https://192.0.2.0/24", "`request`"},
        {"ssh://example.com", "HOST:PORT"},
        {"2001:db8::1", "brackets"},
        {"192.168.1.5/24", "192.168.1.0/24"},
        {"10.0.0.0/33", "0 to 32"},
        {"10/8", "four parts"},
        {"*.10.0.0.1", "block"},
        {"8080", "example.com:8080"},
        {"example.com:80-90", "* for any"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        expect_refusal(cases[i][0], as_pattern(cases[i][0]), cases[i][1]);
    expect_refusal("a URL", as_pattern("https://me:hunter2@example.com"), "user name");
    assert_null(strstr(as_pattern("https://me:hunter2@example.com"), "hunter2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_an_address_reads_the_same),
        cmocka_unit_test(nothing_that_libc_reads_as_an_address_passes_as_a_name),
        cmocka_unit_test(a_target_with_odd_bytes_or_parts_is_refused),
        cmocka_unit_test(names_are_held_to_the_lengths_of_dns),
        cmocka_unit_test(rules_read_as_people_write_them),
        cmocka_unit_test(a_bad_rule_is_told_its_cure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
