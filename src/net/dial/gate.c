#include "net/dial/gate.h"

#include "net/dial/dial.h"
#include "net/dial/route.h"
#include "net/dial/sockets.h"
#include "net/dial/upstream.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_REPORTS = 20,
    MOST_WAITING = MAX_QUESTIONS / 4, /* the rest are kept for hosts that are allowed */
};

_Static_assert(sizeof(struct upstream){0}.login <= sizeof(struct answer){0}.text,
               "a login must fit an answer");

/* One question on its way through. */
struct passage {
    LIST_ENTRY(passage) link;
    struct gate *gate;
    struct question question; /* with the target in its canonical spelling */
    struct target target;
    struct lookup lookup;
    struct dial dial;
    uint64_t changes; /* of the rules, when it was asked */
    const struct petition *awaits;
    bool is_approved, is_chained;
    struct upstream_choice via;
};

static void release(struct passage *passage)
{
    dial_cancel(&passage->dial);
    LIST_REMOVE(passage, link);
    passage->gate->count--;
    passage->gate->waiting -= passage->awaits != NULL;
    free(passage);
}

static void conclude(struct passage *passage, struct answer *answer, int fd)
{
    struct gate *gate = passage->gate;

    answer->id = passage->question.id;
    release(passage);
    gate->answered(gate, answer, fd);
}

static bool is_muted(const struct passage *passage, const struct verdict *verdict)
{
    return policy_mutes(&passage->gate->rules->policy, &passage->target, verdict);
}

static void deny(struct passage *passage, const struct verdict *verdict)
{
    struct answer answer = {.type = ANSWER_DENIED};
    const char *why = *verdict->why ? verdict->why : NULL,
               *fix = *verdict->fix ? verdict->fix : NULL;

    if (is_muted(passage, verdict))
        denial_log_muted("network", passage->question.target, fix);
    else
        denial_record(passage->gate->denials, "network", passage->question.target, why, fix);
    snprintf(answer.text, sizeof answer.text, "denied network %s%s%s%s%s%s",
             passage->question.target, why ? ": " : "", verdict->why, fix ? " (add " : "",
             verdict->fix, fix ? ")" : "");
    conclude(passage, &answer, -1);
}

/* Most clients show nothing of a refusal's text, and one that knows no proxy gets only a reset. */
static void tell(struct gate *gate, const char *text, const char *cure)
{
    if (strcmp(gate->last_report, text) != 0 && gate->reports++ < MOST_REPORTS)
        say("%s%s", text, cure);
    snprintf(gate->last_report, sizeof gate->last_report, "%s", text);
}

static void report(struct passage *passage, const char *cause)
{
    struct answer answer = {.type = ANSWER_UNREACHABLE};

    snprintf(answer.text, sizeof answer.text, "cannot reach %s: %.900s", passage->question.target,
             cause);
    traffic_failed(passage->question.target, cause);
    tell(passage->gate, answer.text, "");
    conclude(passage, &answer, -1);
}

static void give_up(struct passage *passage, bool timed_out, const char *action, const char *reason)
{
    struct answer answer = {.type = timed_out ? ANSWER_TIMED_OUT : ANSWER_UNREACHABLE};

    if (passage->is_chained) {
        char proxy[HOST_TEXT_SIZE];
        target_format(&passage->via.upstream.target, proxy);
        snprintf(answer.text, sizeof answer.text,
                 "cannot %s the upstream proxy %s: %s (check %s, or add --upstream none)", action,
                 proxy, reason, passage->via.source);
        report(passage, answer.text);
        return;
    }
    snprintf(answer.text, sizeof answer.text, "cannot %s %s: %s", action, passage->question.target,
             reason);
    tell(passage->gate, answer.text, " (the rules allow it: try it outside the sandbox)");
    traffic_failed(passage->question.target, answer.text);
    conclude(passage, &answer, -1);
}

static struct verdict decide(const struct gate *gate, const struct target *target,
                             const struct destination *destination, bool is_approved)
{
    return (is_approved ? approval_decide : policy_decide_network)(&gate->rules->policy, target,
                                                                   destination);
}

/* Takes a refusal to the user, unless a deny rule made it or it is muted. */
static void ask_or_deny(struct passage *passage, struct verdict verdict)
{
    struct gate *gate = passage->gate;
    const char *refusal = "too many connections wait for an answer";

    if (!*verdict.fix || passage->is_approved || is_muted(passage, &verdict)) {
        deny(passage, &verdict);
        return;
    }
    if (gate->waiting < MOST_WAITING &&
        (passage->awaits = approvals_ask(&gate->approvals, &passage->target, &refusal))) {
        gate->waiting++;
        return;
    }
    if (*refusal)
        snprintf(verdict.why, sizeof verdict.why, "%s", refusal);
    deny(passage, &verdict);
}

bool gate_still_allows(struct gate *gate, const struct target *target, int socket)
{
    struct destination destination = {target->address, false};
    bool is_approved = approvals_cover(&gate->approvals, target, true);

    if (socket < 0 && *target->name)
        return decide(gate, target, NULL, is_approved).allowed;
    if (socket >= 0) {
        struct target peer = socket_peer(socket);
        /* It has ended, and what it still holds may be read if the target is still allowed. */
        if (!peer.port)
            return gate_still_allows(gate, target, -1);
        destination.address = peer.address;
    }
    int is_own = route_is_local(&gate->netlink, &destination.address);
    destination.is_own = is_own;
    return is_own >= 0 && decide(gate, target, &destination, is_approved).allowed;
}

bool gate_denies_name(const struct gate *gate, const struct target *named)
{
    struct verdict verdict = policy_decide_network(&gate->rules->policy, named, NULL);

    /* Only a deny rule leaves no flag that would lift the refusal. */
    return *named->name && ((!verdict.allowed && !*verdict.fix) ||
                            policy_holds_to_requests(&gate->rules->policy, named));
}

/* A plain request gets no secret, so only rules make it worth reading. */
static bool is_inspected(const struct passage *passage)
{
    const struct gate *gate = passage->gate;

    return policy_holds_to_requests(&gate->rules->policy, &passage->target) ||
           (gate->inspector && passage->question.type != QUESTION_FORWARD &&
            gate->inspector->has_secret(&passage->target));
}

/* Returns true, having answered, if the target must be inspected and cannot be. */
static bool is_shut(struct passage *passage)
{
    const struct inspector *inspector = passage->gate->inspector;
    const char *trouble = inspector
                              ? inspector->find_trouble()
                              : "nothing here can apply its request rules (run `sbx box stop`)";

    if (!trouble || !is_inspected(passage))
        return false;
    report(passage, trouble);
    return true;
}

static void on_dialled(struct dial *dial, int fd, int failure)
{
    struct passage *passage = OWNER_OF(dial, struct passage, dial);
    struct answer answer = {.type = passage->is_chained ? ANSWER_CHAINED : ANSWER_CONNECTED};

    /* With no socket in the answer, the client hears that descriptors have run out. */
    if (fd < 0 && failure != EMFILE) {
        give_up(passage, failure == ETIMEDOUT, "connect to", strerror(failure));
        return;
    }
    if (fd >= 0 && passage->changes != passage->gate->changes &&
        !gate_still_allows(passage->gate, &passage->target, passage->is_chained ? -1 : fd)) {
        fd_close(&fd);
        deny(passage, &(struct verdict){.why = "the box's rules changed while it connected"});
        return;
    }
    if (is_shut(passage)) {
        fd_close(&fd);
        return;
    }
    if (fd >= 0 && is_inspected(passage)) {
        passage->gate->has_inspected = true;
        fd = passage->gate->inspector->interpose(
            fd, &passage->target, passage->question.type == QUESTION_FORWARD,
            passage->is_chained ? passage->via.upstream.login : NULL);
    }
    if (passage->is_chained)
        memcpy(answer.text, passage->via.upstream.login, sizeof passage->via.upstream.login);
    if (fd >= 0) {
        answer.slot =
            traffic_connected(&passage->gate->traffic, passage->question.target, &dial->reached,
                              passage->is_chained ? &passage->via.upstream.target : NULL);
    }
    conclude(passage, &answer, fd);
}

static void look_up(struct passage *passage, const char *name)
{
    if (lookup_start(&passage->gate->lookups, &passage->lookup, name) < 0)
        give_up(passage, false, "start the resolver for", strerror(errno));
}

/* The caller chose this proxy, so no rule applies to its address. */
static void dial_upstream(struct passage *passage, const struct addresses *addresses)
{
    passage->dial.addresses = *addresses;
    passage->dial.port = passage->via.upstream.target.port;
    dial_start(&passage->dial);
}

/* Returns false if the target is to be dialled directly. */
static bool go_upstream(struct passage *passage)
{
    const struct target *proxy = &passage->via.upstream.target;
    struct error error;
    int chosen = upstream_choose(passage->gate->rules, &passage->target,
                                 passage->question.type == QUESTION_FORWARD, &passage->via, &error);

    if (chosen == 0)
        return false;
    passage->is_chained = true;
    if (chosen < 0)
        report(passage, error.text);
    else if (*proxy->name)
        look_up(passage, proxy->name);
    else
        dial_upstream(passage, &(struct addresses){{proxy->address}, 1});
    return true;
}

/* "localhost" reads as 127.0.0.1, and its server may listen on ::1 alone. */
static struct addresses addresses_of(const struct target *target)
{
    struct addresses addresses = {{target->address, {{[15] = 1}}}, 1};
    struct address loopback = address_from_v4((uint8_t[]){127, 0, 0, 1});

    addresses.count += memcmp(&target->address, &loopback, sizeof loopback) == 0;
    return addresses;
}

static void dial_allowed(struct passage *passage, const struct addresses *addresses)
{
    struct gate *gate = passage->gate;
    struct addresses *allowed = &passage->dial.addresses;
    struct verdict refusal = {0};
    /* To an upstream proxy, an address of this machine or its link would mean another. */
    bool stays_here = *passage->target.name;

    for (size_t i = 0; i < addresses->count; i++) {
        int is_own = route_is_local(&gate->netlink, &addresses->items[i]);
        if (is_own < 0) {
            give_up(passage, false, "check the route to", strerror(errno));
            return;
        }
        struct destination destination = {addresses->items[i], is_own};
        struct verdict verdict = decide(gate, &passage->target, &destination, passage->is_approved);
        stays_here |= is_own || address_classify(&destination.address).reach == REACH_GUARDED;
        if (verdict.allowed)
            allowed->items[allowed->count++] = destination.address;
        else if (!*refusal.fix && (i == 0 || *passage->target.name))
            refusal = verdict;
    }
    /* Only an address rule opens a guarded one, and a name has had its turn before the lookup. */
    if (!allowed->count && stays_here)
        deny(passage, &refusal);
    else if (!allowed->count)
        ask_or_deny(passage, refusal);
    else if (passage->question.type == QUESTION_CHECK)
        conclude(passage, &(struct answer){.type = ANSWER_ALLOWED}, -1);
    else if (stays_here || !go_upstream(passage))
        dial_start(&passage->dial);
}

static void on_resolved(struct lookup *lookup, const struct name_result *result)
{
    struct passage *passage = OWNER_OF(lookup, struct passage, lookup);

    if (result->failure)
        give_up(passage, false, "resolve", gai_strerror(result->failure));
    else if (passage->is_chained)
        dial_upstream(passage, &result->addresses);
    else
        dial_allowed(passage, &result->addresses);
}

static void resolve_if_allowed(struct passage *passage)
{
    struct gate *gate = passage->gate;
    struct verdict verdict = decide(gate, &passage->target, NULL, passage->is_approved);

    if (!verdict.allowed)
        ask_or_deny(passage, verdict);
    else if (passage->question.type == QUESTION_CHECK)
        conclude(passage, &(struct answer){.type = ANSWER_ALLOWED}, -1);
    else if (!go_upstream(passage))
        look_up(passage, passage->target.name);
}

static void decide_and_dial(struct passage *passage)
{
    struct addresses addresses = addresses_of(&passage->target);

    if (is_shut(passage))
        return;
    passage->is_approved |= approvals_cover(&passage->gate->approvals, &passage->target, false);
    if (*passage->target.name)
        resolve_if_allowed(passage);
    else
        dial_allowed(passage, &addresses);
}

void gate_settle(struct approvals *approvals, const struct petition *petition, const char *refusal)
{
    struct gate *gate = OWNER_OF(approvals, struct gate, approvals);

    for (struct passage *passage = LIST_FIRST(&gate->passages), *next; passage; passage = next) {
        next = LIST_NEXT(passage, link);
        if (passage->awaits != petition)
            continue;
        passage->awaits = NULL;
        gate->waiting--;
        if (refusal) {
            struct verdict verdict = decide(gate, &passage->target, NULL, false);
            snprintf(verdict.why, sizeof verdict.why, "%s", refusal);
            deny(passage, &verdict);
            continue;
        }
        /* From the start, since a box's rules may have changed meanwhile. */
        passage->is_approved = true;
        passage->changes = gate->changes;
        decide_and_dial(passage);
    }
}

/* A connection to a name is for that name alone. One to an address is for any that is not denied.
 */
static void judge_name(struct passage *passage)
{
    struct question *question = &passage->question;
    bool is_tls = question->type == QUESTION_TLS_NAME;
    const char *what = is_tls ? "a TLS hello" : "an HTTP request";
    struct verdict verdict = {0};
    struct target named;
    struct error error;

    if (target_parse(question->named, strnlen(question->named, sizeof question->named), 0, &named,
                     &error) < 0) {
        snprintf(verdict.why, sizeof verdict.why, "%s %s", what,
                 is_tls ? "is malformed, is over 32 KiB or took over 10 s"
                        : "does not name one host clearly");
        deny(passage, &verdict);
        return;
    }
    if (*passage->target.name) {
        snprintf(verdict.why, sizeof verdict.why, "%s names it on a connection to %s", what,
                 question->target);
    } else if (policy_holds_to_requests(&passage->gate->rules->policy, &named)) {
        snprintf(verdict.why, sizeof verdict.why,
                 "it has request rules, so it must be reached by its name, and not at %s",
                 question->target);
    } else if (gate_denies_name(passage->gate, &named)) {
        verdict = policy_decide_network(&passage->gate->rules->policy, &named, NULL);
    } else {
        conclude(passage, &(struct answer){.type = ANSWER_ALLOWED}, -1);
        return;
    }
    target_format(&named, question->target);
    deny(passage, &verdict);
}

static void explain_refusal(struct passage *passage)
{
    struct error error = {.text = "no upstream proxy is in use"};

    if (upstream_choose(passage->gate->rules, &passage->target,
                        passage->question.type == QUESTION_FORWARD_REFUSED, &passage->via,
                        &error) > 0)
        upstream_explain(&passage->via, passage->question.status, &error);
    report(passage, error.text);
}

static void (*const handlers[])(struct passage *passage) = {
    [QUESTION_DIAL] = decide_and_dial,
    [QUESTION_CHECK] = decide_and_dial,
    [QUESTION_FORWARD] = decide_and_dial,
    [QUESTION_TLS_NAME] = judge_name,
    [QUESTION_HTTP_NAME] = judge_name,
    [QUESTION_DIAL_REFUSED] = explain_refusal,
    [QUESTION_FORWARD_REFUSED] = explain_refusal,
};

int gate_ask(struct gate *gate, const struct question *question)
{
    size_t length = strnlen(question->target, sizeof question->target);
    struct target target;
    struct error error;

    if (question->type >= COUNT(handlers) || !handlers[question->type] ||
        gate->count == MAX_QUESTIONS ||
        target_parse(question->target, length, 0, &target, &error) < 0)
        return -1;

    struct passage *passage = malloc(sizeof *passage);
    if (!passage) {
        gate->answered(gate, &(struct answer){ANSWER_UNREACHABLE, question->id, "out of memory", 0},
                       -1);
        return 0;
    }
    *passage = (struct passage){
        .gate = gate,
        .changes = gate->changes,
        .question = *question,
        .target = target,
        .lookup.done = on_resolved,
        .dial = {.loop = gate->loop, .port = target.port, .done = on_dialled},
    };
    target_format(&target, passage->question.target);
    LIST_INSERT_HEAD(&gate->passages, passage, link);
    gate->count++;
    handlers[question->type](passage);
    return 0;
}

int gate_close(struct gate *gate)
{
    int status = lookups_stop(&gate->lookups);

    for (struct passage *passage = LIST_FIRST(&gate->passages), *next; passage; passage = next) {
        next = LIST_NEXT(passage, link);
        release(passage);
    }
    fd_close(&gate->netlink);
    return status;
}
