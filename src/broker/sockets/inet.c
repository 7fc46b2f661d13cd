/*
 * TCP. A connection goes to a listener of the sandbox's own, or to the proxy, and nowhere else. The
 * proxy has no port that a stranger could use: the broker connects the step's socket to a listener
 * of its own, and passes on what it accepts there only if that is this very connection.
 */
#include "backend/namespace/identity.h"
#include "broker/sockets/sockets.h"
#include "net/dial/netns.h"
#include "net/dial/records.h"
#include "net/layout.h"
#include "net/proxy/messages.h"
#include "util/channel.h"
#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/xattr.h>

enum {
    FIRST_EPHEMERAL_PORT = 32768, /* by default */
    PROGRESS_MS = 10,
    ACCEPTS_AT_ONCE = 64,
    /* A client can have its kernel put off the packet that completes a connection. */
    HANDOVER_MS = 5000,
};

static bool is_same_address(const struct address *one, struct address other)
{
    return memcmp(one, &other, sizeof other) == 0;
}

static bool is_same_place(const struct target *one, struct target other)
{
    return one->port == other.port && is_same_address(&one->address, other.address);
}

static bool is_any(const struct address *address)
{
    return is_same_address(address, (struct address){{0}}) ||
           is_same_address(address, address_of_number(INADDR_ANY));
}

/* Built anew, so that no scope or flow label of the step's reaches the kernel. */
static struct socket_name name_of(int family, const struct target *place)
{
    struct socket_name name = {
        .six = {.sin6_family = (sa_family_t)family, .sin6_port = htons(place->port)}};

    name.length = family == AF_INET ? sizeof name.four : sizeof name.six;
    if (family == AF_INET)
        memcpy(&name.four.sin_addr, place->address.bytes + 12, sizeof name.four.sin_addr);
    else
        memcpy(&name.six.sin6_addr, &place->address, sizeof name.six.sin6_addr);
    return name;
}

static int read_place(const struct socket_copy *copy, const struct socket_name *name,
                      struct target *place)
{
    if (name->length < (copy->family == AF_INET ? sizeof name->four
                                                : offsetof(struct sockaddr_in6, sin6_scope_id)))
        return EINVAL;
    if (name->any.sa_family != copy->family)
        return EAFNOSUPPORT;
    *place = target_from_sockaddr(name);
    return 0;
}

static int bind_as_step(const struct sockets *self, int fd, struct socket_name name)
{
    if (identity_act_as_step(self->listener->spec) < 0)
        return errno;
    const int problem = bind(fd, &name.any, name.length) < 0 ? errno : 0;
    identity_act_as_self();
    return problem;
}

/* Whether a server of the sandbox's has that port, at an address that the socket would take. */
static bool is_taken(const struct sockets *self, const struct socket_copy *copy,
                     struct target place)
{
    const struct address usual[] = {LOOPBACK_4, address_of_number(HOSTNAME_ADDRESS), LOOPBACK_6};
    const bool takes_6 = !address_is_v4(&place.address);
    int only_6 = 0;

    if (!is_any(&place.address))
        return records_find_server(self->records, &place).cookie;
    if (takes_6)
        getsockopt(copy->fd, IPPROTO_IPV6, IPV6_V6ONLY, &only_6, &(socklen_t){sizeof only_6});
    array_each (address, usual, COUNT(usual)) {
        place.address = *address;
        if ((address_is_v4(address) ? !only_6 : takes_6) &&
            records_find_server(self->records, &place).cookie)
            return true;
    }
    return false;
}

/* A port that the kernel may have chosen stays as it is, so that it cannot choose it again. */
static bool bind_as_asked(struct sockets *self, struct socket_copy *copy,
                          const struct target *place)
{
    const struct socket_name name = name_of(copy->family, place);

    if (copy->type != SOCK_STREAM || place->port < FIRST_EPHEMERAL_PORT)
        return false;
    return bind_as_step(self, copy->fd, name) == 0;
}

/*
 * On the host the socket gets any free port. So the step can have one that is in use there, or is
 * below 1024, and a program of the host's does not find the step where it expects its own server.
 */
int inet_bind(struct sockets *self, struct socket_copy *copy, const struct socket_name *name)
{
    struct target place;
    int problem = read_place(copy, name, &place);

    if (problem)
        return problem;
    if (!is_any(&place.address) && !address_is_loopback(&place.address))
        return EADDRNOTAVAIL;
    if (copy->type == SOCK_STREAM && place.port &&
        (place.port == PROXY_PORT || is_taken(self, copy, place)))
        return EADDRINUSE;
    if (!bind_as_asked(self, copy, &place)) {
        const struct target any_port = {.address = place.address};
        const struct socket_name asked = name_of(copy->family, &place);
        if ((problem = bind_as_step(self, copy->fd, name_of(copy->family, &any_port))))
            return problem;
        if ((copy->port = place.port))
            names_add(self, END_OWN, copy->inode, &asked);
    }
    copies_note_bound(self, copy);
    return 0;
}

int inet_listen(struct sockets *self, struct socket_copy *copy, int backlog)
{
    struct target place = socket_local(copy->fd);

    if (copy->is_connecting)
        return EINVAL;
    place.port = copy->port;
    if (place.port && is_taken(self, copy, place))
        return EADDRINUSE;
    if (listen(copy->fd, backlog) < 0)
        return errno;
    self->has_moved_server |= copy->port != 0;
    const uint16_t port = copy->port ?: socket_local(copy->fd).port;
    const int problem = records_add_server(self->records, copy->fd, port) < 0 ? errno : 0;
    copies_release(self, copy);
    return problem;
}

struct socket_name inet_accepted_name(const struct sockets *self, const char *path, ino_t inode)
{
    char protocol[32] = "";

    if (self->has_moved_server) {
        READING_STEP;
        getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1);
    }
    if (strncmp(protocol, "TCP", strlen("TCP")) != 0)
        return (struct socket_name){.length = 0};
    const int family = strcmp(protocol, "TCP") == 0 ? AF_INET : AF_INET6;
    const struct target place = records_find_accepted(self->records, family, inode);
    return place.port ? name_of(family, &place) : (struct socket_name){.length = 0};
}

/* ---- To the proxy ---- */

static struct socket_copy *find_client(struct sockets *self, int accepted)
{
    const struct target local = socket_local(accepted), peer = socket_peer(accepted);

    queue_each (copy, &self->copies)
        if (copy->is_connecting && !copy->server && !copy->is_handed_over &&
            is_same_place(&peer, socket_local(copy->fd)) &&
            is_same_place(&local, socket_peer(copy->fd)))
            return copy;
    return NULL;
}

static void hand_over(struct sockets *self, int accepted)
{
    OWNED_FD client = accepted;
    struct socket_copy *copy = find_client(self, client);

    if (copy) {
        const struct handed_client message = {copy->target.address, copy->target.port};
        copy->is_handed_over = true;
        if (channel_write(self->listener->handles[HANDLE_PROXY], &message, sizeof message,
                          &(struct channel_fds){{client}, 1}) > 0)
            return;
    }
    socket_abort_on_close(client);
}

static void accept_clients(struct relay_port *port)
{
    for (int i = 0; port->watch.fd >= 0 && i < ACCEPTS_AT_ONCE; i++) {
        const int client = accept4(port->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        /* With no descriptor free, the listener would stay ready. The next client opens another. */
        if (client < 0 && errno != EAGAIN && errno != ECONNABORTED)
            loop_close_watch(port->owner->listener->loop, &port->watch);
        if (client < 0)
            return;
        hand_over(port->owner, client);
    }
}

static void client_arrived(struct watch *watch, uint32_t events)
{
    (void)events;
    accept_clients(OWNER_OF(watch, struct relay_port, watch));
}

static int aim_at_proxy(struct sockets *self, const struct call *call, struct socket_copy *copy)
{
    const bool is_v4 = address_is_v4(&copy->place.address);
    struct relay_port *port = &self->ports[!is_v4];
    struct pollfd proxy = {self->listener->handles[HANDLE_PROXY], POLLOUT, 0};

    /* The proxy is starting, or is behind. */
    if (poll(&proxy, 1, 0) == 0) {
        if (thread_has_signal(call->thread))
            return CALL_INTERRUPTED;
        call_postpone(call);
        return ANSWERED_LATER;
    }
    if (proxy.revents != POLLOUT)
        return ECONNREFUSED;
    copy->place.address = is_v4 ? LOOPBACK_4 : LOOPBACK_6;
    if (port->watch.fd < 0) {
        port->watch.fd = netns_listen(NULL, SOCK_STREAM, &copy->place.address, 0);
        if (port->watch.fd < 0 || loop_watch(self->listener->loop, &port->watch, EPOLLIN) < 0) {
            fd_close(&port->watch.fd);
            return errno == EADDRNOTAVAIL ? ENETUNREACH : ENOBUFS;
        }
        port->port = socket_local(port->watch.fd).port;
    }
    copy->place.port = port->port;
    return 0;
}

/* ---- Connecting ---- */

/* The proxy's port, the name server, and the addresses that it gives out. */
static bool is_of_sbx(const struct target *target)
{
    const struct address pool = address_of_number(POOL_FIRST);

    return is_same_place(target, (struct target){"", LOOPBACK_4, PROXY_PORT}) ||
           is_same_place(target, (struct target){"", address_of_number(DNS_ADDRESS), DNS_PORT}) ||
           address_in_block(&target->address, &pool, ADDRESS_V4_OFFSET + POOL_PREFIX);
}

static int choose_place(struct sockets *self, const struct call *call, struct socket_copy *copy)
{
    const bool is_loopback = address_is_loopback(&copy->target.address);

    copy->place = copy->target;
    copy->server = 0;
    if (is_of_sbx(&copy->target))
        return aim_at_proxy(self, call, copy);
    const struct own_server server =
        is_loopback ? records_find_server(self->records, &copy->target) : (struct own_server){0};
    if ((copy->server = server.cookie)) {
        copy->place.port = server.port;
        return 0;
    }
    if (records_have_route(self->records, &copy->target))
        return aim_at_proxy(self, call, copy);
    return is_loopback ? ECONNREFUSED : ENETUNREACH;
}

/*
 * Returns EINPROGRESS, or else the socket is connected or has failed. A SYN that met a full backlog
 * is sent again later, when the port may be another's. So the listener must stay until then.
 */
static int check_progress(struct sockets *self, struct socket_copy *copy)
{
    struct pollfd state = {copy->fd, POLLOUT | POLLRDHUP, 0};
    const bool is_connected = socket_peer(copy->fd).port;

    if (!is_connected && poll(&state, 1, 0) > 0 && state.revents & (POLLERR | POLLHUP))
        return ECONNREFUSED;
    if (copy->server ? is_connected : copy->is_handed_over)
        return 0;
    if (copy->server ? records_find_server(self->records, &copy->target).cookie == copy->server
                     : self->ports[!address_is_v4(&copy->place.address)].watch.fd >= 0 &&
                           clock_ms() - copy->began_ms < HANDOVER_MS)
        return EINPROGRESS;
    shutdown(copy->fd, SHUT_RDWR);
    return ECONNREFUSED;
}

/* Has the kernel take note of the end, as a connect() that had waited would. */
static void settle(const struct socket_copy *copy, int problem)
{
    const struct socket_name nowhere = {.any.sa_family = AF_UNSPEC, .length = sizeof nowhere.any};
    const struct socket_name place = name_of(copy->family, &copy->place);

    if (!problem) {
        copy_connect(copy, &place);
        return;
    }
    copy_connect(copy, &nowhere);
    socket_option(copy->fd, SO_ERROR);
}

static void watch_progress(struct timer *timer)
{
    struct sockets *self = OWNER_OF(timer, struct sockets, progress);

    queue_each (copy, &self->copies) {
        if (!copy->is_connecting)
            continue;
        ARENA_SCOPE;
        const int problem = check_progress(self, copy);
        const struct call waiter = copy->waiter;
        if (problem == EINPROGRESS) {
            const int why = copy->has_waiter ? copy_why_stop_waiting(copy, EINPROGRESS) : 0;
            if (why)
                call_finish(&waiter, why);
            copy->has_waiter &= !why;
            loop_after(self->listener->loop, timer, PROGRESS_MS);
            continue;
        }
        const bool has_waiter = copy->has_waiter;
        copy->is_connecting = copy->has_waiter = false;
        if (has_waiter && problem)
            settle(copy, problem);
        if (!problem)
            copies_release(self, copy);
        if (has_waiter)
            call_finish(&waiter, problem);
    }
}

static int wait_for_connection(struct sockets *self, const struct call *call,
                               struct socket_copy *copy, int otherwise)
{
    if (!self->progress.later)
        loop_after(self->listener->loop, &self->progress, 1);
    if (copy->has_waiter || !copy_blocks(copy))
        return otherwise;
    copy->waiter = *call;
    copy->has_waiter = true;
    return ANSWERED_LATER;
}

static int begin_connection(struct sockets *self, const struct call *call, struct socket_copy *copy,
                            const struct socket_name *wanted)
{
    const struct socket_name place = name_of(copy->family, &copy->place);
    int problem = copy_connect(copy, &place);

    if (problem && problem != EINPROGRESS)
        return problem;
    copy->is_connecting = true;
    copy->is_handed_over = false;
    copy->began_ms = clock_ms();
    if (memcmp(&place.six, &wanted->six, sizeof place.six) != 0)
        names_add(self, END_PEER, copy->inode, wanted);
    if (!copy->server)
        accept_clients(&self->ports[!address_is_v4(&copy->place.address)]);
    if ((problem = check_progress(self, copy)) == EINPROGRESS)
        return wait_for_connection(self, call, copy, EINPROGRESS);
    copy->is_connecting = false;
    settle(copy, problem);
    if (!problem)
        copies_release(self, copy);
    return problem;
}

int inet_connect(struct sockets *self, const struct call *call, struct socket_copy *copy,
                 const struct socket_name *name)
{
    if (copy->is_connecting)
        return wait_for_connection(self, call, copy, EALREADY);
    if (name->length >= sizeof name->any.sa_family && name->any.sa_family == AF_UNSPEC)
        return 0;
    int problem = read_place(copy, name, &copy->target);
    if (problem)
        return problem;
    if (is_any(&copy->target.address))
        copy->target.address = address_is_v4(&copy->target.address) ? LOOPBACK_4 : LOOPBACK_6;
    if (copy->type == SOCK_DGRAM)
        return ENETUNREACH;
    const struct socket_name wanted = name_of(copy->family, &copy->target);
    return choose_place(self, call, copy) ?: begin_connection(self, call, copy, &wanted);
}

void inet_prepare(struct sockets *self)
{
    self->progress.expired = watch_progress;
    array_each (port, self->ports, COUNT(self->ports))
        *port = (struct relay_port){.watch = {.fd = -1, .ready = client_arrived}, .owner = self};
}

void inet_stop(struct sockets *self)
{
    loop_cancel(&self->progress);
    array_each (port, self->ports, COUNT(self->ports))
        loop_close_watch(self->listener->loop, &port->watch);
}
