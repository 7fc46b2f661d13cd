/* Takes a SOCKS5 client through its handshake. It shares the proxy's port with HTTP. */
#include "net/parse/socks.h"
#include "net/proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>

enum {
    HANDSHAKE_MS = 10000,
};

struct socks_client {
    struct watch client;
    struct timer deadline;
    struct asker asker;
    struct socks_handshake handshake;
};

static void release(struct socks_client *self)
{
    loop_close_watch(&proxy_loop, &self->client);
    loop_cancel(&self->deadline);
    free(self);
}

/* All of a handshake's replies fit a fresh socket. */
static void tell(const struct socks_client *self, struct socks_reply reply)
{
    if (reply.length)
        send(self->client.fd, reply.bytes, reply.length, MSG_NOSIGNAL);
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct socks_client *self = OWNER_OF(asker, struct socks_client, asker);
    enum socks_code code = server >= 0 ? SOCKS_SUCCEEDED : SOCKS_FAILED;

    if (answer->type == ANSWER_DENIED)
        code = SOCKS_NOT_ALLOWED;
    else if (answer->type == ANSWER_UNREACHABLE || answer->type == ANSWER_TIMED_OUT)
        code = answer->type == ANSWER_TIMED_OUT ? SOCKS_TIMED_OUT : SOCKS_HOST_UNREACHABLE;
    tell(self, socks_reply(code));
    if (server >= 0)
        tunnel_start(fd_take(&self->client.fd), server, &self->handshake.target);
    release(self);
}

static void submit(struct socks_client *self)
{
    loop_watch(&proxy_loop, &self->client, 0);
    loop_cancel(&self->deadline);
    dns_stub_restore_name(&self->handshake.target);
    if (ask_supervisor(&self->asker, QUESTION_DIAL, &self->handshake.target) < 0) {
        tell(self, socks_reply(SOCKS_FAILED));
        release(self);
    }
}

/* Reads only what the handshake wants, so that whatever follows stays for the tunnel. */
static void on_bytes(struct watch *watch, uint32_t events)
{
    struct socks_client *self = OWNER_OF(watch, struct socks_client, client);
    uint8_t bytes[SOCKS_MESSAGE_MAX];

    (void)events;
    for (size_t wanted; (wanted = socks_wanted(&self->handshake));) {
        ssize_t got = recv(watch->fd, bytes, wanted, 0);
        if (got < 0 && errno == EAGAIN && loop_watch(&proxy_loop, watch, EPOLLIN) == 0)
            return;
        if (got <= 0)
            break;
        tell(self, socks_feed(&self->handshake, bytes, got));
    }
    if (self->handshake.stage == SOCKS_ACCEPTED)
        submit(self);
    else
        release(self);
}

static void on_late(struct timer *timer)
{
    release(OWNER_OF(timer, struct socks_client, deadline));
}

void socks_serve(int client)
{
    struct socks_client *self = malloc(sizeof *self);

    if (!self) {
        fd_close(&client);
        return;
    }
    *self = (struct socks_client){
        .client = {.fd = client, .ready = on_bytes},
        .deadline.expired = on_late,
        .asker.answered = on_answer,
    };
    loop_after(&proxy_loop, &self->deadline, HANDSHAKE_MS);
    on_bytes(&self->client, EPOLLIN);
}
