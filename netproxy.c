/*
 * The proxy process: a step's only way out. It parses what the step sends, so its seccomp filter
 * lets it open nothing: the supervisor hands it the listeners, decides on each connection, and
 * hands it the connected socket. This file accepts the clients. One that came to the proxy's own
 * port goes on to say where it wants to go. For any other, the address that it connected to says
 * so.
 */
#include "net/helper.h"
#include "net/layout.h"
#include "net/proxy/proxy.h"
#include "seccomp/seccomp.h"
#include "util/channel.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAUSE_MS = 50,
    BATCH = 64,
    BACKLOG_BATCHES = 64,
    DRAIN_POLL_MS = 1,
    ORIGINAL_DESTINATION = 80, /* SO_ORIGINAL_DST, whose header clashes with libc's */
};

struct listener {
    LIST_ENTRY(listener) link;
    struct watch watch;
    struct timer pause;
    uint64_t cookie;
    enum listener_role role;
    struct target target;
};

/* A client that speaks no proxy protocol, while it waits for its server. */
struct direct_client {
    LIST_ENTRY(direct_client) link;
    struct asker asker;
    int socket;
    bool is_inbound; /* it is on the host, and came to a published port */
    struct target target;
};

struct loop proxy_loop;
static LIST_HEAD(, listener) listeners;
static LIST_HEAD(, direct_client) direct_clients;
static int spare = -1; /* given up to tell a client that there are no descriptors */

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct direct_client *client = OWNER_OF(asker, struct direct_client, asker);

    (void)answer;
    LIST_REMOVE(client, link);
    if (server < 0) {
        connection_reset(&(struct watch){.fd = client->socket});
    } else if (client->is_inbound) {
        connection_move_counter(server, client->socket);
        relay_start(&(struct watch){.fd = server}, &(struct watch){.fd = client->socket});
    } else {
        tunnel_start(client->socket, server, &client->target);
    }
    free(client);
}

/* Where nftables redirected a connection, the kernel remembers its first destination. */
static int find_target(int socket, const struct listener *listener, struct target *target)
{
    int level = listener->role == LISTENER_REDIRECT ? SOL_IP : SOL_IPV6;
    struct sockaddr_in6 name;

    *target = listener->target;
    if (listener->role != LISTENER_REDIRECT && listener->role != LISTENER_REDIRECT_6)
        return 0;
    if (getsockopt(socket, level, ORIGINAL_DESTINATION, &name, &(socklen_t){sizeof name}) < 0)
        return -1;
    *target = target_from_sockaddr(&name);
    dns_stub_restore_name(target);
    return 0;
}

static void serve_direct(int socket, const struct listener *listener)
{
    struct direct_client *client = malloc(sizeof *client);

    if (client && find_target(socket, listener, &client->target) == 0) {
        client->asker.answered = on_answer;
        client->socket = socket;
        client->is_inbound = listener->role == LISTENER_PUBLISHED;
        enum question_type type = client->is_inbound ? QUESTION_INBOUND : QUESTION_DIAL;
        if (ask_supervisor(&client->asker, type, &client->target) == 0) {
            LIST_INSERT_HEAD(&direct_clients, client, link);
            return;
        }
    }
    free(client);
    connection_reset(&(struct watch){.fd = socket});
}

static void keep_spare(void)
{
    if (spare < 0)
        spare = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
}

static void remove_listener(struct listener *listener)
{
    loop_close_watch(&proxy_loop, &listener->watch);
    loop_cancel(&listener->pause);
    LIST_REMOVE(listener, link);
    free(listener);
}

static void on_pause_over(struct timer *timer)
{
    if (loop_watch(&proxy_loop, &OWNER_OF(timer, struct listener, pause)->watch, EPOLLIN) < 0)
        loop_after(&proxy_loop, timer, PAUSE_MS);
}

static void pause_listener(struct listener *listener)
{
    loop_watch(&proxy_loop, &listener->watch, 0);
    loop_after(&proxy_loop, &listener->pause, PAUSE_MS);
}

static int accept_client(const struct listener *listener)
{
    keep_spare();
    const int client = accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client >= 0 || errno != EMFILE || spare < 0)
        return client;
    fd_close(&spare);
    return accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static bool is_at(const struct handed_client *client, struct address address, uint16_t port)
{
    return client->port == port && memcmp(&client->address, &address, sizeof address) == 0;
}

/* Takes a client from a broker, and makes `as` the listener that it would have come to. */
static int receive_client(const struct listener *listener, struct listener *as)
{
    struct channel_fds fds = {.count = 0};
    struct handed_client client = {0};

    /* A descriptor for which there is no room would be lost. */
    fd_close(&spare);
    const ssize_t got = channel_read(listener->watch.fd, &client, sizeof client, &fds);
    const int problem = got < 0 ? errno : ECONNABORTED;
    keep_spare();
    if (got != sizeof client || fds.count != 1) {
        channel_close_fds(&fds);
        errno = problem;
        return -1;
    }
    as->role = is_at(&client, LOOPBACK_4, PROXY_PORT)                     ? LISTENER_PROXY
               : is_at(&client, address_of_number(DNS_ADDRESS), DNS_PORT) ? LISTENER_DNS
                                                                          : LISTENER_FIXED;
    as->target = (struct target){.address = client.address, .port = client.port};
    dns_stub_restore_name(&as->target);
    return fds.items[0];
}

static void serve_client(int client, const struct listener *listener)
{
    if (listener->role == LISTENER_PROXY && spare < 0)
        http_refuse(client, false, 503, OUT_OF_DESCRIPTORS);
    else if (listener->role == LISTENER_PROXY)
        http_serve(client);
    else if (spare < 0)
        connection_reset(&(struct watch){.fd = client});
    else if (listener->role == LISTENER_DNS)
        dns_stub_serve_stream(client);
    else
        serve_direct(client, listener);
}

/* Returns whether more may be waiting. */
static bool accept_batch(struct listener *listener, int most)
{
    for (int i = 0; i < most; i++) {
        if (listener->role != LISTENER_PUBLISHED && budget_is_backed_up()) {
            pause_listener(listener);
            return false;
        }
        const bool is_handed = listener->role == LISTENER_CHANNEL;
        struct listener as;
        const int client = is_handed ? receive_client(listener, &as) : accept_client(listener);
        if (client < 0) {
            /* Out of descriptors or memory: the listener stays ready, and the loop would spin. */
            if (errno != EAGAIN && errno != ECONNABORTED)
                pause_listener(listener);
            return false;
        }
        serve_client(client, is_handed ? &as : listener);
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
        accept_batch(listener, loop_is_quiet(&proxy_loop) ? 1 : BATCH);
    keep_spare();
}

/* A copy of one that is here already takes its place. */
static void add_listener(const struct answer *answer, int fd)
{
    struct listener *listener = fd < 0 ? NULL : malloc(sizeof *listener);

    if (!listener) {
        fd_close(&fd);
        return;
    }
    uint64_t cookie = socket_cookie(fd);
    queue_each (earlier, &listeners)
        if (cookie && earlier->cookie == cookie)
            remove_listener(earlier);
    *listener = (struct listener){.cookie = cookie,
                                  .watch = {.fd = fd, .ready = on_ready},
                                  .pause.expired = on_pause_over,
                                  .role = answer->id};
    LIST_INSERT_HEAD(&listeners, listener, link);
    if ((answer->text[0] && !target_read(answer->text, &listener->target)) ||
        loop_watch(&proxy_loop, &listener->watch, EPOLLIN) < 0)
        remove_listener(listener);
}

/* Accepts the clients that still wait, and no more. */
static void close_listeners(void)
{
    queue_each (listener, &listeners) {
        bool leads_out = listener->role != LISTENER_DNS && listener->role != LISTENER_PUBLISHED;
        for (int i = 0; leads_out && i < BACKLOG_BATCHES && accept_batch(listener, BATCH); i++)
            continue;
        remove_listener(listener);
    }
}

static bool has_bytes_waiting(void)
{
    queue_each (client, &direct_clients)
        if (!client->is_inbound && socket_has_unread(client->socket))
            return true;
    return tunnel_has_bytes_waiting() || http_has_bytes_waiting();
}

/* A client may have connected, written and left before its server was dialled. */
static void drain_once_answered(struct timer *timer)
{
    if (has_bytes_waiting())
        loop_after(&proxy_loop, timer, DRAIN_POLL_MS);
    else
        relay_drain();
}

static void on_told(const struct answer *message, int fd)
{
    static struct timer drain = {.expired = drain_once_answered};

    if (message->type == ANSWER_LISTENER) {
        add_listener(message, fd);
    } else if (message->type == ANSWER_COUNTERS) {
        connections_map_counters(fd);
    } else if (message->type == ANSWER_LIST_CONNECTIONS) {
        connections_list(fd);
    } else if (message->type == ANSWER_STEP_GONE) {
        /* The supervisor bounds the wait. */
        close_listeners();
        drain_once_answered(&drain);
    } else if (budget_open(fd) < 0) {
        _exit(EXIT_ERROR);
    }
}

int netproxy_main(void)
{
    struct error error;

    /* The supervisor waits for the channel to close: the copy keeps it open until the exit. */
    if (helper_confine("sbx-proxy") < 0 || dup(HELPER_CHANNEL) < 0)
        return EXIT_ERROR;
    if (loop_open(&proxy_loop, &error) < 0 || ask_open(HELPER_CHANNEL, on_told) < 0)
        return EXIT_ERROR;
    if (seccomp_install(HELPER_FILTER(proxy), &error) < 0)
        return EXIT_ERROR;
    /* Not a return: exit handlers make calls that the filter forbids. */
    _exit(loop_run(&proxy_loop, &error) < 0 ? EXIT_ERROR : 0);
}
