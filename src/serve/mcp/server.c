#include "serve/mcp/server.h"

#include "serve/mcp/call.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define INSTRUCTIONS                                                                              \
    "These tools work in a Linux sandbox, called a box, around the user's project. Files in the " \
    "project, in ~ and in /tmp last from call to call. The user has fixed which files and hosts " \
    "the box can reach: `policy` lists them. You cannot widen that. If something that you need "  \
    "is denied, tell the user the `fix` that comes with the denial. In a staged box, writes "     \
    "reach the project only when the user applies them."

#define BATCH_VERSION "2025-03-26" /* the only one that has them */
/* It has no `initialize`: each request names the version, in its `_meta`. */
#define STATELESS_VERSION "2026-07-28"
#define META_PREFIX "io.modelcontextprotocol/"
#define META_VERSION META_PREFIX "protocolVersion"
#define META_CAPABILITIES META_PREFIX "clientCapabilities"

/* Those that begin with `initialize`, newest first. */
static const char *const versions[] = {"2025-11-25", "2025-06-18", BATCH_VERSION, "2024-11-05"};

enum {
    MOST_IN_BATCH = 64,
};

/* A JSON-RPC batch, whose responses go out as one list when the last is there. */
struct batch {
    json_t *awaited, *responses; /* ids are told apart by their address */
    LIST_ENTRY(batch) link;
};

static struct {
    struct watch input;
    struct timer next_read; /* in place of the watch, for a file */
    struct message_reader reader;
    int output;
    const char *version; /* NULL before `initialize` */
    bool saw_stateless;
    LIST_HEAD(, batch) batches;
    struct batch *being_read;
} self;

static void shut_down(void)
{
    loop_close_watch(jobs_loop(), &self.input);
    loop_cancel(&self.next_read);
    jobs_shut_down();
}

/* It waits for the client. Each step's own supervisor keeps its limits meanwhile. */
static void send_line(const char *bytes, size_t length)
{
    while (length && self.output >= 0) {
        ssize_t sent = write(self.output, bytes, length);
        if (sent >= 0) {
            bytes += sent;
            length -= sent;
        } else if (errno == EAGAIN || errno == EINTR) {
            fd_is_ready(self.output, POLLOUT, -1);
        } else {
            fd_close(&self.output);
            shut_down();
        }
    }
}

static void send_json(const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);

    if (!text) {
        shut_down();
        return;
    }
    size_t length = strlen(text);
    text[length] = '\n';
    send_line(text, length + 1);
    free(text);
}

static void send_if_complete(struct batch *batch)
{
    if (batch == self.being_read || json_array_size(batch->awaited))
        return;
    LIST_REMOVE(batch, link);
    if (json_array_size(batch->responses))
        send_json(batch->responses);
    json_decref(batch->awaited);
    json_decref(batch->responses);
    free(batch);
}

static struct batch *stop_awaiting(const json_t *id)
{
    queue_each (batch, &self.batches)
        for (size_t i = 0; i < json_array_size(batch->awaited); i++)
            if (json_array_get(batch->awaited, i) == id) {
                json_array_remove(batch->awaited, i);
                return batch;
            }
    return NULL;
}

/* Returns whether the response belongs to a batch. A cancelled call's is NULL. */
static bool batch_take(const json_t *id, json_t *response)
{
    struct batch *batch = id ? stop_awaiting(id) : self.being_read;

    if (!batch)
        return false;
    if (response)
        json_array_append(batch->responses, response);
    send_if_complete(batch);
    return true;
}

static void respond(json_t *id, const char *key, json_t *value)
{
    json_auto_t *response = json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", id, key, value);

    /* From 2025-11-25 on, the schema has no null id, against JSON-RPC. */
    if (!id && (self.version ? self.version == versions[0] : self.saw_stateless))
        json_object_del(response, "id");
    if (!response || !batch_take(id, response))
        send_json(response);
}

bool mcp_is_stateless(const struct message *request)
{
    return strings_equal(message_text(message_meta(request, META_VERSION)), STATELESS_VERSION);
}

static json_t *server_info(void)
{
    return json_pack("{ss ss}", "name", "sbx", "version", SBX_VERSION);
}

void mcp_send_result(json_t *id, json_t *result, bool is_stateless)
{
    if (is_stateless) {
        json_object_set_new(result, "resultType", json_string("complete"));
        json_object_set_new(result, "_meta",
                            json_pack("{so}", META_PREFIX "serverInfo", server_info()));
    }
    respond(id, "result", result);
}

void mcp_notify(const char *method, json_t *params)
{
    json_auto_t *notification =
        json_pack("{ss ss so}", "jsonrpc", "2.0", "method", method, "params", params);

    send_json(notification);
}

/* A client's cache can outlive the server, whose next start may have other tools. */
static void send_cacheable(const struct message *request, json_t *result)
{
    if (mcp_is_stateless(request)) {
        json_object_set_new(result, "ttlMs", json_integer(0));
        json_object_set_new(result, "cacheScope", json_string("private"));
    }
    mcp_send_result(request->id, result, mcp_is_stateless(request));
}

static void send_error(json_t *id, enum rpc_error code, const char *text)
{
    respond(id, "error", json_pack("{si so}", "code", code, "message", escape_json(text)));
}

/* The entry of `versions`, or NULL. */
static const char *find_version(const char *name)
{
    array_each (version, versions, COUNT(versions))
        if (strings_equal(name, *version))
            return *version;
    return NULL;
}

static json_t *versions_json(void)
{
    json_t *list = json_pack("[s]", STATELESS_VERSION);

    array_each (version, versions, COUNT(versions))
        json_array_append_new(list, json_string(*version));
    return list;
}

static void initialize(const struct message *request)
{
    const char *asked = message_text(json_object_get(request->params, "protocolVersion"));

    if (!asked) {
        send_error(request->id, RPC_INVALID_PARAMS, "`protocolVersion` must be a string");
        return;
    }
    self.version = find_version(asked) ?: versions[0];
    respond(request->id, "result",
            json_pack("{ss s{s{}} so ss}", "protocolVersion", self.version, "capabilities", "tools",
                      "serverInfo", server_info(), "instructions", INSTRUCTIONS));
}

static void discover(const struct message *request)
{
    send_cacheable(request, json_pack("{so s{s{}} ss}", "supportedVersions", versions_json(),
                                      "capabilities", "tools", "instructions", INSTRUCTIONS));
}

static void ping(const struct message *request)
{
    respond(request->id, "result", json_object());
}

static void list_tools(const struct message *request)
{
    send_cacheable(request, json_pack("{so}", "tools", tools_json(scope()->policy->display.width)));
}

static void call_tool(const struct message *request)
{
    const char *name = message_text(json_object_get(request->params, "name")) ?: "";
    json_t *arguments = json_object_get(request->params, "arguments");
    const struct tool *tool = tool_named(name, scope()->policy->display.width);

    if (!tool)
        send_error(request->id, RPC_INVALID_PARAMS,
                   arena_format("there is no tool '%.60s' (tools/list has them)", name));
    else if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        send_error(request->id, RPC_INVALID_PARAMS, "`arguments` must be an object");
    else
        call_begin(request, tool, json_is_object(arguments) ? arguments : NULL);
}

static const struct method {
    const char *name;
    void (*answer)(const struct message *request);
    enum {
        IN_ALL,
        IN_OLDER, /* such a request may come before `initialize` */
        IN_STATELESS,
    } versions;
} methods[] = {
    {"initialize", initialize, IN_OLDER},        {"ping", ping, IN_OLDER},
    {"server/discover", discover, IN_STATELESS}, {"tools/list", list_tools, IN_ALL},
    {"tools/call", call_tool, IN_ALL},
};

static const struct method *find_method(const struct message *request)
{
    array_each (method, methods, COUNT(methods))
        if (strcmp(method->name, request->method) == 0)
            return method->versions == IN_OLDER && mcp_is_stateless(request) ? NULL : method;
    return NULL;
}

static void refuse_version(const struct message *request, const char *asked)
{
    respond(request->id, "error",
            json_pack("{si ss s{so ss}}", "code", RPC_UNSUPPORTED_VERSION, "message",
                      "Unsupported protocol version", "data", "supported", versions_json(),
                      "requested", asked));
}

static void take_request(const struct message *request)
{
    const struct method *method = find_method(request);
    const json_t *version = message_meta(request, META_VERSION);
    const json_t *capabilities = message_meta(request, META_CAPABILITIES);
    const char *asked = message_text(version);
    const bool is_stateless = mcp_is_stateless(request);
    const bool needs_meta = (method && method->versions == IN_STATELESS) ||
                            ((version || capabilities) && !find_version(asked));

    self.saw_stateless |= is_stateless;
    if (call_find(request->id))
        send_error(request->id, RPC_INVALID_REQUEST, "a call with this `id` is still running");
    else if (asked && !is_stateless && !find_version(asked))
        refuse_version(request, asked);
    else if (needs_meta && !(is_stateless && json_is_object(capabilities)))
        send_error(request->id, RPC_INVALID_PARAMS,
                   "`_meta` must have " STATELESS_VERSION " as `" META_VERSION
                   "`, and an object as `" META_CAPABILITIES "`");
    else if (!method)
        send_error(request->id, RPC_NO_METHOD,
                   arena_format("there is no method '%.60s'", request->method));
    else if (!is_stateless && !self.version && method->versions != IN_OLDER)
        send_error(request->id, RPC_INVALID_REQUEST,
                   "send `initialize` first, or " STATELESS_VERSION " as `" META_VERSION
                   "` in `_meta`");
    else
        method->answer(request);
}

static void cancel(const json_t *id)
{
    struct call *call = call_find(id);

    if (!call)
        return;
    batch_take(call->id, NULL);
    call_cancel(call);
}

static void take_message(const struct message *message);

static void take_from_batch(const struct message *message)
{
    if (message->id)
        json_array_append(self.being_read->awaited, message->id);
    take_message(message);
}

static void take_batch(const json_t *list)
{
    struct batch *batch;

    if (strcmp(self.version ?: "", BATCH_VERSION) != 0) {
        send_error(NULL, RPC_INVALID_REQUEST, "only version " BATCH_VERSION " has batches");
    } else if (json_array_size(list) > MOST_IN_BATCH) {
        send_error(NULL, RPC_INVALID_REQUEST,
                   arena_format("a batch can have at most %d messages", MOST_IN_BATCH));
    } else if (!(batch = malloc(sizeof *batch))) {
        shut_down();
    } else {
        *batch = (struct batch){.awaited = json_array(), .responses = json_array()};
        LIST_INSERT_HEAD(&self.batches, batch, link);
        self.being_read = batch;
        for (size_t i = 0; i < json_array_size(list); i++)
            message_dispatch(json_array_get(list, i), take_from_batch);
        self.being_read = NULL;
        send_if_complete(batch);
    }
}

static void take_message(const struct message *message)
{
    ARENA_SCOPE;

    if (self.output < 0)
        return;
    if (message->kind == MESSAGE_INVALID)
        send_error(message->id, message->code, message->problem);
    else if (message->kind == MESSAGE_BATCH)
        take_batch(message->params);
    else if (message->kind == MESSAGE_REQUEST)
        take_request(message);
    else if (strcmp(message->method, "notifications/cancelled") == 0)
        cancel(json_object_get(message->params, "requestId"));
}

static void input_arrived(struct watch *watch, uint32_t events)
{
    char chunk[65536];
    ssize_t got = read(watch->fd, chunk, sizeof chunk);

    (void)events;
    if (got > 0) {
        message_feed(&self.reader, chunk, got);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        message_feed(&self.reader, "\n", 1);
        shut_down();
    }
}

static void read_again(struct timer *timer)
{
    loop_after(jobs_loop(), timer, 1);
    input_arrived(&self.input, EPOLLIN);
}

/* The protocol moves to descriptors of its own, so that a stray print cannot land in it. */
static int take_streams(struct error *error)
{
    self.input.ready = input_arrived;
    self.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    self.input.fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    if (self.output < 0 || self.input.fd < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return fail_errno(error, "cannot take the standard streams");
    if (loop_watch(jobs_loop(), &self.input, EPOLLIN) == 0)
        return 0;
    if (errno != EPERM)
        return fail_errno(error, "cannot watch standard input");
    self.next_read.expired = read_again;
    loop_after(jobs_loop(), &self.next_read, 0);
    return 0;
}

static void first_step_changed(struct job *job)
{
    jobs_loop()->done = !job->pid;
}

/* A first step makes the box. A policy that cannot be enforced thus fails at the start. */
static int run_first_step(struct error *error)
{
    const char *argv[] = {scope()->shell, "-c", ":", NULL};
    struct job *job =
        scope_start_step(&(struct step_options){.box = scope()->box, .argv = argv}, error);

    if (!job)
        return -1;
    job->changed = first_step_changed;
    if (loop_run(jobs_loop(), error) < 0)
        return -1;
    jobs_loop()->done = false;

    json_auto_t *lines = call_take_messages(job);
    /* With no shell that it may run, the box is still of use to the file tools. */
    const int code = WIFEXITED(job->status) ? WEXITSTATUS(job->status) : EXIT_ERROR;
    const bool ran = code == 0 || code == EXIT_NOT_EXECUTABLE || code == EXIT_NOT_FOUND;
    job_free(job);
    for (size_t i = 0; i < json_array_size(lines); i++)
        say_at(ran ? SAY_NORMAL : SAY_QUIET, json_string_value(json_array_get(lines, i)));
    return ran ? 0 : fail(error, "cannot run %s in box %s", argv[0], scope()->box);
}

int mcp_serve(const struct scope *given, struct error *error)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    self.reader = (struct message_reader){.line.limit = MESSAGE_MAX, .take = take_message};
    if (scope_set(given, error) < 0 || loop_open(jobs_loop(), error) < 0)
        return -1;
    if (run_first_step(error) < 0 || take_streams(error) < 0)
        return -1;
    return loop_run(jobs_loop(), error);
}
