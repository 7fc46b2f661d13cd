/*
 * The processes of a sandbox, read from its /proc (proc(5)). A reading takes time, so a process
 * that starts or ends meanwhile may be missing.
 */
#pragma once

#include "util/arena.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct process {
    int pid, parent;
    uint64_t started;             /* with the pid, what tells it from a later one */
    uint64_t own_ms, children_ms; /* CPU; the second of those that it has reaped */
    uint64_t size, resident, faults, threads;
    char state;
    bool ignores_children, may_borrow, is_executor, is_marked;
    char folder[32]; /* in /proc: that of a thread, if its first thread has ended */
};

/* In a box. The children of its first process are sbx's own: executors and the X server. */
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

/* A step is its executor's descendants. Outside a box the executor is PID 1. */
struct step_view {
    int proc;
    int executor; /* as the sandbox numbers it */
};

/* The executor of one of a box's steps, on the host. */
struct step_executor {
    int pid, unused;
    uint64_t started;
};

typedef LIST(struct step_executor) executor_list;

static inline bool executors_have(const executor_list *executors, const struct process *process)
{
    list_each (executor, executors)
        if (executor->pid == process->pid && executor->started == process->started)
            return true;
    return false;
}

/* Returns 1, 0 if it is gone, or -1 and errno. */
int process_read(int proc, int pid, struct process *process);
/* Of a process or a thread. A pid that is used again meanwhile does not mislead it. */
bool process_descends_from(int proc, int pid, int ancestor);
/* These return -1 and errno if they could not see them all. */
int process_list_read(int proc, struct process_list *processes);
/* Only one step's, and of its executor only what that has reaped. `before` may be NULL. */
int process_list_of_step(const struct step_view *step, const struct process_list *before,
                         struct process_list *processes);
void process_list_free(struct process_list *processes);

/* Marks the descendants of the processes that are marked. */
void process_list_spread_marks(struct process_list *processes);
const struct process *process_list_find(const struct process_list *processes, int pid);
const struct process *process_list_find_same(const struct process_list *processes,
                                             const struct process *process);
/* Whether it looks like a child of vfork, which shows all of its parent's memory as its own. */
bool process_borrows_memory(const struct process_list *processes, const struct process *process);

/* Reads a small file of a process into `text`. Returns its length, or -1 and errno. */
long proc_read(int proc, const char *folder, const char *name, char *text, size_t size);
/* The number after `label` in such a text, or 0. */
uint64_t proc_field(const char *text, const char *label);
