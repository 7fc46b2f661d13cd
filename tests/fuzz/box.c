/* What the processes of a live box send each other. The first byte says which kind it is. */
#include "box/fixed_settings.h"
#include "box/stage/state.h"
#include "fuzz.h"
#include "supervisor/box/daemon_state.h"
#include "supervisor/box/protocol.h"
#include "util/fd.h"
#include "util/say.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    CALLERS = 4,
    MOST_REQUESTS = 64,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_terms(struct unpack in)
{
    fixed_setting_list terms = {0};

    if (!fixed_settings_parse(in, &terms))
        return;
    list_each (term, &terms)
        require(strlen(term->subject) + strlen(term->key) + strlen(term->value) < in.left);
}

/* They mean the same after another crossing. */
static void read_join_request(struct unpack in)
{
    struct join_request first, second;
    BUFFER(again, PACK_LIMIT);

    if (!join_request_parse(in, &first))
        return;
    join_request_pack(&first, &again);
    require(join_request_parse(reader_of(&again), &second) && strcmp(first.cwd, second.cwd) == 0 &&
            memcmp(first.limits, second.limits, sizeof first.limits) == 0 &&
            first.network_length == second.network_length &&
            first.own_files.hidden.count == second.own_files.hidden.count);
}

/* A note's texts end within it. */
static void read_note(struct unpack in)
{
    const struct frame frame = {{BOX_PROTOCOL, NOTE_SAY, (uint32_t)in.left, 0}, in, {{0}, 0}};
    struct box_note note;

    box_note_parse(&frame, &note);
    for (size_t i = 0; i < COUNT(note.texts); i++)
        require(strlen(note.texts[i]) <= in.left);
}

/* These take the place of the rest of the daemon at link time, so that its requests are alone. */
struct box_daemon box_daemon;
static struct traffic traffic;
static const struct policy no_rules = {.upstream = ""};
static uint8_t failures; /* a bit for each of these calls to come */
static size_t steps_counted;

static int may_fail(struct error *error)
{
    bool fails = failures & 1;

    failures >>= 1;
    return fails ? fail(error, "it failed") : 0;
}

int daemon_freeze(struct error *error)
{
    box_daemon.freezes++;
    return may_fail(error);
}

void daemon_thaw(void)
{
    require(box_daemon.freezes--);
}

void daemon_stop(int signal)
{
    box_daemon.loop.done |= signal == SIGKILL;
    box_daemon.is_stopping = true;
}

int daemon_check_executor(enum executor_frame request)
{
    require(request == FRAME_PING);
    return 0;
}

void daemon_set_lifetime(uint64_t ms)
{
    box_daemon.lifetime_ms = ms;
}

void daemon_write_summary(struct caller *caller)
{
    require(caller->summary[0]);
}

void daemon_check_limits(void)
{
}

bool daemon_ran_out_of_memory(void)
{
    return false;
}

void daemon_count_departure(struct caller *caller, uint64_t cpu_ms)
{
    caller->cpu_ms = cpu_ms;
}

int daemon_report_usage(struct caller *asker, struct error *error)
{
    return may_fail(error) < 0 ? -1
                               : connection_send(&asker->connection, NOTE_USAGE, NULL, 0, NULL);
}

int quota_admit(bool is_step, struct error *error)
{
    (void)is_step;
    return may_fail(error);
}

void quota_step_ended(void)
{
}

void quota_count_for_caller(void)
{
    requests_answer_usage(NULL);
}

static int count_processes(struct sandbox *sandbox, struct error *error)
{
    (void)sandbox;
    return may_fail(error);
}

int client_open_session(struct executor_client *self, int32_t id, struct error *error)
{
    require(self && id > 0);
    return may_fail(error) < 0 ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
}

int client_ask(struct executor_client *self, enum executor_frame type, int32_t number,
               struct error *error)
{
    require(self && type == FRAME_KILL_SESSION && number > 0);
    return may_fail(error);
}

int client_list_processes(struct executor_client *self, int32_t first, struct unpack *page,
                          struct error *error)
{
    (void)self, (void)first;
    *page = (struct unpack){.at = ""};
    return may_fail(error);
}

void client_tell(struct executor_client *self, enum executor_frame type, int32_t number)
{
    client_ask(self, type, number, &(struct error){0});
}

void guard_monitor_count_steps(struct guard_monitor *monitor, size_t running, size_t lingering)
{
    (void)monitor, (void)lingering;
    steps_counted = running;
}

int guard_monitor_protect(struct guard_monitor *monitor, enum mount_kind kind, const char *path,
                          struct error *error)
{
    (void)monitor;
    require(path[0] == '/' && (kind == MOUNT_GUARD || kind == MOUNT_HIDDEN));
    return may_fail(error);
}

int guard_monitor_hide(struct guard_monitor *monitor, const char *workspace, struct error *error)
{
    (void)monitor, (void)workspace;
    return may_fail(error);
}

mount_list guard_monitor_mounts(const struct guard_monitor *monitor)
{
    (void)monitor;
    return (mount_list){0};
}

const masked_file_list *guard_monitor_masked(const struct guard_monitor *monitor)
{
    static const masked_file_list none;

    (void)monitor;
    return &none;
}

int guard_monitor_step_begins(struct guard_monitor *monitor, struct error *error)
{
    (void)monitor;
    return may_fail(error);
}

void guard_monitor_step_ended(struct guard_monitor *monitor, bool has_failed,
                              void (*held)(const char *path))
{
    (void)monitor;
    if (has_failed)
        held("/w/.envrc");
}

int daemon_prepare_files(bool is_first, bool is_alone, struct error *error)
{
    (void)is_first, (void)is_alone;
    return may_fail(error);
}

void box_step_ended(const struct box *box)
{
    (void)box;
}

void services_check_tripwires(struct services *self)
{
    (void)self;
}

int egress_change(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    (void)egress, (void)packed, (void)length;
    return may_fail(error);
}

int egress_amend(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    return egress_change(egress, packed, length, error);
}

int daemon_change_paths(struct unpack payload, struct error *error)
{
    struct path_request request;

    return path_request_parse(payload, &request) ? may_fail(error) : fail(error, "unreadable");
}

void daemon_watch_grants(void)
{
}

int daemon_drop_grants(struct error *error)
{
    return may_fail(error);
}

void daemon_note_profiles(const void *packed, size_t length, bool is_first)
{
    (void)packed, (void)length, (void)is_first;
}

int daemon_report_profile(struct caller *asker, struct unpack payload, struct error *error)
{
    (void)asker, (void)payload;
    return fail(error, "unreadable");
}

int daemon_renew_profile(struct unpack payload, struct error *error)
{
    (void)payload;
    return may_fail(error);
}

int daemon_note_own_files(const struct own_files *files, struct error *error)
{
    (void)files;
    return may_fail(error);
}

int egress_add_approver(struct egress *egress, int channel)
{
    (void)egress;
    return close(channel);
}

const struct policy *egress_policy(const struct egress *egress)
{
    (void)egress;
    return &no_rules;
}

void egress_list_published(const struct egress *egress, struct buffer *out)
{
    (void)egress, (void)out;
}

struct traffic *egress_traffic(struct egress *egress)
{
    (void)egress;
    return &traffic;
}

static bool swallow(enum verbosity level, const char *line)
{
    (void)level;
    return line;
}

static struct caller *caller_on(int fd)
{
    each_caller (caller)
        if (caller->connection.watch.fd == fd)
            return caller;
    return NULL;
}

/* A connection: the daemon's socket, and the caller's end. */
static struct link {
    int socket;
    struct connection end;
} links[CALLERS];

static void let_daemon_read(const struct link *link)
{
    struct watch *watch = &caller_on(link->socket)->connection.watch;

    watch->ready(watch, EPOLLIN);
}

static void open_link(struct link *link, bool is_first)
{
    int ends[2];

    require(channel_open(ends) == 0);
    *link = (struct link){ends[0], box_connection(ends[1])};
    require(requests_add(ends[0], is_first ? CALLER_ENTERING : CALLER_PASSING));
    /* It listens to the newest caller. The listener has been given to the loop already. */
    require(requests_open(&(struct error){0}) == 0);
}

static void hang_up(struct link *link)
{
    if (link->socket < 0)
        return;
    connection_close(&link->end);
    while (caller_on(link->socket))
        let_daemon_read(link);
    link->socket = -1;
}

/* It gets one answer, unless the connection or the box ends. */
static void ask(struct link *link, uint32_t type, const struct buffer *payload)
{
    struct frame frame;
    int answers = 0;

    require(connection_send_pack(&link->end, type, payload, NULL) == 0);
    let_daemon_read(link);
    while (connection_wait(&link->end, &frame, 0) > 0) {
        answers += frame.header.type <= NOTE_WELCOME;
        channel_close_fds(&frame.fds);
    }
    if (caller_on(link->socket))
        require(answers == 1 || (box_daemon.loop.done && !answers));
    else
        hang_up(link);
}

/* The guards and the network know of exactly the steps that run. */
static void check_counts(void)
{
    size_t running = 0, shares = 0;

    for (struct caller *each = LIST_FIRST(&box_daemon.callers); each; each = LIST_NEXT(each, link))
        running += each->role == CALLER_RUNNING;
    for (struct traffic_share *each = LIST_FIRST(&traffic.shares); each;
         each = LIST_NEXT(each, link))
        require(++shares <= CALLERS);
    require(box_daemon.loop.done || (running == steps_counted && running == shares));
}

/* A join request, and then three bytes for each request: who asks and how, what, and what fails. */
static void serve_requests(struct unpack in)
{
    static const struct spec spec = {.home = "/h", .start = SANDBOX_OWN_FOLDER "/empty"};
    static const struct box box = {.name = "b", .workspace = "/w"};
    static const struct backend backend = {.count_processes = count_processes};
    struct sandbox *sandbox = &box_daemon.services.sandbox;
    OWNED_FD handle = eventfd(0, EFD_CLOEXEC);
    struct unpack packed = {0};
    struct join_request join;
    BUFFER(joining, 16 << 10);

    packed.at = unpack_bytes(&in, &packed.left);
    /* No path of the input's is ever written. */
    if (join_request_parse(packed, &join)) {
        join.log = NULL;
        join_request_pack(&join, &joining);
    }
    box_daemon = (struct box_daemon){.box = &box, .spec = &spec, .listener.fd = handle};
    *sandbox = (struct sandbox){.backend = &backend,
                                .policy = &no_rules,
                                .spec = &spec,
                                .executor = &sandbox->control,
                                .own_folder = -1};
    for (int i = 0; i < HANDLES; i++)
        sandbox->handles[i] = handle;
    for (int i = 0; i < CALLERS; i++)
        links[i].socket = -1;
    require(loop_open(&box_daemon.loop, &(struct error){0}) == 0);
    steps_counted = 0;
    say_divert(swallow);

    for (int count = 0; count < MOST_REQUESTS && in.left && !joining.full && !box_daemon.loop.done;
         count++) {
        uint8_t bytes[3];
        unpack_value(&in, bytes);
        struct link *link = &links[bytes[0] % CALLERS];
        const struct leave_request leaving = {bytes[0] >> 3 & 3, bytes[0] >> 7, bytes[2]};
        BUFFER(other, sizeof leaving);
        pack_value(&other, leaving);
        failures = bytes[2];
        if (link->socket < 0)
            open_link(link, !count);
        link->end.version = BOX_PROTOCOL + (bytes[0] >> 2 & 1);
        if (bytes[0] >> 5 & 1)
            hang_up(link);
        else
            ask(link, bytes[1], bytes[1] == REQUEST_LEAVE || bytes[0] >> 6 & 1 ? &other : &joining);
        check_counts();
    }
    for (int i = 0; i < CALLERS; i++)
        hang_up(&links[i]);
    require(LIST_EMPTY(&box_daemon.callers) && LIST_EMPTY(&traffic.shares));
    fd_close(&box_daemon.loop.epoll);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[UINT8_MAX + 1])(struct unpack in) = {
        ['t'] = read_terms, ['w'] = read_join_request, ['n'] = read_note, ['h'] = serve_requests};

    if (size && readers[data[0]])
        readers[data[0]]((struct unpack){.at = (const char *)data + 1, .left = size - 1});
    arena_release();
    return 0;
}
