#include "net/sockets.h"

#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINGER_MS = 2000,
    MOST_LINGERS = 15, /* while the peer still sends: many read nothing until their upload ends */
    STATE_CLOSED = 7,  /* TCP_CLOSE, whose header clashes with the one that has all of tcp_info */
};

struct target target_from_sockaddr(const void *sockaddr)
{
    struct sockaddr_in four;

    memcpy(&four, sockaddr, sizeof four);
    struct target target = {"", address_from_v4(&four.sin_addr), ntohs(four.sin_port)};
    if (four.sin_family != AF_INET)
        memcpy(&target.address, &((const struct sockaddr_in6 *)sockaddr)->sin6_addr, 16);
    return target;
}

struct target socket_local(int socket)
{
    struct sockaddr_in6 name = {0};

    getsockname(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    return target_from_sockaddr(&name);
}

struct target socket_peer(int socket)
{
    struct sockaddr_in6 name = {0};

    getpeername(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    return target_from_sockaddr(&name);
}

uint64_t socket_cookie(int socket)
{
    uint64_t cookie = 0;

    getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

int socket_option(int socket, int name)
{
    int value = 0;

    getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

bool socket_has_unread(int socket)
{
    return recv(socket, &(char){0}, 1, MSG_PEEK) > 0;
}

bool socket_has_unsent(int socket)
{
    struct tcp_info info = {0};

    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_state != STATE_CLOSED && info.tcpi_notsent_bytes;
}

void socket_nodelay(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void socket_abort_on_close(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
}

struct lingering {
    struct loop *loop;
    struct watch socket;
    struct timer timer;
    unsigned count;
    bool has_sent;
};

static void release(struct lingering *lingering)
{
    loop_close_watch(lingering->loop, &lingering->socket);
    loop_cancel(&lingering->timer);
    free(lingering);
}

static void on_linger_over(struct timer *timer)
{
    struct lingering *lingering = OWNER_OF(timer, struct lingering, timer);

    if (!lingering->has_sent || ++lingering->count == MOST_LINGERS) {
        release(lingering);
        return;
    }
    lingering->has_sent = false;
    loop_after(lingering->loop, timer, LINGER_MS);
}

static void discard_input(struct watch *watch, uint32_t events)
{
    static char dropped[16384];
    struct lingering *lingering = OWNER_OF(watch, struct lingering, socket);
    ssize_t got = recv(watch->fd, dropped, sizeof dropped, MSG_TRUNC);

    (void)events;
    lingering->has_sent |= got > 0;
    if (got == 0 || (got < 0 && errno != EAGAIN))
        release(lingering);
}

void socket_linger(struct loop *loop, int socket)
{
    struct lingering *lingering = malloc(sizeof *lingering);

    if (!lingering) {
        fd_close(&socket);
        return;
    }
    shutdown(socket, SHUT_WR);
    *lingering = (struct lingering){.loop = loop,
                                    .socket = {.fd = socket, .ready = discard_input},
                                    .timer.expired = on_linger_over};
    loop_after(loop, &lingering->timer, LINGER_MS);
    if (loop_watch(loop, &lingering->socket, EPOLLIN) < 0)
        release(lingering);
}
