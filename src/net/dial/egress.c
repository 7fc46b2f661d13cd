#include "net/dial/egress_state.h"
#include "net/helper.h"
#include "net/layout.h"
#include "net/proxy/role.h"
#include "net/sockets.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_NAMES_WITH_LISTENERS = 1000,
};

/* With the listeners gone, every client fails at once. Nothing is ever started again. */
static void shut(struct egress *egress)
{
    egress->dialer.loop->done |= egress->is_stopping;
    activation_close(&egress->activation);
    channel_close_fds(&egress->transparent.held);
    publish_close(&egress->publisher);
    netns_stop(&egress->netns);
    dialer_close(&egress->dialer);
    ipc_close(&egress->proxy);
    helper_stop(&egress->proxy_pid);
    traffic_close(&egress->dialer.traffic);
}

void egress_lose(struct egress *egress, const char *cause)
{
    say_error("%s; the step has no network from now on", cause);
    snprintf(egress->lost_because, sizeof egress->lost_because, "%s", cause);
    shut(egress);
}

static void on_helper_gone(struct egress *egress, const char *name, int status)
{
    egress_lose(egress, WIFSIGNALED(status)
                            ? arena_format("the %s died (%s)", name, strsignal(WTERMSIG(status)))
                            : arena_format("the %s failed (exit %d)", name, WEXITSTATUS(status)));
}

static void on_proxy_gone(struct ipc *ipc)
{
    struct egress *egress = OWNER_OF(ipc, struct egress, proxy);

    if (egress->is_stopping)
        shut(egress);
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
        target->port = socket_place(listeners.items[i]).port;
        activation_add(&egress->activation, listeners.items[i], LISTENER_FIXED, target);
    }
    return ANSWER_ROUTED;
}

/* The questions that lead nowhere outside. Returns -1 for one that an honest proxy never asks. */
static int answer_inward(struct egress *egress, const struct question *question)
{
    struct answer answer = {.type = ANSWER_CONNECTED, .id = question->id};
    struct address pool = address_of_number(POOL_FIRST);
    struct target target;
    struct error error;
    int fd = -1;

    if (target_parse(question->target, strnlen(question->target, sizeof question->target), 0,
                     &target, &error) < 0)
        return -1;
    if (question->type == QUESTION_ENTER) {
        fd = publish_enter(&egress->publisher, target.port);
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
    bool is_inward = question->type == QUESTION_ROUTE || question->type == QUESTION_ENTER;

    if (fds->count ||
        (is_inward ? answer_inward(egress, question) : dialer_ask(&egress->dialer, question)) < 0)
        egress_lose(egress, "the proxy broke its protocol");
}

static void on_answer(struct dialer *dialer, const struct answer *answer, int fd)
{
    ipc_send(&OWNER_OF(dialer, struct egress, dialer)->proxy, answer, sizeof *answer, fd);
}

static void on_approvals_lapsed(struct approvals *approvals)
{
    struct egress *egress = OWNER_OF(approvals, struct egress, dialer.approvals);

    egress->dialer.changes++;
    egress_review(egress);
}

static int execute_proxy(void)
{
    const char *arguments[] = {NETPROXY_ROLE, NULL};

    execve("/proc/self/exe", (char **)arguments, (char **)helper_environment());
    return EXIT_NOT_EXECUTABLE;
}

static void start_proxy(struct activation *activation)
{
    struct egress *egress = OWNER_OF(activation, struct egress, activation);
    int channel = helper_start(execute_proxy, &egress->proxy_pid);

    if (channel < 0 || ipc_open(&egress->proxy, channel) < 0) {
        egress_lose(egress, arena_format("cannot start the proxy: %s", strerror(errno)));
        return;
    }
    int memory = traffic_open(&egress->dialer.traffic);
    if (memory < 0)
        say("cannot count the network's bytes for the log: %s", strerror(errno));
    else
        ipc_send(&egress->proxy, &(struct answer){.type = ANSWER_TALLY}, sizeof(struct answer),
                 memory);
    allowance_deliver(&egress->allowance, &egress->proxy);
    activation_start(activation, &egress->proxy);
}

static void on_published(struct publisher *publisher, int listener, uint16_t inside)
{
    activation_add(&OWNER_OF(publisher, struct egress, publisher)->activation, listener,
                   LISTENER_PUBLISHED, &(struct target){.address = LOOPBACK_4, .port = inside});
}

struct egress *egress_open(struct loop *loop, const struct policy *policy, struct denials *denials,
                           struct error *error)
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
    egress->allowance = (struct allowance){.loop = loop, .channel.fd = -1, .proxy_end = -1};
    egress->activation = (struct activation){.loop = loop, .client_waits = start_proxy};
    egress->publisher = (struct publisher){
        .loop = loop, .netns = &egress->netns, .opened = on_published, .diagnosis = -1};
    helper_environment();
    if (inspector_open(loop, denials, error) < 0 || egress_first_rules(egress, policy, error) < 0)
        return NULL;
    return egress;
}

int egress_take_listeners(struct egress *egress, struct channel_fds *listeners)
{
    while (listeners->count)
        if (transparent_keep(&egress->transparent, listeners->items[listeners->count - 1]) < 0 ||
            activation_add_inside(&egress->activation, listeners->items[--listeners->count]) < 0)
            return -1;
    return 0;
}

int egress_start(struct egress *egress, struct channel_fds *listeners, struct error *error)
{
    netns_attach(&egress->netns, listeners->items[0]);
    publish_watch(&egress->publisher);
    if (egress_take_listeners(egress, listeners) < 0)
        return fail_errno(error, "cannot watch the proxy's port");
    return 0;
}

void egress_watch_budget(struct egress *egress, void (*spent)(void *context, enum limit_kind kind),
                         void *context)
{
    egress->allowance.on_spent = spent;
    egress->allowance.context = context;
}

enum limit_kind egress_spent_budget(struct egress *egress)
{
    return allowance_spent(&egress->allowance);
}

struct traffic *egress_traffic(struct egress *egress)
{
    return &egress->dialer.traffic;
}

const struct traffic_share *egress_totals(const struct egress *egress)
{
    return &egress->totals;
}

static void on_patience_over(struct timer *timer)
{
    say("a server had not taken the step's last bytes after %d s; they may be lost",
        DRAIN_MS / 1000);
    shut(OWNER_OF(timer, struct egress, patience));
}

void egress_stop(struct egress *egress)
{
    struct loop *loop = egress->dialer.loop;
    struct error error;

    egress->is_stopping = true;
    approvals_close(&egress->dialer.approvals);
    loop_cancel(&egress->publisher.look);
    /* A step can connect, write and exit before anyone has looked. */
    if (activation_has_client(&egress->activation))
        start_proxy(&egress->activation);
    if (egress->proxy_pid) {
        ipc_send(&egress->proxy, &(struct answer){.type = ANSWER_STEP_GONE}, sizeof(struct answer),
                 -1);
        egress->patience.expired = on_patience_over;
        loop_after(loop, &egress->patience, DRAIN_MS);
        loop->done = false;
        loop_run(loop, &error);
    }
    shut(egress);
    inspector_stop();
}
