/*
 * Where a step's questions are seen and answered from another terminal: a socket for each step, in
 * the state folder, which no step sees. A visit is one request and one reply.
 */
#pragma once

#include "audit/log.h"
#include "net/dial/approval.h"

enum {
    QUESTION_ID_SIZE = 9,
};

struct desk_request {
    char id[QUESTION_ID_SIZE]; /* of the question to answer, or "" just to look */
    enum decision ruling;
};

struct desk_reply {
    enum {
        DESK_LISTED,
        DESK_ANSWERED,
        DESK_FAILED
    } result;
    struct error error;
    char step[STEP_ID_SIZE], command[256], workspace[1024];
    uint32_t count;
    struct desk_question {
        char id[QUESTION_ID_SIZE];
        struct approval_request request;
        uint64_t due_ms; /* 0 for never */
    } questions[MOST_OPEN_APPROVALS];
};

/* The owner fills in the first two, and zeroes the rest. */
struct desk {
    struct loop *loop;
    void (*serve)(struct desk *desk, const struct desk_request *request, struct desk_reply *reply);
    struct watch listener;
    const char *path; /* NULL unless it is open */
};

/* Harmless on one that is open. */
int desk_open(struct desk *desk, const char *step, struct error *error);
void desk_close(struct desk *desk);

typedef LIST(struct desk_reply) desk_replies;

/* Puts a request to every step that has a desk. It says which of them do not reply. */
int desk_visit_all(const struct desk_request *request, desk_replies *replies, struct error *error);
