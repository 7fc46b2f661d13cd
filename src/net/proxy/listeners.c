#include "net/proxy/listeners.h"

#include "net/proxy/budget.h"
#include "net/proxy/direct.h"
#include "net/proxy/dns_stub.h"
#include "net/proxy/stream.h"
#include "net/sockets.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PAUSE_MS = 50,
    BATCH = 64,
    BACKLOG_BATCHES = 64,
};

struct listener {
    LIST_ENTRY(listener) link;
    struct watch watch;
    struct timer pause;
    uint64_t cookie;
    enum listener_role role;
    struct target target;
};

static struct loop *loop;
static void (*open_front)(int client, bool has_room);
static LIST_HEAD(, listener) listeners;
static int spare = -1; /* given up to tell a client that there are no descriptors */

void listeners_open(struct loop *proxy_loop, void (*front)(int client, bool has_room))
{
    loop = proxy_loop;
    open_front = front;
}

static void keep_spare(void)
{
    if (spare < 0)
        spare = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
}

static void remove_listener(struct listener *listener)
{
    loop_close_watch(loop, &listener->watch);
    loop_cancel(&listener->pause);
    LIST_REMOVE(listener, link);
    free(listener);
}

static void on_pause_over(struct timer *timer)
{
    if (loop_watch(loop, &OWNER_OF(timer, struct listener, pause)->watch, EPOLLIN) < 0)
        loop_after(loop, timer, PAUSE_MS);
}

static void pause_listener(struct listener *listener)
{
    loop_watch(loop, &listener->watch, 0);
    loop_after(loop, &listener->pause, PAUSE_MS);
}

/* Returns whether more may be waiting. */
static bool accept_batch(struct listener *listener, int most)
{
    for (int i = 0; i < most; i++) {
        if (listener->role != LISTENER_PUBLISHED && budget_is_backed_up()) {
            pause_listener(listener);
            return false;
        }
        keep_spare();
        int client = accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client < 0 && errno == EMFILE && spare >= 0) {
            fd_close(&spare);
            client = accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        }
        if (client < 0) {
            /* Out of descriptors or memory: the listener stays ready, and the loop would spin. */
            if (errno != EAGAIN && errno != ECONNABORTED)
                pause_listener(listener);
            return false;
        }
        if (listener->role == LISTENER_PROXY)
            open_front(client, spare >= 0);
        else if (spare < 0)
            stream_reset(client);
        else
            direct_open(loop, client, listener->role, &listener->target);
    }
    return true;
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct listener *listener = OWNER_OF(watch, struct listener, watch);

    /* The supervisor withdraws a listener by shutting it down. */
    if (events & EPOLLHUP)
        remove_listener(listener);
    else if (listener->role == LISTENER_DNS)
        dns_stub_serve(watch->fd);
    else
        accept_batch(listener, loop_is_quiet(loop) ? 1 : BATCH);
    keep_spare();
}

void listeners_add(const struct answer *answer, int fd)
{
    struct listener *listener = fd < 0 ? NULL : malloc(sizeof *listener);
    struct error error;

    if (!listener) {
        fd_close(&fd);
        return;
    }
    uint64_t cookie = socket_cookie(fd);
    struct listener *same = LIST_FIRST(&listeners);
    while (same && same->cookie != cookie)
        same = LIST_NEXT(same, link);
    if (same && cookie)
        remove_listener(same);
    *listener = (struct listener){.cookie = cookie,
                                  .watch = {.fd = fd, .ready = on_ready},
                                  .pause.expired = on_pause_over,
                                  .role = answer->id};
    LIST_INSERT_HEAD(&listeners, listener, link);
    if ((answer->text[0] &&
         target_parse(answer->text, strlen(answer->text), 0, &listener->target, &error) < 0) ||
        loop_watch(loop, &listener->watch, EPOLLIN) < 0)
        remove_listener(listener);
}

void listeners_close(void)
{
    for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
        bool leads_out = listener->role != LISTENER_DNS && listener->role != LISTENER_PUBLISHED;
        next = LIST_NEXT(listener, link);
        for (int i = 0; leads_out && i < BACKLOG_BATCHES && accept_batch(listener, BATCH); i++)
            continue;
        remove_listener(listener);
    }
}
