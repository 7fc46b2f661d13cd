/* The requests that the host of a box serves. */
#include "run/live/host_state.h"

#include "base/census.h"
#include "base/fd.h"
#include "base/path.h"
#include "box/backlog.h"
#include "box/touched.h"
#include "broker/shared_plan.h"
#include "jail/leader.h"
#include "net/inside.h"
#include "run/live/wishes.h"
#include "tls/inspection.h"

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
        loop_watch(&host.loop, &caller->watch, EPOLLIN | (caller->backlog.length ? EPOLLOUT : 0));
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
    error_set_errno(&error, "box %s cannot answer", host.box->name);
    struct box_note refusal = box_note_of(NOTE_REFUSED, (const char *[]){error.text, NULL});
    backlog_add(&caller->backlog, &refusal);
    send_backlog(caller, 0);
}

void reception_flush(void)
{
    for (struct caller *caller = LIST_FIRST(&host.callers); caller;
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

    for (struct caller *caller = LIST_FIRST(&host.callers); caller;
         caller = LIST_NEXT(caller, link))
        count += caller->role == role;
    return count;
}

bool reception_tell(const struct box_note *note)
{
    bool is_heard = false;

    for (struct caller *caller = LIST_FIRST(&host.callers); caller;
         caller = LIST_NEXT(caller, link))
        if (caller->role == CALLER_FIRST || caller->role == CALLER_RUNNING ||
            caller->role == CALLER_LEAVING) {
            send_note(caller, note, NULL);
            is_heard = true;
        }
    return is_heard;
}

void reception_refuse_all(const char *why)
{
    for (struct caller *caller = LIST_FIRST(&host.callers); caller;
         caller = LIST_NEXT(caller, link))
        refuse(caller, why);
}

/* Ends the box if no caller needs it any more. Returns whether it goes on. */
static bool take_stock(void)
{
    size_t running = count_callers(CALLER_RUNNING), lingering = count_callers(CALLER_LINGERING);

    keeper_count_steps(host.sandbox->keeper, running, lingering);
    if (!running && !lingering && !count_callers(CALLER_FIRST) && !count_callers(CALLER_HOLDING) &&
        !count_callers(CALLER_VISITING))
        host_stop(SIGKILL);
    return !host.loop.done;
}

static bool is_alone(void)
{
    return !count_callers(CALLER_RUNNING);
}

static void stop_processes(void)
{
    CENSUS(census);

    host_signal(SIGSTOP);
    for (int pauses = 0; pauses < STILL_PAUSES; pauses++) {
        const char *still = pauses < UNINTERRUPTIBLE_PAUSES ? "Tt" : "TtD";
        bool moves = census_take(host.sandbox->venue.handles.items[HANDLE_PROC], &census) < 0;
        for (size_t i = 0; i < census.count; i++)
            moves |= census_is_of_a_step(&census.items[i]) && !strchr(still, census.items[i].state);
        if (!moves)
            return;
        usleep(STILL_PAUSE_US);
    }
}

static void continue_processes(void)
{
    if (!host.is_paused && !count_callers(CALLER_HOLDING))
        host_signal(SIGCONT);
}

static int refresh(struct error *error)
{
    return keeper_step_begins(host.sandbox->keeper, error);
}

void reception_tell_held(const char *path)
{
    struct box_note note = box_note_of(NOTE_HELD, (const char *[]){path, NULL});

    reception_tell(&note);
}

void reception_tell_traffic(struct caller *caller)
{
    struct traffic_share *share = &caller->share;

    if (!share->link.le_prev)
        return;
    traffic_share_end(egress_traffic(host.sandbox->venue.egress), share);
    audit_flush();

    struct box_note note =
        box_note_of(NOTE_TRAFFIC, (const char *[]){traffic_top_target(share), NULL});
    note.numbers[UPLOAD] = (int64_t)share->bytes[UPLOAD];
    note.numbers[DOWNLOAD] = (int64_t)share->bytes[DOWNLOAD];
    send_note(caller, &note, NULL);
}

static void end_step(bool has_failed)
{
    keeper_step_ended(host.sandbox->keeper, has_failed, reception_tell_held);
    void *mark = arena_mark();
    box_step_ended(host.box);
    arena_rewind(mark);
}

static void dismiss(struct caller *caller)
{
    enum caller_role role = caller->role;
    struct error error;

    loop_close_watch(&host.loop, &caller->watch);
    traffic_share_end(egress_traffic(host.sandbox->venue.egress), &caller->share);
    host_summary_remove(caller);
    LIST_REMOVE(caller, link);
    buffer_free(&caller->backlog);
    free(caller);
    if (!take_stock())
        return;
    if (role == CALLER_RUNNING || role == CALLER_VISITING)
        end_step(false);
    if (role == CALLER_HOLDING && refresh(&error) < 0) {
        say_error("%s, so the box was stopped", error.text);
        host_stop(SIGKILL);
    } else if (role == CALLER_HOLDING) {
        continue_processes();
    }
}

static void leave(struct caller *caller, const struct box_request *request)
{
    bool had_entered = caller->role == CALLER_RUNNING || caller->role == CALLER_VISITING;

    sandbox_check_tripwires(host.sandbox);
    host.outcome.exit = request->has_failed;
    caller->role = request->lingers ? CALLER_LINGERING : CALLER_LEAVING;
    bool goes_on = take_stock();
    caller->role = CALLER_LEAVING;
    if (!goes_on)
        return;
    if (had_entered)
        end_step(request->has_failed);
    reception_tell_traffic(caller);
    confirm(caller);
    caller->role = request->lingers ? CALLER_LINGERING : CALLER_PASSING;
}

static const char *start_of(const struct plan *plan, const char *cwd)
{
    const char *workspace = host.box->workspace;

    if (path_under(plan->start, PLAN_OWN_FOLDER) || plan_find(plan, workspace)->kind == MOUNT_EMPTY)
        return plan->start;
    return path_under(cwd, workspace) ? cwd : workspace;
}

static int start_leader(struct error *error)
{
    struct init_order order = {.type = ORDER_LEAD};
    int ends[2];

    if (channel_open(ends) < 0)
        return fail_errno(error, "box %s cannot make a channel", host.box->name);
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    if (channel_send(host.sandbox->venue.channel, &order, sizeof order,
                     &(struct channel_fds){{theirs}, 1}) < 0) {
        error_set_errno(error, "box %s cannot start a step", host.box->name);
        leader_hear_last_word(host.sandbox->venue.channel, error);
        return -1;
    }
    return fd_take(&ours);
}

static int grant(const struct wishes *wishes, bool is_first, bool is_step, struct error *error)
{
    struct venue *venue = &host.sandbox->venue;
    struct unpack protections = wishes->protections;
    enum mount_kind kind;

    for (const char *path; (path = wishes_next_protection(&protections, &kind));)
        if (keeper_protect(host.sandbox->keeper, kind, path, error) < 0)
            return -1;
    if (!is_first && keeper_hide(host.sandbox->keeper, host.box->workspace, error) < 0)
        return -1;
    if (host_prepare_files(is_first, is_alone(), error) < 0)
        return -1;
    if (is_step && egress_change(venue->egress, wishes->network, wishes->network_length, error) < 0)
        return -1;
    /* What the box as a whole does is logged with the step that came last. */
    if (is_step)
        audit_open(wishes->log, wishes->step);
    if (wishes->names_lifetime)
        host_set_lifetime(wishes->limits[LIMIT_LIFETIME]);
    return 0;
}

static void tell_masked(struct caller *caller)
{
    list_each (file, keeper_masked(host.sandbox->keeper)) {
        struct box_note note =
            box_note_of(NOTE_MASKED, (const char *[]){file->what, file->version, file->path,
                                                      file->found_as, NULL});
        send_note(caller, &note, NULL);
    }
}

static int admit(struct caller *caller, enum caller_role role, int pack, struct error *error)
{
    const struct venue *venue = &host.sandbox->venue;
    const struct plan *plan = venue->job->command.plan;
    struct channel_fds fds = venue->handles;
    bool is_first = caller->role == CALLER_FIRST;
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;
    struct wishes wishes;

    if (host.is_paused && role == CALLER_RUNNING)
        return fail(error, "box %s is paused (run `sbx box resume %s`)", host.box->name,
                    host.box->name);
    if (unpack_open(pack, &storage, &in) < 0)
        return fail_errno(error, "box %s cannot read the step's rules", host.box->name);
    if (!wishes_parse(in, &wishes))
        return fail(error, "box %s cannot read the step's rules", host.box->name);
    /* So that it hears what is said meanwhile. */
    caller->role = CALLER_FIRST;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        caller->limits[kind].value = wishes.limits[kind];
    caller->asks = wishes.asks;
    const struct policy *network = egress_policy(venue->egress);
    uint64_t lifetime_ms = host.lifetime_ms;
    int granted = grant(&wishes, is_first, role == CALLER_RUNNING, error);
    if (network != egress_policy(venue->egress) || lifetime_ms != host.lifetime_ms)
        host_summary_renew();
    const bool shares_plan = granted == 0 && role == CALLER_RUNNING && plan->is_checked;
    OWNED_FD shared_plan = shares_plan ? shared_plan_pack(plan, &venue->job->policy->programs) : -1;
    if (shares_plan && shared_plan < 0)
        return fail_errno(error, "box %s cannot pass its mounts to the step", host.box->name);
    OWNED_FD channel = granted == 0 && role == CALLER_RUNNING ? start_leader(error) : -1;
    if (granted < 0 || (role == CALLER_RUNNING && channel < 0))
        return -1;

    const char *summary = role == CALLER_RUNNING ? host_summary_add(caller) : "";
    struct box_note note =
        box_note_of(NOTE_WELCOME, (const char *[]){plan->home, start_of(plan, wishes.cwd), summary,
                                                   plan->has_display ? "display" : "",
                                                   plan->is_checked ? "checked" : "", NULL});
    note.numbers[0] = plan->uid;
    note.numbers[1] = plan->gid;
    note.numbers[2] = plan->real_root;
    note.numbers[3] = inside_proxied_loopback(egress_policy(venue->egress));
    note.numbers[4] = plan->has_overlay;
    note.numbers[5] = plan->is_root;
    note.numbers[6] = plan->image != NULL;
    note.numbers[7] = plan->maps_everyone;
    if (channel >= 0)
        fds.items[fds.count++] = channel;
    if (shared_plan >= 0)
        fds.items[fds.count++] = shared_plan;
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
        NOTE_STATUS, {0, (int64_t)count_callers(CALLER_RUNNING), host.is_paused}, ""};
    CENSUS(census);

    census_take(host.sandbox->venue.handles.items[HANDLE_PROC], &census);
    for (size_t i = 0; i < census.count; i++)
        note.numbers[0] += census_is_of_a_step(&census.items[i]);
    send_note(caller, &note, NULL);
}

static void serve(struct caller *caller, const struct box_request *request, int wishes)
{
    int vault = inspection_fds[INSPECTION_VAULT];
    struct error error;

    switch (request->type) {
    case REQUEST_STOP:
        if (count_callers(CALLER_RUNNING))
            say_error("box %s is being stopped, and this step with it", host.box->name);
        confirm(caller);
        host_stop(SIGTERM);
        break;
    case REQUEST_STATUS:
        report_status(caller);
        break;
    case REQUEST_PAUSE:
    case REQUEST_HOLD:
        host.is_paused |= request->type == REQUEST_PAUSE;
        caller->role = request->type == REQUEST_HOLD ? CALLER_HOLDING : CALLER_PASSING;
        stop_processes();
        confirm(caller);
        break;
    case REQUEST_RESUME:
        if (host.is_paused) {
            host.is_paused = false;
            continue_processes();
        }
        confirm(caller);
        break;
    case REQUEST_VISIT:
    case REQUEST_JOIN:
        if (admit(caller, request->type == REQUEST_JOIN ? CALLER_RUNNING : CALLER_VISITING, wishes,
                  &error) < 0) {
            refuse(caller, error.text);
            caller->role = CALLER_PASSING;
        }
        take_stock();
        break;
    case REQUEST_ASK:
        if (egress_add_approver(host.sandbox->venue.egress, fcntl(wishes, F_DUPFD_CLOEXEC, 0)) < 0)
            say_error("box %s cannot ask, and refuses unlisted hosts: %s", host.box->name,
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
        refuse(caller,
               arena_format("box %s cannot read a request: %s", host.box->name, strerror(errno)));
    if (heard <= 0 || (host.is_stopping && caller->role == CALLER_PASSING))
        dismiss(caller);
    else if (request.protocol != BOX_PROTOCOL && request.type != REQUEST_STOP)
        refuse(caller, arena_format("another version of sbx started box %s (run `sbx box stop %s`)",
                                    host.box->name, host.box->name));
    else if (!may_ask(caller, request.type))
        refuse(caller, "the box got a request that is unknown, or out of turn");
    else
        serve(caller, &request, fds.count ? fds.items[0] : -1);
    channel_close_fds(&fds);
}

struct caller *reception_add(int fd, enum caller_role role)
{
    struct caller *caller = fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? NULL : malloc(sizeof *caller);

    if (!caller) {
        struct error error;
        error_set_errno(&error, "box %s cannot take a step", host.box->name);
        struct box_note refusal = box_note_of(NOTE_REFUSED, (const char *[]){error.text, NULL});
        channel_send(fd, &refusal, sizeof refusal, NULL);
        fd_close(&fd);
        return NULL;
    }
    *caller = (struct caller){.watch = {.fd = fd, .ready = request_arrived}, .role = role};
    LIST_INSERT_HEAD(&host.callers, caller, link);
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
    struct caller *caller = reception_add(fd_take(&fd), CALLER_PASSING);
    if (caller && loop_watch(&host.loop, &caller->watch, EPOLLIN) < 0)
        dismiss(caller);
}

void reception_open(void)
{
    host.listener.ready = caller_arrived;
    if (host.listener.fd < 0 || loop_watch(&host.loop, &host.listener, EPOLLIN) < 0 ||
        loop_watch(&host.loop, &LIST_FIRST(&host.callers)->watch, EPOLLIN) < 0) {
        reception_refuse_all(
            arena_format("box %s cannot wait for steps: %s", host.box->name, strerror(errno)));
        host_stop(SIGKILL);
    }
}
