#include "policy/load.h"

#include <string.h>

#define DROP_GRANTS(list, rule, grants)                 \
    do {                                                \
        size_t kept = 0;                                \
        list_each (rule, list)                          \
            if ((rule)->origin.is_default || !(grants)) \
                (list)->items[kept++] = *(rule);        \
        (list)->count = kept;                           \
    } while (0)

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
    size_t kept = 0;

    list_each (rule, &policy->requests)
        if (!rule->is_lapsed || !is_replaced(policy, rule))
            policy->requests.items[kept++] = *rule;
    policy->requests.count = kept;
    list_each (rule, &policy->requests)
        rule->is_lapsed = true;
}

void policy_reset(struct policy *policy)
{
    drop_secrets(policy);
    lapse_requests(policy);
    DROP_GRANTS(&policy->paths, rule,
                rule->kind != PATH_HIDE && rule->kind != PATH_MASK && rule->kind != PATH_GUARD &&
                    rule->kind != PATH_TRIPWIRE);
    policy->workspace_position = policy->paths.count;
    policy->was_reset = true;
    policy->omits_caches = true;
    policy->rootfs = NULL;
    DROP_GRANTS(&policy->hosts, rule, rule->allow);
    memset(policy->registries, 0, sizeof policy->registries);
    DROP_GRANTS(&policy->muted, rule, true);
    DROP_GRANTS(&policy->published, rule, true);
    DROP_GRANTS(&policy->env, rule, rule->kind != ENV_DROP);
    DROP_GRANTS(&policy->syscalls, rule, rule->allow);
}

#define ADD_OWN_RULES(to, from)       \
    list_each (rule, from)            \
        if (!rule->origin.is_default) \
    list_push(to, *rule)

void policy_add_restrictions(struct policy *policy, struct policy *other)
{
    policy_reset(other);
    ADD_OWN_RULES(&policy->paths, &other->paths);
    ADD_OWN_RULES(&policy->hosts, &other->hosts);
    ADD_OWN_RULES(&policy->requests, &other->requests);
    ADD_OWN_RULES(&policy->env, &other->env);
    ADD_OWN_RULES(&policy->syscalls, &other->syscalls);
    program_lists_add(&policy->programs, &other->programs);
    list_each (file, &other->files)
        list_push(&policy->files, *file);
    list_each (file, &other->secret_files)
        list_push(&policy->secret_files, *file);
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
    if (other->enforce < policy->enforce) {
        policy->enforce = other->enforce;
        policy->enforce_origin = other->enforce_origin;
    }
    if (other->isolation_origin.file && other->isolation < policy->isolation) {
        policy->isolation = other->isolation;
        policy->isolation_origin = other->isolation_origin;
    }
    if (other->on_deny < policy->on_deny) {
        policy->on_deny = other->on_deny;
        policy->on_deny_origin = other->on_deny_origin;
    }
    if (other->ask_origin.file && other->ask < policy->ask) {
        policy->ask = other->ask;
        policy->ask_origin = other->ask_origin;
    }
    if (other->mask_depth < policy->mask_depth) {
        policy->mask_depth = other->mask_depth;
        policy->mask_depth_origin = other->mask_depth_origin;
    }
    if (other->checked_origin.file && !other->checked_origin.is_default &&
        other->checked < policy->checked) {
        policy->checked = other->checked;
        policy->checked_origin = other->checked_origin;
    }
    if (other->toolchains < policy->toolchains) {
        policy->toolchains = other->toolchains;
        policy->toolchains_origin = other->toolchains_origin;
    }
    if (other->workspace < policy->workspace) {
        policy->workspace = other->workspace;
        policy->workspace_origin = other->workspace_origin;
    }
}

static const enum limit_kind limit_kinds[] = {LIMIT_UPLOAD, LIMIT_DOWNLOAD, LIMIT_RATE};

/* FNV-1a. It only has to notice an edit, by someone who may set any rule anyway. */
static void mix(uint64_t *digest, uint64_t number, const char *text)
{
    for (unsigned shift = 0; shift < 64; shift += 8)
        *digest = (*digest ^ (uint8_t)(number >> shift)) * 0x100000001b3;
    do
        *digest = (*digest ^ (uint8_t)*text) * 0x100000001b3;
    while (*text++);
}

static void mix_hosts(uint64_t *digest, const struct host_rule *rules, size_t count)
{
    char pattern[HOST_TEXT_SIZE];

    mix(digest, count, "");
    for (size_t i = 0; i < count; i++) {
        host_pattern_format(&rules[i].pattern, pattern);
        mix(digest, rules[i].allow, pattern);
    }
}

uint64_t network_digest(const struct policy *policy)
{
    uint64_t digest = 0xcbf29ce484222325;

    mix(&digest, policy->upstream != NULL, policy->upstream ?: "");
    for (size_t i = 0; i < COUNT(limit_kinds); i++)
        mix(&digest, policy->limits[limit_kinds[i]].value, "");
    mix_hosts(&digest, policy->hosts.items, policy->hosts.count);
    mix_hosts(&digest, policy->muted.items, policy->muted.count);
    list_each (rule, &policy->published)
        mix(&digest, (uint64_t)rule->host << 16 | rule->inside, "");
    list_each (rule, &policy->requests) {
        char pattern[REQUEST_TEXT_SIZE];
        request_pattern_format(&rule->pattern, pattern);
        mix(&digest, rule->is_lapsed, pattern);
    }
    return digest;
}
