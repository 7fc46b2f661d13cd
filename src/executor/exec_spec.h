/*
 * The exec spec: all that an executor needs to start one command, as plain data. Every decision has
 * been made outside, so the executor holds no policy and compiles no filter. No I/O.
 */
#pragma once

#include "util/pack.h"

#include <linux/filter.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/types.h>
#include <termios.h>

struct exec_descriptor {
    int number; /* at which the command finds it */
    enum {
        VIA_PASSING,  /* it comes with the frame, in the order of this list */
        VIA_TERMINAL, /* the terminal that the executor makes */
        VIA_STREAM,   /* a pipe, whose bytes the executor relays on `stream` */
    } via;
    uint32_t stream;
    int source;   /* in the client: the descriptor to pass or to relay to */
    off_t offset; /* to seek to, if passing loses it; else 0 */
};

struct exec_limit {
    int resource;
    rlim_t value;
};

/* An entry of `exec` (executor/programs.h). */
struct exec_program {
    const char *path;
    unsigned list; /* a program may start only if each list has it. From 0, with no gap. */
    enum {
        LIST_OF_STEP,
        LIST_OF_PROJECT, /* an enclosing one, to which no flag adds */
        LIST_OF_BOX,
    } owner;
    bool is_optional;
};

/* Seccomp filters, in the order in which they are installed. An empty one is left out. */
struct exec_filters {
    struct sock_fprog setid, main;
};

/* What a child inherits from its parent, for a command that does not descend from sbx's caller. */
struct caller_state {
    mode_t mask;
    int niceness;
    sigset_t ignored;
    struct rlimit limits[RLIMIT_NLIMITS];
    cpu_set_t cpus; /* empty on a machine with more than it holds */
};

struct exec_spec {
    char **argv, **environment;
    const char *folder;
    LIST(struct exec_descriptor) descriptors;
    LIST(struct exec_limit) limits;
    LIST(struct exec_program) programs;
    LIST(uint32_t) groups;       /* with `changes_user` */
    struct caller_state *caller; /* NULL to leave all that as the executor has it */
    cpu_set_t *cpus;             /* the only ones that it may run on, or NULL */
    size_t cpus_size;
    /*
     * A filter for a seccomp listener, or empty. If the kernel gives one, `trapped` follow it.
     * Otherwise `untrapped` are installed, and if those are empty the command does not start.
     */
    struct sock_fprog trap_filter;
    struct exec_filters trapped, untrapped;
    struct exec_options {
        bool is_file_operation; /* argv[0] names one of executor/files.h, and no program */
        bool ignores_children;  /* SIGCHLD, as the caller did */
        bool has_terminal;
        bool changes_user; /* to these, among separate users */
        uint32_t uid, gid;
        bool makes_no_files; /* as far as Landlock can see to it. A write then fails by rlimit. */
        enum {
            REPORT_AT_END,
            REPORT_WHEN_REAPING,
            REPORT_PERIODICALLY, /* for a step whose processes cannot be seen from outside */
        } usage;
        sigset_t signal_mask;
        struct termios modes; /* of the terminal */
        struct winsize size;
    } options;
};

void exec_spec_pack(const struct exec_spec *exec, struct buffer *out);
/* Copies it into the arena. Returns whether it is whole and sound. */
bool exec_spec_parse(struct unpack in, struct exec_spec *exec);
