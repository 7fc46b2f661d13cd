/*
 * The outside end of a step's seccomp listener (seccomp_unotify(2); seccomp/traps.h installs the
 * filter). The kernel suspends each system call that the filter traps, and this module shows it to
 * the observers and gives it to the service that asked for it.
 *
 * The step can change its memory between our reading and the call going on. So a service that
 * enforces anything must make the call itself, and never let it go on.
 *
 * All state is descriptors and memory, so a fork of the process can go on serving.
 */
#pragma once

#include "audit/denial.h"
#include "backend/backend.h"
#include "broker/lookup.h"
#include "plan/spec.h"
#include "seccomp/traps.h"
#include "util/buffer.h"
#include "util/loop.h"
#include "util/process_list.h"

struct listener;

typedef LIST(int) descriptor_list;

/* A file that the step has as a descriptor from its caller. */
struct inherited_file {
    struct statx status;
    int access; /* O_RDONLY, O_WRONLY or O_RDWR */
};

/* For a step in a box with no namespaces, whose mounts and processes the daemon knows. */
struct box_follower {
    /* Before each call. It may replace the spec's mounts. Returns -1 and errno. */
    int (*catch_up)(struct listener *listener);
    void *owner;
    const executor_list *executors; /* of all the box's steps */
};

struct listener {
    /* The caller fills these in, and zeroes the rest. */
    const struct spec
        *spec; /* in a box, the box's: whole if it is checked, else as much as is known */
    struct loop *loop;
    struct traps *traps; /* zeroed; listener_open() fills it in, for the command to install */
    /*
     * The filter goes on a file server that works for the step, such as gVisor's, and that has
     * mounts of its own. Only its renames are served, and none of the members below is needed.
     */
    bool renames_only;
    const struct policy *policy;
    const struct workspace *workspace;
    char **argv, **environment;
    struct sock_fprog filter;       /* the step's main one */
    descriptor_list exposed;        /* inherited descriptors whose files must keep their modes */
    const char *box;                /* its name, or NULL */
    program_rule_list box_programs; /* its `exec` lists, if it is checked */
    bool makes_no_files;            /* its box is over its disk quota */
    const string_list *masked;      /* the files under a default mask, from the workspace */
    struct denials *denials;        /* gets what --explain finds */
    string_list *held;              /* gets the paths whose new content is held for review */
    /* Only for a sandbox with no namespaces: */
    pid_t first_process; /* its executor, which may be filled in up to listener_start() */
    LIST(struct inherited_file) inherited;
    struct box_follower follower; /* the same */

    struct translator *translator;
    struct watch watch;
    const int *handles;
    LIST(struct service *) services;
    LIST(struct observer *) observers;
    struct broker *broker; /* under checked writes, as are the guards */
    struct guarded_writes *guards;
    struct buffer postponed; /* of struct call */
    struct timer retry;
    uint64_t retry_ms;
};

void listener_add_inherited(struct listener *listener, int fd);
/* Decides which calls must be trapped. `traps->count` stays 0 if none must. */
int listener_open(struct listener *listener, struct error *error);
/*
 * Starts to serve. It takes over `fd`, the listener. If the kernel gave none, that is minus its
 * errno value, and the call fails unless the step can do without. After a failure the step must be
 * ended. The caller keeps the handles open until listener_stop().
 */
int listener_start(struct listener *listener, int fd, const int handles[HANDLES],
                   struct error *error);
/* Completes `denials` and `held`. Processes that the command has left behind are still served. */
void listener_command_ended(struct listener *listener, bool has_failed);
/*
 * Once the step has no process left: waits until no service is at work in the step's files. If a
 * fork goes on serving, and this process has closed its loop, it only lets go.
 */
void listener_stop(struct listener *listener, bool has_successor);

/* For finding what a path means to one of the step's threads. */
struct lookup listener_lookup(const struct listener *listener, pid_t thread);
/* Opens an absolute path of the sandbox, through none of /proc's links. Returns -1 and errno. */
int listener_open_path(const struct listener *listener, const char *path, int flags);
/* With no PID namespace: whether a process or a thread is the step's, or its box's. */
bool listener_has_process(const struct listener *listener, pid_t process);

/* Whether the step can write a descriptor's file by its path too, as with `>log` in the workspace.
 */
bool descriptor_is_granted(const struct spec *spec, int fd);
