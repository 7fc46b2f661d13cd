#include "supervisor/box/client.h"

#include "box/created.h"
#include "box/fixed_settings.h"
#include "box/grants.h"
#include "box/layers/layers.h"
#include "box/mounts.h"
#include "broker/writes/broker.h"
#include "net/dial/inspection.h"
#include "net/rules.h"
#include "supervisor/auto_checked.h"
#include "supervisor/box/daemon.h"
#include "supervisor/box/own_executor.h"
#include "supervisor/report.h"
#include "util/fd.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- The daemon's news ---- */

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

static void take_news(struct box_client *self, const struct box_note *note)
{
    struct outcome *outcome = self->outcome;
    const char *const *texts = note->texts;

    if (note->type == NOTE_SAY)
        say_at((enum verbosity)note->numbers[0], texts[0]);
    if (note->type == NOTE_REFUSED && self->cause) {
        error_set(self->cause, "%s", texts[0]);
        self->cause = NULL;
    } else if (note->type == NOTE_REFUSED) {
        say_error("%s", texts[0]);
    }
    if (!outcome)
        return;
    if (note->type == NOTE_DENIAL) {
        denial_record(&outcome->denials, texts[0], texts[1], or_null(texts[2]), or_null(texts[3]));
    } else if (note->type == NOTE_TRAFFIC) {
        outcome->uploaded = (uint64_t)note->numbers[0];
        outcome->downloaded = (uint64_t)note->numbers[1];
        outcome->top_upload_target = or_null(arena_string(texts[0]));
        outcome->published = arena_string(texts[1]);
    } else if (note->type == NOTE_HELD) {
        list_push(&outcome->held, arena_string(texts[0]));
    } else if (note->type == NOTE_LEFTOVERS) {
        outcome->leftovers = json_loads(texts[0], 0, NULL);
    } else if (note->type == NOTE_MASKED) {
        const struct masked_file file = {.what = texts[0],
                                         .version = texts[1],
                                         .path = arena_string(texts[2]),
                                         .found_as = texts[3]};
        mask_notice_add(outcome, self->workspace, &file);
    } else if (note->type == NOTE_STOPPED && outcome_takes_stop(outcome, texts[0])) {
        outcome->stopped = arena_string(texts[0]);
        outcome->stop_text = arena_string(texts[1]);
        outcome->is_stopped_by_box = true;
    }
}

static void note_arrived(struct connection *connection, struct frame *frame)
{
    struct box_note note;

    if (frame && box_note_parse(frame, &note))
        take_news(OWNER_OF(connection, struct box_client, daemon), &note);
}

int box_client_listen(struct box_client *self, struct loop *loop, struct error *error)
{
    if (connection_watch(&self->daemon, loop, note_arrived) < 0)
        return fail_errno(error, "cannot listen to box %s", self->box.name);
    return 0;
}

/* Takes the news up to NOTE_DONE. Returns false if the daemon has ended instead. */
static bool await_done(struct box_client *self)
{
    struct frame frame;
    struct box_note note;

    while (connection_wait(&self->daemon, &frame, -1) > 0 && box_note_parse(&frame, &note)) {
        if (note.type == NOTE_DONE)
            return true;
        take_news(self, &note);
    }
    return false;
}

int box_client_add_approver(struct box_client *self, int channel)
{
    OWNED_FD owned = channel;

    if (connection_send(&self->daemon, REQUEST_ASK, NULL, 0, &(struct channel_fds){{owned}, 1}) < 0)
        return -1;
    const bool is_done = await_done(self);
    errno = EPIPE;
    return is_done ? 0 : -1;
}

int box_client_name_executor(struct box_client *self, struct error *error)
{
    const int32_t pid = self->executor.pid;
    struct box_note note = {.type = NOTE_SAY};
    struct frame frame;

    self->cause = error;
    error_set(error, "box %s ended before the command started", self->box.name);
    connection_send(&self->daemon, REQUEST_EXECUTOR, &pid, sizeof pid, NULL);
    while (self->cause && note.type != NOTE_DONE &&
           connection_wait(&self->daemon, &frame, -1) > 0 && box_note_parse(&frame, &note))
        take_news(self, &note);
    self->cause = NULL;
    return note.type == NOTE_DONE ? 0 : -1;
}

void box_client_abandon(struct box_client *self)
{
    for (int handle = 0; handle < HANDLES; handle++)
        fd_close(&self->handles[handle]);
    connection_close(&self->daemon);
}

void box_client_leave(struct box_client *self, enum ending ending)
{
    const struct leave_request request = {ending, self->outcome && self->outcome->exit != 0,
                                          self->executor.usage.cpu_ms};

    if (self->daemon.watch.fd < 0)
        return;
    if (ending != ENDING_BACKGROUND) {
        own_executor_end(self);
        client_close(&self->executor);
    }
    if (self->loop)
        loop_close_watch(self->loop, &self->daemon_end);
    /* They would keep the box's mounts alive past its end. */
    for (int handle = 0; handle < HANDLES; handle++)
        fd_close(&self->handles[handle]);
    connection_unwatch(&self->daemon);
    connection_send(&self->daemon, REQUEST_LEAVE, &request, sizeof request, NULL);
    const bool goes_on = await_done(self);
    connection_close(&self->daemon);
    if (!goes_on && self->daemon_pid > 0)
        waitpid(self->daemon_pid, NULL, 0);
    box_say_notices(&self->box);
}

int live_usage_ask(const struct box *box, struct live_usage *usage, struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection connection;
    struct frame answer;

    if (box_connect(box, &connection, error) < 0 ||
        box_ask(&connection, box, REQUEST_USAGE, NULL, &answer, error) < 0)
        return -1;
    unpack_value(&answer.payload, *usage);
    if (answer.header.type != NOTE_USAGE || answer.payload.is_short)
        return fail(error, "cannot read the answer of box %s", box->name);
    return 0;
}

int box_client_find_room(struct box_client *self, uint64_t **room, struct error *error)
{
    const uint64_t quota = self->welcome.enforcement.limits.values[LIMIT_DISK];
    struct live_usage usage;

    *room = NULL;
    if (!quota)
        return 0;
    if (live_usage_ask(&self->box, &usage, error) < 0)
        return -1;
    *room = arena_alloc(sizeof **room);
    **room = quota > usage.disk ? quota - usage.disk : 0;
    return 0;
}

/* ---- Joining ---- */

static string_list resolve_all(const string_list *paths)
{
    string_list all = {0};
    struct resolved found;

    list_each (path, paths)
        if (resolve(*path, &found) == 0)
            list_push(&all, found.path);
    return all;
}

static int ask_to_enter(struct box_client *self, bool is_first, struct frame *answer,
                        struct error *error)
{
    const struct policy *policy = self->policy;
    const struct own_files own = plan_own_files(policy, self->inputs ?: &(struct plan_inputs){0});
    BUFFER(network, NETWORK_RULES_MAX);
    BUFFER(out, PACK_LIMIT);

    network_rules_pack(policy, &network);
    struct join_request join = {
        .asks = policy->ask,
        .names_lifetime = is_first || !policy->limits[LIMIT_LIFETIME].origin.is_default,
        .cwd = self->workspace->cwd,
        .step = audit_step(),
        .log = audit_path(),
        .network = network.data,
        .network_length = network.length,
    };
    if (!is_first)
        join.own_files = (struct own_files){resolve_all(&own.guarded), resolve_all(&own.hidden)};
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        join.limits[kind] = policy->limits[kind].value;
    out.full = network.full;
    join_request_pack(&join, &out);
    return box_ask(&self->daemon, &self->box, self->inputs ? REQUEST_JOIN : REQUEST_FILES, &out,
                   answer, error);
}

static int check_secrets(struct box_client *self, const struct policy *policy, struct error *error)
{
    struct frame answer;

    if (box_ask(&self->daemon, &self->box, REQUEST_VAULT, NULL, &answer, error) < 0)
        return -1;
    return inspection_join(answer.fds.count ? answer.fds.items[0] : -1, policy, self->box.name,
                           error);
}

/* It fails with the code ESRCH if the box has ended meanwhile. */
static int enter_live_box(struct box_client *self, struct frame *answer, struct error *error)
{
    const struct policy *step = self->inputs ? self->policy : NULL;
    struct error later;

    if (box_connect(&self->box, &self->daemon, error) < 0)
        return -1;
    if (fixed_settings_check(&self->box, step, error) == 0 &&
        (!step || check_secrets(self, step, error) == 0))
        return ask_to_enter(self, false, answer, error);
    /* Its settings do not bind once it has ended, which it may be doing. */
    const int asked = box_ask(&self->daemon, &self->box, REQUEST_STATUS, NULL, answer, &later);
    error->code = asked < 0 && later.code == ESRCH ? ESRCH : 0;
    return -1;
}

static int make_live(struct box_client *self, struct frame *answer, struct error *error)
{
    const struct policy *policy = self->policy;
    struct plan_inputs inputs = self->inputs ? *self->inputs : (struct plan_inputs){0};

    inputs.chose_checked = policy->workspace == WORKSPACE_WRITE && !self->box.staged &&
                           auto_checked_is_possible(policy);
    /* An image's X server may be the work of a step that ran under a stronger isolation. */
    inputs.omits_display = !self->inputs && policy_has_image(policy);
    fd_close(&inspection_fds[INSPECTION_VAULT]);
    /* A verb runs nothing, so no secret is fetched for it. */
    if (self->inputs && (broker_check_policy(policy, error) < 0 ||
                         inspection_begin(policy, self->workspace->path, &inputs, error) < 0))
        return -1;
    const int socket =
        daemon_start(&self->box, policy, self->workspace, &inputs, &self->daemon_pid, error);
    inspection_leave_worker();
    if (socket < 0)
        return -1;
    self->daemon = box_connection(socket);
    if (ask_to_enter(self, true, answer, error) == 0)
        return 0;
    return error->code == ESRCH ? fail(error, "box %s ended as it began", self->box.name) : -1;
}

/* The policy was loaded before the box was locked, and may have what has been revoked since. */
static int check_grants(struct box_client *self, struct error *error)
{
    const char *grants = box_grants_settle(&self->box, self->session, error);

    if (!grants)
        return -1;
    if (self->policy->granted && strcmp(self->policy->granted, grants) != 0)
        return fail(error, "the grants of box %s have just changed (run the command again)",
                    self->box.name);
    return 0;
}

static int enter_or_make_live(struct box_client *self, struct frame *answer, struct error *error)
{
    if (box_check_created(&self->box, self->policy, error) < 0 || check_grants(self, error) < 0)
        return -1;
    if (box_is_live(&self->box)) {
        if (enter_live_box(self, answer, error) == 0)
            return 0;
        connection_close(&self->daemon);
        if (error->code != ESRCH)
            return -1;
    }
    return make_live(self, answer, error);
}

/* The box stays locked until the daemon has answered. */
static int enter(struct box_client *self, const char *name, struct error *error)
{
    const bool is_step = self->inputs;
    struct frame answer;

    self->daemon = box_connection(-1);
    self->executor = client_new(-1, false);
    self->executor_process = -1;
    memset(self->handles, -1, sizeof self->handles);
    if ((is_step ? box_open_or_begin : box_open)(self->workspace->path, name, &self->box, error) <
        0)
        return -1;
    const int result = enter_or_make_live(self, &answer, error);
    /* A first step that is refused leaves no box. */
    if (result < 0 && box_is_new(&self->box) && access(stack_top(&self->box), F_OK) < 0)
        box_remove(&self->box, &(struct error){0});
    box_unlock(&self->box);
    if (result < 0)
        return -1;

    if (answer.header.type != NOTE_WELCOME || !welcome_parse(answer.payload, &self->welcome) ||
        answer.fds.count != (size_t)HANDLES + (is_step || self->welcome.spec.private_root))
        return fail(error, "cannot read the answer of box %s", name);
    memcpy(self->handles, answer.fds.items, sizeof self->handles);
    if (self->welcome.spec.private_root) {
        if (own_executor_read_mounts(self, answer.fds.items[HANDLES], error) < 0)
            return -1;
    } else if (is_step) {
        self->executor = client_new(answer.fds.items[HANDLES],
                                    backends[self->welcome.isolation]->has_own_kernel);
    }
    box_say_notices(&self->box);
    return 0;
}

int box_client_join(struct box_client *self, const char *name, const struct policy *policy,
                    const struct workspace *workspace, const struct plan_inputs *inputs,
                    const char *session, struct outcome *outcome, struct error *error)
{
    struct client_report report;
    struct channel_fds fds;

    *self = (struct box_client){.policy = policy,
                                .inputs = inputs,
                                .workspace = workspace,
                                .session = session,
                                .outcome = outcome};
    if (enter(self, name, error) < 0)
        return -1;
    self->welcome.spec.own_files = plan_own_files(policy, inputs);
    if (self->welcome.spec.private_root)
        return 0;
    if (client_await(&self->executor, FRAME_READY, &report, &fds, CLIENT_PATIENCE_MS) == 0) {
        self->executor_process = fds.count ? fds.items[0] : -1;
        return 0;
    }
    *error = report.error;
    if (report.type == FRAME_LOST && !report.error.code) {
        /* If the daemon knows why, it says so before it lets a client go. */
        error_set(error, "box %s ended before the command started", name);
        self->cause = error;
        box_client_leave(self, ENDING_UNHEARD);
        self->cause = NULL;
    }
    return -1;
}

int box_client_open_files(struct box_client *self, const char *name, const struct policy *policy,
                          const struct workspace *workspace, struct error *error)
{
    struct policy *with_image = arena_alloc(sizeof *with_image);

    *with_image = *policy;
    *self = (struct box_client){.policy = with_image, .workspace = workspace};
    if (box_recall_image(name, workspace, with_image, error) < 0)
        return -1;
    if (enter(self, name, error) == 0)
        return 0;
    box_client_leave(self, ENDING_UNHEARD);
    return -1;
}

int box_client_join_users(const struct box_client *self, struct error *error)
{
    OWNED_FD users = ioctl(self->handles[HANDLE_MOUNT_NAMESPACE], NS_GET_USERNS);

    if (users < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || setns(users, CLONE_NEWUSER) < 0)
        return fail_errno(error, "cannot become root of box %s", self->box.name);
    return 0;
}
