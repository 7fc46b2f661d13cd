#include "supervisor/asking.h"

#include "policy/load.h"
#include "policy/quantity.h"
#include "supervisor/supervisor.h"
#include "supervisor/terminal/prompt.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    REQUEST_MS = 1000,
    REPLY_MS = 3000,
    BACKLOG = 16,
    STALE_SECONDS = 60, /* a younger socket may be about to listen */
    DEFAULT_PATIENCE_MS = 60000,
    RETRY_MS = 200, /* nothing announces that the terminal can be had */
};

struct asking {
    struct loop *loop;
    struct ipc network;
    struct prompt prompt; /* shows the first question */
    struct watch listener;
    const char *socket_path; /* NULL until a question is asked */
    struct timer retry;
    uint64_t patience_ms;
    const char *patience;      /* as text, or NULL */
    struct pending_reply open; /* the step and its questions, the oldest first */
    uint32_t last_announced;
    bool has_had_enough;
};

/* The number is the version of the messages. */
static const char *sockets_folder(void)
{
    return path_join(folder_state(), "pending/1");
}

/* By way of a descriptor, since a socket's path has room for only 107 bytes. */
static int socket_at(int folder, const char *name, int (*act)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    OWNED_FD fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s/%.64s", fd_path(folder).text, name);
    return fd < 0 || act(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd_take(&fd);
}

/* How many PID namespaces a process is in, or 0 if that is not known. */
static size_t depth_of(const char *process)
{
    char status[16384];
    const char *at = proc_read(AT_FDCWD, process, "status", status, sizeof status) < 0
                         ? NULL
                         : strstr(status, "\nNSpid:");
    size_t depth = 0;

    while (at && *++at && *at != '\n')
        depth += *at == '\t';
    return depth;
}

/* A step that was started with another state folder could have been granted this one. */
static bool is_the_user(int client)
{
    struct ucred peer;
    ARENA_SCOPE;

    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != geteuid())
        return false;
    size_t depth = depth_of(arena_format("/proc/%d", peer.pid));
    return depth && depth == depth_of("/proc/self");
}

static bool receive_within(int fd, void *message, size_t size, int ms)
{
    return fd_is_ready(fd, POLLIN, ms) && channel_receive(fd, message, size, NULL) > 0;
}

static void ask_one(int folder, const char *name, const struct pending_request *request,
                    pending_replies *replies)
{
    OWNED_FD fd = socket_at(folder, name, connect);
    struct pending_reply reply;
    struct stat status;

    if (fd < 0 && (errno == ECONNREFUSED || errno == ENOENT)) {
        if (fstatat(folder, name, &status, 0) == 0 && time(NULL) - status.st_mtime > STALE_SECONDS)
            unlinkat(folder, name, 0);
    } else if (fd >= 0 && channel_send(fd, request, sizeof *request, NULL) == 0 &&
               receive_within(fd, &reply, sizeof reply, REPLY_MS) &&
               reply.count <= COUNT(reply.questions)) {
        list_push(replies, reply);
    } else {
        say("step %s does not reply: it is stopped, or this is a sandbox or another container",
            name);
    }
}

int approval_sockets_ask(const struct pending_request *request, pending_replies *replies,
                         struct error *error)
{
    OWNED_DIR folder = dir_open(sockets_folder());

    if (!folder)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", sockets_folder());
    dir_each (entry, folder)
        ask_one(folder->fd, entry->d_name, request, replies);
    return 0;
}

static const char *const answer_names[] = {
    [DECISION_NO] = "no",     [DECISION_LATE] = "timeout",  [DECISION_ONCE] = "once",
    [DECISION_STEP] = "step", [DECISION_ALWAYS] = "always", [DECISION_ENDED] = "ended",
    [DECISION_ENOUGH] = "no",
};

/* Returns -1 if an `always` could not be saved. It then counts for the step. */
static int settle(struct asking *self, size_t index, enum decision decision, struct error *error)
{
    struct approval_request request = self->open.questions[index].request;
    ARENA_SCOPE;
    int result = decision == DECISION_ALWAYS ? remember_host(request.rule, error) : 0;

    if (index == 0)
        prompt_hide(&self->prompt);
    memmove(&self->open.questions[index], &self->open.questions[index + 1],
            (--self->open.count - index) * sizeof *self->open.questions);
    if (result < 0) {
        decision = DECISION_STEP;
        error_prefix(error, "allowed %s for this step only: ", request.rule);
        say_error("%s", error->text);
    }
    audit_event(AUDIT_VITAL, "asked",
                json_pack("{so ss}", "target", escape_json(request.target), "answer",
                          answer_names[decision]));
    if (decision != DECISION_ENDED)
        ipc_send(&self->network, &(struct approval_reply){request.number, decision, 0},
                 sizeof(struct approval_reply), -1);
    loop_after(self->loop, &self->retry, 0);
    return result;
}

static void announce(struct asking *self)
{
    array_each (each, self->open.questions, self->open.count) {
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

static void on_connection(struct watch *watch, uint32_t events)
{
    struct asking *self = OWNER_OF(watch, struct asking, listener);
    OWNED_FD client = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct pending_request request;

    (void)events;
    if (client < 0 || !is_the_user(client) ||
        !receive_within(client, &request, sizeof request, REQUEST_MS))
        return;
    /* One that has given up waiting was told that its answer did not count. */
    if (fd_is_ready(client, POLLRDHUP, 0))
        return;
    request.id[sizeof request.id - 1] = '\0';
    refuse_overdue(self);
    struct pending_reply reply = self->open;
    for (size_t i = 0; request.decision <= DECISION_ALWAYS && i < reply.count; i++)
        if (strcmp(reply.questions[i].id, request.id) == 0)
            reply.result = settle(self, i, request.decision, &reply.error) < 0 ? PENDING_FAILED
                                                                               : PENDING_ANSWERED;
    channel_send(client, &reply, sizeof reply, NULL);
}

static void close_socket(struct asking *self)
{
    if (!self->socket_path)
        return;
    unlink(self->socket_path);
    loop_close_watch(self->loop, &self->listener);
    self->socket_path = NULL;
}

static int open_socket(struct asking *self, struct error *error)
{
    if (self->socket_path)
        return 0;

    const char *path = sockets_folder();
    OWNED_FD folder = folder_make(path) < 0 ? -1 : open(path, O_PATH | O_CLOEXEC);
    self->listener = (struct watch){
        .fd = folder < 0 ? -1 : socket_at(folder, self->open.step, bind), .ready = on_connection};
    if (self->listener.fd >= 0)
        self->socket_path = path_join(path, self->open.step);
    if (self->socket_path && chmod(self->socket_path, 0600) == 0 &&
        listen(self->listener.fd, BACKLOG) == 0 &&
        loop_watch(self->loop, &self->listener, EPOLLIN) == 0)
        return 0;
    error_set_errno(error, "cannot make a socket in %s", path);
    close_socket(self);
    return -1;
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
    int opened = open_socket(self, &error);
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

static void on_typed(struct prompt *prompt, enum decision decision)
{
    struct asking *self = OWNER_OF(prompt, struct asking, prompt);
    struct error error;

    self->has_had_enough = decision == DECISION_ENOUGH;
    settle(self, 0, is_late(self->open.questions) ? DECISION_LATE : decision, &error);
}

static void on_withdrawn(struct prompt *prompt)
{
    struct asking *self = OWNER_OF(prompt, struct asking, prompt);

    loop_after(self->loop, &self->retry, RETRY_MS);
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

static void describe_step(struct pending_reply *open, const struct step *step)
{
    char *const *words = step->request->typed ?: step->request->argv;
    const char *command = words[0];

    for (char *const *word = words + 1; *word && strlen(command) < sizeof open->command; word++)
        command = arena_format("%s %s", command, *word);
    snprintf(open->command, sizeof open->command, "%s", command);
    snprintf(open->step, sizeof open->step, "%s", step->outcome.id);
    snprintf(open->workspace, sizeof open->workspace, "%s", step->request->workspace->path);
}

static int connect_to_network(struct asking *self, const struct step *step)
{
    const struct approval_reply terms = {.patience_ms = self->patience_ms};
    int ends[2];

    if (channel_open(ends) < 0 || channel_send(ends[0], &terms, sizeof terms, NULL) < 0)
        return -1;
    if (ipc_open(&self->network, ends[0]) < 0)
        return -1;
    return step->box ? box_client_add_approver(step->box, ends[1])
                     : egress_add_approver(step->services->egress, ends[1]);
}

struct asking *asking_start(const struct step *step, struct loop *loop, struct terminal *terminal,
                            struct error *error)
{
    const struct limit *limit = &step->policy->limits[LIMIT_ASK];
    struct asking *self = arena_alloc(sizeof *self);
    const uint64_t patience_ms = limit->origin.file ? limit->value : DEFAULT_PATIENCE_MS;

    *self = (struct asking){
        .loop = loop,
        .network = {.loop = loop,
                    .incoming_size = sizeof(struct approval_request),
                    .received = on_request,
                    .broken = on_network_gone},
        .prompt = {.terminal = step->request->is_unattended ? NULL : terminal,
                   .answered = on_typed,
                   .withdrawn = on_withdrawn},
        .retry.expired = present_questions,
        .patience_ms = patience_ms,
        .patience = patience_ms ? quantity_format(QUANTITY_TIME, patience_ms) : NULL,
    };
    describe_step(&self->open, step);
    if (self->prompt.terminal)
        prompt_open(&self->prompt);
    if (connect_to_network(self, step) < 0) {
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
    close_socket(self);
    /* The answers end now, even if a child still has a copy of the channel. */
    if (self->network.watch.events)
        shutdown(self->network.watch.fd, SHUT_RDWR);
    ipc_close(&self->network);
}
