#include "supervisor/box/client.h"

#include "box/fixed_settings.h"
#include "box/layers/layers.h"
#include "box/live.h"
#include "broker/writes/broker.h"
#include "broker/writes/shared_spec.h"
#include "executor/box_leader.h"
#include "net/dial/inspection.h"
#include "net/rules.h"
#include "supervisor/auto_checked.h"
#include "supervisor/box/daemon.h"
#include "supervisor/box/join_request.h"
#include "supervisor/report.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/process_list.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LEADER_PATIENCE_MS = 5000,
};

static struct box_client *box_client_of(struct venue *venue)
{
    return OWNER_OF(venue, struct box_client, venue);
}

static void pack_protection(struct buffer *out, enum mount_kind kind, const char *path)
{
    struct resolved found;

    if (resolve(path, &found) == 0)
        join_request_pack_protection(out, kind, found.path);
}

/* The step's own files, which a box that is live already may not have met. */
static void pack_protections(struct own_files files, struct buffer *out)
{
    list_each (file, &files.guarded)
        pack_protection(out, MOUNT_GUARD, *file);
    list_each (file, &files.hidden)
        pack_protection(out, MOUNT_HIDDEN, *file);
}

static int pack_join_request(const struct policy *policy, const struct workspace *workspace,
                             const struct plan_inputs *inputs, bool is_first, struct error *error)
{
    BUFFER(network, NETWORK_RULES_MAX);
    BUFFER(protections, PACK_LIMIT);
    BUFFER(out, PACK_LIMIT);

    network_rules_pack(policy, &network);
    if (!is_first)
        pack_protections(plan_own_files(policy, inputs), &protections);
    struct join_request join = {
        .asks = policy->ask,
        .names_lifetime = is_first || !policy->limits[LIMIT_LIFETIME].origin.is_default,
        .cwd = workspace->cwd,
        .step = audit_step(),
        .log = audit_path(),
        .network = network.data,
        .network_length = network.length,
        .protections = {.at = protections.data, .left = protections.length},
    };
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        join.limits[kind] = policy->limits[kind].value;
    out.full = network.full || protections.full;
    join_request_pack(&join, &out);
    int fd = pack_seal(&out);
    return fd < 0 ? fail_errno(error, "cannot send the step's rules to the box") : fd;
}

static int check_secrets(const struct box *box, const struct policy *policy, struct error *error)
{
    struct channel_fds fds = {.count = 0};
    struct box_note note;
    OWNED_FD connection = box_ask(box, REQUEST_VAULT, NULL, &note, &fds, error);

    if (connection < 0)
        return -1;
    if (note.numbers[0] && !fds.count)
        return fail(error, "out of descriptors (raise ulimit -n)");
    return inspection_join(fds.count ? fds.items[0] : -1, policy, box->name, error);
}

/* A visitor runs nothing, so no secret is fetched for it. */
static int make_live(struct box_client *self, const struct policy *policy,
                     const struct workspace *workspace, bool as_step, struct error *error)
{
    struct plan_inputs inputs = self->inputs;

    /* Only a visitor gets here behind another wall, and an image's X server may be a step's code.
     */
    inputs.omits_display = policy->isolation != ISOLATION_NAMESPACE;
    inputs.chose_checked = policy->workspace == WORKSPACE_WRITE && !self->box.staged &&
                           auto_checked_is_possible(policy);
    fd_close(&inspection_fds[INSPECTION_VAULT]);
    if (as_step && inspection_begin(policy, workspace->path, &inputs, error) < 0)
        return -1;
    self->daemon.fd =
        daemon_start(&self->box, policy, workspace, &inputs, &self->daemon_pid, error);
    inspection_leave_worker();
    return self->daemon.fd < 0 ? -1 : 0;
}

static int knock(struct box_client *self, const struct policy *policy,
                 const struct workspace *workspace, bool as_step, struct box_note *welcome,
                 struct error *error)
{
    enum box_request_type type = as_step ? REQUEST_JOIN : REQUEST_VISIT;
    struct channel_fds *handles = &self->venue.handles;

    if (box_is_live(&self->box)) {
        if (fixed_settings_check(&self->box, as_step ? policy : NULL, error) < 0 ||
            (as_step && check_secrets(&self->box, policy, error) < 0)) {
            /* Its terms do not bind once it has ended, which it may be doing. */
            struct error status;
            OWNED_FD probe = box_ask(&self->box, REQUEST_STATUS, NULL, welcome, NULL, &status);
            if (probe >= 0 || status.code != ESRCH)
                return -1;
        } else {
            OWNED_FD join = pack_join_request(policy, workspace, &self->inputs, false, error);
            if (join < 0)
                return -1;
            self->daemon.fd = box_ask(&self->box, type, &(struct channel_fds){{join}, 1}, welcome,
                                      handles, error);
            if (self->daemon.fd >= 0 || error->code != ESRCH)
                return self->daemon.fd < 0 ? -1 : 0;
        }
    }
    if (as_step && broker_check_policy(policy, error) < 0)
        return -1;
    if (make_live(self, policy, workspace, as_step, error) < 0)
        return -1;
    OWNED_FD join = pack_join_request(policy, workspace, &self->inputs, true, error);
    if (join < 0)
        return -1;
    if (box_ask_on(self->daemon.fd, &self->box, type, &(struct channel_fds){{join}, 1}, welcome,
                   handles, error) == 0)
        return 0;
    return error->code == ESRCH ? fail(error, "box %s ended as it began", self->box.name) : -1;
}

static int meet_leader(struct box_client *self, struct error *error)
{
    struct venue *venue = &self->venue;
    struct init_report report;
    struct channel_fds fds;

    venue->channel = venue->handles.items[--venue->handles.count];
    int heard = channel_receive(venue->channel, &report, sizeof report, &fds);
    if (heard < 0)
        return fail_errno(error, "cannot hear from box %s", self->box.name);
    if (!heard) {
        /* If the host knows why, it says so before it lets a client go. */
        error_set(error, "box %s ended before the command started", self->box.name);
        self->cause = error;
        box_client_leave(self, ENDING_UNHEARD);
        self->cause = NULL;
        return -1;
    }
    if (report.type != REPORT_LEADING) {
        *error = report.error;
        return -1;
    }
    venue->leader = report.command;
    self->leader_process = fds.count ? fds.items[0] : -1;
    return fds.count ? 0 : fail(error, "out of descriptors (raise ulimit -n)");
}

static int take_box_spec(struct box_client *self, struct error *error)
{
    struct channel_fds *handles = &self->venue.handles;
    OWNED_FD pack = handles->items[--handles->count];
    struct spec *whole = arena_alloc(sizeof *whole);

    *whole = self->spec;
    self->venue.box_spec = whole;
    return shared_spec_unpack(pack, whole, &self->venue.box_programs) < 0
               ? fail_errno(error, "cannot read the mounts of box %s", self->box.name)
               : 0;
}

int box_client_enter(struct box_client *self, const struct policy *policy,
                     const struct workspace *workspace, const struct plan_inputs *inputs,
                     struct error *error)
{
    const bool as_step = inputs;
    struct box_note welcome;

    if (inputs)
        self->inputs = *inputs;
    int result = knock(self, policy, workspace, as_step, &welcome, error);

    /* A first step that is refused leaves no box. */
    if (result < 0 && box_is_new(&self->box) && access(stack_top(&self->box), F_OK) < 0)
        box_remove(&self->box, &(struct error){0});
    box_unlock(&self->box);
    if (result < 0)
        return -1;
    const bool is_checked = *box_note_text(&welcome, 4), gets_spec = is_checked && as_step;
    if (self->venue.handles.count != (size_t)HANDLES + as_step + gets_spec)
        return fail(error, "out of descriptors (raise ulimit -n)");
    self->spec = (struct spec){
        .own_files = plan_own_files(policy, &self->inputs),
        .uid = (uid_t)welcome.numbers[0],
        .gid = (gid_t)welcome.numbers[1],
        .real_root = welcome.numbers[2],
        .maps_everyone = welcome.numbers[7],
        .has_overlay = welcome.numbers[4],
        .has_display = *box_note_text(&welcome, 3),
        .is_checked = is_checked,
        .is_root = welcome.numbers[5],
        .image = welcome.numbers[6] ? arena_alloc(sizeof(struct stage)) : NULL,
        .home = arena_string(box_note_text(&welcome, 0)),
        .start = arena_string(box_note_text(&welcome, 1)),
        .summary_path =
            as_step ? arena_format(SANDBOX_OWN_FOLDER "/%s", box_note_text(&welcome, 2)) : NULL,
    };
    self->proxied = (enum proxied_loopback)welcome.numbers[3];
    box_say_notices(&self->box);
    if (gets_spec && take_box_spec(self, error) < 0)
        return -1;
    return as_step ? meet_leader(self, error) : 0;
}

pid_t box_client_leader_pid(const struct box_client *self)
{
    char text[512];

    proc_read(AT_FDCWD, "/proc/self/fdinfo", arena_format("%d", self->leader_process), text,
              sizeof text);
    return (pid_t)proc_field(text, "Pid:");
}

static const char *text_or_null(const struct box_note *note, int position)
{
    const char *text = box_note_text(note, position);

    return *text ? text : NULL;
}

/* Returns 1 for a note, 0 for the last one, and -1 once the host is gone. */
static int hear(struct box_client *self)
{
    struct outcome *outcome = self->venue.outcome;
    struct box_note note;

    if (channel_receive(self->daemon.fd, &note, sizeof note, NULL) <= 0)
        return -1;
    const char *text = box_note_text(&note, 0);
    if (note.type == NOTE_SAY) {
        say_at((enum verbosity)note.numbers[0], text);
    } else if (note.type == NOTE_REFUSED && self->cause) {
        error_set(self->cause, "%s", text);
        self->cause = NULL;
    } else if (note.type == NOTE_REFUSED) {
        say_error("%s", text);
    } else if (note.type == NOTE_DENIAL && outcome) {
        denial_record(&outcome->denials, text, box_note_text(&note, 1), text_or_null(&note, 2),
                      text_or_null(&note, 3));
    } else if (note.type == NOTE_TRAFFIC && outcome) {
        outcome->uploaded = (uint64_t)note.numbers[UPLOAD];
        outcome->downloaded = (uint64_t)note.numbers[DOWNLOAD];
        outcome->top_upload_target = *text ? arena_string(text) : NULL;
    } else if (note.type == NOTE_HELD && outcome) {
        list_push(&outcome->held, arena_string(text));
    } else if (note.type == NOTE_LEFTOVERS && outcome) {
        outcome->leftovers = json_loads(text, 0, NULL);
    } else if (note.type == NOTE_MASKED && outcome) {
        struct masked_file file = {.what = text,
                                   .version = box_note_text(&note, 1),
                                   .path = arena_string(box_note_text(&note, 2)),
                                   .found_as = box_note_text(&note, 3)};
        mask_notice_add(outcome, self->workspace, &file);
    } else if (note.type == NOTE_STOPPED && outcome && outcome_takes_stop(outcome, text)) {
        outcome->stopped = arena_string(text);
        self->venue.stop_text = arena_string(box_note_text(&note, 1));
    }
    return note.type != NOTE_DONE;
}

static void note_arrived(struct watch *watch, uint32_t events)
{
    struct box_client *self = OWNER_OF(watch, struct box_client, daemon);

    (void)events;
    if (hear(self) < 0)
        loop_watch(self->venue.loop, watch, 0);
}

static void stop_listening(struct venue *venue)
{
    loop_watch(venue->loop, &box_client_of(venue)->daemon, 0);
}

static int listen_to_host(struct venue *venue, struct error *error)
{
    struct box_client *self = box_client_of(venue);

    self->daemon.ready = note_arrived;
    return loop_watch(venue->loop, &self->daemon, EPOLLIN) < 0
               ? fail_errno(error, "cannot listen to box %s", self->box.name)
               : 0;
}

static int start(struct venue *venue, struct error *error)
{
    return box_leader_instruct(venue->channel, venue->job, error);
}

static int add_approver(struct venue *venue, int channel)
{
    struct box_client *self = box_client_of(venue);
    struct box_request request = {.protocol = BOX_PROTOCOL, .type = REQUEST_ASK};
    OWNED_FD owned = channel;
    int heard =
        channel_send(self->daemon.fd, &request, sizeof request, &(struct channel_fds){{owned}, 1});

    if (heard < 0)
        return -1;
    while ((heard = hear(self)) > 0)
        continue;
    errno = EPIPE;
    return heard;
}

/* The box's init then kills the rest of the step. */
static void kill_leader(struct venue *venue)
{
    syscall(SYS_pidfd_send_signal, box_client_of(venue)->leader_process, SIGKILL, NULL, 0);
}

void box_client_leave(struct box_client *self, enum ending ending)
{
    const struct outcome *outcome = self->venue.outcome;
    struct box_request request = {BOX_PROTOCOL, REQUEST_LEAVE, ending == ENDING_LINGERS,
                                  outcome && outcome->exit != 0};
    int heard;

    if (self->daemon.fd < 0)
        return;
    if (ending == ENDING_UNHEARD && self->leader_process >= 0) {
        kill_leader(&self->venue);
        poll(&(struct pollfd){self->leader_process, POLLIN, 0}, 1, LEADER_PATIENCE_MS);
    }
    /* They would keep the box's mounts alive past its end. */
    channel_close_fds(&self->venue.handles);
    channel_send(self->daemon.fd, &request, sizeof request, NULL);
    while ((heard = hear(self)) > 0)
        continue;
    fd_close(&self->daemon.fd);
    if (heard < 0 && self->daemon_pid > 0)
        waitpid(self->daemon_pid, NULL, 0);
    box_say_notices(&self->box);
}

static void close_guest(struct venue *venue, enum ending ending)
{
    stop_listening(venue);
    box_client_leave(box_client_of(venue), ending);
}

struct box_client *box_client_new(const struct workspace *workspace, const char *name,
                                  bool may_begin, struct error *error)
{
    struct box_client *self = arena_alloc(sizeof *self);

    self->venue = (struct venue){
        .start = start,
        .prepare = listen_to_host,
        .add_approver = add_approver,
        .detach = stop_listening,
        .kill = kill_leader,
        .close = close_guest,
        .channel = -1,
        .box = &self->box,
    };
    self->workspace = workspace;
    self->daemon.fd = self->leader_process = -1;
    return (may_begin ? box_open_or_begin : box_open)(workspace->path, name, &self->box, error) < 0
               ? NULL
               : self;
}
