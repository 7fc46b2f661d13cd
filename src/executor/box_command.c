#include "executor/box_command.h"

#include "util/channel.h"

#include <limits.h>

void box_command_pack(const struct box_command *sent, struct buffer *out)
{
    const struct command *command = &sent->command;

    /* Its pointers mean nothing there, and what they lead to follows. */
    pack_value(out, *command);
    pack_words(out, command->argv);
    pack_words(out, command->environment);
    pack_list(out, &command->fds);
    pack_list(out, &command->pty.fds);
    pack_list(out, &command->limits);
    pack_bytes(out, command->cpus, command->cpus_size);
    pack_list(out, &sent->refused);
    pack_list(out, &command->programs);
    list_each (rule, &command->programs)
        pack_string(out, rule->path);
    pack_string(out, sent->start);
    pack_value(out, sent->inheritance);
}

static bool is_sound(const struct command *command)
{
    list_each (fd, &command->fds)
        if (*fd < 0 || *fd == INT_MAX)
            return false;
    list_each (rule, &command->programs)
        if (!rule->path || rule->list >= command->programs.count)
            return false;
    return command->argv[0] && command->fds.count < CHANNEL_MAX_FDS &&
           command->notify.count <= COUNT(command->notify.calls);
}

bool box_command_parse(struct unpack in, struct box_command *received)
{
    struct command *command = &received->command;

    unpack_value(&in, *command);
    command->spec = NULL;
    command->filter = (struct sock_fprog){0};
    command->terminal_candidates = (__typeof__(command->terminal_candidates)){0};
    command->argv = unpack_words(&in);
    command->environment = unpack_words(&in);
    unpack_list(&in, &command->fds);
    unpack_list(&in, &command->pty.fds);
    unpack_list(&in, &command->limits);
    command->cpus = unpack_array(&in, 1, &command->cpus_size);
    unpack_list(&in, &received->refused);
    list_each (rule, &received->refused) {
        rule->name = NULL;
        rule->origin = (struct origin){0};
    }
    unpack_list(&in, &command->programs);
    list_each (rule, &command->programs) {
        rule->path = unpack_string(&in);
        rule->origin = (struct origin){0};
    }
    received->start = unpack_string(&in);
    unpack_value(&in, received->inheritance);
    return !in.is_short && received->start && is_sound(command);
}
