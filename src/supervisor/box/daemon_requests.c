/* The requests that the host of a box serves. */
#include "supervisor/box/daemon_state.h"

#include "box/backlog.h"
#include "box/stage/state.h"
#include "broker/writes/shared_spec.h"
#include "executor/leader.h"
#include "net/dial/inspection.h"
#include "net/dial/netns_setup.h"
#include "supervisor/box/join_request.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/process_list.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SEND_PATIENCE_MS = 1000,
    STILL_PAUSE_US = 1000,
    STILL_PAUSES = 1000,
    UNINTERRUPTIBLE_PAUSES = 20, /* a vfork's parent stays so until its stopped child goes on */
};

static void send_backlog(struct caller *caller, int patience_ms)
{
    backlog_send(&caller->backlog, caller->watch.fd, patience_ms);
    if (caller->watch.events)
        loop_watch(&box_daemon.loop, &caller->watch,
                   EPOLLIN | (caller->backlog.length ? EPOLLOUT : 0));
}

/* A step whose sbx is stopped reads nothing, and must not hold up the others. */
static void send_note(struct caller *caller, const struct box_note *note,
                      const struct channel_fds *fds)
{
    if (!fds) {
        backlog_add(&caller->backlog, note);
        send_backlog(caller, 0);
        return;
    }
    send_backlog(caller, SEND_PATIENCE_MS);
    poll(&(struct pollfd){caller->watch.fd, POLLOUT, 0}, 1, SEND_PATIENCE_MS);
    if (channel_send(caller->watch.fd, note, sizeof *note, fds) == 0)
        return;
    /* It would wait for ever. */
    struct error error;
    error_set_errno(&error, "box %s cannot answer", box_daemon.box->name);
    struct box_note refusal = box_note_of(NOTE_REFUSED, (const char *[]){error.text, NULL});
    backlog_add(&caller->backlog, &refusal);
    send_backlog(caller, 0);
}

void requests_flush(void)
{
    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        send_backlog(caller, SEND_PATIENCE_MS);
}

static void refuse(struct caller *caller, const char *why)
{
    struct box_note note = box_note_of(NOTE_REFUSED, (const char *[]){why, NULL});

    send_note(caller, &note, NULL);
}

static void confirm(struct caller *caller)
{
    send_note(caller, &(struct box_note){.type = NOTE_DONE}, NULL);
}

static size_t count_callers(enum caller_role role)
{
    size_t count = 0;

    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        count += caller->role == role;
    return count;
}

bool requests_tell(const struct box_note *note)
{
    bool is_heard = false;

    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        if (caller->role == CALLER_FIRST || caller->role == CALLER_RUNNING ||
            caller->role == CALLER_LEAVING) {
            send_note(caller, note, NULL);
            is_heard = true;
        }
    return is_heard;
}

void requests_refuse_all(const char *why)
{
    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        refuse(caller, why);
}

/* Ends the box if no caller needs it any more. Returns whether it goes on. */
static bool take_stock(void)
{
    size_t running = count_callers(CALLER_RUNNING), lingering = count_callers(CALLER_LINGERING);

    guard_monitor_count_steps(box_daemon.sandbox->monitor, running, lingering);
    if (!running && !lingering && !count_callers(CALLER_FIRST) && !count_callers(CALLER_HOLDING) &&
        !count_callers(CALLER_VISITING))
        daemon_stop(SIGKILL);
    return !box_daemon.loop.done;
}

static bool is_alone(void)
{
    return !count_callers(CALLER_RUNNING);
}

static void stop_processes(void)
{
    PROCESS_LIST(processes);

    daemon_signal(SIGSTOP);
    for (int pauses = 0; pauses < STILL_PAUSES; pauses++) {
        const char *still = pauses < UNINTERRUPTIBLE_PAUSES ? "Tt" : "TtD";
        bool moves =
            process_list_read(box_daemon.sandbox->venue.handles.items[HANDLE_PROC], &processes) < 0;
        for (size_t i = 0; i < processes.count; i++)
            moves |= process_is_of_a_step(&processes.items[i]) &&
                     !strchr(still, processes.items[i].state);
        if (!moves)
            return;
        usleep(STILL_PAUSE_US);
    }
}

static void continue_processes(void)
{
    if (!box_daemon.is_paused && !count_callers(CALLER_HOLDING))
        daemon_signal(SIGCONT);
}

static int refresh(struct error *error)
{
    return guard_monitor_step_begins(box_daemon.sandbox->monitor, error);
}

void requests_tell_held(const char *path)
{
    struct box_note note = box_note_of(NOTE_HELD, (const char *[]){path, NULL});

    requests_tell(&note);
}

void requests_tell_traffic(struct caller *caller)
{
    struct traffic_share *share = &caller->share;

    if (!share->link.le_prev)
        return;
    traffic_share_end(egress_traffic(box_daemon.sandbox->venue.egress), share);
    audit_flush();

    struct box_note note =
        box_note_of(NOTE_TRAFFIC, (const char *[]){traffic_top_target(share), NULL});
    note.numbers[UPLOAD] = (int64_t)share->bytes[UPLOAD];
    note.numbers[DOWNLOAD] = (int64_t)share->bytes[DOWNLOAD];
    send_note(caller, &note, NULL);
}

static void end_step(bool has_failed)
{
    guard_monitor_step_ended(box_daemon.sandbox->monitor, has_failed, requests_tell_held);
    void *mark = arena_mark();
    box_step_ended(box_daemon.box);
    arena_rewind(mark);
}

static void dismiss(struct caller *caller)
{
    enum caller_role role = caller->role;
    struct error error;

    loop_close_watch(&box_daemon.loop, &caller->watch);
    traffic_share_end(egress_traffic(box_daemon.sandbox->venue.egress), &caller->share);
    daemon_summary_remove(caller);
    LIST_REMOVE(caller, link);
    buffer_free(&caller->backlog);
    free(caller);
    if (!take_stock())
        return;
    if (role == CALLER_RUNNING || role == CALLER_VISITING)
        end_step(false);
    if (role == CALLER_HOLDING && refresh(&error) < 0) {
        say_error("%s, so the box was stopped", error.text);
        daemon_stop(SIGKILL);
    } else if (role == CALLER_HOLDING) {
        continue_processes();
    }
}

static void leave(struct caller *caller, const struct box_request *request)
{
    bool had_entered = caller->role == CALLER_RUNNING || caller->role == CALLER_VISITING;

    sandbox_check_tripwires(box_daemon.sandbox);
    box_daemon.outcome.exit = request->has_failed;
    caller->role = request->lingers ? CALLER_LINGERING : CALLER_LEAVING;
    bool goes_on = take_stock();
    caller->role = CALLER_LEAVING;
    if (!goes_on)
        return;
    if (had_entered)
        end_step(request->has_failed);
    requests_tell_traffic(caller);
    confirm(caller);
    caller->role = request->lingers ? CALLER_LINGERING : CALLER_PASSING;
}

static const char *start_of(const struct spec *spec, const char *cwd)
{
    const char *workspace = box_daemon.box->workspace;

    if (path_under(spec->start, SANDBOX_OWN_FOLDER) ||
        spec_find(spec, workspace)->kind == MOUNT_EMPTY)
        return spec->start;
    return path_under(cwd, workspace) ? cwd : workspace;
}

static int start_leader(struct error *error)
{
    struct init_order order = {.type = ORDER_LEAD};
    int ends[2];

    if (channel_open(ends) < 0)
        return fail_errno(error, "box %s cannot make a channel", box_daemon.box->name);
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    if (channel_send(box_daemon.sandbox->venue.channel, &order, sizeof order,
                     &(struct channel_fds){{theirs}, 1}) < 0) {
        error_set_errno(error, "box %s cannot start a step", box_daemon.box->name);
        leader_hear_last_word(box_daemon.sandbox->venue.channel, error);
        return -1;
    }
    return fd_take(&ours);
}

static int grant(const struct join_request *join, bool is_first, bool is_step, struct error *error)
{
    struct venue *venue = &box_daemon.sandbox->venue;
    struct unpack protections = join->protections;
    enum mount_kind kind;

    for (const char *path; (path = join_request_next_protection(&protections, &kind));)
        if (guard_monitor_protect(box_daemon.sandbox->monitor, kind, path, error) < 0)
            return -1;
    if (!is_first &&
        guard_monitor_hide(box_daemon.sandbox->monitor, box_daemon.box->workspace, error) < 0)
        return -1;
    if (daemon_prepare_files(is_first, is_alone(), error) < 0)
        return -1;
    if (is_step && egress_change(venue->egress, join->network, join->network_length, error) < 0)
        return -1;
    /* What the box as a whole does is logged with the step that came last. */
    if (is_step)
        audit_open(join->log, join->step);
    if (join->names_lifetime)
        daemon_set_lifetime(join->limits[LIMIT_LIFETIME]);
    return 0;
}

static void tell_masked(struct caller *caller)
{
    list_each (file, guard_monitor_masked(box_daemon.sandbox->monitor)) {
        struct box_note note =
            box_note_of(NOTE_MASKED, (const char *[]){file->what, file->version, file->path,
                                                      file->found_as, NULL});
        send_note(caller, &note, NULL);
    }
}

static int admit(struct caller *caller, enum caller_role role, int pack, struct error *error)
{
    const struct venue *venue = &box_daemon.sandbox->venue;
    const struct spec *spec = venue->job->command.spec;
    struct channel_fds fds = venue->handles;
    bool is_first = caller->role == CALLER_FIRST;
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;
    struct join_request join;

    if (box_daemon.is_paused && role == CALLER_RUNNING)
        return fail(error, "box %s is paused (run `sbx box resume %s`)", box_daemon.box->name,
                    box_daemon.box->name);
    if (unpack_open(pack, &storage, &in) < 0)
        return fail_errno(error, "box %s cannot read the step's rules", box_daemon.box->name);
    if (!join_request_parse(in, &join))
        return fail(error, "box %s cannot read the step's rules", box_daemon.box->name);
    /* So that it hears what is said meanwhile. */
    caller->role = CALLER_FIRST;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        caller->limits[kind].value = join.limits[kind];
    caller->asks = join.asks;
    const struct policy *network = egress_policy(venue->egress);
    uint64_t lifetime_ms = box_daemon.lifetime_ms;
    int granted = grant(&join, is_first, role == CALLER_RUNNING, error);
    if (network != egress_policy(venue->egress) || lifetime_ms != box_daemon.lifetime_ms)
        daemon_summary_renew();
    const bool shares_spec = granted == 0 && role == CALLER_RUNNING && spec->is_checked;
    OWNED_FD shared_spec = shares_spec ? shared_spec_pack(spec, &venue->job->policy->programs) : -1;
    if (shares_spec && shared_spec < 0)
        return fail_errno(error, "box %s cannot pass its mounts to the step", box_daemon.box->name);
    OWNED_FD channel = granted == 0 && role == CALLER_RUNNING ? start_leader(error) : -1;
    if (granted < 0 || (role == CALLER_RUNNING && channel < 0))
        return -1;

    const char *summary = role == CALLER_RUNNING ? daemon_summary_add(caller) : "";
    struct box_note note =
        box_note_of(NOTE_WELCOME, (const char *[]){spec->home, start_of(spec, join.cwd), summary,
                                                   spec->has_display ? "display" : "",
                                                   spec->is_checked ? "checked" : "", NULL});
    note.numbers[0] = spec->uid;
    note.numbers[1] = spec->gid;
    note.numbers[2] = spec->real_root;
    note.numbers[3] = proxied_loopback(egress_policy(venue->egress));
    note.numbers[4] = spec->has_overlay;
    note.numbers[5] = spec->is_root;
    note.numbers[6] = spec->image != NULL;
    note.numbers[7] = spec->maps_everyone;
    if (channel >= 0)
        fds.items[fds.count++] = channel;
    if (shared_spec >= 0)
        fds.items[fds.count++] = shared_spec;
    if (role == CALLER_RUNNING)
        traffic_share_begin(egress_traffic(venue->egress), &caller->share);
    send_note(caller, &note, &fds);
    if (role == CALLER_RUNNING)
        tell_masked(caller);
    caller->role = role;
    return 0;
}

static void report_status(struct caller *caller)
{
    struct box_note note = {
        NOTE_STATUS, {0, (int64_t)count_callers(CALLER_RUNNING), box_daemon.is_paused}, ""};
    PROCESS_LIST(processes);

    process_list_read(box_daemon.sandbox->venue.handles.items[HANDLE_PROC], &processes);
    for (size_t i = 0; i < processes.count; i++)
        note.numbers[0] += process_is_of_a_step(&processes.items[i]);
    send_note(caller, &note, NULL);
}

static void serve(struct caller *caller, const struct box_request *request, int join)
{
    int vault = inspection_fds[INSPECTION_VAULT];
    struct error error;

    switch (request->type) {
    case REQUEST_STOP:
        if (count_callers(CALLER_RUNNING))
            say_error("box %s is being stopped, and this step with it", box_daemon.box->name);
        confirm(caller);
        daemon_stop(SIGTERM);
        break;
    case REQUEST_STATUS:
        report_status(caller);
        break;
    case REQUEST_PAUSE:
    case REQUEST_HOLD:
        box_daemon.is_paused |= request->type == REQUEST_PAUSE;
        caller->role = request->type == REQUEST_HOLD ? CALLER_HOLDING : CALLER_PASSING;
        stop_processes();
        confirm(caller);
        break;
    case REQUEST_RESUME:
        if (box_daemon.is_paused) {
            box_daemon.is_paused = false;
            continue_processes();
        }
        confirm(caller);
        break;
    case REQUEST_VISIT:
    case REQUEST_JOIN:
        if (admit(caller, request->type == REQUEST_JOIN ? CALLER_RUNNING : CALLER_VISITING, join,
                  &error) < 0) {
            refuse(caller, error.text);
            caller->role = CALLER_PASSING;
        }
        take_stock();
        break;
    case REQUEST_ASK:
        if (egress_add_approver(box_daemon.sandbox->venue.egress, fcntl(join, F_DUPFD_CLOEXEC, 0)) <
            0)
            say_error("box %s cannot ask, and refuses unlisted hosts: %s", box_daemon.box->name,
                      strerror(errno));
        confirm(caller);
        break;
    case REQUEST_VAULT:
        send_note(caller, &(struct box_note){.type = NOTE_DONE, .numbers = {vault >= 0}},
                  &(struct channel_fds){{vault}, vault >= 0});
        break;
    case REQUEST_LEAVE:
        leave(caller, request);
    }
}

/* A caller that is in has a role to give up first, or the box would lose count of it. */
static bool may_ask(const struct caller *caller, enum box_request_type type)
{
    if (type == REQUEST_JOIN || type == REQUEST_VISIT || type == REQUEST_HOLD ||
        type == REQUEST_PAUSE)
        return caller->role == CALLER_PASSING || caller->role == CALLER_FIRST;
    return type <= REQUEST_VAULT;
}

static void request_arrived(struct watch *watch, uint32_t events)
{
    struct caller *caller = OWNER_OF(watch, struct caller, watch);
    struct box_request request;
    struct channel_fds fds = {0};

    send_backlog(caller, 0);
    if (events == EPOLLOUT)
        return;
    int heard = channel_receive(watch->fd, &request, sizeof request, &fds);
    if (heard < 0)
        refuse(caller, arena_format("box %s cannot read a request: %s", box_daemon.box->name,
                                    strerror(errno)));
    if (heard <= 0 || (box_daemon.is_stopping && caller->role == CALLER_PASSING))
        dismiss(caller);
    else if (request.protocol != BOX_PROTOCOL && request.type != REQUEST_STOP)
        refuse(caller, arena_format("another version of sbx started box %s (run `sbx box stop %s`)",
                                    box_daemon.box->name, box_daemon.box->name));
    else if (!may_ask(caller, request.type))
        refuse(caller, "the box got a request that is unknown, or out of turn");
    else
        serve(caller, &request, fds.count ? fds.items[0] : -1);
    channel_close_fds(&fds);
}

struct caller *requests_add(int fd, enum caller_role role)
{
    struct caller *caller = fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? NULL : malloc(sizeof *caller);

    if (!caller) {
        struct error error;
        error_set_errno(&error, "box %s cannot take a step", box_daemon.box->name);
        struct box_note refusal = box_note_of(NOTE_REFUSED, (const char *[]){error.text, NULL});
        channel_send(fd, &refusal, sizeof refusal, NULL);
        fd_close(&fd);
        return NULL;
    }
    *caller = (struct caller){.watch = {.fd = fd, .ready = request_arrived}, .role = role};
    LIST_INSERT_HEAD(&box_daemon.callers, caller, link);
    return caller;
}

static void caller_arrived(struct watch *watch, uint32_t events)
{
    OWNED_FD fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;

    (void)events;
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != geteuid())
        return;
    struct caller *caller = requests_add(fd_take(&fd), CALLER_PASSING);
    if (caller && loop_watch(&box_daemon.loop, &caller->watch, EPOLLIN) < 0)
        dismiss(caller);
}

void requests_open(void)
{
    box_daemon.listener.ready = caller_arrived;
    if (box_daemon.listener.fd < 0 ||
        loop_watch(&box_daemon.loop, &box_daemon.listener, EPOLLIN) < 0 ||
        loop_watch(&box_daemon.loop, &LIST_FIRST(&box_daemon.callers)->watch, EPOLLIN) < 0) {
        requests_refuse_all(arena_format("box %s cannot wait for steps: %s", box_daemon.box->name,
                                         strerror(errno)));
        daemon_stop(SIGKILL);
    }
}
