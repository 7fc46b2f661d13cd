/* A new key must be given a meaning under gVisor. */
#include "unit.h"

#include "backend/features.h"

TEST(every_key_is_honoured_or_refused_under_gvisor)
{
    for (const struct key *key = keys; key < keys + key_count; key++)
        if (!features_know_key(key))
            fail_msg("src/backend/features.c says nothing of the key %s", key->name);
    assert_false(features_know_key(&(struct key){.name = "new-key"}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_is_honoured_or_refused_under_gvisor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
