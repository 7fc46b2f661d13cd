/* What the processes of a live box send each other. The first byte says which kind it is. */
#include "box/fixed_settings.h"
#include "box/stage/state.h"
#include "executor/box_command.h"
#include "fuzz.h"
#include "supervisor/box/daemon_state.h"
#include "supervisor/box/join_request.h"
#include "util/fd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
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
            first.protections.left == second.protections.left);
}

/* So does a command. Its fixed parts are long, so the input is also tried between two such. */
static void read_command(struct unpack in)
{
    struct box_command first = {0}, second;
    BUFFER(whole, PACK_LIMIT);
    BUFFER(again, PACK_LIMIT);

    memset(&first.command, 0xa5, sizeof first.command);
    first.command.notify.count = 0;
    pack_value(&whole, first.command);
    buffer_add(&whole, in.at, in.left);
    pack_value(&whole, first.inheritance);
    if (!box_command_parse(in, &first) && !box_command_parse(reader_of(&whole), &first))
        return;
    require(!first.command.spec && !first.command.terminal_candidates.count &&
            program_lists(&first.command.programs) <= first.command.programs.count);
    box_command_pack(&first, &again);
    require(box_command_parse(reader_of(&again), &second) &&
            strcmp(first.command.argv[0], second.command.argv[0]) == 0 &&
            strcmp(first.start, second.start) == 0 && first.refused.count == second.refused.count);
}

/* These take the place of the rest of the host at link time, so that the reception is alone. */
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

void daemon_signal(int signal)
{
    (void)signal;
}

void daemon_stop(int signal)
{
    box_daemon.loop.done |= signal == SIGKILL;
    box_daemon.is_stopping = true;
}

void daemon_set_lifetime(uint64_t ms)
{
    box_daemon.lifetime_ms = ms;
}

const char *daemon_summary_add(struct caller *caller)
{
    (void)caller;
    return "policy.json";
}

void daemon_summary_renew(void)
{
}

void daemon_summary_remove(struct caller *caller)
{
    (void)caller;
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

void sandbox_check_tripwires(struct sandbox *self)
{
    (void)self;
}

int egress_change(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    (void)egress, (void)packed, (void)length;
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

/* No path of the input's is ever written. */
static int seal_join_request(struct unpack in)
{
    struct join_request join;
    BUFFER(out, PACK_LIMIT);

    if (join_request_parse(in, &join)) {
        join.log = NULL;
        join_request_pack(&join, &out);
    }
    return pack_seal(&out);
}

static struct caller *caller_on(int fd)
{
    struct caller *caller = LIST_FIRST(&box_daemon.callers);

    while (caller && caller->watch.fd != fd)
        caller = LIST_NEXT(caller, link);
    return caller;
}

/* The host's end of each connection, and the caller's. */
static int connections[CALLERS][2];

static void hang_up(int *ends)
{
    struct caller *caller = caller_on(ends[0]);

    fd_close(&ends[1]);
    while (caller && caller_on(ends[0]))
        caller->watch.ready(&caller->watch, EPOLLIN);
    ends[0] = -1;
}

/* It gets one answer, unless the connection or the box ends. */
static void ask(int *ends, const struct box_request *request, int pack)
{
    struct channel_fds fds = {{pack}, pack >= 0};
    struct caller *caller = caller_on(ends[0]);
    struct box_note note;
    int answers = 0;

    require(channel_send(ends[1], request, sizeof *request, &fds) == 0);
    caller->watch.ready(&caller->watch, EPOLLIN);
    while (channel_receive(ends[1], &note, sizeof note, NULL) > 0)
        answers += note.type <= NOTE_WELCOME;
    if (caller_on(ends[0]))
        require(answers == 1 || (box_daemon.loop.done && !answers));
    else
        hang_up(ends);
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

/* Wishes, and then three bytes for each request: who asks and how, what, and what fails. */
static void serve_requests(struct unpack in)
{
    static const struct spec spec = {.home = "/h", .start = SANDBOX_OWN_FOLDER "/empty"};
    static const struct box box = {.name = "b", .workspace = "/w"};
    struct init_job job = {.policy = &no_rules, .command.spec = &spec};
    struct sandbox sandbox = {.venue.job = &job};
    struct unpack packed = {0};
    struct init_order order;
    int init[2];

    packed.at = unpack_bytes(&in, &packed.left);
    OWNED_FD pack = seal_join_request(packed);
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, init) == 0);
    OWNED_FD channel = init[0];
    OWNED_FD orders = init[1];
    OWNED_FD no_processes = open("/proc/self/ns", O_RDONLY | O_CLOEXEC);
    sandbox.venue.channel = channel;
    sandbox.venue.handles.items[HANDLE_PROC] = no_processes;
    box_daemon = (struct box_daemon){.box = &box, .sandbox = &sandbox};
    memset(connections, -1, sizeof connections);
    steps_counted = 0;
    say_divert(swallow);

    for (int count = 0; count < MOST_REQUESTS && in.left && !box_daemon.loop.done; count++) {
        uint8_t bytes[3];
        unpack_value(&in, bytes);
        int *ends = connections[bytes[0] % CALLERS];
        struct box_request request = {BOX_PROTOCOL + (bytes[0] >> 2 & 1), bytes[1],
                                      bytes[0] >> 3 & 1, bytes[0] >> 4 & 1};
        failures = bytes[2];
        if (ends[0] < 0)
            require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0 &&
                    requests_add(ends[0], count ? CALLER_PASSING : CALLER_FIRST));
        if (bytes[0] >> 5 & 1)
            hang_up(ends);
        else
            ask(ends, &request, bytes[0] >> 6 & 1 ? -1 : pack);
        channel_receive(orders, &order, sizeof order, NULL);
        check_counts();
    }
    for (int i = 0; i < CALLERS; i++)
        hang_up(connections[i]);
    require(LIST_EMPTY(&box_daemon.callers) && LIST_EMPTY(&traffic.shares));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[UINT8_MAX + 1])(struct unpack in) = {['t'] = read_terms,
                                                                     ['w'] = read_join_request,
                                                                     ['c'] = read_command,
                                                                     ['h'] = serve_requests};

    if (size && readers[data[0]])
        readers[data[0]]((struct unpack){.at = (const char *)data + 1, .left = size - 1});
    arena_release();
    return 0;
}
