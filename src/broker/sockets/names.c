#include "broker/sockets/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    MOST_NAMES = 1024, /* of each end. An older socket reports the address that it really has. */
};

struct names {
    size_t added;
    ino_t inodes[MOST_NAMES];
    struct socket_name items[MOST_NAMES];
};

void names_add(struct sockets *self, enum socket_end end, ino_t inode,
               const struct socket_name *name)
{
    struct names *names = self->names[end] ?: (self->names[end] = calloc(1, sizeof *names));

    if (!names)
        return;
    const size_t slot = names->added++ % MOST_NAMES;
    names->inodes[slot] = inode;
    names->items[slot] = *name;
}

static const struct socket_name *find(const struct names *names, const struct call *call)
{
    struct stat status;

    if (!names || stat(thread_fd_path(call->thread, (int)call->arguments[0]).text, &status) < 0 ||
        !S_ISSOCK(status.st_mode))
        return NULL;
    for (size_t age = 1; age <= MIN(names->added, MOST_NAMES); age++)
        if (names->inodes[(names->added - age) % MOST_NAMES] == status.st_ino)
            return &names->items[(names->added - age) % MOST_NAMES];
    return NULL;
}

static int write_name(const struct call *call, const struct socket_name *name)
{
    int room;

    if (thread_read(call->thread, call->arguments[2], &room, sizeof room) < 0)
        return errno;
    if (room < 0 || !call_is_waiting(call))
        return EINVAL;
    if (thread_write(call->thread, call->arguments[1], name, MIN((size_t)room, name->length)) < 0 ||
        thread_write(call->thread, call->arguments[2], &name->length, sizeof name->length) < 0)
        return errno;
    return 0;
}

void names_serve(struct sockets *self, const struct call *call, enum socket_end end)
{
    const struct socket_name *name = find(self->names[end], call);

    if (name)
        call_finish(call, write_name(call, name));
    else
        call_leave_to_kernel(call);
}
