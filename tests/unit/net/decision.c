#include "policy.h"
#include "unit.h"

#include <string.h>

static struct target target_of(const char *text)
{
    struct target target;
    struct error error;

    assert_int_equal(target_parse(text, strlen(text), 443, &target, &error), 0);
    return target;
}

/*
 * Decides as the dialer does. In `rules`, "!" marks a deny. `resolved` is what a name resolves to,
 * with "=" in front if this machine has that address.
 */
static struct verdict decide(const char *rules, const char *host, const char *resolved)
{
    struct policy policy = {0};
    struct target target = target_of(host);
    struct destination destination = {target.address, resolved && *resolved == '='};
    struct error error;

    for (char *rest = arena_string(rules), *word; (word = strsep(&rest, " ")) && *word;) {
        struct host_rule rule = {.allow = *word != '!', .origin = {"p.ini", 7, false}};
        word += !rule.allow;
        assert_int_equal(host_pattern_parse(word, strlen(word), &rule.pattern, &error), 0);
        list_push(&policy.hosts, rule);
    }
    if (*target.name) {
        struct verdict verdict = policy_decide_network(&policy, &target, NULL);
        if (!verdict.allowed)
            return verdict;
        destination.address =
            target_of(resolved ? resolved + destination.is_own : "203.0.113.9").address;
    }
    return policy_decide_network(&policy, &target, &destination);
}

#define ALLOWS(...) assert_true(decide(__VA_ARGS__).allowed)
#define DENIES(...) assert_false(decide(__VA_ARGS__).allowed)

/* Refused, and allowed once the flag that the refusal names is added. */
static void expect_cure(const char *rules, const char *host, const char *resolved)
{
    struct verdict verdict = decide(rules, host, resolved);

    if (verdict.allowed || strncmp(verdict.fix, "--allow ", 8) != 0 ||
        !decide(arena_format("%s %s", verdict.fix + 8, rules), host, resolved).allowed)
        fail_msg("%s (%s) under \"%s\": allowed %d, fix \"%s\"\n", host, resolved ? resolved : "",
                 rules, verdict.allowed, verdict.fix);
}

TEST(no_rule_means_no_network)
{
    expect_cure("", "a.test", NULL);
    expect_cure("", "a.test:22", NULL);
    expect_cure("", "203.0.113.9:80", NULL);
    expect_cure("", "[2001:db8::1]:22", NULL);
    expect_cure("", "localhost:8080", NULL);
}

TEST(a_name_matches_whole_and_a_wildcard_only_subdomains)
{
    ALLOWS("a.test", "A.test.", NULL);
    DENIES("a.test", "www.a.test", NULL);
    DENIES("a.test", "a.test.b.test", NULL);
    DENIES("a.test", "203.0.113.9", NULL);
    ALLOWS("*.a.test", "x.y.a.test", NULL);
    DENIES("*.a.test", "a.test", NULL);
    DENIES("*.a.test", "xa.test", NULL);
}

TEST(no_port_is_the_web_to_allow_and_every_port_to_deny)
{
    ALLOWS("a.test", "a.test:80", NULL);
    DENIES("a.test", "a.test:22", NULL);
    DENIES("a.test:22", "a.test:443", NULL);
    ALLOWS("*:*", "a.test:22", NULL);
    DENIES("*:* !a.test", "a.test:22", NULL);
    ALLOWS("*:* !a.test:443", "a.test:22", NULL);
}

TEST(deny_beats_allow_in_any_order_and_names_its_line)
{
    struct verdict verdict = decide("a.test !203.0.113.0/24", "a.test", NULL);

    assert_false(verdict.allowed);
    assert_string_equal(verdict.why, "by deny = 203.0.113.0/24 at p.ini:7");
    assert_string_equal(verdict.fix, "");
    DENIES("!*.a.test x.a.test", "x.a.test", NULL);
    DENIES("10.0.0.1 !*", "10.0.0.1", NULL);
    ALLOWS("*", "[64:ff9b::203.0.113.9]", NULL);
    DENIES("* !203.0.113.9", "[64:ff9b::203.0.113.9]", NULL);
}

TEST(an_address_rule_lists_no_name_and_keeps_to_its_family)
{
    ALLOWS("203.0.113.0/25", "203.0.113.127", NULL);
    DENIES("203.0.113.0/25", "203.0.113.128", NULL);
    DENIES("203.0.113.0/25", "a.test", NULL);
    DENIES("[::]/0", "203.0.113.9", NULL);
    DENIES("0.0.0.0/0", "[2001:db8::1]", NULL);
}

TEST(guarded_addresses_need_an_address_rule_of_their_own)
{
    static const char *const guarded[] = {
        "127.0.0.1",
        "127.255.0.9",
        "0.0.0.0",
        "169.254.1.1",
        "169.254.169.254",
        "100.100.100.200",
        "168.63.129.16",
        "224.0.0.1",
        "255.255.255.255",
        "[::]",
        "[::1]",
        "[fe80::1]",
        "[ff02::1]",
        "[fd00:ec2::254]",
        "[fd20:ce::254]",
        "[::127.0.0.1]",
        "[64:ff9b::169.254.169.254]",
        "[2002:7f00:1::]",
        "[::ffff:0:127.0.0.1]",
    };
    const char *wide = "a.test * 0.0.0.0/0 [::]/0";

    for (size_t i = 0; i < COUNT(guarded); i++) {
        expect_cure(wide, guarded[i], NULL);
        expect_cure(wide, "a.test", guarded[i]);
    }
    expect_cure(wide, "a.test", "=203.0.113.9");
    expect_cure("10.0.0.0/8", "10.0.0.1", "=");
    expect_cure("169.254.0.0/16", "169.254.169.254", NULL);
    ALLOWS("169.254.0.0/16", "169.254.1.1", NULL);
    ALLOWS("127.0.0.0/8", "127.0.0.2", "=");
    DENIES("127.0.0.1:80", "127.0.0.1:81", "=");
}

TEST(private_ranges_pass_for_an_exact_name_and_never_through_a_wildcard)
{
    static const char *const private[] = {
        "10.1.2.3",    "172.16.0.1",  "172.31.255.255",      "192.168.0.1",      "100.64.0.1",
        "198.18.0.1",  "[fd12::1]",   "[64:ff9b::10.0.0.1]", "[2002:c0a8:1::1]", "192.0.0.8",
        "192.88.99.2", "240.0.0.1",   "[64:ff9b:1:1::1]",    "[100::1]",         "[100:0:0:1::1]",
        "[2001::1]",   "[2001:2::1]", "[2001:10::1]",        "[2001:1ff::1]",    "[5f00::1]",
    };

    for (size_t i = 0; i < COUNT(private); i++) {
        ALLOWS("x.a.test", "x.a.test", private[i]);
        ALLOWS("* 0.0.0.0/0 [::]/0", "x.a.test", private[i]);
        expect_cure("* *.a.test", "x.a.test", private[i]);
        expect_cure("*", private[i], NULL);
    }
}

TEST(documentation_ranges_and_the_neighbours_of_private_ones_are_public)
{
    static const char *const public[] = {
        "192.0.2.1",       "198.51.100.1",  "203.0.113.1",  "172.32.0.0",   "172.15.255.255",
        "100.128.0.0",     "[2001:db8::1]", "[3fff::1]",    "[2001:1::1]",  "[2001:3::1]",
        "[2001:4:112::1]", "[2001:20::1]",  "[2001:3f::1]", "[2001:200::1]"};

    for (size_t i = 0; i < COUNT(public); i++) {
        ALLOWS("*", public[i], NULL);
        ALLOWS("*", "a.test", public[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_rule_means_no_network),
        cmocka_unit_test(a_name_matches_whole_and_a_wildcard_only_subdomains),
        cmocka_unit_test(no_port_is_the_web_to_allow_and_every_port_to_deny),
        cmocka_unit_test(deny_beats_allow_in_any_order_and_names_its_line),
        cmocka_unit_test(an_address_rule_lists_no_name_and_keeps_to_its_family),
        cmocka_unit_test(guarded_addresses_need_an_address_rule_of_their_own),
        cmocka_unit_test(private_ranges_pass_for_an_exact_name_and_never_through_a_wildcard),
        cmocka_unit_test(documentation_ranges_and_the_neighbours_of_private_ones_are_public),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
