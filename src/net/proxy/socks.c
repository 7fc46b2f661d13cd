#include "net/proxy/socks.h"

#include "net/proxy/ask.h"
#include "net/proxy/dns_stub.h"
#include "net/proxy/tunnel.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    HANDSHAKE_MS = 10000,
};

struct caller {
    struct loop *loop;
    struct watch client;
    struct timer deadline;
    struct asker asker;
    struct socks_handshake handshake;
};

static void release(struct caller *caller)
{
    loop_close_watch(caller->loop, &caller->client);
    loop_cancel(&caller->deadline);
    free(caller);
}

/* All of a handshake's replies fit a fresh socket. */
static void tell(const struct caller *caller, struct socks_reply reply)
{
    if (reply.length)
        send(caller->client.fd, reply.bytes, reply.length, MSG_NOSIGNAL);
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct caller *caller = OWNER_OF(asker, struct caller, asker);

    tell(caller, socks_reply(server >= 0                          ? SOCKS_SUCCEEDED
                             : answer->type == ANSWER_DENIED      ? SOCKS_NOT_ALLOWED
                             : answer->type == ANSWER_UNREACHABLE ? SOCKS_HOST_UNREACHABLE
                             : answer->type == ANSWER_TIMED_OUT   ? SOCKS_TIMED_OUT
                                                                  : SOCKS_FAILED));
    if (server >= 0)
        tunnel_start(caller->loop, fd_take(&caller->client.fd), server, &caller->handshake.target);
    release(caller);
}

static void submit(struct caller *caller)
{
    loop_watch(caller->loop, &caller->client, 0);
    loop_cancel(&caller->deadline);
    dns_stub_restore_name(&caller->handshake.target);
    if (ask_supervisor(&caller->asker, QUESTION_DIAL, &caller->handshake.target) < 0) {
        tell(caller, socks_reply(SOCKS_FAILED));
        release(caller);
    }
}

/* Reads only what the handshake wants, so that whatever follows stays for the tunnel. */
static void on_bytes(struct watch *watch, uint32_t events)
{
    struct caller *caller = OWNER_OF(watch, struct caller, client);
    uint8_t bytes[SOCKS_MESSAGE_MAX];

    (void)events;
    for (size_t wanted; (wanted = socks_wanted(&caller->handshake));) {
        ssize_t got = recv(watch->fd, bytes, wanted, 0);
        if (got < 0 && errno == EAGAIN && loop_watch(caller->loop, watch, EPOLLIN) == 0)
            return;
        if (got <= 0)
            break;
        tell(caller, socks_feed(&caller->handshake, bytes, got));
    }
    if (caller->handshake.stage == SOCKS_ACCEPTED)
        submit(caller);
    else
        release(caller);
}

static void on_late(struct timer *timer)
{
    release(OWNER_OF(timer, struct caller, deadline));
}

void socks_open(struct loop *loop, int client)
{
    struct caller *caller = malloc(sizeof *caller);

    if (!caller) {
        fd_close(&client);
        return;
    }
    *caller = (struct caller){
        .loop = loop,
        .client = {.fd = client, .ready = on_bytes},
        .deadline.expired = on_late,
        .asker.answered = on_answer,
    };
    loop_after(loop, &caller->deadline, HANDSHAKE_MS);
    on_bytes(&caller->client, EPOLLIN);
}
