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
static inline bool process_is_of_a_step(const struct process *process)
{
    return process->parent > 1 && process->state != 'Z';
}

/* One look at every process, in the order of their pids. */
struct process_list {
    struct process *items;
    size_t count, capacity;
};

#define PROCESS_LIST(name) \
    __attribute__((cleanup(process_list_free))) struct process_list name = {0}

/* A step is its leader's descendants. Outside a box the leader is init. */
struct step_view {
    int proc;
    int leader; /* as the sandbox numbers it */
};

/* These return -1 and errno if they could not see them all. */
int process_list_read(int proc, struct process_list *processes);
/* Only one step's, and of its leader only what that has reaped. `before` may be NULL. */
int process_list_of_step(const struct step_view *step, const struct process_list *before,
                         struct process_list *processes);
void process_list_free(struct process_list *processes);

/*
 * Marks a process's descendants. One whose parent ended during the look seems to have none, so
 * those that `before` holds, if it is not NULL, are marked too.
 */
void process_list_mark_descendants(struct process_list *processes, int leader,
                                   const struct process_list *before);
const struct process *process_list_find(const struct process_list *processes, int pid);
const struct process *process_list_find_same(const struct process_list *processes,
                                             const struct process *process);
/* Whether it looks like a child of vfork, which shows all of its parent's memory as its own. */
bool process_borrows_memory(const struct process_list *processes, const struct process *process);

/* Reads a small file of a process into `text`. Returns its length, or -1 and errno. */
long proc_read(int proc, const char *folder, const char *name, char *text, size_t size);
/* The number after `label` in such a text, or 0. */
uint64_t proc_field(const char *text, const char *label);
