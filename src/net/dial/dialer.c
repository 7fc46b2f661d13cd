#include "net/dial/dialer.h"

#include "net/dial/dial.h"
#include "net/dial/inspector.h"
#include "net/dial/route.h"
#include "net/parse/upstream.h"
#include "net/sockets.h"
#include "util/fd.h"
#include "util/remedy.h"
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

/* A question from the proxy that has no answer yet. */
struct job {
    LIST_ENTRY(job) link;
    struct dialer *dialer;
    struct question question; /* with the target in its canonical spelling */
    struct target target;
    struct lookup lookup;
    struct dial dial;
    uint64_t changes; /* of the rules, when it was asked */
    const struct approval *awaits;
    bool is_approved, is_chained;
    struct upstream upstream;
    const char *upstream_source; /* the variable or the key that names it */
};

static void release(struct job *job)
{
    dial_cancel(&job->dial);
    LIST_REMOVE(job, link);
    job->dialer->count--;
    job->dialer->waiting -= job->awaits != NULL;
    free(job);
}

static void finish(struct job *job, struct answer *answer, int fd)
{
    struct dialer *dialer = job->dialer;

    answer->id = job->question.id;
    release(job);
    dialer->answered(dialer, answer, fd);
}

static bool is_muted(const struct job *job, const struct verdict *verdict)
{
    return policy_mutes(&job->dialer->rules->policy, &job->target, verdict);
}

static void word_denial(const struct job *job, const struct verdict *verdict, struct answer *answer)
{
    ARENA_SCOPE;

    snprintf(answer->text, sizeof answer->text, "denied network %s%s%s%s", job->question.target,
             *verdict->why ? ": " : "", verdict->why,
             *verdict->fix ? arena_format(" (%s)", remedy_flag(verdict->fix)) : "");
}

static void deny(struct job *job, const struct verdict *verdict)
{
    struct answer answer = {.type = ANSWER_DENIED};
    const char *why = *verdict->why ? verdict->why : NULL,
               *fix = *verdict->fix ? verdict->fix : NULL;

    if (is_muted(job, verdict))
        denial_log_muted("network", job->question.target, fix);
    else
        denial_record(job->dialer->denials, "network", job->question.target, why, fix);
    word_denial(job, verdict, &answer);
    finish(job, &answer, -1);
}

/* Most clients show nothing of an answer's text, and one that knows no proxy gets only a reset. */
static void answer_failure(struct job *job, struct answer *answer, const char *logged,
                           const char *cure)
{
    struct dialer *dialer = job->dialer;

    traffic_failed(job->question.target, logged);
    if (strcmp(dialer->last_report, answer->text) != 0 && dialer->reports++ < MOST_REPORTS)
        say("%s%s", answer->text, cure);
    memcpy(dialer->last_report, answer->text, sizeof answer->text);
    finish(job, answer, -1);
}

static void report(struct job *job, const char *cause)
{
    struct answer answer = {.type = ANSWER_UNREACHABLE};

    snprintf(answer.text, sizeof answer.text, "cannot reach %s: %.900s", job->question.target,
             cause);
    answer_failure(job, &answer, cause, "");
}

static void give_up(struct job *job, bool timed_out, const char *action, const char *reason)
{
    struct answer answer = {.type = timed_out ? ANSWER_TIMED_OUT : ANSWER_UNREACHABLE};

    if (job->is_chained) {
        char proxy[HOST_TEXT_SIZE];
        target_format(&job->upstream.target, proxy);
        snprintf(answer.text, sizeof answer.text,
                 "cannot %s the upstream proxy %s: %s (check %s, or add --upstream none)", action,
                 proxy, reason, job->upstream_source);
        report(job, answer.text);
        return;
    }
    snprintf(answer.text, sizeof answer.text, "cannot %s %s: %s", action, job->question.target,
             reason);
    answer_failure(job, &answer, answer.text,
                   remedy_profile() ? " (the rules allow it: ask the user to try it outside)"
                                    : " (the rules allow it: try it outside the sandbox)");
}

static struct verdict decide(const struct dialer *dialer, const struct target *target,
                             const struct destination *destination, bool is_approved)
{
    return (is_approved ? approval_decide : policy_decide_network)(&dialer->rules->policy, target,
                                                                   destination);
}

/* Takes a refusal to the user, unless a deny rule made it or it is muted. */
static void ask_or_deny(struct job *job, struct verdict verdict)
{
    struct dialer *dialer = job->dialer;
    const char *refusal = "too many connections wait for an answer";

    if (!*verdict.fix || job->is_approved || is_muted(job, &verdict)) {
        deny(job, &verdict);
        return;
    }
    if (dialer->waiting < MOST_WAITING &&
        (job->awaits = approvals_ask(&dialer->approvals, &job->target, &refusal))) {
        dialer->waiting++;
        return;
    }
    if (*refusal)
        snprintf(verdict.why, sizeof verdict.why, "%s", refusal);
    deny(job, &verdict);
}

bool dialer_still_allows(struct dialer *dialer, const struct target *target, int socket)
{
    struct destination destination = {target->address, false};
    bool is_approved = approvals_cover(&dialer->approvals, target, true);

    if (socket < 0 && *target->name)
        return decide(dialer, target, NULL, is_approved).allowed;
    if (socket >= 0) {
        struct target peer = socket_peer(socket);
        /* It has ended, and what it still holds may be read if the target is still allowed. */
        if (!peer.port)
            return dialer_still_allows(dialer, target, -1);
        destination.address = peer.address;
    }
    int is_own = route_is_local(&dialer->netlink, &destination.address);
    destination.is_own = is_own;
    return is_own >= 0 && decide(dialer, target, &destination, is_approved).allowed;
}

bool dialer_denies_name(const struct dialer *dialer, const struct target *named)
{
    struct verdict verdict = policy_decide_network(&dialer->rules->policy, named, NULL);

    /* Only a deny rule leaves no flag that would lift the refusal. */
    return *named->name && ((!verdict.allowed && !*verdict.fix) ||
                            policy_has_request_rules(&dialer->rules->policy, named));
}

/* A plain request gets no secret, so only rules make it worth reading. */
static bool is_inspected(const struct job *job)
{
    return policy_has_request_rules(&job->dialer->rules->policy, &job->target) ||
           (job->question.type != QUESTION_FORWARD && inspector_wants(&job->target));
}

/* Returns true, having answered, if the target must be inspected and cannot be. */
static bool refuse_uninspectable(struct job *job)
{
    const char *trouble = inspector_trouble();

    if (!trouble || !is_inspected(job))
        return false;
    report(job, trouble);
    return true;
}

static void on_dialled(struct dial *dial, int fd, int failure)
{
    struct job *job = OWNER_OF(dial, struct job, dial);
    struct answer answer = {.type = job->is_chained ? ANSWER_CHAINED : ANSWER_CONNECTED};

    /* With no socket in the answer, the client hears that descriptors have run out. */
    if (fd < 0 && failure != EMFILE) {
        give_up(job, failure == ETIMEDOUT, "connect to", strerror(failure));
        return;
    }
    if (fd >= 0 && job->changes != job->dialer->changes &&
        !dialer_still_allows(job->dialer, &job->target, job->is_chained ? -1 : fd)) {
        fd_close(&fd);
        deny(job, &(struct verdict){.why = "the box's rules changed while it connected"});
        return;
    }
    if (refuse_uninspectable(job)) {
        fd_close(&fd);
        return;
    }
    if (fd >= 0 && is_inspected(job)) {
        fd = inspector_insert(fd, &job->target, job->question.type == QUESTION_FORWARD,
                              job->is_chained ? job->upstream.login : NULL);
    }
    if (job->is_chained)
        memcpy(answer.text, job->upstream.login, sizeof job->upstream.login);
    if (fd >= 0) {
        answer.slot = traffic_connected(&job->dialer->traffic, job->question.target, &dial->reached,
                                        job->is_chained ? &job->upstream.target : NULL);
    }
    finish(job, &answer, fd);
}

static void look_up(struct job *job, const char *name)
{
    if (lookup_start(&job->dialer->lookups, &job->lookup, name) < 0)
        give_up(job, false, "start the resolver for", strerror(errno));
}

/* The caller chose this proxy, so no rule applies to its address. */
static void dial_upstream(struct job *job, const struct addresses *addresses)
{
    job->dial.addresses = *addresses;
    job->dial.port = job->upstream.target.port;
    dial_start(&job->dial);
}

/* Returns 1 for an upstream proxy, 0 to go directly, and -1 if the one that is set is unusable. */
static int choose_upstream(struct job *job, bool is_plain, struct error *error)
{
    const struct network_rules *rules = job->dialer->rules;
    const char *url = rules->policy.upstream, *name;
    enum proxy_variable scheme = is_plain || job->target.port == 80 ? HTTP_PROXY : HTTPS_PROXY;

    job->upstream_source = "upstream";
    url = url ?: network_rules_variable(rules, scheme, &job->upstream_source);
    url = url ?: network_rules_variable(rules, ALL_PROXY, &job->upstream_source);
    if (!url || !*url || host_is_in_domain(job->target.name, "localhost") ||
        upstream_is_bypassed(network_rules_variable(rules, NO_PROXY, &name) ?: "", &job->target))
        return 0;
    if (upstream_parse(url, &job->upstream, error) == 0)
        return 1;
    error_append(error, " (name another with --upstream, or add --upstream none)");
    return fail_within(error, "%s cannot be used: ", job->upstream_source);
}

/* Returns false if the target is to be dialled directly. */
static bool go_upstream(struct job *job)
{
    const struct target *proxy = &job->upstream.target;
    struct error error;
    int chosen = choose_upstream(job, job->question.type == QUESTION_FORWARD, &error);

    if (chosen == 0)
        return false;
    job->is_chained = true;
    if (chosen < 0)
        report(job, error.text);
    else if (*proxy->name)
        look_up(job, proxy->name);
    else
        dial_upstream(job, &(struct addresses){{proxy->address}, 1});
    return true;
}

static void dial_allowed(struct job *job, const struct addresses *addresses)
{
    struct dialer *dialer = job->dialer;
    struct addresses *allowed = &job->dial.addresses;
    struct verdict refusal = {0};
    /* An upstream proxy would take an address of this machine, or of its link, for its own. */
    bool stays_here = *job->target.name;

    for (size_t i = 0; i < addresses->count; i++) {
        int is_own = route_is_local(&dialer->netlink, &addresses->items[i]);
        if (is_own < 0) {
            give_up(job, false, "check the route to", strerror(errno));
            return;
        }
        struct destination destination = {addresses->items[i], is_own};
        struct verdict verdict = decide(dialer, &job->target, &destination, job->is_approved);
        stays_here |= is_own || address_classify(&destination.address).reach == REACH_GUARDED;
        if (verdict.allowed)
            allowed->items[allowed->count++] = destination.address;
        else if (!*refusal.fix && (i == 0 || *job->target.name))
            refusal = verdict;
    }
    /* Only a rule opens a guarded address, and a name was put to the user before its lookup. */
    if (!allowed->count && stays_here)
        deny(job, &refusal);
    else if (!allowed->count)
        ask_or_deny(job, refusal);
    else if (stays_here || !go_upstream(job))
        dial_start(&job->dial);
}

static void on_resolved(struct lookup *lookup, const struct name_result *result)
{
    struct job *job = OWNER_OF(lookup, struct job, lookup);

    if (result->failure)
        give_up(job, false, "resolve", gai_strerror(result->failure));
    else if (job->is_chained)
        dial_upstream(job, &result->addresses);
    else
        dial_allowed(job, &result->addresses);
}

static void decide_and_dial(struct job *job)
{
    struct dialer *dialer = job->dialer;

    if (refuse_uninspectable(job))
        return;
    job->is_approved |= approvals_cover(&dialer->approvals, &job->target, false);
    if (!*job->target.name) {
        /* "localhost" reads as 127.0.0.1, and its server may listen on ::1 alone. */
        bool is_localhost = memcmp(&job->target.address, &LOOPBACK_4, sizeof LOOPBACK_4) == 0;
        dial_allowed(job, &(struct addresses){{job->target.address, LOOPBACK_6}, 1 + is_localhost});
        return;
    }
    struct verdict verdict = decide(dialer, &job->target, NULL, job->is_approved);
    if (!verdict.allowed)
        ask_or_deny(job, verdict);
    else if (!go_upstream(job))
        look_up(job, job->target.name);
}

void dialer_settle(struct approvals *approvals, const struct approval *approval,
                   const char *refusal)
{
    struct dialer *dialer = OWNER_OF(approvals, struct dialer, approvals);

    queue_each (job, &dialer->jobs) {
        if (job->awaits != approval)
            continue;
        job->awaits = NULL;
        dialer->waiting--;
        if (refusal) {
            struct verdict verdict = decide(dialer, &job->target, NULL, false);
            snprintf(verdict.why, sizeof verdict.why, "%s", refusal);
            deny(job, &verdict);
            continue;
        }
        /* From the start, since a box's rules may have changed meanwhile. */
        job->is_approved = true;
        job->changes = dialer->changes;
        decide_and_dial(job);
    }
}

/* A connection to a name is for that name alone; one to an address, for any name not denied. */
static void check_name(struct job *job)
{
    struct question *question = &job->question;
    bool is_tls = question->type == QUESTION_TLS_NAME;
    const char *what = is_tls ? "a TLS hello" : "an HTTP request";
    struct verdict verdict = {0};
    struct target named;

    if (!target_read(question->named, &named)) {
        snprintf(verdict.why, sizeof verdict.why, "%s %s", what,
                 is_tls ? "is malformed, is over 32 KiB or took over 10 s"
                        : "does not name one host clearly");
        deny(job, &verdict);
        return;
    }
    if (*job->target.name) {
        snprintf(verdict.why, sizeof verdict.why, "%s names it on a connection to %s", what,
                 question->target);
    } else if (policy_has_request_rules(&job->dialer->rules->policy, &named)) {
        snprintf(verdict.why, sizeof verdict.why,
                 "it has request rules, so it must be reached by its name, and not at %s",
                 question->target);
    } else if (dialer_denies_name(job->dialer, &named)) {
        verdict = policy_decide_network(&job->dialer->rules->policy, &named, NULL);
    } else {
        finish(job, &(struct answer){.type = ANSWER_ALLOWED}, -1);
        return;
    }
    target_format(&named, question->target);
    deny(job, &verdict);
}

/* Cause and cure of the status with which an upstream proxy refused. 0 stands for no answer. */
static void explain_status(const struct job *job, int status, struct error *error)
{
    char proxy[HOST_TEXT_SIZE];

    target_format(&job->upstream.target, proxy);
    error_set(error, "the upstream proxy %s ", proxy);
    /* tinyproxy says 401 to a wrong password. */
    if (status == 407 || status == 401)
        error_append(error, "%s (%d); give Basic credentials in %s, as http://USER:PASSWORD@%s",
                     *job->upstream.login ? "rejects the user and password" : "wants a login",
                     status, job->upstream_source, proxy);
    else if (status == 403)
        error_append(error,
                     "forbids it (403); ask its administrator, or list the host in no_proxy");
    else if (status)
        error_append(error, "answered %d", status);
    else
        error_append(error, "gave no HTTP answer; check %s", job->upstream_source);
}

static void explain_refusal(struct job *job)
{
    struct error error = {.text = "no upstream proxy is in use"};

    if (choose_upstream(job, job->question.type == QUESTION_FORWARD_REFUSED, &error) > 0)
        explain_status(job, job->question.status, &error);
    report(job, error.text);
}

static void (*const handlers[])(struct job *job) = {
    [QUESTION_DIAL] = decide_and_dial,         [QUESTION_FORWARD] = decide_and_dial,
    [QUESTION_TLS_NAME] = check_name,          [QUESTION_HTTP_NAME] = check_name,
    [QUESTION_DIAL_REFUSED] = explain_refusal, [QUESTION_FORWARD_REFUSED] = explain_refusal,
};

int dialer_ask(struct dialer *dialer, const struct question *question)
{
    struct target target;

    if (question->type >= COUNT(handlers) || !handlers[question->type] ||
        dialer->count == MAX_QUESTIONS || !target_read(question->target, &target))
        return -1;

    struct job *job = malloc(sizeof *job);
    if (!job) {
        dialer->answered(
            dialer, &(struct answer){ANSWER_UNREACHABLE, question->id, "out of memory", 0}, -1);
        return 0;
    }
    *job = (struct job){
        .dialer = dialer,
        .changes = dialer->changes,
        .question = *question,
        .target = target,
        .lookup.done = on_resolved,
        .dial = {.loop = dialer->loop, .port = target.port, .done = on_dialled},
    };
    target_format(&target, job->question.target);
    LIST_INSERT_HEAD(&dialer->jobs, job, link);
    dialer->count++;
    handlers[question->type](job);
    return 0;
}

int dialer_close(struct dialer *dialer)
{
    int status = lookups_stop(&dialer->lookups);

    queue_each (job, &dialer->jobs)
        release(job);
    fd_close(&dialer->netlink);
    return status;
}
