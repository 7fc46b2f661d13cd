/* One tools/call request, from its arrival to its single answer, or to its cancellation. */
#pragma once

#include "serve/mcp/message.h"
#include "serve/mcp/scope.h"
#include "serve/mcp/tool.h"

struct call {
    json_t *id; /* NULL once it is cancelled */
    json_t *arguments;
    bool is_stateless;      /* see mcp_is_stateless() */
    json_t *progress_token; /* NULL unless the client wants to hear of progress */
    struct timer progress;
    uint64_t start_ms;
    const char *box;
    struct job *job; /* its own, if it has one */
    void (*finish)(struct call *call);
    /* For one that waits on something else: it is to be forgotten there. */
    void (*abandon)(struct call *call);
    LIST_ENTRY(call) link;
};

struct call *call_find(const json_t *id);
/* `arguments` is an object or NULL. */
void call_begin(const struct message *request, const struct tool *tool, json_t *arguments);
void call_cancel(struct call *call);

/* An argument that was left out, and has no default, is NULL, 0 or false. */
const char *call_text(const struct call *call, const char *name);
json_int_t call_number(const struct call *call, const char *name);
const char *call_number_text(const struct call *call, const char *name);
bool call_flag(const struct call *call, const char *name);
string_list call_texts(const struct call *call, const char *name);

/*
 * Makes a job, which may be NULL after an error, the call's own, and gives it all its input: a
 * string, or NULL. `finish` answers the call when the job has ended, a cancelled call too.
 */
int call_await(struct call *call, struct job *job, const json_t *input,
               void (*finish)(struct call *call));

/* Each of these ends the call and frees it. They take over `result`. */
void call_return(struct call *call, json_t *result, bool is_error);
void call_return_picture(struct call *call, json_t *result, const char *media_type,
                         const char *bytes, size_t length);
void call_refuse(struct call *call, const char *text);
/* With what its job said. */
void call_refuse_for_job(struct call *call);
/* That if its job has failed, else `result` with the job's messages. */
void call_answer(struct call *call, json_t *result);

/* Takes sbx's lines from a job, as a list. */
json_t *call_take_messages(struct job *job);
