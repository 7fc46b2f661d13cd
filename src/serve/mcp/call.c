#include "serve/mcp/call.h"

#include "serve/mcp/server.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/words.h"

#include <stdlib.h>

enum {
    MOST_CALLS = 32,
    MOST_MESSAGE_BYTES = 8192,
    FIRST_PROGRESS_MS = 250,
    PROGRESS_MS = 2000,
};

static LIST_HEAD(, call) calls;
static size_t call_count;

struct call *call_find(const json_t *id)
{
    queue_each (call, &calls)
        if (json_equal(call->id, id))
            return call;
    return NULL;
}

static json_t *text_result(const char *text, bool is_error)
{
    return json_pack("{s[{ss so}] sb}", "content", "type", "text", "text", escape_json(text),
                     "isError", is_error);
}

static void end(struct call *call, json_t *result)
{
    if (call->id)
        mcp_send_result(call->id, result, call->is_stateless);
    else
        json_decref(result);
    if (call->job)
        job_free(call->job);
    LIST_REMOVE(call, link);
    call_count--;
    loop_cancel(&call->progress);
    json_decref(call->progress_token);
    json_decref(call->id);
    json_decref(call->arguments);
    free(call);
}

void call_refuse(struct call *call, const char *text)
{
    end(call, text_result(text, true));
}

static json_t *structured_result(json_t *result, bool is_error)
{
    /* Many clients show a model only the text. */
    char *text = json_dumps(result, JSON_COMPACT);
    json_t *answer = text_result(text ?: "out of memory", is_error || !text);

    free(text);
    json_object_set_new(answer, "structuredContent", result);
    return answer;
}

void call_return(struct call *call, json_t *result, bool is_error)
{
    end(call, structured_result(result, is_error));
}

void call_return_picture(struct call *call, json_t *result, const char *media_type,
                         const char *bytes, size_t length)
{
    /* The text is for a model, which has no use for a picture's bytes as base64. */
    json_t *brief = json_copy(result);

    json_object_del(brief, "content");
    json_t *answer = structured_result(brief, false);
    json_object_set_new(answer, "structuredContent", result);
    json_array_append_new(json_object_get(answer, "content"),
                          json_pack("{ss ss so}", "type", "image", "mimeType", media_type, "data",
                                    json_string(base64_text(bytes, length))));
    end(call, answer);
}

/* No call knows how much is left, so its progress is the time that it has taken. */
static void report_progress(struct timer *timer)
{
    struct call *call = OWNER_OF(timer, struct call, progress);
    const json_int_t spent_ms = (json_int_t)(clock_ms() - call->start_ms);
    ARENA_SCOPE;
    const char *text = arena_format("%.1f s", (double)spent_ms / 1000);

    if (call->job)
        text = arena_format("%s, %ju bytes of output", text,
                            (uintmax_t)(call->job->streams[JOB_STDOUT].capture.length +
                                        call->job->streams[JOB_STDERR].capture.length));
    loop_after(jobs_loop(), timer, PROGRESS_MS);
    mcp_notify("notifications/progress",
               json_pack("{sO sI ss}", "progressToken", call->progress_token, "progress", spent_ms,
                         "message", text));
}

static void ask_for_progress(struct call *call, json_t *token)
{
    if (!message_is_id(token))
        return;
    call->progress_token = json_incref(token);
    call->progress.expired = report_progress;
    call->start_ms = clock_ms();
    loop_after(jobs_loop(), &call->progress, FIRST_PROGRESS_MS);
}

void call_begin(const struct message *request, const struct tool *tool, json_t *arguments)
{
    struct call *call = call_count < MOST_CALLS ? calloc(1, sizeof *call) : NULL;
    struct error error;

    if (!call) {
        error_set(&error, "%zu calls are running: try again when one has ended", call_count);
        mcp_send_result(request->id, text_result(error.text, true), mcp_is_stateless(request));
        return;
    }
    call->id = json_incref(request->id);
    call->is_stateless = mcp_is_stateless(request);
    ask_for_progress(call, message_meta(request, "progressToken"));
    call->arguments = json_incref(arguments) ?: json_object();
    LIST_INSERT_HEAD(&calls, call, link);
    call_count++;
    if (schema_apply(tool->arguments, call->arguments, &error) == 0)
        call->box = scope_box(call_text(call, "box"), &error);
    if (!call->box || tool->start(call, &error) < 0)
        call_refuse(call, error.text);
}

void call_cancel(struct call *call)
{
    json_decref(call->id);
    call->id = NULL;
    loop_cancel(&call->progress);
    if (call->job) {
        job_stop(call->job);
        return;
    }
    call->abandon(call);
    end(call, NULL);
}

const char *call_text(const struct call *call, const char *name)
{
    return member_text(call->arguments, name);
}

json_int_t call_number(const struct call *call, const char *name)
{
    return (json_int_t)json_number_value(json_object_get(call->arguments, name));
}

const char *call_number_text(const struct call *call, const char *name)
{
    return arena_format("%lld", call_number(call, name));
}

bool call_flag(const struct call *call, const char *name)
{
    return json_is_true(json_object_get(call->arguments, name));
}

string_list call_texts(const struct call *call, const char *name)
{
    const json_t *list = json_object_get(call->arguments, name);
    string_list texts = {0};

    for (size_t i = 0; i < json_array_size(list); i++)
        list_push(&texts, json_string_value(json_array_get(list, i)));
    return texts;
}

static void job_changed(struct job *job)
{
    struct call *call = job->owner;

    if (!job->pid)
        call->finish(call);
}

int call_await(struct call *call, struct job *job, const json_t *input,
               void (*finish)(struct call *call))
{
    struct error error;

    if (!job)
        return -1;
    call->job = job;
    call->finish = finish;
    job->owner = call;
    job->changed = job_changed;
    if (job_send(job, json_string_value(input), json_string_length(input), true, &error) < 0)
        job_stop(job);
    return 0;
}

/* A line that had lost its start could begin with a step's own words, such as a path's. */
static json_t *take_said(struct job *job)
{
    return capture_take_lines(&job->streams[JOB_MESSAGES].capture, MOST_MESSAGE_BYTES, job->pid);
}

json_t *call_take_messages(struct job *job)
{
    json_auto_t *text = take_said(job);
    json_t *lines = json_array();

    each_word (line, json_string_value(text), "\n")
        json_array_append_new(lines, json_string(line));
    return lines;
}

void call_refuse_for_job(struct call *call)
{
    json_auto_t *printed = capture_take(&call->job->streams[JOB_STDERR].capture, MOST_MESSAGE_BYTES,
                                        false, &(uint64_t){0});
    json_auto_t *said = take_said(call->job);
    const char *text =
        arena_format("%s%s", json_string_value(printed) ?: "", json_string_value(said) ?: "");

    call_refuse(call, *text ? text : "the call was killed, or failed and gave no reason");
}

void call_answer(struct call *call, json_t *result)
{
    if (!job_succeeded(call->job)) {
        json_decref(result);
        call_refuse_for_job(call);
        return;
    }
    json_object_set_new(result, "messages", call_take_messages(call->job));
    call_return(call, result, false);
}
