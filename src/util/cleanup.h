/*
 * The cleanup helper, `sbx-cleanup`: one child process that tidies up if this process dies, also by
 * SIGKILL. It holds a list with at most one entry of each kind. The kernel tells it of its parent's
 * death (PR_SET_PDEATHSIG), and it then runs the entries that are left, in the order of their
 * kinds. A process that ends normally does that work itself, and then withdraws the entry.
 *
 * Entries are not serialised. Each cleanup_set() forks a new helper in place of the old one, so an
 * entry's functions see this process's memory as it was at that call or at a later one. Hence:
 * - `context`, all that it points to, and `fds` must stay valid until the entry is withdrawn;
 * - what changes often belongs in a file among `fds` (a memfd will do) or in a MAP_SHARED mapping;
 * - of all other descriptors, only stderr is open in the helper;
 * - an entry that may log calls audit_forget_parent() first, and audit_flush() last.
 *
 * The list belongs to one process. A child of fork() starts with an empty one.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In the order in which they run. */
enum cleanup_kind {
    CLEANUP_WATCHDOG,
    CLEANUP_TERMINAL,
    CLEANUP_GIT_LOCKS,
    /* From here on, they run once the `sandbox` of every entry has ended. */
    CLEANUP_PLACEHOLDERS,
    CLEANUP_UNDO,
    CLEANUP_GUARDS,
    CLEANUP_CGROUP,
    CLEANUP_TRIAL_RUN,
    CLEANUP_IMPORT,
    CLEANUP_KINDS,
};

struct cleanup_entry {
    /* It may be NULL. It runs with all signals blocked, and must return. */
    void (*run)(void *context);
    /* If not NULL, the helper calls it while it waits. Returns the most ms until the next call. */
    int (*tick)(void *context);
    void *context;
    int fds[4];          /* that the helper keeps open; unused ones are 0 or -1 */
    int sandbox;         /* a pidfd of the process that ends last of a sandbox's, or 0 */
    bool goes_with_step; /* see cleanup_hand_over() */
    /*
     * cleanup_set() usually waits until the helper has closed its copies of other descriptors,
     * which would keep a file locked or busy. This spares a start that wait.
     */
    bool skips_wait;
};

/* Adds or replaces an entry. It costs a fork. Returns -1 and errno, with the list as it was. */
int cleanup_set(enum cleanup_kind kind, const struct cleanup_entry *entry);
/*
 * Takes an entry off the list, if it is there, and says so if the helper was killed meanwhile. The
 * helper closes the entry's descriptors soon after, so release a flock() by LOCK_UN.
 */
void cleanup_withdraw(enum cleanup_kind kind);
/* The helper is killed once its list is empty. Call this before exit, to leave no zombie. */
void cleanup_reap(void);

/*
 * For a fork that goes on with a step's background processes: the parent withdraws the entries that
 * go with the step, and the child starts a helper for them once it has left the caller's stderr.
 */
void cleanup_hand_over(void);
int cleanup_take_over(void);
