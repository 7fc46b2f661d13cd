/*
 * The supervisor's side of --ask. The code that dials out (net/dial/approval.h) sends a question
 * for each unlisted host. This shows it, times it out, and logs, saves and returns the answer.
 *
 * A question is shown on the terminal, and through the step's approval socket to `sbx audit
 * pending`, `approve` and `reject`. That is a Unix socket in the state folder, which no step sees.
 * A connection carries one request and one reply.
 */
#pragma once

#include "audit/log.h"
#include "net/dial/approval.h"
#include "supervisor/terminal/terminal.h"

struct step;

/* Before the command starts, and only if the policy asks. Returns NULL on failure. */
struct asking *asking_start(const struct step *step, struct loop *loop, struct terminal *terminal,
                            struct error *error);
/* What is still open is refused. `self` may be NULL. */
void asking_stop(struct asking *self);

enum {
    QUESTION_ID_SIZE = 9,
};

struct pending_request {
    char id[QUESTION_ID_SIZE]; /* of the question to answer, or "" just to look */
    enum decision decision;
};

struct pending_reply {
    enum {
        PENDING_LISTED,
        PENDING_ANSWERED,
        PENDING_FAILED
    } result;
    struct error error;
    char step[STEP_ID_SIZE], command[256], workspace[1024];
    uint32_t count;
    struct open_question {
        char id[QUESTION_ID_SIZE];
        struct approval_request request;
        uint64_t due_ms; /* 0 for never */
    } questions[MOST_OPEN_APPROVALS];
};

typedef LIST(struct pending_reply) pending_replies;

/* Puts a request to every step that has a socket. It says which of them do not reply. */
int approval_sockets_ask(const struct pending_request *request, pending_replies *replies,
                         struct error *error);
