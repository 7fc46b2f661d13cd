/* The requests that a box's daemon serves (box/live.h). Each has memory of its own. */
#include "supervisor/box/daemon_state.h"

#include "box/stage/state.h"
#include "net/dial/inspection.h"
#include "supervisor/box/protocol.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SEND_PATIENCE_MS = 1000,
    MOST_CHATTER = 1 << 20, /* bytes of lines and denials that may wait for one caller */
};

static struct services *const services = &box_daemon.services;
static struct sandbox *const sandbox = &box_daemon.services.sandbox;

/* ---- Notes ---- */

static void refuse(struct caller *caller, const char *why)
{
    box_note_send(&caller->connection, &(struct box_note){NOTE_REFUSED, .texts = {why}}, NULL);
}

/* If it cannot be sent, the caller would wait for ever. */
static void confirm(struct caller *caller, const struct channel_fds *fds)
{
    if (box_note_send(&caller->connection, &(struct box_note){.type = NOTE_DONE}, fds) < 0)
        refuse(caller,
               arena_format("box %s cannot answer: %s", box_daemon.box->name, strerror(errno)));
}

bool requests_tell(const struct box_note *note)
{
    const bool is_chatter = note->type == NOTE_SAY || note->type == NOTE_DENIAL;
    bool is_heard = false;

    each_caller (caller) {
        if (caller->role != CALLER_ENTERING && caller->role != CALLER_RUNNING &&
            caller->role != CALLER_LEAVING)
            continue;
        /* A step whose sbx is stopped reads nothing. What its verdict needs always has room. */
        if (!is_chatter || caller->connection.outbox.length <= MOST_CHATTER)
            box_note_send(&caller->connection, note, NULL);
        is_heard = true;
    }
    return is_heard;
}

void requests_tell_held(const char *path)
{
    requests_tell(&(struct box_note){NOTE_HELD, .texts = {path}});
}

void requests_tell_traffic(struct caller *caller)
{
    struct traffic_share *share = &caller->share;

    if (!share->link.le_prev)
        return;
    traffic_share_end(egress_traffic(services->egress), share);
    audit_flush();
    BUFFER(published, PACK_LIMIT);
    egress_list_published(services->egress, &published);
    const struct box_note note = {NOTE_TRAFFIC,
                                  {(int64_t)share->bytes[UPLOAD], (int64_t)share->bytes[DOWNLOAD]},
                                  {traffic_top_target(share), buffer_string(&published)}};
    box_note_send(&caller->connection, &note, NULL);
}

void requests_answer_usage(const char *problem)
{
    struct error error;

    each_caller (caller) {
        if (caller->awaits_usage && (problem || daemon_report_usage(caller, &error) < 0))
            refuse(caller, problem ?: error.text);
        caller->awaits_usage = false;
    }
}

void requests_refuse_all(const char *why)
{
    each_caller (caller)
        refuse(caller, why);
}

/* ---- Leaving ---- */

static size_t count_callers(enum caller_role role)
{
    size_t count = 0;

    each_caller (caller)
        count += caller->role == role;
    return count;
}

/* Ends the box if no caller needs it any more. Returns whether it goes on. */
static bool take_stock(void)
{
    bool is_needed = false;

    guard_monitor_count_steps(services->monitor, count_callers(CALLER_RUNNING),
                              count_callers(CALLER_BACKGROUND));
    each_caller (caller)
        is_needed |= caller->role != CALLER_PASSING && caller->role != CALLER_LEAVING;
    if (!is_needed)
        daemon_stop(SIGKILL);
    return !box_daemon.loop.done;
}

/* If the sandbox does not confirm it, only the end of the whole box is safe. */
static void kill_session(int32_t session, const struct step_tree *tree)
{
    struct error error;

    if (!session || daemon_ran_out_of_memory() || daemon_check_executor(FRAME_PING) < 0)
        return;
    /* Another kernel is frozen whole. It reads the request first thing when it goes on. */
    if (box_daemon.freezes && sandbox->backend->has_own_kernel) {
        client_tell(sandbox->executor, FRAME_KILL_SESSION, session);
    } else if ((daemon_steps_are_apart()
                    ? apart_kill(tree, &error)
                    : client_ask(sandbox->executor, FRAME_KILL_SESSION, session, &error)) < 0) {
        say_error("the box ended, since a step's processes could not be killed: %s", error.text);
        daemon_stop(SIGKILL);
    }
}

static void end_step(bool has_failed)
{
    guard_monitor_step_ended(services->monitor, has_failed, requests_tell_held);
    box_step_ended(box_daemon.box);
}

static void dismiss(struct caller *caller)
{
    const enum caller_role role = caller->role;
    const int32_t session = caller->session;
    const struct step_tree tree = caller->tree;
    struct error error;

    connection_close(&caller->connection);
    traffic_share_end(egress_traffic(services->egress), &caller->share);
    if (*caller->summary)
        unlinkat(sandbox->own_folder, caller->summary, 0);
    daemon_count_departure(caller, 0);
    LIST_REMOVE(caller, link);
    free(caller);
    /* The box's end would not find a step's own executor, once its caller is off the list. */
    const bool goes_on = take_stock();
    if (goes_on || daemon_steps_are_apart())
        kill_session(session, &tree);
    if (!goes_on)
        return;
    if (role == CALLER_RUNNING || role == CALLER_WITH_FILES)
        end_step(false);
    if (role != CALLER_FREEZING)
        return;
    if (guard_monitor_step_begins(services->monitor, &error) == 0) {
        daemon_thaw();
        return;
    }
    say_error("%s, so the box was stopped", error.text);
    daemon_stop(SIGKILL);
}

static void leave(struct caller *caller, struct unpack payload)
{
    const bool had_entered = caller->role == CALLER_RUNNING || caller->role == CALLER_WITH_FILES;
    struct leave_request request;

    unpack_value(&payload, request);
    const bool stays = had_entered && request.ending == ENDING_BACKGROUND;
    services_check_tripwires(services);
    if (!stays)
        daemon_count_departure(caller, request.cpu_ms);
    daemon_check_limits();
    box_daemon.outcome.exit = request.has_failed != 0;
    caller->role = stays ? CALLER_BACKGROUND : CALLER_LEAVING;
    const bool goes_on = take_stock();
    caller->role = CALLER_LEAVING;
    if (goes_on && !stays && request.ending != ENDING_WHOLE)
        kill_session(caller->session, &caller->tree);
    if (goes_on && had_entered)
        quota_step_ended();
    /* The caller hears the rest as the box winds up. */
    if (box_daemon.loop.done)
        return;
    if (had_entered)
        end_step(request.has_failed);
    requests_tell_traffic(caller);
    confirm(caller, NULL);
    caller->role = stays ? CALLER_BACKGROUND : CALLER_PASSING;
    caller->session = stays ? caller->session : 0;
}

/* ---- Entering ---- */

static int protect(enum mount_kind kind, const string_list *paths, struct error *error)
{
    list_each (path, paths)
        if (guard_monitor_protect(services->monitor, kind, *path, error) < 0)
            return -1;
    return 0;
}

void requests_renew_summaries(void)
{
    each_caller (caller)
        if (*caller->summary)
            daemon_write_summary(caller);
}

static int adapt_box(const struct join_request *join, bool is_first, bool is_step,
                     struct error *error)
{
    const struct policy *network = egress_policy(services->egress);
    const uint64_t lifetime_ms = box_daemon.lifetime_ms;

    if (daemon_note_own_files(&join->own_files, error) < 0)
        return -1;
    if (protect(MOUNT_GUARD, &join->own_files.guarded, error) < 0 ||
        protect(MOUNT_HIDDEN, &join->own_files.hidden, error) < 0)
        return -1;
    if (!is_first && guard_monitor_hide(services->monitor, box_daemon.box->workspace, error) < 0)
        return -1;
    if (daemon_prepare_files(is_first, !count_callers(CALLER_RUNNING), error) < 0)
        return -1;
    if (is_step && egress_change(services->egress, join->network, join->network_length, error) < 0)
        return -1;
    /* What the box as a whole does is logged with the step that came last. */
    if (is_step)
        audit_open(join->log, join->step);
    if (is_step)
        daemon_note_profiles(join->network, join->network_length, is_first);
    if (join->names_lifetime)
        daemon_set_lifetime(join->limits[LIMIT_LIFETIME]);
    if (network != egress_policy(services->egress) || lifetime_ms != box_daemon.lifetime_ms)
        requests_renew_summaries();
    return 0;
}

static const char *start_of(const char *cwd)
{
    const struct spec *spec = sandbox->spec;
    const char *workspace = box_daemon.box->workspace;

    if (spec->working_dir || path_under(spec->start, SANDBOX_OWN_FOLDER) ||
        spec_find(spec, workspace)->kind == MOUNT_EMPTY)
        return spec->start;
    return path_under(cwd, workspace) ? cwd : workspace;
}

/* `socket` is that of a step's executor, or -1. */
static int send_welcome(struct caller *caller, const char *cwd, int socket, struct error *error)
{
    struct welcome welcome = {*box_daemon.spec,
                              sandbox->policy->isolation,
                              box_limit_over(&box_daemon.enforcement.limits, LIMIT_CORES,
                                             sandbox->policy->limits[LIMIT_CORES].value),
                              proxied_loopback(egress_policy(services->egress)),
                              sandbox->policy->syscalls,
                              sandbox->policy->programs,
                              box_daemon.enforcement,
                              box_daemon.cgroup.path};
    const int last = daemon_steps_are_apart() ? apart_shared_state() : socket;
    struct channel_fds fds = {.count = HANDLES + (last >= 0)};
    BUFFER(out, PACK_LIMIT);

    if (daemon_steps_are_apart() && apart_publish(error) < 0)
        return -1;
    welcome.spec.start = start_of(cwd);
    welcome.spec.summary_path = path_join(SANDBOX_OWN_FOLDER, caller->summary);
    welcome_pack(&welcome, &out);
    memcpy(fds.items, sandbox->handles, sizeof sandbox->handles);
    fds.items[HANDLES] = last;
    connection_flush(&caller->connection, SEND_PATIENCE_MS);
    if (connection_send_pack(&caller->connection, NOTE_WELCOME, &out, &fds) < 0)
        return fail_errno(error, "box %s cannot answer", box_daemon.box->name);
    return 0;
}

static int welcome_step(struct caller *caller, const struct join_request *join, struct error *error)
{
    static int32_t last_session;

    caller->session = last_session = last_session % INT32_MAX + 1;
    OWNED_FD socket = daemon_steps_are_apart()
                          ? -1
                          : client_open_session(sandbox->executor, caller->session, error);
    if (socket < 0 && !daemon_steps_are_apart())
        return fail_within(error, "box %s ", box_daemon.box->name);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        caller->limits[kind].value =
            box_limit_over(&box_daemon.enforcement.limits, kind, join->limits[kind]);
    caller->asks = join->asks;
    snprintf(caller->step, sizeof caller->step, "%s", join->step ?: "");
    snprintf(caller->summary, sizeof caller->summary, "policy-%d.json", caller->session);
    daemon_write_summary(caller);
    if (send_welcome(caller, join->cwd, socket, error) < 0)
        return -1;
    traffic_share_begin(egress_traffic(services->egress), &caller->share);
    list_each (file, guard_monitor_masked(services->monitor)) {
        const struct box_note note = {
            NOTE_MASKED, .texts = {file->what, file->version, file->path, file->found_as}};
        box_note_send(&caller->connection, &note, NULL);
    }
    return 0;
}

static int admit(struct caller *caller, bool is_step, struct unpack payload, struct error *error)
{
    const char *name = box_daemon.box->name;
    const bool is_first = caller->role == CALLER_ENTERING;
    struct join_request join;

    if (is_step && box_daemon.is_paused)
        return fail(error, "box %s is paused (run `sbx box resume %s`)", name, name);
    if (!join_request_parse(payload, &join))
        return fail(error, "box %s cannot read the step's rules", name);
    if (quota_admit(is_step, error) < 0)
        return -1;
    /* So that it hears what is said meanwhile. */
    caller->role = CALLER_ENTERING;
    if (adapt_box(&join, is_first, is_step, error) < 0)
        return -1;
    return is_step ? welcome_step(caller, &join, error) : send_welcome(caller, join.cwd, -1, error);
}

/* ---- Requests ---- */

static int report_status(struct caller *caller, struct error *error)
{
    const int count = daemon_steps_are_apart() ? apart_count(error)
                                               : sandbox->backend->count_processes(sandbox, error);
    BUFFER(published, PACK_LIMIT);

    egress_list_published(services->egress, &published);
    const struct box_note note = {
        NOTE_STATUS, .texts = {buffer_string(&published)},
        .numbers = {count, (int64_t)count_callers(CALLER_RUNNING), box_daemon.is_paused}};

    if (count >= 0)
        return box_note_send(&caller->connection, &note, NULL), 0;
    daemon_stop(SIGKILL);
    return fail_within(error, "box %s has ended: ", box_daemon.box->name);
}

static void report_hosts(struct caller *caller)
{
    BUFFER(hosts, PACK_LIMIT);

    list_each (rule, &egress_policy(services->egress)->hosts)
        if (rule->allow && !origin_is_granted(&rule->origin))
            buffer_format(&hosts, "%s ", host_pattern_text(&rule->pattern));
    const struct box_note note = {NOTE_DONE, .texts = {buffer_string(&hosts)}};
    if (hosts.full || box_note_send(&caller->connection, &note, NULL) < 0)
        refuse(caller, "the box cannot list its hosts");
}

/* Returns 1 if it is still to be confirmed, 0 if it has been answered, or -1 to refuse it. */
static int serve(struct caller *caller, struct frame *frame, struct error *error)
{
    const enum box_frame type = frame->header.type;
    const bool was_paused = box_daemon.is_paused;
    const int vault = inspection_fds[INSPECTION_VAULT];

    switch (type) {
    case REQUEST_STOP:
        if (count_callers(CALLER_RUNNING))
            say_error("box %s is being stopped, and this step with it", box_daemon.box->name);
        daemon_stop(SIGTERM);
        return 1;
    case REQUEST_STATUS:
        return report_status(caller, error);
    case REQUEST_PROCESSES:
        return daemon_list_processes(caller, frame->payload, error);
    case REQUEST_USAGE:
        caller->awaits_usage = true;
        quota_count_for_caller();
        return 0;
    case REQUEST_PAUSE:
        box_daemon.is_paused = true;
        return was_paused || daemon_freeze(error) == 0 ? 1 : -1;
    case REQUEST_RESUME:
        box_daemon.is_paused = false;
        if (was_paused)
            daemon_thaw();
        return 1;
    case REQUEST_FREEZE:
        caller->role = CALLER_FREEZING;
        return daemon_freeze(error) < 0 ? -1 : 1;
    case REQUEST_FILES:
    case REQUEST_JOIN: {
        const int result = admit(caller, type == REQUEST_JOIN, frame->payload, error);
        const enum caller_role role = type == REQUEST_JOIN ? CALLER_RUNNING : CALLER_WITH_FILES;
        caller->role = result < 0 ? CALLER_PASSING : role;
        take_stock();
        return result;
    }
    case REQUEST_LEAVE:
        leave(caller, frame->payload);
        return 0;
    case REQUEST_ASK:
        if (!frame->fds.count ||
            egress_add_approver(services->egress, fd_take(frame->fds.items)) < 0)
            say_error("box %s cannot ask, and refuses unlisted hosts: %s", box_daemon.box->name,
                      strerror(errno));
        return 1;
    case REQUEST_NETWORK:
        if (egress_amend(services->egress, frame->payload.at, frame->payload.left, error) < 0)
            return -1;
        requests_renew_summaries();
        return 1;
    case REQUEST_PATHS:
        if (daemon_change_paths(frame->payload, error) < 0)
            return -1;
        requests_renew_summaries();
        return 1;
    case REQUEST_LAPSE:
        return daemon_drop_grants(error) < 0 ? -1 : 1;
    case REQUEST_PROFILE_USE:
        return daemon_report_profile(caller, frame->payload, error);
    case REQUEST_PROFILE_NETWORK:
        return daemon_renew_profile(frame->payload, error) < 0 ? -1 : 1;
    case REQUEST_EXECUTOR:
        return apart_take_executor(caller, frame->payload, error) < 0 ? -1 : 1;
    case REQUEST_HOSTS:
        report_hosts(caller);
        return 0;
    case REQUEST_VAULT:
        confirm(caller, &(struct channel_fds){{vault}, vault >= 0});
        return 0;
    default:
        return fail(error, "the box got a request that it does not know");
    }
}

static int check_request(const struct caller *caller, const struct frame_header *request,
                         struct error *error)
{
    const bool takes_role = request->type >= REQUEST_FREEZE && request->type <= REQUEST_JOIN;
    const bool has_role = caller->role != CALLER_PASSING && caller->role != CALLER_ENTERING;

    if (request->version != BOX_PROTOCOL && request->type != REQUEST_STOP)
        return fail(error, "another version of sbx started box %s", box_daemon.box->name);
    /* The box would lose count of the role that it has. */
    if ((takes_role && (has_role || *caller->summary)) ||
        (request->type == REQUEST_LEAVE && caller->role == CALLER_FREEZING))
        return fail(error, "the box got a request out of turn");
    return 0;
}

static void request_arrived(struct connection *connection, struct frame *frame)
{
    struct caller *caller = OWNER_OF(connection, struct caller, connection);
    struct error error;
    ARENA_SCOPE;

    if (!frame && errno)
        refuse(caller, arena_format("box %s cannot read a request: %s", box_daemon.box->name,
                                    strerror(errno)));
    if (!frame || (box_daemon.is_stopping && caller->role == CALLER_PASSING)) {
        dismiss(caller);
    } else {
        const int result =
            check_request(caller, &frame->header, &error) < 0 ? -1 : serve(caller, frame, &error);
        if (result < 0)
            refuse(caller, error.text);
        if (result > 0)
            confirm(caller, NULL);
        daemon_watch_grants();
    }
    if (frame)
        channel_close_fds(&frame->fds);
}

struct caller *requests_add(int fd, enum caller_role role)
{
    struct caller *caller = malloc(sizeof *caller);
    struct caller made = {.connection = box_connection(fd), .role = role};

    if (!caller) {
        refuse(&made, "the box has no memory for another step");
        connection_close(&made.connection);
        return NULL;
    }
    *caller = made;
    LIST_INSERT_HEAD(&box_daemon.callers, caller, link);
    return caller;
}

static void caller_arrived(struct watch *watch, uint32_t events)
{
    OWNED_FD fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;

    (void)events;
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return;
    struct caller *caller =
        peer.uid == geteuid() ? requests_add(fd_take(&fd), CALLER_PASSING) : NULL;
    if (caller && connection_watch(&caller->connection, &box_daemon.loop, request_arrived) < 0)
        dismiss(caller);
}

int requests_open(struct error *error)
{
    struct connection *first = &LIST_FIRST(&box_daemon.callers)->connection;

    box_daemon.listener.ready = caller_arrived;
    if (loop_watch(&box_daemon.loop, &box_daemon.listener, EPOLLIN) < 0 ||
        connection_watch(first, &box_daemon.loop, request_arrived) < 0)
        return fail_errno(error, "box %s cannot wait for steps", box_daemon.box->name);
    return 0;
}
