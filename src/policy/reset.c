/* What is left of a policy without its grants: for `reset`, and for an enclosing project. */
#include "policy/load.h"

#include "util/words.h"

#include <fnmatch.h>

#define DROP_GRANTS(list, grants) list_keep(rule, list, (rule)->origin.is_default || !(grants))

/* What a secret was read from stays out of sight: its file is still among `secret_files`. */
static void drop_secrets(struct policy *policy)
{
    list_each (secret, &policy->secrets)
        if (secret->source.kind == SECRET_FROM_ENV)
            list_push(&policy->env, (struct env_rule){ENV_DROP, secret->source.words.items[0], NULL,
                                                      secret->source.origin});
    policy->secrets.count = 0;
}

/* What an earlier reset left, and a newer rule then took over, must not return at the next. */
static bool is_replaced(const struct policy *policy, const struct request_rule *rule)
{
    list_each (newer, &policy->requests)
        if (!newer->is_lapsed && host_pattern_includes(&newer->pattern.host, &rule->pattern.host))
            return true;
    return false;
}

/* Dropping them would free a host that something else allows. */
static void lapse_requests(struct policy *policy)
{
    list_keep(rule, &policy->requests, !rule->is_lapsed || !is_replaced(policy, rule));
    list_each (rule, &policy->requests)
        rule->is_lapsed = true;
}

void policy_reset(struct policy *policy)
{
    drop_secrets(policy);
    lapse_requests(policy);
    DROP_GRANTS(&policy->paths, rule->kind != PATH_HIDE && rule->kind != PATH_MASK &&
                                    rule->kind != PATH_GUARD && rule->kind != PATH_TRIPWIRE);
    policy->workspace_position = policy->paths.count;
    policy->was_reset = true;
    policy->omits_caches = true;
    policy->rootfs = NULL;
    policy->image = (struct policy_image){0};
    DROP_GRANTS(&policy->hosts, rule->allow);
    memset(policy->registries, 0, sizeof policy->registries);
    DROP_GRANTS(&policy->muted, true);
    DROP_GRANTS(&policy->published, true);
    DROP_GRANTS(&policy->env, rule->kind != ENV_DROP);
    DROP_GRANTS(&policy->syscalls, rule->allow);
}

#define ADD_OWN_RULES(to, from)       \
    list_each (rule, from)            \
        if (!rule->origin.is_default) \
    list_push(to, *rule)

static void take_narrower(struct policy *policy, const struct policy *other, const char *names)
{
    each_word (name, names, " ") {
        const struct key *key = key_named(name);
        struct origin origin;
        const int ours = setting_get_choice(key, policy, &origin);
        const int theirs = setting_get_choice(key, other, &origin);
        if (origin.file && !origin.is_default && theirs < ours)
            setting_put_choice(key, policy, theirs, &origin);
    }
}

void policy_add_restrictions(struct policy *policy, struct policy *other)
{
    policy_reset(other);
    ADD_OWN_RULES(&policy->paths, &other->paths);
    ADD_OWN_RULES(&policy->hosts, &other->hosts);
    ADD_OWN_RULES(&policy->requests, &other->requests);
    ADD_OWN_RULES(&policy->env, &other->env);
    ADD_OWN_RULES(&policy->syscalls, &other->syscalls);
    program_lists_add(&policy->programs, &other->programs);
    list_append(&policy->files, &other->files);
    list_append(&policy->secret_files, &other->secret_files);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        const struct limit *theirs = &other->limits[kind];
        struct limit *ours = &policy->limits[kind];
        if (theirs->value && !theirs->origin.is_default &&
            (!ours->value || theirs->value < ours->value))
            *ours = *theirs;
    }
    for (enum watch_kind kind = 0; kind < WATCH_KINDS; kind++)
        if (other->watched[kind].file)
            policy->watched[kind] = other->watched[kind];
    take_narrower(policy, other,
                  "workspace mask-depth checked toolchains ask enforce isolation on-deny");
}

void policy_add_newer_restrictions(struct policy *policy, struct policy *other)
{
    /* A variable's exact name would beat the `drop`, wherever that stands. */
    list_each (drop, &other->env)
        list_keep(rule, &policy->env,
                  rule->kind == ENV_DROP || record_source(&rule->origin) == rule->origin.file ||
                      fnmatch(drop->name, rule->name, 0) != 0);
    take_narrower(policy, other, "nested");
    policy_add_restrictions(policy, other);
}

void policy_reset_values(struct policy *policy, const struct policy *defaults)
{
    array_each (key, keys, key_count) {
        struct origin origin;
        if (key->type != KEY_CHOICE)
            continue;
        int current = setting_get_choice(key, policy, &origin);
        int widest = setting_get_choice(key, defaults, &origin);
        /* The default cannot run on every host, and `auto` is the default wherever it can. */
        if (key->variant == offsetof(struct policy, isolation) && current >= ISOLATION_AUTO)
            policy->isolation = ISOLATION_AUTO;
        else if (current >= widest)
            setting_put_choice(key, policy, widest, &origin);
    }
    policy->user = policy->cwd = NULL;
    policy->as_root = false;
    policy->upstream = defaults->upstream;
    policy->display = defaults->display;
    /* A limit that was set stays. One that was lifted is a grant. */
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
        if (!policy->limits[kind].value)
            policy->limits[kind] = defaults->limits[kind];
}
