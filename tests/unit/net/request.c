/* Request rules and secrets, from a profile's text to the verdict. Nothing here is dialled. */
#include "net/dial/approval.h"
#include "policy/load.h"
#include "unit.h"

#include <string.h>

static struct profile_review review;
static struct request_verdict verdict;

static struct policy *load(const char *text)
{
    struct source source = {.label = "p", .bytes = text, .length = strlen(text)};

    profile_review(&source, "/no/work", SOURCE_BUILTIN, &review);
    if (review.problems.count)
        fail_msg("%s", review.problems.items[0]);
    return &review.policy;
}

static void add(const char *key, const char *value)
{
    struct setting setting = {.key = key_named(key), .typed = value, .origin.file = "--flag"};
    struct error error;

    if (setting_apply(&setting, "/", &review.policy, &error) < 0)
        fail_msg("%s: %s", value, error.text);
}

static void only(const char *rule)
{
    load("");
    add("request", rule);
}

static const struct target *at(const char *host)
{
    static struct target target;
    struct error error;

    assert_int_equal(target_parse(host, strlen(host), 443, &target, &error), 0);
    return &target;
}

static bool connects(const char *host)
{
    return policy_decide_network(&review.policy, at(host), NULL).allowed;
}

static bool sends(const char *method, const char *host, const char *path)
{
    struct request request = {method, strlen(method), true, at(host), path, strlen(path)};

    verdict = policy_decide_request(&review.policy, &request);
    return verdict.allowed;
}

TEST(patterns_match_by_meaning)
{
    static const struct {
        const char *pattern, *path;
        bool matches;
    } cases[] = {
        {"/", "/", true},
        {"/", "/a", false},
        {"/a", "/a/", false},
        {"/a", "/A", false},
        {"/a/*", "/a/", true},
        {"/a/*", "/a/b/c", true},
        {"/a/*", "/a", false},
        {"/a/*", "/ab", false},
        {"/*/x", "/a/x", true},
        {"/*/x", "/a/b/x", false},
        {"/*/x", "/a?/x", false},
        {"/a/*/x", "/a//x", false},
        {"/**/x", "/a/b/x", true},
        {"/**.tgz", "/a/b.tgz", true},
        {"/**.tgz", "/a?.tgz", false},
        {"/a", "/%61", true},
        {"/%61", "/a", true},
        {"/@a", "/%40a", true},
        {"/\xc3\xa9", "/%c3%A9", true},
        {"/*20", "/a%20", false},
        {"/%2a", "/*", true},
        {"/%2a", "/b", false},
        {"/*", "/100%25", true},
        {"/a/*", "/a/./b", true},
        {"/a/*", "/a//b", true},
        {"/a/*", "/a/b/../c", true},
        {"/a/*", "/a/../b", false},
        {"/a/*", "/a/..", false},
        {"/a/*", "/a/..?x", false},
        {"/a/*", "/b/../a/c", false},
        {"/*", "/compare/a...b/.git/..c", true},
        {"/*", "/@s%2fn", false},
        {"/@*%2f*", "/@s%2Fn", true},
        {"/@*%2f*", "/@s/n", false},
        {"/@*%2f*", "/@s%2fn%2fm", false},
        {"/*/x", "/a%3f/x", false},
        {"/a", "/a?b=../%2e;c=100%", true},
        {"/a?", "/a", true},
        {"/a?", "/a?b", false},
        {"/a?s=up", "/a?s=%75p", true},
        {"/a?s=up", "/a", false},
        {"/a?s=up", "/a?s%3dup", false},
        {"/a?s=up", "/a?s=up&s=down", false},
        {"/a?s=*", "/a?s=x/y", true},
        {"/a?s=*", "/a?s=x&t", false},
        {"/a?s=*", "/a?s=x;t", false},
        {"/a?s=**", "/a?s=x&t", true},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        only(arena_format("GET https://a.test%s", cases[i].pattern));
        if (sends("GET", "a.test", cases[i].path) != cases[i].matches)
            fail_msg("%s against %s: %s", cases[i].path, cases[i].pattern, verdict.why);
    }
}

TEST(an_ambiguous_path_is_refused_under_the_widest_rule_and_only_where_there_are_rules)
{
    static const char *const paths[] = {
        "",           "*",        "http://b.test/", "/%2e%2e/a",   "/a/.%2E/b",  "/a\\b",
        "/a%5cb",     "/a/..;/b", "/a%3bb",         "/%252e",      "/%25%32%66", "/%25u002e",
        "/a%00",      "/a?b=%00", "/a%0d%0a",       "/a b",        "/a#b",       "/%",
        "/%4",        "/%zz",     "/%c0%ae",        "/%e0%80%ae",  "/../a",      "/a//../b",
        "/a/..%20/b", "/a%2f..",  "/a/..%2fb",      "/a%2f..%2fb", "/a/..%3f",
    };

    only("* https://a.test/*");
    add("request", "* https://a.test/**%2f*");
    assert_true(sends("GET", "a.test", "/a%2fb"));
    for (size_t i = 0; i < COUNT(paths); i++) {
        if (sends("GET", "a.test", paths[i]) || !strstr(verdict.why, "ambiguous") || *verdict.fix)
            fail_msg("%s: %s", paths[i], verdict.why);
        assert_true(sends("GET", "b.test", paths[i]));
    }
    struct request with_nul = {"GET", 3, true, at("a.test"), "/a\0b", 4};
    assert_false(policy_decide_request(&review.policy, &with_nul).allowed);
}

TEST(a_long_path_is_matched_or_refused_and_never_cut)
{
    char *path = memset(arena_alloc(2 * URL_PATH_SIZE), 'a', 2 * URL_PATH_SIZE - 1);

    *path = '/';
    only("GET https://a.test/**a**a**a**a**a**a**a**a**a**a**a**a**a");
    assert_false(sends("GET", "a.test", path));
    path[URL_PATH_SIZE - 10] = '\0';
    assert_true(sends("GET", "a.test", path));
    path[URL_PATH_SIZE - 11] = 'b';
    assert_false(sends("GET", "a.test", path));
    assert_string_equal(verdict.fix, "");
}

TEST(method_scheme_and_port_must_all_match)
{
    only("get, HEAD https://a.test/*");
    add("request", "* http://a.test:8080/*");
    assert_true(sends("HEAD", "A.test.", "/"));
    assert_false(sends("POST", "a.test", "/"));
    assert_false(sends("get", "a.test", "/"));
    assert_false(sends("GET", "a.test:8443", "/"));
    assert_false(sends("GET", "a.test:8080", "/"));
    struct request plain = {"BREW", 4, false, at("a.test:8080"), "/", 1};
    assert_true(policy_decide_request(&review.policy, &plain).allowed);
}

TEST(the_rule_that_a_refusal_names_lifts_it_and_leaves_out_the_query)
{
    static const char *const paths[] = {"/x?token=t", "/@s%2fn", "/it's*", "/\xff\"$x"};

    for (size_t i = 0; i < COUNT(paths); i++) {
        only("GET https://a.test:8443/a");
        assert_false(sends("PUT", "a.test:8443", paths[i]));
        assert_null(strstr(arena_format("%s%s", verdict.what, verdict.fix), "token"));
        const char *rule = strchr(verdict.fix, '\'') + 1;
        add("request", arena_slice(rule, strcspn(rule, "'")));
        assert_true(sends("PUT", "a.test:8443", paths[i]));
        assert_false(sends("PUT", "a.test:8443", "/it's-another"));
    }
}

TEST(a_host_with_rules_is_held_on_every_port_and_deny_still_wins)
{
    load("[network]\nallow = a.test:*, *:*");
    assert_true(connects("a.test:22"));
    assert_false(policy_has_request_rules(&review.policy, at("a.test")));
    add("request", "GET https://a.test/*");
    assert_false(connects("a.test:22") || connects("a.test:80"));
    assert_false(approval_decide(&review.policy, at("a.test:22"), NULL).allowed);
    assert_true(connects("a.test") && connects("b.a.test:22"));
    assert_true(policy_has_request_rules(&review.policy, at("a.test:22")));
    add("deny", "a.test");
    assert_false(connects("a.test"));
}

TEST(an_address_with_rules_is_not_reached_by_a_name_or_another_spelling)
{
    load("[network]\nallow = *");
    struct destination destination = {at("192.0.2.7")->address, false};
    assert_true(policy_decide_network(&review.policy, at("a.test"), &destination).allowed);
    add("request", "GET https://192.0.2.7/a");
    assert_false(policy_decide_network(&review.policy, at("a.test"), &destination).allowed);
    assert_true(sends("GET", "192.0.2.7", "/a"));
    assert_false(sends("GET", "[::ffff:192.0.2.7]", "/b") ||
                 sends("GET", "[64:ff9b::192.0.2.7]", "/b"));
}

TEST(a_reset_takes_the_grant_and_leaves_the_limit)
{
    only("GET,POST https://a.test/a");
    assert_true(connects("a.test"));
    policy_reset(&review.policy);
    assert_false(connects("a.test"));
    add("allow", "a.test");
    assert_true(connects("a.test") && sends("POST", "a.test", "/a"));
    assert_false(sends("GET", "a.test", "/b"));

    add("request", "GET https://*.test/*");
    for (int resets = 0; resets < 2; resets++) {
        assert_true(sends("GET", "a.test", "/b"));
        assert_false(sends("POST", "a.test", "/a"));
        policy_reset(&review.policy);
    }
}

TEST(github_readonly_lets_git_fetch_and_not_push)
{
    load("include = github-readonly");
    assert_true(sends("GET", "github.com", "/o/r.git/info/refs?service=git-upload-pack"));
    assert_true(sends("POST", "github.com", "/o/r.git/git-upload-pack"));
    assert_false(sends("POST", "github.com", "/o/r.git/git-receive-pack"));
    assert_false(sends("POST", "github.com", "/o/r.git/git-receive-pack?/git-upload-pack"));
    assert_false(sends("POST", "github.com", "/o/r/create/main/git-upload-pack"));
    assert_false(sends("POST", "api.github.com", "/graphql"));
    assert_false(connects("github.com:22") || connects("uploads.github.com"));
}

TEST(a_secret_serves_its_own_hosts_and_its_variable_never_passes)
{
    struct policy *policy =
        load("[env]\npass = REAL, T, *\n[network]\nallow = other.test\n"
             "[secret T]\nfrom = env REAL\nhost = a.test, *.b.test:8443, 192.0.2.7\nexpires = 15m");
    const struct secret *secret = &policy->secrets.items[0];
    static const char *const own[] = {"a.test", "x.b.test:8443", "192.0.2.7"};
    static const char *const others[] = {"other.test",  "a.test:8443",  "x.a.test",
                                         "b.test:8443", "xb.test:8443", "[64:ff9b::192.0.2.7]"};

    for (size_t i = 0; i < COUNT(own); i++)
        assert_true(policy_secret_serves(secret, at(own[i])));
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(policy_secret_serves(secret, at(others[i])));
    assert_int_equal(secret->expires, 15 * 60 * 1000);
    assert_true(connects("a.test") && policy_passes_variable(policy, "OTHER"));
    assert_false(policy_passes_variable(policy, "REAL") || policy_passes_variable(policy, "T"));

    policy_reset(policy);
    add("pass", "*");
    assert_int_equal(policy->secrets.count, 0);
    assert_false(connects("a.test") || policy_passes_variable(policy, "REAL"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_by_meaning),
        cmocka_unit_test(
            an_ambiguous_path_is_refused_under_the_widest_rule_and_only_where_there_are_rules),
        cmocka_unit_test(a_long_path_is_matched_or_refused_and_never_cut),
        cmocka_unit_test(method_scheme_and_port_must_all_match),
        cmocka_unit_test(the_rule_that_a_refusal_names_lifts_it_and_leaves_out_the_query),
        cmocka_unit_test(a_host_with_rules_is_held_on_every_port_and_deny_still_wins),
        cmocka_unit_test(an_address_with_rules_is_not_reached_by_a_name_or_another_spelling),
        cmocka_unit_test(a_reset_takes_the_grant_and_leaves_the_limit),
        cmocka_unit_test(github_readonly_lets_git_fetch_and_not_push),
        cmocka_unit_test(a_secret_serves_its_own_hosts_and_its_variable_never_passes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
