#include "net/proxy/ask.h"

#include "net/proxy/budget.h"
#include "net/proxy/chain.h"
#include "net/proxy/ledger.h"
#include "net/proxy/listeners.h"
#include "net/proxy/tally.h"
#include "util/arena.h"
#include "util/fd.h"

#include <stdlib.h>

_Static_assert(sizeof(struct answer) <= IPC_MESSAGE_MAX, "an answer must fit an ipc");

struct inquiry {
    struct asker *asker;
    struct turn turn;
    struct target target;
    struct question question;
};

static struct ipc supervisor;
static struct inquiry *inquiries[MAX_QUESTIONS]; /* by id */
static void (*on_step_gone)(void);

static void deliver(const struct answer *answer, int server)
{
    struct inquiry *inquiry = inquiries[answer->id];

    inquiries[answer->id] = NULL;
    if (server >= 0 && ledger_note(server, &inquiry->question, answer->type == ANSWER_CHAINED) < 0)
        fd_close(&server);
    tally_begin(server, answer->slot);
    if (answer->type == ANSWER_CHAINED && server >= 0 && inquiry->question.type == QUESTION_DIAL)
        chain_start(supervisor.loop, server, answer->text, &inquiry->target, inquiry->asker);
    else if (answer->type == ANSWER_CHAINED && server < 0)
        inquiry->asker->answered(inquiry->asker, &(struct answer){.type = ANSWER_CONNECTED}, -1);
    else
        inquiry->asker->answered(inquiry->asker, answer, server);
    free(inquiry);
}

static void on_answer(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    const struct answer *answer = message;

    if (answer->type == ANSWER_BUDGET) {
        if (budget_open(ipc->loop, fds->count ? fds->items[--fds->count] : -1) < 0) {
            ipc_close(ipc);
            ipc->loop->done = true;
        }
        return;
    }
    if (answer->type == ANSWER_LISTENER)
        listeners_add(answer, fds->count ? fds->items[--fds->count] : -1);
    else if (answer->type == ANSWER_COUNTERS)
        tally_open(fds->count ? fds->items[--fds->count] : -1);
    else if (answer->type == ANSWER_LIST_CONNECTIONS)
        ledger_show(fds->count ? fds->items[--fds->count] : -1);
    else if (answer->type == ANSWER_STEP_GONE)
        on_step_gone();
    else if (answer->id < MAX_QUESTIONS && inquiries[answer->id])
        deliver(answer, fds->count ? fds->items[--fds->count] : -1);
}

static void on_supervisor_gone(struct ipc *ipc)
{
    ipc->loop->done = true;
}

int ask_open(struct loop *loop, int channel, void (*step_gone)(void))
{
    on_step_gone = step_gone;
    supervisor = (struct ipc){
        .loop = loop,
        .incoming_size = sizeof(struct answer),
        .received = on_answer,
        .broken = on_supervisor_gone,
    };
    return ipc_open(&supervisor, channel);
}

static void send_question(struct turn *turn)
{
    struct inquiry *inquiry = OWNER_OF(turn, struct inquiry, turn);

    ipc_send(&supervisor, &inquiry->question, sizeof inquiry->question, -1);
}

static int ask(struct asker *asker, struct question *question, const struct target *target)
{
    bool dials = question->type == QUESTION_DIAL || question->type == QUESTION_FORWARD;

    while (inquiries[question->id])
        if (++question->id == MAX_QUESTIONS)
            return -1;

    struct inquiry *inquiry = malloc(sizeof *inquiry);
    if (!inquiry)
        return -1;
    question->address = target->address;
    target_format(target, question->target);
    *inquiry = (struct inquiry){asker, {.came = send_question}, *target, *question};
    inquiries[question->id] = inquiry;
    if (!dials || budget_take_turn(&inquiry->turn))
        send_question(&inquiry->turn);
    return 0;
}

int ask_supervisor(struct asker *asker, enum question_type type, const struct target *target)
{
    return ask(asker, &(struct question){.type = type}, target);
}

int ask_about_name(struct asker *asker, enum question_type type, const struct target *target,
                   const struct target *named)
{
    struct question question = {.type = type};

    if (named) {
        struct target with_port = *named;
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
