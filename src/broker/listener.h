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
#include "util/loop.h"

#include <limits.h>

struct touch;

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
    LIST(struct call_service *) services;
    LIST(struct call_observer *) observers;
    struct checked *checked;  /* if the broker makes the writes */
    struct repeats *repeats;  /* if there are observers */
    struct sock_fprog filter; /* the step's main one, if its refusals are trapped; else empty */
    bool has_begun;           /* the command's own execve has been seen */
};

/* Plain data, so that a service can keep it and answer later. */
struct call {
    const struct listener *listener;
    uint64_t id;
    pid_t thread;
    int number;
    uint64_t arguments[6];
};

struct call_service {
    const int *numbers;
    size_t count;
    const char *loss; /* what the user is told if there is no listener, or NULL */
    /* Must not block, and must see to it that the call is answered. */
    void (*take)(struct call_service *self, const struct call *call);
    void (*stop)(struct call_service *self, bool has_successor);
    bool holds_its_own; /* it has told the filter when to hold `numbers`, and needs no `root` */
};

/* It sees calls before any service, and answers none. All but the first two functions may be NULL.
 */
struct call_observer {
    const char *flag; /* that asked for it: with no listener the step is refused */
    unsigned touches; /* the kinds that it wants, of broker/touches.h */
    /* The arena is rewound after it. */
    void (*touched)(struct call_observer *self, const struct touch *touch);
    /* After `touched`, of one that changes nothing: whether it can do without hearing it again. */
    bool (*is_done_with)(const struct touch *touch);
    /* Under checked writes: the broker has changed something at this path. */
    void (*wrote)(struct call_observer *self, const char *path);
    void (*refused)(struct call_observer *self, const struct call *call);
    /* Last, before the call goes on. */
    void (*settle)(struct call_observer *self);
    void (*command_ended)(struct call_observer *self, bool has_failed);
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

/* Gives it to the service that asked for it, or lets it go on. */
void call_serve(const struct call *call);
/* Lets the call go on, to the broker if there is one, or with an errno value makes it fail. */
void call_answer(const struct call *call, int problem);
void call_leave_to_kernel(const struct call *call);
/* For a call that was made in the step's place: gives it this errno value, or success. */
void call_finish(const struct call *call, int problem);
void call_succeed(const struct call *call, int value);
/* Ask after reading and before acting: otherwise `thread` may have been another's number by then.
 */
bool call_is_waiting(const struct call *call);
/* These return -1 and errno. */
int call_read(const struct call *call, uint64_t address, void *bytes, size_t size);
int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX]);
/* The folder that the caller means by a descriptor or AT_FDCWD, as O_PATH. */
int call_open_folder(const struct call *call, int fd);
/* Whether the caller sees the step's own mounts, and has not made a namespace of its own. */
bool call_shares_mounts(const struct call *call);
