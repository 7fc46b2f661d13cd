#include "net/dial/approval.h"
#include "unit.h"

#include <string.h>

static struct target target_of(const char *text)
{
    struct target target;
    struct error error;

    assert_int_equal(target_parse(text, strlen(text), 443, &target, &error), 0);
    return target;
}

static bool approved_name_reaches(const struct policy *policy, const char *address)
{
    struct target target = target_of("a.test");

    return approval_decide(policy, &target,
                           &(struct destination){target_of(address).address, false})
        .allowed;
}

static void a_yes_opens_no_guarded_address(void **state)
{
    const struct policy none = {0};

    (void)state;
    assert_true(approved_name_reaches(&none, "198.51.100.7"));
    assert_true(approved_name_reaches(&none, "10.0.0.7"));
    assert_false(approved_name_reaches(&none, "127.0.0.1"));
    assert_false(approved_name_reaches(&none, "169.254.169.254"));
    assert_false(approved_name_reaches(&none, "[fe80::1]"));
}

static void a_denied_block_beats_a_yes(void **state)
{
    struct host_rule rule = {.allow = false};
    struct policy policy = {0};
    struct error error;

    (void)state;
    assert_int_equal(host_pattern_parse("10.0.0.0/8", 10, &rule.pattern, &error), 0);
    list_push(&policy.hosts, rule);
    assert_true(approved_name_reaches(&policy, "198.51.100.7"));
    assert_false(approved_name_reaches(&policy, "10.0.0.7"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_yes_opens_no_guarded_address),
        cmocka_unit_test(a_denied_block_beats_a_yes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
