/* A step's command on its way from its supervisor to its leader in a box. There is no I/O here. */
#pragma once

#include "executor/command.h"
#include "util/pack.h"

struct box_command {
    struct command command; /* with no spec and no filter */
    LIST(struct syscall_rule) refused;
    const char *start;
    /* What a command inherits from its caller, and here would get from the box's first step. */
    struct inheritance {
        mode_t mask;
        sigset_t ignored;
        struct rlimit limits[RLIMIT_NLIMITS];
        int niceness;
        cpu_set_t cpus; /* empty on a machine with more than it holds */
    } inheritance;
};

void box_command_pack(const struct box_command *sent, struct buffer *out);
/* Returns whether it is whole and sound. Its paths point into the pack. */
bool box_command_parse(struct unpack in, struct box_command *received);
