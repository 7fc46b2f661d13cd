#include "net/proxy/chain.h"

#include "net/parse/http.h"
#include "net/proxy/refusal.h"
#include "net/proxy/stream.h"
#include "net/proxy/tally.h"
#include "util/arena.h"
#include "util/fd.h"

#include <stdlib.h>
#include <sys/socket.h>

enum {
    TIMEOUT_MS = 60000,
};

struct chain {
    struct loop *loop;
    struct watch upstream;
    struct timer timer;
    struct buffer head;
    struct asker *asker;
    struct target target;
};

static void give_up(struct asker *asker)
{
    asker->answered(asker, &(struct answer){.type = ANSWER_UNREACHABLE, .text = TOO_MANY_QUESTIONS},
                    -1);
}

/* `status` is 0 if the upstream gave none. */
static void finish(struct chain *chain, int status)
{
    loop_watch(chain->loop, &chain->upstream, 0);
    loop_cancel(&chain->timer);
    if (status / 100 == 2)
        chain->asker->answered(chain->asker, &(struct answer){.type = ANSWER_CONNECTED},
                               fd_take(&chain->upstream.fd));
    else if (ask_why_refused(chain->asker, QUESTION_DIAL_REFUSED, &chain->target, status) < 0)
        give_up(chain->asker);
    tally_end(chain->upstream.fd);
    fd_close(&chain->upstream.fd);
    buffer_free(&chain->head);
    free(chain);
}

static void on_silence(struct timer *timer)
{
    finish(OWNER_OF(timer, struct chain, timer), 0);
}

static void on_bytes(struct watch *watch, uint32_t events)
{
    struct chain *chain = OWNER_OF(watch, struct chain, upstream);
    struct http_head head;
    struct error error;

    (void)events;
    if (stream_read_head(watch->fd, &chain->head) == STREAM_DRY)
        return;
    /* Only the status counts: proxies put framing headers on a response that has no body. */
    http_response_parse(buffer_string(&chain->head), chain->head.length, false, &head, &error);
    if (head.status / 100 == 1)
        buffer_free(&chain->head);
    else
        finish(chain, chain->head.full ? 0 : head.status);
}

void chain_format(struct buffer *request, const struct target *target, const char *login)
{
    char text[HOST_TEXT_SIZE];

    target_format(target, text);
    buffer_format(request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", text, text,
                  *login ? "Proxy-Authorization: Basic " : "", login, *login ? "\r\n" : "");
}

void chain_start(struct loop *loop, int upstream, const char *login, const struct target *target,
                 struct asker *asker)
{
    struct chain *chain = malloc(sizeof *chain);
    BUFFER(request, HTTP_HEAD_MAX);

    if (!chain) {
        stream_reset(upstream);
        give_up(asker);
        return;
    }
    *chain = (struct chain){
        .loop = loop,
        .upstream = {.fd = upstream, .ready = on_bytes},
        .timer.expired = on_silence,
        .head.limit = HTTP_HEAD_MAX,
        .asker = asker,
        .target = *target,
    };
    chain_format(&request, target, login);
    loop_after(loop, &chain->timer, TIMEOUT_MS);
    /* It fits a fresh socket. */
    if (send(upstream, buffer_string(&request), request.length, MSG_NOSIGNAL) < 0 ||
        loop_watch(loop, &chain->upstream, EPOLLIN) < 0)
        finish(chain, 0);
}
