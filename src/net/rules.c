/* The bytes are a run of strings, each ended by a NUL, so that equal rules are equal bytes. */
#include "net/rules.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT "network 3"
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
    buffer_add(out, text ?: "", strlen(text ?: "") + 1);
}

static void put_number(struct buffer *out, uint64_t number)
{
    buffer_format(out, "%" PRIu64 "%c", number, '\0');
}

static void put_origin(struct buffer *out, const struct origin *origin)
{
    put_text(out, origin->file);
    put_number(out, origin->line);
}

static void put_hosts(struct buffer *out, const struct host_rule *rules, size_t count)
{
    char pattern[HOST_TEXT_SIZE];

    put_number(out, count);
    for (size_t i = 0; i < count; i++) {
        host_pattern_format(&rules[i].pattern, pattern);
        put_number(out, rules[i].allow);
        put_text(out, pattern);
        put_origin(out, &rules[i].origin);
    }
}

void network_rules_pack(const struct policy *policy, struct buffer *out)
{
    put_text(out, FORMAT);
    put_number(out, policy->names_network);
    put_number(out, policy->names_upload);
    put_number(out, policy->names_download);
    put_number(out, policy->implicit_network);

    put_number(out, policy->upstream != NULL);
    put_text(out, policy->upstream);
    for (size_t i = 0; i < PROXY_VARIABLES; i++)
        put_text(out, getenv(variable_names[i]));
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

struct reader {
    const char *at;
    size_t left;
    bool is_broken;
};

static const char *get_text(struct reader *reader)
{
    const char *text = reader->at;
    size_t length = reader->left ? strnlen(text, reader->left) : 0;

    if (length == reader->left) {
        reader->is_broken = true;
        return "";
    }
    reader->at += length + 1;
    reader->left -= length + 1;
    return text;
}

static uint64_t get_number(struct reader *reader, uint64_t most)
{
    const char *text = get_text(reader);
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    reader->is_broken |= end == text || *end || number > most;
    return reader->is_broken ? 0 : number;
}

static struct origin get_origin(struct reader *reader)
{
    const char *file = get_text(reader);

    return (struct origin){.file = file, .line = (unsigned)get_number(reader, UINT32_MAX)};
}

int network_update_read(const void *packed, size_t length, struct network_update *update,
                        struct error *error)
{
    struct reader reader = {packed, length, false};
    bool is_known = strcmp(get_text(&reader), FORMAT) == 0;

    update->names_network = get_number(&reader, 1);
    update->names_upload = get_number(&reader, 1);
    update->names_download = get_number(&reader, 1);
    update->ambient = get_number(&reader, UINT64_MAX);
    update->rules = reader.at;
    update->length = reader.left;
    return is_known && !reader.is_broken ? 0 : fail(error, UNREADABLE);
}

/* Room for the items of a list whose count comes next. */
static void *get_list(struct reader *reader, size_t *count, size_t item_size)
{
    size_t wanted = get_number(reader, reader->left);
    void *items = wanted ? calloc(wanted, item_size) : NULL;

    reader->is_broken |= wanted && !items;
    *count = items ? wanted : 0;
    return items;
}

static struct host_rule *get_hosts(struct reader *reader, size_t *count)
{
    struct host_rule *rules = get_list(reader, count, sizeof *rules);
    struct error ignored;

    for (size_t i = 0; i < *count; i++) {
        rules[i].allow = get_number(reader, 1);
        const char *pattern = get_text(reader);
        reader->is_broken |=
            host_pattern_parse(pattern, strlen(pattern), &rules[i].pattern, &ignored) < 0;
        rules[i].origin = get_origin(reader);
    }
    return rules;
}

static void get_rules(struct reader *reader, struct policy *policy)
{
    struct error ignored;

    policy->hosts.items = get_hosts(reader, &policy->hosts.count);
    policy->muted.items = get_hosts(reader, &policy->muted.count);
    policy->published.items = get_list(reader, &policy->published.count, sizeof(struct port_rule));
    list_each (rule, &policy->published) {
        rule->host = (uint16_t)get_number(reader, UINT16_MAX);
        rule->inside = (uint16_t)get_number(reader, UINT16_MAX);
        rule->origin = get_origin(reader);
    }
    policy->requests.items = get_list(reader, &policy->requests.count, sizeof(struct request_rule));
    list_each (rule, &policy->requests) {
        rule->is_lapsed = get_number(reader, 1);
        reader->is_broken |= request_pattern_parse(get_text(reader), &rule->pattern, &ignored) < 0;
        rule->origin = get_origin(reader);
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
    struct reader reader = {memcpy(rules->packed, update->rules, update->length), update->length,
                            false};
    bool has_upstream = get_number(&reader, 1);
    const char *upstream = get_text(&reader);

    rules->policy.upstream = has_upstream ? upstream : NULL;
    for (size_t i = 0; i < PROXY_VARIABLES; i++)
        rules->variables[i] = get_text(&reader);
    for (size_t i = 0; i < COUNT(limit_kinds); i++)
        rules->policy.limits[limit_kinds[i]].value = get_number(&reader, UINT64_MAX);
    get_rules(&reader, &rules->policy);
    if (!reader.is_broken && !reader.left)
        return rules;
    network_rules_free(rules);
    error_set(error, UNREADABLE);
    return NULL;
}

bool network_rules_match(const struct network_rules *rules, const struct network_update *update)
{
    return rules->length == update->length &&
           memcmp(rules->packed, update->rules, update->length) == 0;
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
