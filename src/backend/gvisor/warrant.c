#include "backend/gvisor/warrant.h"

#include <errno.h>

int warrant_seal(const struct warrant *warrant)
{
    const struct command *command = &warrant->command;
    BUFFER(out, PACK_LIMIT);

    pack_words(&out, command->argv);
    pack_words(&out, command->environment);
    pack_list(&out, &command->limits);
    pack_bytes(&out, command->filter.filter, command->filter.len * sizeof(struct sock_filter));
    pack_value(&out, command->signal_mask);
    pack_value(&out, command->ignores_children);
    pack_value(&out, command->bars_setid);
    pack_value(&out, command->pty.wanted);
    pack_value(&out, command->pty.modes);
    pack_value(&out, command->pty.size);
    pack_list(&out, &command->pty.fds);
    pack_string(&out, command->spec->start);
    pack_value(&out, command->spec->uid);
    pack_value(&out, command->spec->gid);
    pack_value(&out, warrant->umask);
    pack_value(&out, warrant->ignored);
    pack_list(&out, &warrant->fds);
    return pack_seal(&out);
}

int warrant_open(int fd, struct warrant *warrant)
{
    struct command *command = &warrant->command;
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;
    size_t length;

    if (unpack_open(fd, &storage, &in) < 0)
        return -1;
    command->spec = &warrant->spec;
    command->argv = unpack_words(&in);
    command->environment = unpack_words(&in);
    unpack_list(&in, &command->limits);
    command->filter.filter = unpack_array(&in, sizeof(struct sock_filter), &length);
    command->filter.len = (unsigned short)length;
    unpack_value(&in, command->signal_mask);
    unpack_value(&in, command->ignores_children);
    unpack_value(&in, command->bars_setid);
    unpack_value(&in, command->pty.wanted);
    unpack_value(&in, command->pty.modes);
    unpack_value(&in, command->pty.size);
    unpack_list(&in, &command->pty.fds);
    warrant->spec.start = arena_string(unpack_string(&in) ?: "");
    unpack_value(&in, warrant->spec.uid);
    unpack_value(&in, warrant->spec.gid);
    unpack_value(&in, warrant->umask);
    unpack_value(&in, warrant->ignored);
    unpack_list(&in, &warrant->fds);
    errno = EPROTO;
    return in.is_short ? -1 : 0;
}
