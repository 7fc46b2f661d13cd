/* The audit log's budgets, at volumes that a real step needs seconds to reach. */
#include "unit.h"

#include "audit/verify.h"
#include "util/path.h"
#include "util/tree.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

static struct {
    unsigned routine, denied, held, dropped;
} seen;

static void count(struct chain_walk *walk, const struct log_lines *line)
{
    (void)walk;
    seen.routine += strcmp(line->event, "write") == 0;
    seen.denied += strcmp(line->event, "denied") == 0;
    seen.held += strcmp(line->event, "held") == 0;
    seen.dropped += strcmp(line->event, "dropped") == 0;
}

TEST(a_flood_of_routine_events_is_bounded_and_pushes_out_no_denial)
{
    char folder[] = "/tmp/sbx-budgets-XXXXXX";
    struct chain_walk walk = {.visit = count};
    struct error error;
    LOG_FILES(log);

    assert_non_null(mkdtemp(folder));
    setenv("XDG_STATE_HOME", folder, 1);
    const char *path = path_join(folder, "log");
    audit_open(path, "step");
    for (int i = 0; i < 5000; i++)
        audit_event(AUDIT_ROUTINE, "write", json_pack("{ss}", "path", arena_format("%04000d", i)));
    audit_event(AUDIT_DENIAL, "denied", NULL);
    audit_event(AUDIT_HELD, "held", NULL);
    int problem = audit_flush();
    int fault = log_files_open(path, &log, &error) ?: verify_log(&log, &walk, &error);
    tree_remove(AT_FDCWD, folder);

    assert_int_equal(problem, 0);
    assert_int_equal(fault, 0);
    assert_in_range(log.files[0].size, 7 << 20, 9 << 20);
    assert_in_range(seen.routine, 1000, 2500);
    assert_true(seen.denied == 1 && seen.held == 1 && seen.dropped == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_routine_events_is_bounded_and_pushes_out_no_denial),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
