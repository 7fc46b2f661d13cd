/*
 * The outside end of a step's seccomp listener (seccomp_unotify(2); executor/notify.h installs the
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
#include "executor/notify.h"
#include "plan/spec.h"
#include "util/buffer.h"
#include "util/loop.h"

typedef LIST(int) descriptor_list;

/* Descriptors into the running sandbox. The caller keeps them open until listener_stop(). */
struct sandbox_handles {
    int root, mount_namespace;
    int git_copies, private_tmpfs; /* for checked writes: SANDBOX_GIT_COPIES, and root_build()'s */
};

struct listener {
    /* The caller fills these in, and zeroes the rest. */
    const struct spec
        *spec; /* in a box, the box's: whole if it is checked, else as much as is known */
    struct loop *loop;
    struct notify *notify; /* zeroed; listener_open() fills it in, for the command to install */
    /*
     * The filter goes on a file server that works for the step, such as gVisor's, and that has
     * mounts of its own. Only its renames are served, and none of the members below is needed.
     */
    bool renames_only;
    const struct policy *policy;
    const struct workspace *workspace;
    char **argv, **environment;
    descriptor_list exposed;        /* inherited descriptors whose files must keep their modes */
    const char *box;                /* its name, or NULL */
    program_rule_list box_programs; /* its `exec` lists, if it is checked */
    const string_list *masked;      /* the files under a default mask, from the workspace */
    struct denials *denials;        /* gets what --explain finds */
    string_list *held;              /* gets the paths whose new content is held for review */

    struct watch watch;
    struct sandbox_handles sandbox;
    LIST(struct service *) services;
    LIST(struct observer *) observers;
    struct broker *broker;   /* under checked writes */
    struct buffer postponed; /* of struct call */
    struct timer retry;
    uint64_t retry_ms;
    struct sock_fprog filter; /* the step's main one, if its refusals are trapped; else empty */
};

/* Decides which calls must be trapped. `notify->count` stays 0 if none must. */
int listener_open(struct listener *listener, struct error *error);
/*
 * Starts to serve. It takes over `fd`, the listener, and reads `filter`, the file of the main
 * filter that comes with it if `notify->holds_refusals`. After a failure the step must be ended.
 */
int listener_start(struct listener *listener, int fd, int filter, struct sandbox_handles sandbox,
                   struct error *error);
/* Instead, if the kernel gave the errno value `problem`. Fails if the step cannot do without. */
int listener_do_without(const struct listener *listener, int problem, struct error *error);
/* Completes `denials` and `held`. Processes that the command has left behind are still served. */
void listener_command_ended(struct listener *listener, bool has_failed);
/*
 * Once the step has no process left: waits until no service is at work in the step's files. If a
 * fork goes on serving, and this process has closed its loop, it only lets go.
 */
void listener_stop(struct listener *listener, bool has_successor);

/* Whether the step can write a descriptor's file by its path too, as with `>log` in the workspace.
 */
bool descriptor_is_granted(const struct spec *spec, int fd);
