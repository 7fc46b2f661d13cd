/* Makes the step's sockets, and gives each later call to the file for its family. */
#include "broker/sockets/sockets.h"

#include "backend/namespace/identity.h"
#include "net/dial/records.h"
#include "net/layout.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <sys/syscall.h>

enum {
    TYPE_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
};

static int set_option(int fd, int name, int value)
{
    return setsockopt(fd, SOL_SOCKET, name, &value, sizeof value);
}

static int lock_filter(int fd, struct sock_fprog filter)
{
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0)
        return -1;
    return set_option(fd, SO_LOCK_FILTER, 1);
}

/*
 * With no capability, the step can change nothing through this socket. Of what it reads, all but
 * interfaces and their addresses is cut to a header: the host's routes and neighbours, for one.
 */
static int restrict_netlink(int fd)
{
#define PASSES(type, ahead) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (type) << 8, ahead, 0)
    /* A filter loads big-endian numbers. */
    struct sock_filter ops[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_type)),
        PASSES(RTM_NEWLINK, 4),
        PASSES(RTM_NEWADDR, 3),
        PASSES(NLMSG_DONE, 2),
        PASSES(NLMSG_ERROR, 1),
        BPF_STMT(BPF_RET | BPF_K, sizeof(struct nlmsghdr)),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    const struct sockaddr_nl any = {.nl_family = AF_NETLINK};

    if (lock_filter(fd, (struct sock_fprog){COUNT(ops), ops}) < 0)
        return -1;
    return bind(fd, (const struct sockaddr *)&any, sizeof any);
}

/*
 * Programs want a UDP socket for its ioctls too. The kernel shuts even one that has no peer. It
 * must receive nothing either: with SO_REUSEADDR it can be given the port of a server of the
 * host's.
 */
static int restrict_inet(int fd, int type)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);

    if (type == SOCK_DGRAM && shutdown(fd, SHUT_WR) < 0 && errno != ENOTCONN)
        return -1;
    if (type == SOCK_DGRAM && lock_filter(fd, (struct sock_fprog){1, &drop}) < 0)
        return -1;
    return set_option(fd, SO_BINDTOIFINDEX, LOOPBACK_INDEX);
}

static int check_kind(int family, int type, int protocol)
{
    if (family == AF_NETLINK)
        return protocol == NETLINK_ROUTE ? 0 : EPROTONOSUPPORT;
    if (family == AF_UNIX)
        return type == SOCK_STREAM || type == SOCK_SEQPACKET ? 0 : ESOCKTNOSUPPORT;
    if (family != AF_INET && family != AF_INET6)
        return EAFNOSUPPORT;
    if (type != SOCK_STREAM && type != SOCK_DGRAM)
        return type == SOCK_RAW ? EPERM : ESOCKTNOSUPPORT;
    return !protocol || protocol == (type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP)
               ? 0
               : EPROTONOSUPPORT;
}

static int make_socket(struct sockets *self, const struct call *call)
{
    const int family = (int)call->arguments[0], protocol = (int)call->arguments[2];
    const int flags = (int)call->arguments[1], type = flags & ~TYPE_FLAGS;
    const int problem = check_kind(family, type, protocol);

    if (problem)
        return problem;
    if (!copies_have_room(self))
        return ENFILE;
    if (identity_act_as_step(self->listener->spec) < 0)
        return errno;
    OWNED_FD fd = socket(family, flags | SOCK_CLOEXEC, protocol);
    identity_act_as_self();
    if (fd < 0 || (family == AF_NETLINK ? restrict_netlink(fd)
                   : family == AF_UNIX  ? 0
                                        : restrict_inet(fd, type)) < 0)
        return errno;
    if (family == AF_NETLINK) {
        call_return_descriptor(call, fd_take(&fd), flags & SOCK_CLOEXEC);
        return ANSWERED_LATER;
    }
    struct socket_copy *copy = copies_add(self, fd_take(&fd));
    if (!copy)
        return ENOMEM;
    copy->family = family;
    copy->type = type;
    copy->holder = call->thread;
    if ((copy->number = call_add_descriptor(call, copy->fd, flags & SOCK_CLOEXEC)) < 0) {
        const int cause = errno;
        copies_release(self, copy);
        return cause;
    }
    call_succeed(call, copy->number);
    return ANSWERED_LATER;
}

/* A datagram socket could send to any name. A seqpacket pair keeps messages apart just as well. */
static int make_pair(const struct call *call)
{
    const int flags = (int)call->arguments[1];
    int ends[2], numbers[2] = {-1, -1};

    if ((flags & ~TYPE_FLAGS) != SOCK_DGRAM)
        return ESOCKTNOSUPPORT;
    if (thread_read(call->thread, call->arguments[3], ends, sizeof ends) < 0 ||
        identity_appear_as_step(call->listener->spec) < 0)
        return errno;
    const int made = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (flags & SOCK_NONBLOCK),
                                (int)call->arguments[2], ends);
    identity_act_as_self();
    if (made < 0)
        return errno;
    __attribute__((cleanup(socket_close_shared))) int one = ends[0], other = ends[1];
    if ((numbers[0] = call_add_descriptor(call, one, flags & SOCK_CLOEXEC)) < 0 ||
        (numbers[1] = call_add_descriptor(call, other, flags & SOCK_CLOEXEC)) < 0)
        return errno;
    return thread_write(call->thread, call->arguments[3], numbers, sizeof numbers) < 0 ? errno : 0;
}

static int read_name(const struct call *call, struct socket_name *name)
{
    *name = (struct socket_name){.length = (socklen_t)call->arguments[2]};
    if (name->length > sizeof name->storage)
        return EINVAL;
    if (thread_read(call->thread, call->arguments[1], &name->storage, name->length) < 0)
        return errno;
    return call_is_waiting(call) ? 0 : ESRCH;
}

/* A netlink socket is bound when it is made, and hears of no change to the host's network. */
static int bind_or_connect(struct sockets *self, const struct call *call)
{
    struct socket_copy *copy = copies_find(self, call);
    const int missing = copy ? 0 : errno;
    const bool binds = call->number == SYS_bind;
    struct socket_name name;
    const int problem = missing && missing != EISCONN ? missing : read_name(call, &name);

    if (problem)
        return problem;
    if (!copy && name.any.sa_family == AF_NETLINK)
        return 0;
    if (!copy)
        return binds ? EINVAL : EISCONN;
    /* It may sweep, and another thread may have closed this very socket. */
    self->in_use = copy;
    if (copy->family == AF_UNIX)
        return (binds ? unix_bind : unix_connect)(self, call, copy, &name);
    return binds ? inet_bind(self, copy, &name) : inet_connect(self, call, copy, &name);
}

/*
 * The step may listen on any socket that it has: the worst is a port on loopback. So the kernel can
 * make the call, and a client's SO_PEERCRED then names the server, and not sbx.
 */
static int start_listening(struct sockets *self, const struct call *call)
{
    struct socket_copy *copy = copies_find(self, call);

    if (copy && copy->family != AF_UNIX)
        return inet_listen(self, copy, (int)call->arguments[1]);
    if (copy && copy->is_bound)
        copies_release(self, copy);
    call_leave_to_kernel(call);
    return ANSWERED_LATER;
}

static int serve(struct sockets *self, const struct call *call)
{
    switch (call->number) {
    case SYS_socket:
        return make_socket(self, call);
    case SYS_socketpair:
        return make_pair(call);
    case SYS_listen:
        return start_listening(self, call);
    case SYS_bind:
    case SYS_connect:
        return bind_or_connect(self, call);
    default:
        names_serve(self, call, call->number == SYS_getsockname ? END_OWN : END_PEER);
        return ANSWERED_LATER;
    }
}

static void take(struct service *service, const struct call *call)
{
    struct sockets *self = OWNER_OF(service, struct sockets, service);
    const int problem = serve(self, call);

    self->in_use = NULL;
    if (problem != ANSWERED_LATER)
        call_finish(call, problem);
}

static void stop(struct service *service, bool has_successor)
{
    struct sockets *self = OWNER_OF(service, struct sockets, service);

    (void)has_successor;
    inet_stop(self);
    loop_cancel(&self->sweep);
    queue_each (copy, &self->copies)
        copies_release(self, copy);
    for (enum socket_end end = 0; end < SOCKET_ENDS; end++) {
        free(self->names[end]);
        self->names[end] = NULL;
    }
}

struct service *sockets_new(struct listener *listener)
{
    const unsigned operations = 1U << OP_SOCKET | 1U << OP_CONNECT;

    if (!listener->spec->private_root)
        return NULL;
    struct sockets *self = arena_alloc(sizeof *self);
    self->service = (struct service){.operations = operations, .take = take, .stop = stop};
    self->listener = listener;
    self->records = records_folder(listener->spec->private_root);
    inet_prepare(self);
    /* SOCK_RAW, which is a datagram socket too, has that bit. The other two types do not. */
    operations_trap(listener->traps, operations, 'f',
                    (struct trapped_call){.bits = SOCK_DGRAM, .if_set = true});
    return &self->service;
}
