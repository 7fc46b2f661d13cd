/*
 * Lets `sbx audit pending`, `approve` and `reject` in another terminal see and answer a step's
 * questions. Each step that asks has a Unix socket in the state folder, which no step sees. A
 * connection carries one request and one reply.
 */
#pragma once

#include "audit/log.h"
#include "net/dial/approval.h"

enum {
    QUESTION_ID_SIZE = 9,
};

struct pending_request {
    char id[QUESTION_ID_SIZE]; /* of the question to answer, or "" just to look */
    enum decision ruling;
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

/* The owner fills in the first two, and zeroes the rest. */
struct approval_socket {
    struct loop *loop;
    void (*serve)(struct approval_socket *server, const struct pending_request *request,
                  struct pending_reply *reply);
    struct watch listener;
    const char *path; /* NULL unless it is open */
};

/* Harmless on one that is open. */
int approval_socket_open(struct approval_socket *server, const char *step, struct error *error);
void approval_socket_close(struct approval_socket *server);

typedef LIST(struct pending_reply) pending_replies;

/* Puts a request to every step that has a socket. It says which of them do not reply. */
int approval_sockets_ask(const struct pending_request *request, pending_replies *replies,
                         struct error *error);
