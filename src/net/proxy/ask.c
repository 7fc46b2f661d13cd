/*
 * The proxy's end of its channel to the supervisor. Where the answer is a socket to an upstream
 * proxy, this file also asks that proxy for the tunnel, so that the asker sees no difference.
 */
#include "net/ipc.h"
#include "net/parse/http.h"
#include "net/proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>

enum {
    UPSTREAM_TIMEOUT_MS = 60000,
};

_Static_assert(sizeof(struct answer) <= IPC_MESSAGE_MAX, "an answer must fit a message");

struct open_question {
    struct asker *asker;
    struct turn turn;
    struct target target;
    struct question question;
    /* While an upstream proxy's answer is awaited: */
    struct watch upstream;
    struct timer timer;
    struct buffer head;
};

static struct ipc supervisor;
static struct open_question *questions[MAX_QUESTIONS]; /* by id */
static void (*on_told)(const struct answer *message, int fd);

/* `status` is 0 if the upstream proxy gave none. */
static void end_connect(struct open_question *open, int status)
{
    static const struct answer connected = {.type = ANSWER_CONNECTED},
                               busy = {.type = ANSWER_UNREACHABLE, .text = TOO_MANY_QUESTIONS};

    loop_watch(&proxy_loop, &open->upstream, 0);
    loop_cancel(&open->timer);
    if (status / 100 == 2)
        open->asker->answered(open->asker, &connected, fd_take(&open->upstream.fd));
    else if (ask_why_refused(open->asker, QUESTION_DIAL_REFUSED, &open->target, status) < 0)
        open->asker->answered(open->asker, &busy, -1);
    connection_drop(&open->upstream);
    buffer_free(&open->head);
    free(open);
}

static void on_upstream_silent(struct timer *timer)
{
    end_connect(OWNER_OF(timer, struct open_question, timer), 0);
}

static void on_upstream_bytes(struct watch *watch, uint32_t events)
{
    struct open_question *open = OWNER_OF(watch, struct open_question, upstream);
    struct http_head head;
    struct error error;
    char bytes[4096];
    ssize_t got = recv(watch->fd, bytes, sizeof bytes, MSG_PEEK);

    (void)events;
    if (got > 0)
        recv(watch->fd, bytes, http_head_append(&open->head, bytes, got), MSG_TRUNC);
    if (got > 0 ? !open->head.full && !http_head_is_whole(&open->head) : got && errno == EAGAIN)
        return;
    /* Only the status counts: proxies put framing headers on a response that has no body. */
    http_response_parse(buffer_string(&open->head), open->head.length, false, &head, &error);
    if (head.status / 100 == 1)
        buffer_free(&open->head);
    else
        end_connect(open, open->head.full ? 0 : head.status);
}

static void send_connect(struct open_question *open, int upstream, const char *login)
{
    BUFFER(request, PROXY_HEAD_MAX);

    open->upstream = (struct watch){.fd = upstream, .ready = on_upstream_bytes};
    open->timer.expired = on_upstream_silent;
    open->head.limit = PROXY_HEAD_MAX;
    http_format_connect(&request, &open->target, login);
    loop_after(&proxy_loop, &open->timer, UPSTREAM_TIMEOUT_MS);
    /* It fits a fresh socket. */
    if (send(upstream, buffer_string(&request), request.length, MSG_NOSIGNAL) < 0 ||
        loop_watch(&proxy_loop, &open->upstream, EPOLLIN) < 0)
        end_connect(open, 0);
}

static void deliver(struct answer *answer, int server)
{
    struct open_question *open = questions[answer->id];

    questions[answer->id] = NULL;
    if (connection_add(server, &open->question, answer) < 0)
        fd_close(&server);
    if (answer->type == ANSWER_CHAINED && server < 0)
        answer->type = ANSWER_CONNECTED;
    if (answer->type == ANSWER_CHAINED && open->question.type == QUESTION_DIAL) {
        send_connect(open, server, answer->text);
        return;
    }
    open->asker->answered(open->asker, answer, server);
    free(open);
}

static void on_message(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct answer *answer = message;
    OWNED_FD fd = fds->count ? fds->items[--fds->count] : -1;

    (void)ipc;
    if (answer->type < ANSWER_ROUTED)
        on_told(answer, fd_take(&fd));
    else if (answer->id < MAX_QUESTIONS && questions[answer->id])
        deliver(answer, fd_take(&fd));
}

int ask_open(int channel, void (*told)(const struct answer *message, int fd))
{
    on_told = told;
    supervisor = (struct ipc){
        .loop = &proxy_loop, .incoming_size = sizeof(struct answer), .received = on_message};
    return ipc_open(&supervisor, channel);
}

static void send_question(struct turn *turn)
{
    struct open_question *open = OWNER_OF(turn, struct open_question, turn);

    ipc_send(&supervisor, &open->question, sizeof open->question, -1);
}

static int ask(struct asker *asker, struct question *question, const struct target *target)
{
    bool dials = question->type == QUESTION_DIAL || question->type == QUESTION_FORWARD;

    while (questions[question->id])
        if (++question->id == MAX_QUESTIONS)
            return -1;

    struct open_question *open = malloc(sizeof *open);
    if (!open)
        return -1;
    question->address = target->address;
    target_format(target, question->target);
    *open = (struct open_question){asker, {.came = send_question}, *target, .question = *question};
    questions[question->id] = open;
    if (!dials || budget_take_turn(&open->turn))
        send_question(&open->turn);
    return 0;
}

int ask_supervisor(struct asker *asker, enum question_type type, const struct target *target)
{
    return ask(asker, &(struct question){.type = type}, target);
}

int ask_about_name(struct asker *asker, enum question_type type, int server,
                   const struct target *target, const struct target *named)
{
    struct question question = {.type = type};

    if (named) {
        struct target with_port = *named;
        connection_set_name(server, named);
        with_port.port = target->port;
        target_format(&with_port, question.named);
    }
    return ask(asker, &question, target);
}

int ask_why_refused(struct asker *asker, enum question_type type, const struct target *target,
                    int status)
{
    return ask(asker, &(struct question){.type = type, .status = (uint16_t)status}, target);
}
