/*
 * The write broker. Landlock gives a checked step no right to write, make, remove or move anything
 * in the host's trees, and a seccomp listener holds each call that would. The broker finds the
 * names that the call means, shows the write to the guards and to undo (broker/writes/write.h), and
 * makes it with the step's rights. Any other call goes on, and Landlock refuses it if the step has
 * changed its meaning meanwhile.
 *
 * It runs in the supervisor, so a step ends when its broker does.
 */
#pragma once

#include "broker/listener.h"
#include "broker/writes/lookup.h"
#include "broker/writes/request.h"
#include "util/loop.h"

struct broker;

struct broker_setup {
    const struct spec *spec; /* with its mounts, also in a box */
    const struct sandbox_handles *sandbox;
    program_rule_list programs; /* the step's lists, and its box's */
    const char *workspace;
    struct loop *loop;
    /* If not NULL: hears each path inside at which the broker has changed something. */
    void (*wrote)(void *context, const char *path);
    void *context;
};

struct broker_answer {
    enum {
        BROKER_LEAVES_IT, /* to the kernel */
        BROKER_MADE_IT,
        BROKER_MUST_WAIT,     /* ask again in a while */
        BROKER_IS_LOCKED_OUT, /* the same, while another step's broker writes */
    } kind;
    int problem; /* an errno value, or 0 */
    int fd;      /* of an open, for the caller to hand over and close; else -1 */
    bool closes_on_exec;
};

/* Returns NULL and errno. */
struct broker *broker_open(const struct broker_setup *setup);
/* Lands what the step has closed at guarded names. broker_serve() does so itself. */
void broker_catch_up(struct broker *self);
/* For a call that request_is_known(). */
struct broker_answer broker_serve(struct broker *self, const struct trapped_call *call);

/*
 * Landlock does not cover a change of mode, so none may be left to the kernel. `change` makes it to
 * the open `file`, and returns an errno value or 0, as this does. While another step's broker
 * writes, this returns -1: ask again in a while.
 */
int broker_change_mode(struct broker *self, pid_t thread, struct found *file, mode_t mode,
                       int (*change)(void *context), void *context);

/* Whether a write at this path inside, if it is made at all, is made by the broker. */
bool broker_covers(const struct broker *self, const char *path);

/* When the command has ended, and again after the processes that it left. Adds the paths held. */
void broker_step_ended(struct broker *self, string_list *held);
/* With a successor, which is a fork of this process, it only lets go. */
void broker_close(struct broker *self, bool has_successor);
