#include "net/dial/egress.h"

#include "net/dial/dialer.h"
#include "net/dial/inspector.h"
#include "net/dial/publish.h"
#include "net/dial/records.h"
#include "net/dial/spawn.h"
#include "net/dial/transparent.h"
#include "net/layout.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_NAMES_WITH_LISTENERS = 1000,
    LIST_TIMEOUT_MS = 5000,
};

struct egress {
    uint64_t ambient; /* a digest of the latest step's rules that no flag gave */
    struct dialer dialer;
    struct activation activation;
    struct publisher publisher;
    struct netns netns;
    struct transparent transparent;
    const char *records; /* NULL if the sandbox has a network namespace */
    bool asks;
    struct watch budget;   /* the channel on which the proxy reports an overrun */
    int budget_for_proxy;  /* its other end, until the proxy runs */
    enum limit_kind spent; /* or LIMIT_KINDS */
    void (*on_spent)(void *context, enum limit_kind kind);
    void *context;
    struct traffic_share totals;
    struct ipc proxy;
    pid_t proxy_pid;
    size_t names_with_listeners;
    bool is_stopping;
    char lost_because[128]; /* empty while there is a network */
    struct timer timeout;
};

/* With the listeners gone, every client fails at once. Nothing is ever started again. */
static void close_network(struct egress *egress)
{
    egress->dialer.loop->done |= egress->is_stopping;
    activation_close(&egress->activation);
    channel_close_fds(&egress->transparent.kept);
    publish_close(&egress->publisher);
    netns_stop(&egress->netns);
    dialer_close(&egress->dialer);
    ipc_close(&egress->proxy);
    helper_stop(&egress->proxy_pid);
    traffic_close(&egress->dialer.traffic);
}

static void lose_network(struct egress *egress, const char *cause)
{
    say_error("%s; the step has no network from now on", cause);
    snprintf(egress->lost_because, sizeof egress->lost_because, "%s", cause);
    close_network(egress);
}

static void tell_proxy(struct egress *egress, enum answer_type type, int fd)
{
    ipc_send(&egress->proxy, &(struct answer){.type = type}, sizeof(struct answer), fd);
}

static void on_helper_gone(struct egress *egress, const char *name, int status)
{
    lose_network(egress, WIFSIGNALED(status)
                             ? arena_format("the %s died (%s)", name, strsignal(WTERMSIG(status)))
                             : arena_format("the %s failed (exit %d)", name, WEXITSTATUS(status)));
}

static void on_proxy_gone(struct ipc *ipc)
{
    struct egress *egress = OWNER_OF(ipc, struct egress, proxy);

    if (egress->is_stopping)
        close_network(egress);
    else
        on_helper_gone(egress, "proxy", helper_stop(&egress->proxy_pid));
}

static void on_resolver_gone(struct ipc *ipc)
{
    struct egress *egress = OWNER_OF(ipc, struct egress, dialer.lookups.ipc);

    on_helper_gone(egress, "resolver", dialer_close(&egress->dialer));
}

static void choose_routing(struct egress *egress)
{
    struct error error;
    int listener = transparent_redirect(&egress->netns, &error);

    egress->transparent.tried[0] = true;
    egress->transparent.redirected[0] = listener >= 0;
    if (listener < 0)
        say_detail("%s; a name now leads out only on the ports that rules list (see sbx doctor)",
                   error.text);
    else
        activation_add(&egress->activation, listener, LISTENER_REDIRECT, NULL);
}

/* This opens nothing: whatever arrives at the address is put to the dialer like all else. */
static enum answer_type route(struct egress *egress, struct target *target)
{
    struct channel_fds listeners = {.count = 0};

    if (!egress->transparent.tried[0])
        choose_routing(egress);
    if (egress->transparent.redirected[0])
        return ANSWER_ALL_ROUTED;
    if (egress->names_with_listeners < MOST_NAMES_WITH_LISTENERS)
        transparent_for_name(&egress->netns, egress_policy(egress), target, &listeners);
    egress->names_with_listeners += listeners.count > 0;
    for (size_t i = 0; i < listeners.count; i++) {
        target->port = socket_local(listeners.items[i]).port;
        activation_add(&egress->activation, listeners.items[i], LISTENER_FIXED, target);
    }
    return ANSWER_ROUTED;
}

/* The questions that lead nowhere outside. Returns -1 for one that an honest proxy never asks. */
static int answer_local(struct egress *egress, const struct question *question)
{
    struct answer answer = {.type = ANSWER_CONNECTED, .id = question->id};
    struct address pool = address_of_number(POOL_FIRST);
    struct target target;
    int fd = -1;

    if (!target_read(question->target, &target))
        return -1;
    if (question->type == QUESTION_INBOUND) {
        fd = publish_connect(&egress->publisher, target.port);
        char text[HOST_TEXT_SIZE];
        snprintf(text, sizeof text, "localhost:%u", target.port);
        if (fd >= 0)
            answer.slot = traffic_connected(&egress->dialer.traffic, text, NULL, NULL);
    } else if (target.name[0] &&
               address_in_block(&question->address, &pool, ADDRESS_V4_OFFSET + POOL_PREFIX)) {
        target.address = question->address;
        answer.type = route(egress, &target);
    } else {
        return -1;
    }
    ipc_send(&egress->proxy, &answer, sizeof answer, fd);
    return 0;
}

static void on_question(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct egress *egress = OWNER_OF(ipc, struct egress, proxy);
    const struct question *question = message;
    bool is_local = question->type == QUESTION_ROUTE || question->type == QUESTION_INBOUND;

    if (fds->count ||
        (is_local ? answer_local(egress, question) : dialer_ask(&egress->dialer, question)) < 0)
        lose_network(egress, "the proxy broke its protocol");
}

static void on_answer(struct dialer *dialer, const struct answer *answer, int fd)
{
    ipc_send(&OWNER_OF(dialer, struct egress, dialer)->proxy, answer, sizeof *answer, fd);
}

static bool may_stay(struct egress *egress, const struct connection_info *info, int socket)
{
    struct dialer *dialer = &egress->dialer;
    struct target target;

    if (!target_read(info->target, &target))
        return false;
    if (info->type == CONNECTION_INBOUND)
        return publish_has(&egress->publisher, target.port);

    struct target named = {.port = target.port};
    memcpy(named.name, info->named, sizeof named.name - 1);
    /* Such a socket leads to the TLS worker, which checks the address itself. */
    bool is_inspected = socket_option(socket, SO_DOMAIN) == AF_UNIX;
    if (!is_inspected && policy_has_request_rules(&dialer->rules->policy, &target))
        return false;
    return dialer_still_allows(dialer, &target,
                               is_inspected || info->type == CONNECTION_CHAINED ? -1 : socket) &&
           !dialer_denies_name(dialer, &named);
}

/* Resets a connection for all who have a copy of its socket, and drops what waits in it. */
static int disconnect(int socket)
{
    if (socket_option(socket, SO_DOMAIN) == AF_UNIX)
        return shutdown(socket, SHUT_RDWR);
    return connect(socket, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

/* Has the proxy send a copy of each socket that it was given. Returns -1 unless it sent them all.
 */
static int check_connections(struct egress *egress)
{
    uint64_t deadline = clock_ms() + LIST_TIMEOUT_MS;
    struct connection_info info;
    struct channel_fds fds;
    int ends[2];

    if (channel_open(ends) < 0)
        return -1;
    OWNED_FD channel = ends[0];
    /* Behind every socket that is still on its way there. */
    tell_proxy(egress, ANSWER_LIST_CONNECTIONS, ends[1]);
    ipc_flush(&egress->proxy, LIST_TIMEOUT_MS);
    for (uint64_t now; (now = clock_ms()) < deadline;) {
        if (!fd_is_ready(channel, POLLIN, (int)(deadline - now)))
            continue;
        if (channel_receive(channel, &info, sizeof info, &fds) <= 0)
            return -1;
        bool is_settled = fds.count == 1 &&
                          (may_stay(egress, &info, fds.items[0]) || disconnect(fds.items[0]) == 0);
        channel_close_fds(&fds);
        if (!is_settled)
            return info.type == CONNECTION_LIST_END ? 0 : -1;
    }
    return -1;
}

/* Cuts the connections that neither a rule nor the user's answer allows any more. */
static void cut_refused_connections(struct egress *egress)
{
    if (egress->proxy_pid && check_connections(egress) < 0)
        lose_network(egress, "the proxy did not account for its connections");
}

static void on_approvals_lapsed(struct approvals *approvals)
{
    struct egress *egress = OWNER_OF(approvals, struct egress, dialer.approvals);

    egress->dialer.changes++;
    cut_refused_connections(egress);
}

static void start_proxy(struct activation *activation)
{
    struct egress *egress = OWNER_OF(activation, struct egress, activation);
    int channel = helper_exec(NETPROXY_ROLE, (string_list){0}, &egress->proxy_pid);

    if (channel < 0 || ipc_open(&egress->proxy, channel) < 0) {
        lose_network(egress, arena_format("cannot start the proxy: %s", strerror(errno)));
        return;
    }
    int memory = traffic_open(&egress->dialer.traffic);
    if (memory < 0)
        say("cannot count the network's bytes for the log: %s", strerror(errno));
    else
        tell_proxy(egress, ANSWER_COUNTERS, memory);
    if (egress->budget_for_proxy >= 0)
        tell_proxy(egress, ANSWER_BUDGET, fd_take(&egress->budget_for_proxy));
    activation_start(activation, &egress->proxy);
}

enum limit_kind egress_spent_budget(struct egress *egress)
{
    enum direction direction;

    if (egress->budget.fd < 0)
        return egress->spent;
    ssize_t got = recv(egress->budget.fd, &direction, sizeof direction, MSG_DONTWAIT);
    if (got >= 0 || errno != EAGAIN)
        loop_close_watch(egress->dialer.loop, &egress->budget);
    if (got == sizeof direction)
        egress->spent = direction == UPLOAD ? LIMIT_UPLOAD : LIMIT_DOWNLOAD;
    return egress->spent;
}

static void on_overrun(struct watch *watch, uint32_t events)
{
    struct egress *egress = OWNER_OF(watch, struct egress, budget);

    (void)events;
    if (egress_spent_budget(egress) != LIMIT_KINDS && egress->on_spent)
        egress->on_spent(egress->context, egress->spent);
}

/*
 * Gives the proxy a channel on which new limits wait, unless the old ones go on. With the old
 * channel goes any overrun of the old limits that is still on its way. A failure ends the network.
 */
static void renew_budget(struct egress *egress, const struct policy *old,
                         const struct network_update *update)
{
    const struct policy *policy = egress_policy(egress);
    uint64_t upload = policy->limits[LIMIT_UPLOAD].value,
             download = policy->limits[LIMIT_DOWNLOAD].value;
    struct budget_terms terms = {
        .bytes = {[UPLOAD] = upload, [DOWNLOAD] = download},
        .requests_an_hour = policy->limits[LIMIT_RATE].value,
        .restarts = {[UPLOAD] = update->names_upload || upload != old->limits[LIMIT_UPLOAD].value,
                     [DOWNLOAD] =
                         update->names_download || download != old->limits[LIMIT_DOWNLOAD].value},
    };
    int ends[2] = {-1, -1};

    if (!terms.restarts[UPLOAD] && !terms.restarts[DOWNLOAD] &&
        terms.requests_an_hour == old->limits[LIMIT_RATE].value)
        return;
    loop_close_watch(egress->dialer.loop, &egress->budget);
    fd_close(&egress->budget_for_proxy);
    egress->spent = LIMIT_KINDS;
    bool is_sent =
        channel_open(ends) == 0 && channel_send(ends[0], &terms, sizeof terms, NULL) == 0;
    egress->budget.fd = ends[0];
    egress->budget_for_proxy = ends[1];
    if (!is_sent || loop_watch(egress->dialer.loop, &egress->budget, EPOLLIN) < 0)
        lose_network(egress, "cannot set up the network's limits");
    else if (egress->proxy_pid)
        tell_proxy(egress, ANSWER_BUDGET, fd_take(&egress->budget_for_proxy));
}

static void decide_by(struct egress *egress, struct network_rules *rules)
{
    egress->dialer.rules = rules;
    egress->dialer.changes++;
    egress->activation.policy = &rules->policy;
    inspector_set_rules(rules);
}

static int apply_first_rules(struct egress *egress, const struct policy *policy,
                             struct error *error)
{
    static const struct policy none;
    BUFFER(packed, NETWORK_RULES_MAX);
    struct network_update update;
    struct network_rules *rules;

    network_rules_pack(policy, &packed);
    if (packed.full)
        return fail(error, "out of memory for the network's rules");
    if (network_update_read(packed.data, packed.length, &update, error) < 0 ||
        !(rules = network_rules_unpack(&update, error)))
        return -1;
    decide_by(egress, rules);
    egress->ambient = update.ambient;
    if (publish_apply(&egress->publisher, &rules->policy, error) < 0)
        return -1;
    renew_budget(egress, &none, &update);
    return *egress->lost_because ? fail(error, "%s", egress->lost_because) : 0;
}

struct egress *egress_open(struct loop *loop, const struct policy *policy, const char *private_root,
                           struct denials *denials, struct error *error)
{
    struct egress *egress = arena_alloc(sizeof *egress);

    egress->dialer = (struct dialer){
        .loop = loop,
        .denials = denials,
        .answered = on_answer,
        .lookups.ipc = {.loop = loop, .broken = on_resolver_gone},
        .traffic.loop = loop,
        .approvals = {.loop = loop, .settled = dialer_settle, .lapsed = on_approvals_lapsed},
        .netlink = -1,
    };
    traffic_share_begin(&egress->dialer.traffic, &egress->totals);
    egress->proxy = (struct ipc){
        .loop = loop,
        .incoming_size = sizeof(struct question),
        .received = on_question,
        .broken = on_proxy_gone,
    };
    egress->netns.namespace = -1;
    egress->transparent.netns = &egress->netns;
    egress->budget = (struct watch){.fd = -1, .ready = on_overrun};
    egress->budget_for_proxy = -1;
    egress->spent = LIMIT_KINDS;
    egress->activation = (struct activation){.loop = loop, .client_waits = start_proxy};
    egress->publisher = (struct publisher){
        .loop = loop, .netns = &egress->netns, .activation = &egress->activation, .sock_diag = -1};
    egress->records = egress->publisher.records =
        private_root ? records_folder(private_root) : NULL;
    if (inspector_open(loop, denials, error) < 0 || apply_first_rules(egress, policy, error) < 0)
        return NULL;
    return egress;
}

static int take_listener(struct egress *egress, int fd)
{
    OWNED_FD owned = fd;
    const struct target place = socket_local(fd);

    if (place.port == DNS_PORT && socket_option(fd, SO_TYPE) == SOCK_DGRAM)
        return activation_add(&egress->activation, fd_take(&owned), LISTENER_DNS, NULL);
    if (transparent_keep(&egress->transparent, fd, place) < 0)
        return -1;
    return activation_add_inside(&egress->activation, fd_take(&owned), place);
}

/* Takes over listeners that were opened in the sandbox, and empties the list. -1 and errno. */
static int take_listeners(struct egress *egress, struct channel_fds *listeners)
{
    while (listeners->count)
        if (take_listener(egress, listeners->items[--listeners->count]) < 0)
            return -1;
    return 0;
}

/* The brokers' end stays open here, or the channel would hang up with clients still in it. */
static int take_channel(struct egress *egress, struct channel_fds *ends, struct error *error)
{
    egress->transparent.kept = (struct channel_fds){{ends->items[1]}, 1};
    ends->count = 0;
    if (activation_add(&egress->activation, ends->items[0], LISTENER_CHANNEL, NULL) < 0 ||
        records_set_routes(egress->records, egress_policy(egress), egress->asks) < 0)
        return fail_errno(error, "cannot lead the step's connections to the proxy");
    return 0;
}

int egress_start(struct egress *egress, struct channel_fds *listeners, struct error *error)
{
    publish_watch(&egress->publisher);
    if (egress->records)
        return take_channel(egress, listeners, error);
    netns_attach(&egress->netns, listeners->items[0]);
    if (take_listeners(egress, listeners) < 0)
        return fail_errno(error, "cannot watch the proxy's port");
    return 0;
}

void egress_watch_budget(struct egress *egress, void (*spent)(void *context, enum limit_kind kind),
                         void *context)
{
    egress->on_spent = spent;
    egress->context = context;
}

struct traffic *egress_traffic(struct egress *egress)
{
    return &egress->dialer.traffic;
}

const struct traffic_share *egress_totals(const struct egress *egress)
{
    return &egress->totals;
}

static void on_timeout(struct timer *timer)
{
    say("a server had not taken the step's last bytes after %d s; they may be lost",
        DRAIN_MS / 1000);
    close_network(OWNER_OF(timer, struct egress, timeout));
}

void egress_stop(struct egress *egress)
{
    struct loop *loop = egress->dialer.loop;
    struct error error;

    egress->is_stopping = true;
    approvals_close(&egress->dialer.approvals);
    loop_cancel(&egress->publisher.poll);
    /* A step can connect, write and exit before anyone has looked. */
    if (activation_has_client(&egress->activation))
        start_proxy(&egress->activation);
    if (egress->proxy_pid) {
        tell_proxy(egress, ANSWER_STEP_GONE, -1);
        egress->timeout.expired = on_timeout;
        loop_after(loop, &egress->timeout, DRAIN_MS);
        loop->done = false;
        loop_run(loop, &error);
    }
    close_network(egress);
    inspector_stop();
}

static int renew_routes(struct egress *egress, const struct policy *old, struct channel_fds *added)
{
    const struct channel_fds *kept = &egress->transparent.kept;

    if (egress->records)
        return records_set_routes(egress->records, egress_policy(egress), egress->asks);
    transparent_for_blocks(&egress->transparent, egress_policy(egress), added);
    transparent_retire(&egress->transparent, old, egress_policy(egress));
    /* What a listener on [::1] stands for depends on the rules, so each is handed over again. */
    for (size_t i = 0; i < kept->count; i++) {
        int copy = fcntl(kept->items[i], F_DUPFD_CLOEXEC, 0);
        if (copy < 0 || activation_add_inside(&egress->activation, copy, socket_local(copy)) < 0)
            return -1;
    }
    return take_listeners(egress, added);
}

int egress_add_approver(struct egress *egress, int channel)
{
    __attribute__((cleanup(channel_close_fds))) struct channel_fds added = {.count = 0};

    if (approvals_add(&egress->dialer.approvals, channel) < 0)
        return -1;
    egress->asks = true;
    if (egress->records)
        return records_set_routes(egress->records, egress_policy(egress), true);
    /* A sandbox that has yet to start lays these routes itself. */
    if (egress->netns.namespace >= 0)
        transparent_for_asking(&egress->transparent, &added);
    return take_listeners(egress, &added);
}

/* Takes over `rules`. */
static int replace_rules(struct egress *egress, struct network_rules *rules,
                         const struct network_update *update, struct error *error)
{
    struct network_rules *old = egress->dialer.rules;
    __attribute__((cleanup(channel_close_fds))) struct channel_fds added = {.count = 0};

    if ((!egress->records &&
         transparent_for_loopback(&egress->transparent, &rules->policy, &added, error) < 0) ||
        publish_apply(&egress->publisher, &rules->policy, error) < 0) {
        network_rules_free(rules);
        return -1;
    }
    /* From here the old rules cannot stand, so what fails ends the network. */
    decide_by(egress, rules);
    publish_watch(&egress->publisher);
    if (renew_routes(egress, &old->policy, &added) < 0)
        lose_network(egress, "cannot hand the proxy its ports");
    else
        renew_budget(egress, &old->policy, update);
    network_rules_free(old);
    cut_refused_connections(egress);
    return 0;
}

/* A fresh proxy would give out the stub's addresses again, to other names. */
static int require_network(const struct egress *egress, struct error *error)
{
    if (!*egress->lost_because)
        return 0;
    return fail(error,
                "the box has lost its network, since %s (end it with `sbx box stop`, and the next "
                "step starts it afresh)",
                egress->lost_because);
}

static int merge_rules(struct egress *egress, const struct network_update *update,
                       struct error *error)
{
    struct network_rules *rules = network_rules_merge(egress->dialer.rules, update, error);

    if (!rules)
        return -1;
    if (rules == egress->dialer.rules)
        renew_budget(egress, &rules->policy, update);
    else if (replace_rules(egress, rules, update, error) < 0)
        return -1;
    return require_network(egress, error);
}

int egress_amend(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    struct network_update update;

    if (require_network(egress, error) < 0 ||
        network_update_read(packed, length, &update, error) < 0)
        return -1;
    update.is_amendment = true;
    return merge_rules(egress, &update, error);
}

int egress_change(struct egress *egress, const void *packed, size_t length, struct error *error)
{
    struct network_update update;

    if (require_network(egress, error) < 0 ||
        network_update_read(packed, length, &update, error) < 0)
        return -1;
    /* This step has heard none of the notices that are given only so often. */
    egress->dialer.reports = 0;
    egress->dialer.last_report[0] = '\0';
    egress->publisher.is_full = false;
    inspector_reset_notices();
    update.names_network |= update.ambient != egress->ambient;
    /* A step that names its rules gets no more than those. */
    if (update.names_network && approvals_forget(&egress->dialer.approvals))
        on_approvals_lapsed(&egress->dialer.approvals);
    if (merge_rules(egress, &update, error) < 0)
        return -1;
    egress->ambient = update.ambient;
    return 0;
}

void egress_list_published(const struct egress *egress, struct buffer *out)
{
    publish_list(&egress->publisher, out);
}

const struct policy *egress_policy(const struct egress *egress)
{
    return &egress->dialer.rules->policy;
}
