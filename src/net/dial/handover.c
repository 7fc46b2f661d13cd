#include "net/dial/handover.h"

#include "net/dial/sockets.h"
#include "net/layout.h"
#include "util/fd.h"

#include <poll.h>
#include <sys/socket.h>

struct held_listener {
    struct watch watch;
    struct handover *handover;
    uint64_t cookie;
    enum listener_role role;
    struct target target;
};

static void pass(struct handover *handover, int fd, enum listener_role role,
                 const struct target *target)
{
    struct answer answer = {.type = ANSWER_LISTENER, .id = role};

    if (target && target->port)
        target_format(target, answer.text);
    mailbox_send(handover->proxy, &answer, sizeof answer, fd);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct handover *handover = OWNER_OF(watch, struct held_listener, watch)->handover;

    /* One that was withdrawn before anyone came. */
    if (events & EPOLLHUP)
        loop_close_watch(handover->loop, watch);
    else
        handover->client_waits(handover);
}

int handover_add(struct handover *handover, int fd, enum listener_role role,
                 const struct target *target)
{
    if (handover->proxy) {
        pass(handover, fd, role, target);
        return 0;
    }
    struct held_listener *held = NULL;
    uint64_t cookie = socket_cookie(fd);
    list_each (other, &handover->held) {
        if (cookie && (*other)->cookie == cookie)
            loop_close_watch(handover->loop, &(*other)->watch);
        if ((*other)->watch.fd < 0)
            held = *other;
    }
    if (!held)
        list_push(&handover->held, held = arena_alloc(sizeof *held));
    *held = (struct held_listener){{.fd = fd, .ready = on_client},
                                   handover,
                                   cookie,
                                   role,
                                   target ? *target : (struct target){.port = 0}};
    return loop_watch(handover->loop, &held->watch, EPOLLIN);
}

int handover_add_inside(struct handover *handover, int fd)
{
    struct target place = socket_place(fd), four = {.address = LOOPBACK_4, .port = place.port};
    bool is_v4 = address_is_v4(&place.address);

    if (place.port == DNS_PORT && socket_is_datagram(fd))
        return handover_add(handover, fd, LISTENER_DNS, NULL);
    if (!address_is_loopback(&place.address))
        return handover_add(handover, fd, LISTENER_FIXED, &place);
    if (place.port == PROXY_PORT || place.port == REDIRECT_PORT)
        return handover_add(handover, fd,
                            place.port == PROXY_PORT ? LISTENER_PROXY
                            : is_v4                  ? LISTENER_REDIRECT
                                                     : LISTENER_REDIRECT_6,
                            NULL);
    /* "localhost" is either address on both sides, and the gate tries both for 127.0.0.1. */
    bool is_either = !is_v4 && policy_decide_network(handover->policy, &four,
                                                     &(struct destination){LOOPBACK_4, true})
                                   .allowed;
    return handover_add(handover, fd, LISTENER_FIXED, is_either ? &four : &place);
}

void handover_start(struct handover *handover, struct mailbox *proxy)
{
    handover->proxy = proxy;
    list_each (held, &handover->held) {
        loop_watch(handover->loop, &(*held)->watch, 0);
        pass(handover, fd_take(&(*held)->watch.fd), (*held)->role, &(*held)->target);
    }
    handover->held.count = 0;
}

bool handover_has_client(const struct handover *handover)
{
    list_each (held, &handover->held)
        if ((*held)->role != LISTENER_DNS && (*held)->role != LISTENER_PUBLISHED &&
            poll(&(struct pollfd){(*held)->watch.fd, POLLIN, 0}, 1, 0) > 0)
            return true;
    return false;
}

void handover_close(struct handover *handover)
{
    list_each (held, &handover->held)
        loop_close_watch(handover->loop, &(*held)->watch);
    handover->held.count = 0;
}
