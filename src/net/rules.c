/* Member by member, so that no padding or pointer makes equal rules differ in their bytes. */
#include "net/rules.h"

#include "util/pack.h"

#include <stdlib.h>

#define FORMAT "network 6"
#define UNREADABLE                                                                     \
    "the box cannot read this step's network rules, as if another version of sbx had " \
    "started it (end it with `sbx box stop`)"

static const char *const variable_names[PROXY_VARIABLES] = {
    "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY",
    "all_proxy",  "ALL_PROXY",  "no_proxy",    "NO_PROXY",
};
static const enum limit_kind limit_kinds[] = {LIMIT_UPLOAD, LIMIT_DOWNLOAD, LIMIT_RATE};

static void put_text(struct buffer *out, const char *text)
{
    pack_string(out, text ?: "");
}

static void put_number(struct buffer *out, uint64_t number)
{
    pack_value(out, number);
}

static void put_origin(struct buffer *out, const struct origin *origin)
{
    put_text(out, origin->file);
    put_number(out, origin->line);
}

static void put_hosts(struct buffer *out, const struct host_rule *rules, size_t count)
{
    put_number(out, count);
    for (size_t i = 0; i < count; i++) {
        char pattern[HOST_TEXT_SIZE];
        host_pattern_format(&rules[i].pattern, pattern);
        put_number(out, rules[i].allow);
        put_text(out, pattern);
        put_origin(out, &rules[i].origin);
    }
}

/* `variables` is NULL for the caller's. */
static void put_rules(struct buffer *out, const struct policy *policy, const char *const *variables)
{
    pack_string(out, policy->upstream);
    for (size_t i = 0; i < PROXY_VARIABLES; i++)
        put_text(out, variables ? variables[i] : getenv(variable_names[i]));
    for (size_t i = 0; i < COUNT(limit_kinds); i++)
        put_number(out, policy->limits[limit_kinds[i]].value);
    put_hosts(out, policy->hosts.items, policy->hosts.count);
    put_hosts(out, policy->muted.items, policy->muted.count);
    put_number(out, policy->published.count);
    list_each (rule, &policy->published) {
        put_number(out, rule->host);
        put_number(out, rule->inside);
        put_origin(out, &rule->origin);
    }
    put_number(out, policy->requests.count);
    list_each (rule, &policy->requests) {
        char pattern[REQUEST_TEXT_SIZE];
        request_pattern_format(&rule->pattern, pattern);
        put_number(out, rule->is_lapsed);
        put_text(out, pattern);
        put_origin(out, &rule->origin);
    }
}

void network_rules_pack(const struct policy *policy, struct buffer *out)
{
    BUFFER(files, NETWORK_RULES_MAX);

    list_each (file, &policy->files)
        buffer_add_field(&files, *file);
    out->full |= files.full;
    put_text(out, FORMAT);
    put_number(out, policy->names_network);
    put_number(out, policy->names_upload);
    put_number(out, policy->names_download);
    put_number(out, policy->was_reset);
    put_number(out, policy->implicit_network);
    pack_bytes(out, buffer_string(&files), files.length);
    put_rules(out, policy, NULL);
}

static const char *get_text(struct unpack *in)
{
    return unpack_string(in) ?: "";
}

/* Here and below, a wrong value counts as a pack that is too short. */
static uint64_t get_number(struct unpack *in, uint64_t most)
{
    uint64_t number;

    unpack_value(in, number);
    in->is_short |= number > most;
    return in->is_short ? 0 : number;
}

static struct origin get_origin(struct unpack *in)
{
    const char *file = get_text(in);

    return (struct origin){.file = file, .line = (unsigned)get_number(in, UINT32_MAX)};
}

int network_update_read(const void *packed, size_t length, struct network_update *update,
                        struct error *error)
{
    struct unpack in = {packed, length, false};
    bool is_known = strcmp(get_text(&in), FORMAT) == 0;

    update->names_network = get_number(&in, 1);
    update->names_upload = get_number(&in, 1);
    update->names_download = get_number(&in, 1);
    update->was_reset = get_number(&in, 1);
    update->is_amendment = false;
    update->ambient = get_number(&in, UINT64_MAX);
    update->files = unpack_bytes(&in, &update->files_length);
    update->rules = in.at;
    update->length = in.left;
    return is_known && !in.is_short ? 0 : fail(error, UNREADABLE);
}

/* Room for the items of a list whose count comes next. */
static void *get_list(struct unpack *in, size_t *count, size_t item_size)
{
    size_t wanted = get_number(in, in->left);
    void *items = wanted ? calloc(wanted, item_size) : NULL;

    in->is_short |= wanted && !items;
    *count = items ? wanted : 0;
    return items;
}

static struct host_rule *get_hosts(struct unpack *in, size_t *count)
{
    struct host_rule *rules = get_list(in, count, sizeof *rules);
    struct error ignored;

    for (size_t i = 0; i < *count; i++) {
        rules[i].allow = get_number(in, 1);
        const char *pattern = get_text(in);
        in->is_short |=
            host_pattern_parse(pattern, strlen(pattern), &rules[i].pattern, &ignored) < 0;
        rules[i].origin = get_origin(in);
    }
    return rules;
}

static void get_rules(struct unpack *in, struct policy *policy)
{
    struct error ignored;

    policy->hosts.items = get_hosts(in, &policy->hosts.count);
    policy->muted.items = get_hosts(in, &policy->muted.count);
    policy->published.items = get_list(in, &policy->published.count, sizeof(struct port_rule));
    list_each (rule, &policy->published) {
        rule->host = (uint16_t)get_number(in, UINT16_MAX);
        rule->inside = (uint16_t)get_number(in, UINT16_MAX);
        rule->origin = get_origin(in);
    }
    policy->requests.items = get_list(in, &policy->requests.count, sizeof(struct request_rule));
    list_each (rule, &policy->requests) {
        rule->is_lapsed = get_number(in, 1);
        in->is_short |= request_pattern_parse(get_text(in), &rule->pattern, &ignored) < 0;
        rule->origin = get_origin(in);
    }
}

struct network_rules *network_rules_unpack(const struct network_update *update, struct error *error)
{
    struct network_rules *rules = calloc(1, sizeof *rules + update->length);

    if (!rules) {
        error_set_errno(error, "cannot keep the network's rules");
        return NULL;
    }
    rules->length = update->length;
    struct unpack in = {memcpy(rules->packed, update->rules, update->length), update->length,
                        false};

    rules->policy.upstream = unpack_string(&in);
    for (size_t i = 0; i < PROXY_VARIABLES; i++)
        rules->variables[i] = get_text(&in);
    for (size_t i = 0; i < COUNT(limit_kinds); i++)
        rules->policy.limits[limit_kinds[i]].value = get_number(&in, UINT64_MAX);
    get_rules(&in, &rules->policy);
    if (!in.is_short && !in.left)
        return rules;
    network_rules_free(rules);
    error_set(error, UNREADABLE);
    return NULL;
}

static bool has_read(const struct network_update *update, const char *file)
{
    for (size_t at = 0, length; at < update->files_length; at += length + 1) {
        length = strnlen(update->files + at, update->files_length - at);
        if (length == strlen(file) && memcmp(update->files + at, file, length) == 0)
            return true;
    }
    return false;
}

static bool stays_published(const struct port_rule *old, const struct policy *asked,
                            const struct network_update *update)
{
    if (origin_is_granted(&old->origin) || has_read(update, old->origin.file) ||
        (update->was_reset && !update->is_amendment))
        return false;
    list_each (rule, &asked->published)
        if (!rule->origin.line ||
            (rule->host == old->host && (rule->host || rule->inside == old->inside)))
            return false;
    return true;
}

#define TAKE_RULES(to, from, granted)                      \
    list_each (rule, from)                                 \
        if (origin_is_granted(&rule->origin) == (granted)) \
    list_push(to, *rule)

static void take_rules(struct policy *to, const struct policy *from, bool granted)
{
    TAKE_RULES(&to->hosts, &from->hosts, granted);
    TAKE_RULES(&to->published, &from->published, granted);
    TAKE_RULES(&to->requests, &from->requests, granted);
}

struct network_rules *network_rules_merge(struct network_rules *old,
                                          const struct network_update *update, struct error *error)
{
    struct network_rules *asked = network_rules_unpack(update, error);
    BUFFER(packed, NETWORK_RULES_MAX);
    ARENA_SCOPE;

    if (!asked)
        return NULL;
    const struct network_rules *base = update->names_network ? asked : old;
    struct policy merged = {.upstream = base->policy.upstream, .muted = base->policy.muted};
    memcpy(merged.limits, base->policy.limits, sizeof merged.limits);
    take_rules(&merged, &base->policy, false);
    list_each (rule, &old->policy.published)
        if (base != old && stays_published(rule, &asked->policy, update))
            list_push(&merged.published, *rule);
    take_rules(&merged, &asked->policy, true);
    put_rules(&packed, &merged, (update->is_amendment ? old : base)->variables);
    network_rules_free(asked);

    if (packed.full) {
        error_set(error, "out of memory for the network's rules");
        return NULL;
    }
    if (packed.length == old->length && memcmp(packed.data, old->packed, old->length) == 0)
        return old;
    return network_rules_unpack(
        &(struct network_update){.rules = packed.data, .length = packed.length}, error);
}

void network_rules_free(struct network_rules *rules)
{
    if (!rules)
        return;
    free(rules->policy.hosts.items);
    free(rules->policy.muted.items);
    free(rules->policy.published.items);
    free(rules->policy.requests.items);
    free(rules);
}

const char *network_rules_variable(const struct network_rules *rules, enum proxy_variable variable,
                                   const char **name)
{
    size_t index = *rules->variables[variable] ? variable : variable + 1;

    *name = variable_names[index];
    return *rules->variables[index] ? rules->variables[index] : NULL;
}

int network_rule_failed(const struct origin *origin, struct error *error)
{
    ARENA_SCOPE;

    return fail_within(error, "%s: ", origin_text(origin));
}
