/* Each test is a process that sets entries and is killed. An entry writes its letter to a pipe. */
#include "util/cleanup.h"

#include "unit.h"
#include "util/fd.h"

#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int report;

static void write_letter(void *letter)
{
    fd_write_all(report, letter, 1);
}

static void set(enum cleanup_kind kind, const char *letter, bool goes_with_step)
{
    cleanup_set(kind, &(struct cleanup_entry){write_letter, .context = (void *)letter,
                                              .fds = {report}, .goes_with_step = goes_with_step});
}

static void assert_letters(void (*owner)(void), const char *expected)
{
    BUFFER(letters, 100);
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    report = ends[1];
    pid_t child = fork();
    if (child == 0) {
        owner();
        raise(SIGKILL);
    }
    close(report);
    assert_int_equal(buffer_read(&letters, ends[0]), 0);
    close(ends[0]);
    waitpid(child, NULL, 0);
    assert_string_equal(buffer_string(&letters), expected);
}

static void change_the_list(void)
{
    set(CLEANUP_CGROUP, "c", false);
    set(CLEANUP_TERMINAL, "x", false);
    set(CLEANUP_UNDO, "x", false);
    set(CLEANUP_TERMINAL, "t", false);
    cleanup_withdraw(CLEANUP_UNDO);
}

TEST(what_is_left_runs_once_and_in_order)
{
    assert_letters(change_the_list, "tc");
}

static void fork_a_child_with_a_list(void)
{
    set(CLEANUP_CGROUP, "p", false);
    pid_t child = fork();
    if (child == 0) {
        cleanup_withdraw(CLEANUP_CGROUP);
        set(CLEANUP_UNDO, "x", false);
        cleanup_withdraw(CLEANUP_UNDO);
        cleanup_reap();
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

TEST(a_child_neither_runs_nor_changes_its_parents_list)
{
    assert_letters(fork_a_child_with_a_list, "p");
}

static void hand_a_step_over(void)
{
    set(CLEANUP_UNDO, "u", true);
    set(CLEANUP_TERMINAL, "t", false);
    if (fork() == 0) {
        cleanup_take_over();
        _exit(0);
    }
    cleanup_hand_over();
    cleanup_withdraw(CLEANUP_TERMINAL);
}

TEST(a_child_takes_over_only_what_goes_with_the_step)
{
    assert_letters(hand_a_step_over, "u");
}

static void outlive_the_owner(void)
{
    const pid_t owner = getpid(), sandbox = fork();

    if (sandbox == 0) {
        while (getppid() == owner)
            usleep(1000);
        usleep(20000); /* for a helper that does not wait to go first */
        write_letter((char[]){"s"});
        _exit(0);
    }
    cleanup_set(CLEANUP_GUARDS,
                &(struct cleanup_entry){write_letter, .context = (char[]){"g"}, .fds = {report},
                                        .sandbox = (int)syscall(SYS_pidfd_open, sandbox, 0)});
}

TEST(an_entry_waits_for_its_sandbox)
{
    assert_letters(outlive_the_owner, "sg");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_left_runs_once_and_in_order),
        cmocka_unit_test(a_child_neither_runs_nor_changes_its_parents_list),
        cmocka_unit_test(a_child_takes_over_only_what_goes_with_the_step),
        cmocka_unit_test(an_entry_waits_for_its_sandbox),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
