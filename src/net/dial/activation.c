#include "net/dial/activation.h"

#include "net/layout.h"
#include "net/sockets.h"
#include "util/fd.h"

#include <stdlib.h>

struct waiting_listener {
    LIST_ENTRY(waiting_listener) link;
    struct watch watch;
    struct activation *activation;
    uint64_t cookie;
    struct answer answer;
};

static void release(struct waiting_listener *listener)
{
    loop_close_watch(listener->activation->loop, &listener->watch);
    LIST_REMOVE(listener, link);
    free(listener);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct waiting_listener *listener = OWNER_OF(watch, struct waiting_listener, watch);

    /* One that was withdrawn before anyone came. */
    if (events & EPOLLHUP)
        release(listener);
    else
        listener->activation->client_waits(listener->activation);
}

int activation_add(struct activation *activation, int fd, enum listener_role role,
                   const struct target *target)
{
    struct answer answer = {.type = ANSWER_LISTENER, .id = role};

    if (target)
        target_format(target, answer.text);
    if (activation->proxy) {
        ipc_send(activation->proxy, &answer, sizeof answer, fd);
        return 0;
    }
    uint64_t cookie = socket_cookie(fd);
    queue_each (earlier, &activation->waiting)
        if (cookie && earlier->cookie == cookie)
            release(earlier);
    struct waiting_listener *listener = malloc(sizeof *listener);
    if (!listener) {
        fd_close(&fd);
        return -1;
    }
    *listener =
        (struct waiting_listener){{0}, {.fd = fd, .ready = on_client}, activation, cookie, answer};
    LIST_INSERT_HEAD(&activation->waiting, listener, link);
    return loop_watch(activation->loop, &listener->watch, EPOLLIN);
}

int activation_add_inside(struct activation *activation, int fd, struct target place)
{
    struct target four = {.address = LOOPBACK_4, .port = place.port};
    bool is_v4 = address_is_v4(&place.address);

    if (!address_is_loopback(&place.address))
        return activation_add(activation, fd, LISTENER_FIXED, &place);
    if (place.port == PROXY_PORT)
        return activation_add(activation, fd, LISTENER_PROXY, NULL);
    if (place.port == REDIRECT_PORT)
        return activation_add(activation, fd, is_v4 ? LISTENER_REDIRECT : LISTENER_REDIRECT_6,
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
    queue_each (each, &activation->waiting) {
        loop_watch(activation->loop, &each->watch, 0);
        ipc_send(proxy, &each->answer, sizeof each->answer, fd_take(&each->watch.fd));
        release(each);
    }
}

bool activation_has_client(const struct activation *activation)
{
    queue_each (each, &activation->waiting)
        if (each->answer.id != LISTENER_DNS && each->answer.id != LISTENER_PUBLISHED &&
            fd_is_ready(each->watch.fd, POLLIN, 0))
            return true;
    return false;
}

void activation_close(struct activation *activation)
{
    queue_each (each, &activation->waiting)
        release(each);
}
