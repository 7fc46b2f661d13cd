/* A step's network rules as bytes, and their way into a box. Nothing here is dialled. */
#include "net/rules.h"
#include "net/dial/egress.h"
#include "policy/load.h"
#include "unit.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static struct policy allowing(const char *const *hosts)
{
    struct policy policy = {.names_network = true};
    struct error error;

    for (; *hosts; hosts++) {
        struct host_rule rule = {.allow = true, .origin = {.file = "p.ini", .line = 7}};
        assert_int_equal(host_pattern_parse(*hosts, strlen(*hosts), &rule.pattern, &error), 0);
        list_push(&policy.hosts, rule);
    }
    return policy;
}
#define ALLOWING(...) allowing((const char *[]){__VA_ARGS__, NULL})

static struct network_rules *unpack(const char *bytes, size_t length)
{
    struct network_update update;
    struct error error;

    if (network_update_read(bytes, length, &update, &error) < 0)
        return NULL;
    return network_rules_unpack(&update, &error);
}

TEST(rules_arrive_as_they_were_and_a_part_of_them_is_refused)
{
    struct policy policy = ALLOWING("a.test", "*.b.test:*", "*", "localhost:5432", "127.0.0.1:80",
                                    "[2001:db8::]/32", "192.0.2.0/24:22");
    BUFFER(packed, NETWORK_RULES_MAX);

    policy.hosts.items[1].allow = false;
    policy.upstream = "";
    policy.limits[LIMIT_DOWNLOAD].value = UINT64_MAX;
    list_push(&policy.published, (struct port_rule){8080, 80, {.file = "--publish"}});
    setenv("NO_PROXY", "c.test", 1);
    network_rules_pack(&policy, &packed);
    unsetenv("NO_PROXY");

    struct network_rules *rules = unpack(packed.data, packed.length);
    assert_non_null(rules);
    assert_int_equal(rules->policy.hosts.count, policy.hosts.count);
    for (size_t i = 0; i < policy.hosts.count; i++) {
        const struct host_rule *rule = &rules->policy.hosts.items[i];
        assert_int_equal(rule->allow, policy.hosts.items[i].allow);
        assert_memory_equal(&rule->pattern, &policy.hosts.items[i].pattern, sizeof rule->pattern);
        assert_string_equal(origin_text(&rule->origin), "p.ini:7");
    }
    assert_int_equal(network_digest(&rules->policy), network_digest(&policy));
    assert_string_equal(network_rules_variable(rules, NO_PROXY, &(const char *){0}), "c.test");
    network_rules_free(rules);

    for (size_t length = 0; length < packed.length; length++)
        assert_null(unpack(packed.data, length));
    packed.data[0]++;
    assert_null(unpack(packed.data, packed.length));
}

static struct egress *open_box(const struct policy *policy)
{
    static struct loop loop;
    static struct denials denials;
    struct error error;

    assert_int_equal(loop_open(&loop, &error), 0);
    struct egress *egress = egress_open(&loop, policy, NULL, &denials, &error);
    assert_non_null(egress);
    return egress;
}

/* Returns the first host that the box then allows. */
static const char *join(struct egress *egress, const struct policy *policy)
{
    BUFFER(packed, NETWORK_RULES_MAX);
    struct error error;

    network_rules_pack(policy, &packed);
    assert_int_equal(egress_change(egress, packed.data, packed.length, &error), 0);
    return egress_policy(egress)->hosts.items[0].pattern.name;
}

TEST(a_step_replaces_the_rules_if_it_names_some_or_the_ambient_ones_have_changed)
{
    struct policy first = ALLOWING("a.test"), named = ALLOWING("b.test"),
                  plain = ALLOWING("c.test");
    struct egress *egress = open_box(&first);

    plain.names_network = false;
    assert_string_equal(join(egress, &plain), "a.test");
    assert_string_equal(join(egress, &named), "b.test");
    named.implicit_network = ++plain.implicit_network;
    assert_string_equal(join(egress, &plain), "c.test");
    assert_string_equal(join(egress, &named), "b.test");
    assert_string_equal(join(egress, &plain), "b.test");
}

TEST(memory_does_not_grow_with_the_number_of_changes)
{
    struct policy policies[] = {ALLOWING("a.test"), ALLOWING("b.test", "c.test")};
    struct egress *egress = open_box(&policies[0]);
    size_t settled = 0;

    policies[1].limits[LIMIT_UPLOAD].value = 1000;
    for (size_t i = 0; i <= 4000; i++) {
        join(egress, &policies[i % 2]);
        if (i == 100)
            settled = mallinfo2().uordblks;
    }
    /* The sanitizer's heap does not show here. It looks for leaks itself, at the end. */
    assert_in_range(mallinfo2().uordblks, 0, settled + 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_arrive_as_they_were_and_a_part_of_them_is_refused),
        cmocka_unit_test(
            a_step_replaces_the_rules_if_it_names_some_or_the_ambient_ones_have_changed),
        cmocka_unit_test(memory_does_not_grow_with_the_number_of_changes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
