#include "net/dial/activation.h"

#include "net/layout.h"
#include "net/sockets.h"
#include "util/fd.h"

#include <poll.h>
#include <sys/socket.h>

struct waiting_listener {
    struct watch watch;
    struct activation *activation;
    uint64_t cookie;
    enum listener_role role;
    struct target target;
};

static void pass(struct activation *activation, int fd, enum listener_role role,
                 const struct target *target)
{
    struct answer answer = {.type = ANSWER_LISTENER, .id = role};

    if (target && target->port)
        target_format(target, answer.text);
    ipc_send(activation->proxy, &answer, sizeof answer, fd);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct activation *activation = OWNER_OF(watch, struct waiting_listener, watch)->activation;

    /* One that was withdrawn before anyone came. */
    if (events & EPOLLHUP)
        loop_close_watch(activation->loop, watch);
    else
        activation->client_waits(activation);
}

int activation_add(struct activation *activation, int fd, enum listener_role role,
                   const struct target *target)
{
    if (activation->proxy) {
        pass(activation, fd, role, target);
        return 0;
    }
    struct waiting_listener *held = NULL;
    uint64_t cookie = socket_cookie(fd);
    list_each (other, &activation->held) {
        if (cookie && (*other)->cookie == cookie)
            loop_close_watch(activation->loop, &(*other)->watch);
        if ((*other)->watch.fd < 0)
            held = *other;
    }
    if (!held)
        list_push(&activation->held, held = arena_alloc(sizeof *held));
    *held = (struct waiting_listener){{.fd = fd, .ready = on_client},
                                      activation,
                                      cookie,
                                      role,
                                      target ? *target : (struct target){.port = 0}};
    return loop_watch(activation->loop, &held->watch, EPOLLIN);
}

int activation_add_inside(struct activation *activation, int fd)
{
    struct target place = socket_place(fd), four = {.address = LOOPBACK_4, .port = place.port};
    bool is_v4 = address_is_v4(&place.address);

    if (place.port == DNS_PORT && socket_is_datagram(fd))
        return activation_add(activation, fd, LISTENER_DNS, NULL);
    if (!address_is_loopback(&place.address))
        return activation_add(activation, fd, LISTENER_FIXED, &place);
    if (place.port == PROXY_PORT || place.port == REDIRECT_PORT)
        return activation_add(activation, fd,
                              place.port == PROXY_PORT ? LISTENER_PROXY
                              : is_v4                  ? LISTENER_REDIRECT
                                                       : LISTENER_REDIRECT_6,
                              NULL);
    /* "localhost" is either address on both sides, and the dialer tries both for 127.0.0.1. */
    bool is_either = !is_v4 && policy_decide_network(activation->policy, &four,
                                                     &(struct destination){LOOPBACK_4, true})
                                   .allowed;
    return activation_add(activation, fd, LISTENER_FIXED, is_either ? &four : &place);
}

void activation_start(struct activation *activation, struct ipc *proxy)
{
    activation->proxy = proxy;
    list_each (held, &activation->held) {
        loop_watch(activation->loop, &(*held)->watch, 0);
        pass(activation, fd_take(&(*held)->watch.fd), (*held)->role, &(*held)->target);
    }
    activation->held.count = 0;
}

bool activation_has_client(const struct activation *activation)
{
    list_each (held, &activation->held)
        if ((*held)->role != LISTENER_DNS && (*held)->role != LISTENER_PUBLISHED &&
            poll(&(struct pollfd){(*held)->watch.fd, POLLIN, 0}, 1, 0) > 0)
            return true;
    return false;
}

void activation_close(struct activation *activation)
{
    list_each (held, &activation->held)
        loop_close_watch(activation->loop, &(*held)->watch);
    activation->held.count = 0;
}
