#include "supervisor/asking.h"

#include "policy/quantity.h"
#include "policy/remember.h"
#include "supervisor/approval_socket.h"
#include "supervisor/terminal/prompt.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/say.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    DEFAULT_PATIENCE_MS = 60000,
    RETRY_MS = 200, /* nothing announces that the terminal can be had */
};

struct asking {
    struct loop *loop;
    struct ipc network;
    struct prompt prompt; /* shows the first question */
    struct approval_socket server;
    struct timer retry;
    uint64_t patience_ms;
    const char *patience;      /* as text, or NULL */
    struct pending_reply open; /* the step and its questions, the oldest first */
    uint32_t last_announced;
    bool has_had_enough;
};

static const char *const answer_names[] = {
    [DECISION_NO] = "no",     [DECISION_LATE] = "timeout",  [DECISION_ONCE] = "once",
    [DECISION_STEP] = "step", [DECISION_ALWAYS] = "always", [DECISION_ENDED] = "ended",
    [DECISION_ENOUGH] = "no",
};

/* Returns -1 if an `always` could not be saved. It then counts for the step. */
static int settle(struct asking *self, size_t index, enum decision ruling, struct error *error)
{
    struct approval_request request = self->open.questions[index].request;
    ARENA_SCOPE;
    int result = ruling == DECISION_ALWAYS ? remember_host(request.rule, error) : 0;

    if (index == 0)
        prompt_hide(&self->prompt);
    memmove(&self->open.questions[index], &self->open.questions[index + 1],
            (--self->open.count - index) * sizeof *self->open.questions);
    if (result < 0) {
        ruling = DECISION_STEP;
        error_prefix(error, "allowed %s for this step only: ", request.rule);
        say_error("%s", error->text);
    }
    audit_event(AUDIT_VITAL, "asked",
                json_pack("{so ss}", "target", escape_json(request.target), "answer",
                          answer_names[ruling]));
    if (ruling != DECISION_ENDED)
        ipc_send(&self->network, &(struct approval_reply){request.number, ruling, 0},
                 sizeof(struct approval_reply), -1);
    loop_after(self->loop, &self->retry, 0);
    return result;
}

static void announce(struct asking *self)
{
    for (const struct open_question *each = self->open.questions;
         each < self->open.questions + self->open.count; each++) {
        if (each->request.number <= self->last_announced)
            continue;
        self->last_announced = each->request.number;
        /*
         * Even with --quiet, since the step would seem to hang. Without the id: the step shares
         * this stream, and could put another host's name beside it.
         */
        say_error("%s waits for your answer (in another terminal: `sbx audit pending`, then `sbx "
                  "audit approve ID` or `reject ID`)",
                  each->request.target);
    }
}

static bool is_late(const struct open_question *question)
{
    return question->due_ms && question->due_ms <= clock_ms();
}

static void refuse_overdue(struct asking *self)
{
    struct error error;

    while (self->open.count && (self->has_had_enough || is_late(self->open.questions)))
        settle(self, 0, self->has_had_enough ? DECISION_ENOUGH : DECISION_LATE, &error);
}

static void retry_later(struct asking *self)
{
    const uint64_t now = clock_ms(), due_ms = self->open.questions->due_ms ?: UINT64_MAX;
    const uint64_t left_ms = due_ms > now ? due_ms - now : 0;

    loop_after(self->loop, &self->retry, MIN(left_ms, RETRY_MS));
}

static void present_questions(struct timer *timer)
{
    struct asking *self = OWNER_OF(timer, struct asking, retry);
    struct error error;

    refuse_overdue(self);
    if (!self->open.count)
        return;
    int opened = approval_socket_open(&self->server, self->open.step, &error);
    if (self->prompt.is_shown ||
        (self->prompt.terminal && prompt_show(&self->prompt, &self->open.questions->request,
                                              self->open.command, self->patience))) {
        retry_later(self);
    } else if (opened == 0) {
        announce(self);
        retry_later(self);
    } else {
        say_error("there is no terminal to ask on, and sbx %s (set XDG_STATE_HOME)", error.text);
        settle(self, 0, DECISION_LATE, &error);
    }
}

static void on_typed(struct prompt *prompt, enum decision ruling)
{
    struct asking *self = OWNER_OF(prompt, struct asking, prompt);
    struct error error;

    self->has_had_enough = ruling == DECISION_ENOUGH;
    settle(self, 0, is_late(self->open.questions) ? DECISION_LATE : ruling, &error);
}

static void on_withdrawn(struct prompt *prompt)
{
    struct asking *self = OWNER_OF(prompt, struct asking, prompt);

    loop_after(self->loop, &self->retry, RETRY_MS);
}

static void serve(struct approval_socket *server, const struct pending_request *request,
                  struct pending_reply *reply)
{
    struct asking *self = OWNER_OF(server, struct asking, server);

    refuse_overdue(self);
    *reply = self->open;
    for (size_t i = 0; request->ruling <= DECISION_ALWAYS && i < reply->count; i++)
        if (strcmp(reply->questions[i].id, request->id) == 0)
            reply->result = settle(self, i, request->ruling, &reply->error) < 0 ? PENDING_FAILED
                                                                                : PENDING_ANSWERED;
}

static void on_request(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct asking *self = OWNER_OF(ipc, struct asking, network);
    const struct approval_request *request = message;

    (void)fds;
    /* The network sends more than fit only once it has given up on some. */
    refuse_overdue(self);
    if (self->open.count == COUNT(self->open.questions))
        return;

    struct open_question *question = &self->open.questions[self->open.count++];
    question->request = *request;
    question->due_ms = self->patience_ms ? request->asked_ms + self->patience_ms : 0;
    random_hex(question->id, sizeof question->id);
    loop_after(self->loop, &self->retry, 0);
}

static void on_network_gone(struct ipc *ipc)
{
    asking_stop(OWNER_OF(ipc, struct asking, network));
}

static void describe_step(struct pending_reply *open, const struct asking_options *options)
{
    const char *command = options->argv[0];

    for (char *const *word = options->argv + 1; *word && strlen(command) < sizeof open->command;
         word++)
        command = arena_format("%s %s", command, *word);
    snprintf(open->command, sizeof open->command, "%s", command);
    snprintf(open->step, sizeof open->step, "%s", options->step);
    snprintf(open->workspace, sizeof open->workspace, "%s", options->workspace);
}

static int connect_to_network(struct asking *self, const struct asking_options *options)
{
    const struct approval_reply terms = {.patience_ms = self->patience_ms};
    int ends[2];

    if (channel_open(ends) < 0 || channel_send(ends[0], &terms, sizeof terms, NULL) < 0)
        return -1;
    if (ipc_open(&self->network, ends[0]) < 0)
        return -1;
    return options->add_approver(options->context, ends[1]);
}

struct asking *asking_start(const struct asking_options *options, struct error *error)
{
    const struct limit *limit = &options->policy->limits[LIMIT_ASK];
    struct asking *self = arena_alloc(sizeof *self);
    const uint64_t patience_ms = limit->origin.file ? limit->value : DEFAULT_PATIENCE_MS;

    *self = (struct asking){
        .loop = options->loop,
        .network = {.loop = options->loop,
                    .incoming_size = sizeof(struct approval_request),
                    .received = on_request,
                    .broken = on_network_gone},
        .prompt = {.terminal = options->terminal, .answered = on_typed, .withdrawn = on_withdrawn},
        .server = {.loop = options->loop, .serve = serve},
        .retry.expired = present_questions,
        .patience_ms = patience_ms,
        .patience = patience_ms ? quantity_format(QUANTITY_TIME, patience_ms) : NULL,
    };
    describe_step(&self->open, options);
    if (options->terminal)
        prompt_open(&self->prompt);
    if (connect_to_network(self, options) < 0) {
        error_set_errno(error, "cannot set up --ask");
        ipc_close(&self->network);
        return NULL;
    }
    return self;
}

void asking_stop(struct asking *self)
{
    struct error error;

    if (!self)
        return;
    while (self->open.count)
        settle(self, 0, DECISION_ENDED, &error);
    loop_cancel(&self->retry);
    prompt_close(&self->prompt);
    approval_socket_close(&self->server);
    /* The answers end now, even if a child still has a copy of the channel. */
    if (self->network.watch.events)
        shutdown(self->network.watch.fd, SHUT_RDWR);
    ipc_close(&self->network);
}
