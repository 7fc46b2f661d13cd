/*
 * The supervisor's side of executor/notify.h: it takes the calls that the step's filter holds, and
 * gives each to the service that asked for it. The step can change whatever is read here before its
 * call goes on, so a service that enforces must make the call itself, and not let it go on.
 *
 * All state is descriptors and memory, so a fork of the supervisor can go on serving.
 */
#pragma once

#include "executor/notify.h"
#include "plan/spec.h"
#include "supervisor/venue.h"
#include "util/channel.h"
#include "util/loop.h"

#include <limits.h>

struct checked;
struct repeats;
struct touch;

struct calls {
    const struct venue *venue;
    const struct workspace *workspace;
    struct loop *loop;
    const struct spec *spec;
    struct watch listener;
    int root, mount_namespace; /* the step's */
    LIST(struct call_service *) services;
    LIST(struct call_observer *) observers;
    struct checked *checked;  /* if the broker makes the writes */
    struct repeats *repeats;  /* if there are observers */
    struct sock_fprog filter; /* the step's main one, if its refusals are held; else empty */
    bool has_begun;           /* the command's own execve has been seen */
};

/* Plain data, so that a service can keep it and answer later. */
struct call {
    const struct calls *calls;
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
    void (*stop)(struct call_observer *self);
};

/* Tells the venue's command which calls to have held, which is mostly none. */
int calls_open(struct calls *calls, const struct venue *venue, const struct workspace *workspace,
               struct error *error);
/* With what REPORT_LISTENER brought. After a failure the step must be ended. */
int calls_listen(struct calls *calls, int problem, struct channel_fds *fds, struct error *error);
/*
 * Once the step has no process left, it waits until no service is at work in the step's files. With
 * a successor, whose loop this process has closed already, it only lets go.
 */
void calls_stop(struct calls *calls, bool has_successor);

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
