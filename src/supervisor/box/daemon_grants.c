/*
 * Keeps a live box in line with rules that change while no step joins: grants that lapse with their
 * session, and a profile that is edited from another box. A rule's origin says which it is.
 */
#include "supervisor/box/daemon_state.h"

#include "box/grants.h"
#include "box/session.h"
#include "net/rules.h"
#include "policy/edit.h"
#include "util/say.h"

#include <errno.h>

enum {
    /* The session's own processes may use a path while they wind down, and the box end with them.
     */
    LAPSE_TRIES = 7,
    LAPSE_PAUSE_MS = 250,
};

static void session_ended(struct watch *watch, uint32_t events);
static void retry_is_due(struct timer *timer);

static struct services *const services = &box_daemon.services;
static struct watch session = {.fd = -1, .ready = session_ended};
static struct timer retry = {.expired = retry_is_due};
static unsigned failed_tries;
/* The profiles of the step whose network rules are in force, as fields. */
static struct buffer network_profiles = {.limit = NETWORK_RULES_MAX};

static int amend_network(const struct policy *policy, struct error *error)
{
    BUFFER(packed, NETWORK_RULES_MAX);

    network_rules_pack(policy, &packed);
    const int result = egress_amend(services->egress, packed.data, packed.length, error);
    requests_renew_summaries();
    return result;
}

/* ---- Grants for the session ---- */

int daemon_drop_grants(struct error *error)
{
    /* Rules that do not name the network replace only its grants. */
    const int result = daemon_drop_granted_paths(error);
    struct policy *none = arena_alloc(sizeof *none);

    return amend_network(none, error) < 0 ? -1 : result;
}

static int drop_lapsed(const char *text, struct error *error)
{
    if (daemon_drop_grants(error) < 0)
        return -1;
    return profile_has_key(text, grant_is_fixed) ? fail(error, "it started with one of them") : 0;
}

static int follow_grants(struct error *error)
{
    struct stored_grants stored;

    if (box_grants_examine(box_daemon.box->folder, &stored, error) < 0)
        return -1;
    if (stored.has_lapsed)
        return drop_lapsed(stored.text, error);
    if (!stored.living)
        return 0;
    session.fd = session_pidfd(stored.living);
    if (session.fd >= 0 && loop_watch(&box_daemon.loop, &session, EPOLLIN) == 0)
        return 0;
    error_set_errno(error, "cannot watch the agent's process");
    loop_close_watch(&box_daemon.loop, &session);
    return -1;
}

void daemon_watch_grants(void)
{
    struct error error;
    ARENA_SCOPE;

    if (session.fd >= 0 || retry.later || box_daemon.is_stopping || box_daemon.loop.done)
        return;
    if (follow_grants(&error) == 0) {
        failed_tries = 0;
    } else if (++failed_tries < LAPSE_TRIES) {
        loop_after(&box_daemon.loop, &retry, LAPSE_PAUSE_MS);
    } else {
        say_error("the box was stopped, since it could not give up the grants of a session that "
                  "has ended: %s",
                  error.text);
        daemon_stop(SIGTERM);
    }
}

void daemon_unwatch_grants(void)
{
    loop_close_watch(&box_daemon.loop, &session);
    loop_cancel(&retry);
}

static void session_ended(struct watch *watch, uint32_t events)
{
    (void)events;
    loop_close_watch(&box_daemon.loop, watch);
    daemon_watch_grants();
}

static void retry_is_due(struct timer *timer)
{
    (void)timer;
    daemon_watch_grants();
}

/* ---- A profile that has changed ---- */

void daemon_note_profiles(const void *packed, size_t length, bool is_first)
{
    struct network_update update;

    if (network_update_read(packed, length, &update, &(struct error){0}) < 0 ||
        !(is_first || update.names_network))
        return;
    buffer_consume(&network_profiles, network_profiles.length);
    buffer_add(&network_profiles, update.files, update.files_length);
}

static bool is_file(const char *path, const char *profile)
{
    return origin_is_in(&(struct origin){.file = path}, profile);
}

int daemon_report_profile(struct caller *asker, struct unpack payload, struct error *error)
{
    const char *profile = unpack_string(&payload);
    const struct policy *network = egress_policy(services->egress);
    bool in_files = false, in_network = false;

    if (!profile)
        return fail(error, "box %s cannot read the request", box_daemon.box->name);
    list_each (path, &box_daemon.policy->files)
        in_files |= is_file(*path, profile);
    list_each (rule, &box_daemon.policy->paths)
        in_files |= origin_is_in(&rule->origin, profile);
    buffer_each_field (path, &network_profiles)
        in_network |= is_file(path, profile);
    list_each (rule, &network->hosts)
        in_network |= origin_is_in(&rule->origin, profile);
    list_each (rule, &network->published)
        in_network |= origin_is_in(&rule->origin, profile);
    const struct box_note note = {NOTE_DONE, .numbers = {in_files, in_network}};
    if (box_note_send(&asker->connection, &note, NULL) < 0)
        return fail_errno(error, "box %s cannot answer", box_daemon.box->name);
    return 0;
}

#define TAKE_RULES(to, from, profile, are_its)                 \
    list_each (rule, from)                                     \
        if (origin_is_in(&rule->origin, profile) == (are_its)) \
    list_push(to, *rule)

static void take_rules(struct policy *to, const struct policy *from, const char *profile,
                       bool are_its)
{
    TAKE_RULES(&to->hosts, &from->hosts, profile, are_its);
    TAKE_RULES(&to->published, &from->published, profile, are_its);
    TAKE_RULES(&to->requests, &from->requests, profile, are_its);
}

int daemon_renew_profile(struct unpack payload, struct error *error)
{
    const char *profile = unpack_string(&payload);
    const struct policy *old = egress_policy(services->egress);
    struct policy merged = {.upstream = old->upstream, .muted = old->muted, .names_network = true};
    struct network_update update;
    struct network_rules *new;

    if (!profile)
        return fail(error, "box %s cannot read the request", box_daemon.box->name);
    if (network_update_read(payload.at, payload.left, &update, error) < 0 ||
        !(new = network_rules_unpack(&update, error)))
        return -1;
    memcpy(merged.limits, old->limits, sizeof merged.limits);
    /* A port stays published unless the profile that gave it is among those read. */
    list_each (rule, &old->published)
        if (origin_is_in(&rule->origin, profile))
            list_push(&merged.files, rule->origin.file);
    take_rules(&merged, old, profile, false);
    take_rules(&merged, &new->policy, profile, true);
    const int result = amend_network(&merged, error);
    network_rules_free(new);
    return result;
}
