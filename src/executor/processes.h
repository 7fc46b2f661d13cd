/*
 * The processes that descend from an executor: signalling, freezing, counting and killing them.
 * Orphans come to an executor, as PID 1 or as a subreaper (prctl(2)), so none can leave its tree.
 */
#pragma once

#include "executor/protocol.h"
#include "util/process_list.h"

/* A child that belongs to no command of this executor: a session, a service, or another kernel. */
struct own_child {
    pid_t pid;
    int32_t session; /* its id, or 0 */
};

struct processes {
    pid_t executor;
    bool traces;      /* see executor/tracer.h */
    bool are_gvisor;  /* they are those of gVisor, and the steps run within them */
    bool are_on_host; /* there is no PID namespace, so a pid that is free may become anyone's */
    LIST(struct own_child) own;
    pid_t command;   /* or 0 */
    bool has_ended;  /* the command, */
    int wait_status; /* and how */
    int stop_signal; /* that has stopped the command since the caller last cleared this, or 0 */
    bool has_strays; /* a process has ended that may have left orphans, and was not the command's */
    struct process_list before_freeze;
};

/* Reaps, and continues a session that was stopped. Returns whether any child is left. */
bool processes_reap(struct processes *self);
/* Whether any process is left but the own children and their descendants. */
bool processes_remain(struct processes *self);
/* As PID 1 it signals every process. Otherwise it spares the own children. */
void processes_signal(const struct processes *self, int signal);
/* Whether a process group is the sandbox's. */
bool processes_have_group(const struct processes *self, pid_t group);
/* Kills and reaps all but the own children and their descendants. Returns whether it could. */
bool processes_kill_others(struct processes *self);

/* These are for PID 1. Freezing again stops those that have continued meanwhile, by a timer. */
void processes_freeze(struct processes *self, bool is_again);
/* One that was stopped before the freeze stays so. */
void processes_thaw(struct processes *self);
/* How many processes the own children have started. */
int processes_count(const struct processes *self);
/* Appends those from the pid `first` on, as struct listed_process says, up to the limit. */
void processes_describe(const struct processes *self, pid_t first, struct buffer *out);
/* The same of a list in which the own children have the parent 1. */
void processes_describe_list(const struct processes *self, const struct process_list *list,
                             pid_t first, struct buffer *out);

struct usage processes_usage(const struct processes *self, bool with_living);
