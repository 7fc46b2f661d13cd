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

/* Its length is 0 if the kernel's answer is right. */
static struct socket_name find(const struct sockets *self, const struct call *call,
                               enum socket_end end)
{
    const struct names *names = self->names[end];
    const int number = (int)call->arguments[0];
    const ino_t inode = names ? socket_inode(call->thread, number) : 0;

    for (size_t age = 1; inode && age <= MIN(names->added, MOST_NAMES); age++)
        if (names->inodes[(names->added - age) % MOST_NAMES] == inode)
            return names->items[(names->added - age) % MOST_NAMES];
    if (!inode || end != END_OWN)
        return (struct socket_name){.length = 0};
    return inet_accepted_name(self, thread_fd_path(call->thread, number).text, inode);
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
    const struct socket_name name = find(self, call, end);

    if (name.length)
        call_finish(call, write_name(call, &name));
    else
        call_leave_to_kernel(call);
}
