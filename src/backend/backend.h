/*
 * The seam between sbx and a way to isolate. A back end turns a spec into a sandbox with an
 * executor in it. Commands, signals and file operations go to that executor (backend/client.h).
 *
 * The broker, the guards, the limits and the network work on a sandbox from outside, through the
 * descriptors that connect() returns, and need every one. gVisor gets them by running inside the
 * namespace back end. docs/architecture.md lists what a new back end must add.
 */
#pragma once

#include "backend/client.h"
#include "plan/spec.h"

/* Descriptors by which sbx looks into a sandbox. They are opened before any step runs there. */
enum sandbox_handle {
    HANDLE_PROC,
    HANDLE_SEGMENTS,   /* the list of System V shared memory */
    HANDLE_GIT_COPIES, /* the folder of the step's private copies of git's settings */
    HANDLE_ROOT,
    HANDLE_MOUNT_NAMESPACE,
    HANDLE_PRIVATE_TMPFS, /* the file system of all private folders */
    HANDLES,
    /* With no namespaces, in that one's place: a channel that takes clients to the proxy. */
    HANDLE_PROXY = HANDLE_MOUNT_NAMESPACE,
};

/* The limits on a sandbox as a whole. 0 or NULL is none. */
struct sandbox_limits {
    uint64_t private_bytes; /* of all private folders together */
    uint64_t processes;     /* of its steps */
    bool caps_pids;         /* the PID namespace's pid_max is to enforce that */
    cpu_set_t *cpus;
    size_t cpus_size;
    int cgroup; /* to start in, or -1 */
};

struct sandbox {
    /* The supervisor or the box daemon fills these in. A descriptor that is not wanted is -1. */
    const struct backend *backend;
    const struct policy *policy;
    const struct spec *spec;
    struct sandbox_limits limits;
    generated_file_list files; /* to put in it, besides those of the spec */
    int box_lock;              /* stays open for as long as the box's mounts are there */
    int tripwires;             /* from tripwires_open() */
    int cleanup; /* a channel that gets HANDLE_GIT_COPIES and HANDLE_PRIVATE_TMPFS first */
    /* For a process that opens the host's files on the steps' behalf, as gVisor's gofer does. */
    struct sock_fprog file_server_filter;
    bool is_of_box_step; /* it is only an executor, from start_step(), whose processes may stay */

    /* From create(). */
    pid_t process;                    /* the caller's child that ends last of the sandbox */
    struct executor_client control;   /* to that process */
    struct executor_client *executor; /* runs the commands. It may be `control`. */

    /* From connect(). */
    int handles[HANDLES];
    int own_folder;             /* in a box: a way to write in SANDBOX_OWN_FOLDER */
    struct channel_fds network; /* the listeners of net/dial/netns_setup.h */
    int file_server_listener;   /* for that filter; or minus the errno value if there is none */
    bool never_began;           /* it failed, and no command can have run */
};

struct backend {
    const char *name; /* as `isolation` spells it */
    /*
     * A kernel other than the host's answers the steps. So sbx traps none of their system calls,
     * and HANDLE_PROC shows that kernel's processes in place of theirs.
     */
    bool has_own_kernel;

    /* Begins to build the sandbox, and does not wait. The caller has blocked every signal. */
    int (*create)(struct sandbox *sandbox, struct error *error);
    /* Waits until the executor answers. A command may be sent before, which saves a wake-up. */
    int (*connect)(struct sandbox *sandbox, struct error *error);
    /*
     * With no namespaces, each step of a box starts an executor of its own, in a sandbox that has
     * the box's spec and handles. Such a back end needs neither of the next two.
     */
    int (*start_step)(struct sandbox *sandbox, struct error *error);
    /* Of a box's steps. Returns -1 if the sandbox does not answer. */
    int (*count_processes)(struct sandbox *sandbox, struct error *error);
    /* Stops or continues every process, in a way that no step can resist. */
    int (*freeze)(struct sandbox *sandbox, bool is_frozen, struct error *error);
    /*
     * Returns once no process of a step is left, with their total in `control.usage`. The caller
     * then closes the handles and reaps `process`, unless that is 0.
     */
    void (*destroy)(struct sandbox *sandbox);
};

/* By the value of `isolation`. `auto` has none. */
extern const struct backend *const backends[ISOLATIONS];
