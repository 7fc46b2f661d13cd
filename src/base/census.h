/* The processes of a sandbox, as its /proc shows them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct process {
    int pid, parent;
    uint64_t started;             /* with the pid, what tells it from a later one */
    uint64_t own_ms, children_ms; /* CPU; the second of those that it has reaped */
    uint64_t size, resident, faults, threads;
    char state;
    bool ignores_children, may_borrow, is_leader, is_marked;
    char folder[32]; /* in /proc: that of a thread, if its first thread has ended */
};

/* In a box. Init's children are the leaders, which are sbx's own and are never stopped. */
static inline bool census_is_of_a_step(const struct process *process)
{
    return process->parent > 1 && process->state != 'Z';
}

/* One look at every process, in the order of their pids. */
struct census {
    struct process *items;
    size_t count, capacity;
};

#define CENSUS(name) __attribute__((cleanup(census_free))) struct census name = {0}

/* A step is its leader's descendants. Outside a box the leader is init. */
struct step_view {
    int proc;
    int leader; /* as the sandbox numbers it */
};

/* These return -1 and errno if they could not see them all. */
int census_take(int proc, struct census *census);
/* Only one step's, and of its leader only what that has reaped. `before` may be NULL. */
int census_of_step(const struct step_view *step, const struct census *before,
                   struct census *census);
void census_free(struct census *census);

/*
 * Marks a process's descendants. One whose parent ended during the look seems to have none, so
 * those that `before` holds, if it is not NULL, are marked too.
 */
void census_mark_family(struct census *census, int leader, const struct census *before);
const struct process *census_find(const struct census *census, int pid);
const struct process *census_find_same(const struct census *census, const struct process *process);
/* Whether it looks like a child of vfork, which shows all of its parent's memory as its own. */
bool census_borrows_memory(const struct census *census, const struct process *process);

/* Reads a small file of a process into `text`. Returns its length, or -1 and errno. */
long proc_read(int proc, const char *folder, const char *name, char *text, size_t size);
/* The number after `label` in such a text, or 0. */
uint64_t proc_field(const char *text, const char *label);
