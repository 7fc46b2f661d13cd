/*
 * The seam for a second wall, which stands inside the namespaces, between the command and the
 * host's kernel. Init builds the root and the network as ever, and the wall runs the command on
 * them. The supervisor sees the same reports either way. The calls come in the order in which they
 * stand here.
 */
#pragma once

#include "executor/command.h"
#include "util/channel.h"

struct leader;

struct wall {
    /* In the supervisor, before anything is made: refuses what it cannot honour. */
    int (*admit)(const struct policy *policy, bool in_box, struct error *error);
    /* In the supervisor: finds its programs, where no step can have put them. */
    int (*locate)(const struct spec *spec, struct error *error);
    /* The most tasks that the host has to run for so many of the step's. */
    uint64_t (*host_tasks)(uint64_t step_tasks);

    /* In init, while the host's files are in view. */
    int (*gather)(struct error *error);
    /* In init, in the step's root, with capabilities. The command must not start yet. */
    int (*erect)(const struct command *command, struct error *error);
    /* In init, with none: in place of leader_spawn(), leader_serve() and leader_end_all(). */
    int (*run)(struct leader *leader, struct channel_fds *fds);
};
