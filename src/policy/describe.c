#include "policy/describe.h"

#include "policy/setting.h"
#include "util/path.h"
#include "util/words.h"

/* `text` has its backslashes already. */
static const char *in_quotes_if_needed(const char *text)
{
    for (const char *at = text; *at; at++)
        if (strchr(" \t#;',\\{>~", *at) || (unsigned char)*at >= 0x80)
            return arena_format("\"%s\"", text);
    return text;
}

const char *describe_quoted(const char *path)
{
    return in_quotes_if_needed(with_backslashes(path, "\"$\\"));
}

static struct description *add(descriptions *list, const struct key *key, const char *value,
                               const struct origin *origin)
{
    list_push(list, (struct description){key, value, value, .origin = *origin});
    return &list->items[list->count - 1];
}

static void add_path(descriptions *list, const struct path_rule *rule)
{
    const bool is_bind = rule->target && rule->kind < PATH_STATE;
    const struct key *key =
        key_of(is_bind ? KEY_BIND : KEY_PATH, rule->kind) ?: key_of(KEY_GLOB, rule->kind);
    const char *value = rule->glob ? path_join(rule->path, rule->glob) : rule->path;

    if (rule->target)
        value = arena_format("%s -> %s", value, rule->target);
    add(list, key, value, &rule->origin)->path = rule;
    if (rule->refresh)
        add(list, key_of(KEY_REFRESH, 0), rule->refresh, &rule->origin);
}

static const char *typed_path(const struct key *key, const struct path_rule *rule)
{
    const char *typed = with_backslashes(rule->path, key->type == KEY_GLOB ? "\"$\\*?[" : "\"$\\*");

    if (rule->glob)
        typed = path_join(typed, with_backslashes(rule->glob, "\"$"));
    typed = in_quotes_if_needed(typed);
    if (rule->target)
        typed = arena_format("%s -> %s", typed, describe_quoted(rule->target));
    return arena_format("%s%s", rule->optional ? "?" : "", typed);
}

static void add_variable(descriptions *list, const struct env_rule *rule)
{
    if (rule->kind != ENV_SET) {
        add(list, key_of(KEY_NAMES, rule->kind), rule->name, &rule->origin);
        return;
    }
    /* A leading ~ would expand even in quotes. */
    const char *escaped = with_backslashes(rule->value, *rule->value == '~' ? "\"$\\~" : "\"$\\");
    const char *value = arena_format("%s=%s", rule->name, rule->value);
    add(list, key_of(KEY_ASSIGN, ENV_SET), value, &rule->origin)->typed =
        arena_format("%s=%s", rule->name, in_quotes_if_needed(escaped));
}

const char *port_rule_format(const struct port_rule *rule)
{
    return !rule->inside                ? "auto"
           : rule->host == rule->inside ? arena_format("%u", rule->host)
                                        : arena_format("%u:%u", rule->host, rule->inside);
}

/* Without the user and password. */
static const char *upstream_text(const char *url)
{
    const char *at = strrchr(url, '@');

    return at ? arena_format("http://***%s", at) : *url ? url : "none";
}

static void add_text(descriptions *list, const struct key *key, const char *text,
                     const struct origin *origin)
{
    add(list, key, text, origin)->typed = describe_quoted(text);
}

static void add_single_value(descriptions *list, const struct key *key, const struct policy *policy)
{
    enum quantity quantity;
    struct origin origin;

    if (key->type == KEY_CHOICE) {
        const char *choice = key->choices[setting_get_choice(key, policy, &origin)];
        if (origin.file)
            add(list, key, choice, &origin);
    } else if (key->type == KEY_UPSTREAM && policy->upstream) {
        add(list, key, upstream_text(policy->upstream), &policy->upstream_origin);
    } else if (key->type == KEY_DISPLAY && policy->display.origin.file) {
        const struct display *size = &policy->display;
        add(list, key, size->width ? arena_format("%ux%u", size->width, size->height) : "none",
            &size->origin);
    } else if (key->type == KEY_LOG && policy->log) {
        const char *log = *policy->log ? policy->log : "off";
        add(list, key, log, &policy->log_origin)->typed = describe_quoted(log);
    } else if (key->type == KEY_IMAGE && policy_has_image(policy)) {
        const char *image = policy->image.id ?: policy->image.reference;
        if (key->variant == (image != NULL))
            add_text(list, key, image ?: policy->rootfs, &policy->rootfs_origin);
    } else if (key->type == KEY_USER && policy->user) {
        add_text(list, key, policy->user, &policy->user_origin);
    } else if (key->type == KEY_FOLDER && policy->cwd) {
        add_text(list, key, policy->cwd, &policy->cwd_origin);
    } else if (setting_is_limit(key, &quantity) && policy->limits[key->variant].origin.file) {
        const struct limit *limit = &policy->limits[key->variant];
        add(list, key, quantity_format(quantity, limit->value), &limit->origin)->limit = limit;
    }
}

static void add_request(descriptions *list, const struct request_rule *rule)
{
    char text[REQUEST_TEXT_SIZE];

    request_pattern_format(&rule->pattern, text);
    add(list, key_of(KEY_REQUEST, 0), arena_string(text), &rule->origin)->is_lapsed =
        rule->is_lapsed;
}

/* As `from` would have to spell it. */
static const char *describe_source(const struct secret_source *source)
{
    const char *text = secret_source_kinds[source->kind];

    list_each (word, &source->words) {
        const char *escaped = with_backslashes(*word, "\"$\\");
        /* Which an empty word is too. */
        bool looks_like_shell = strchr("|&<`", **word);
        text = arena_format(looks_like_shell ? "%s \"%s\"" : "%s %s", text,
                            looks_like_shell ? escaped : in_quotes_if_needed(escaped));
    }
    return text;
}

static void add_secret(descriptions *list, const struct secret *secret)
{
    size_t first = list->count;

    add(list, key_of(KEY_SECRET, SECRET_KEY_FROM), describe_source(&secret->source),
        &secret->source.origin);
    list_each (host, &secret->hosts)
        add(list, key_of(KEY_SECRET, SECRET_KEY_HOST), host_pattern_text(host),
            &(struct origin){0});
    if (secret->expires)
        add(list, key_of(KEY_SECRET, SECRET_KEY_EXPIRES),
            quantity_format(QUANTITY_TIME, secret->expires), &(struct origin){0});
    for (size_t i = first; i < list->count; i++)
        list->items[i].subject = secret->name;
}

descriptions describe_values(const struct policy *policy)
{
    /* Every start makes this list, so it gets its usual room at once. */
    descriptions list = {.capacity = policy->paths.count + policy->env.count + key_count};

    list.items = arena_alloc(list.capacity * sizeof *list.items);
    array_each (key, keys, key_count)
        add_single_value(&list, key, policy);
    list_each (rule, &policy->paths)
        add_path(&list, rule);
    for (enum registry_kind kind = 0; kind < REGISTRY_KINDS; kind++)
        if (policy->registries[kind].file)
            add(&list, key_of(KEY_REGISTRY, 0), key_registry_kinds[kind],
                &policy->registries[kind]);
    list_each (rule, &policy->hosts)
        if (!rule->is_implied)
            add(&list, key_of(KEY_HOSTS, rule->allow), host_pattern_text(&rule->pattern),
                &rule->origin);
    list_each (rule, &policy->muted)
        add(&list, key_of(KEY_MUTE, 0), host_pattern_text(&rule->pattern), &rule->origin);
    list_each (rule, &policy->requests)
        add_request(&list, rule);
    list_each (secret, &policy->secrets)
        add_secret(&list, secret);
    list_each (rule, &policy->published)
        add(&list, key_of(KEY_PORTS, 0), port_rule_format(rule), &rule->origin);
    list_each (rule, &policy->env)
        add_variable(&list, rule);
    list_each (rule, &policy->syscalls)
        add(&list, key_of(KEY_SYSCALL, rule->allow), rule->name, &rule->origin);
    list_each (rule, &policy->programs)
        add(&list, key_of(KEY_PROGRAM, 0), rule->path, &rule->origin)->typed =
            arena_format("%s%s", rule->optional ? "?" : "", describe_quoted(rule->path));
    for (enum watch_kind kind = 0; kind < WATCH_KINDS; kind++)
        if (policy->watched[kind].file)
            add(&list, key_of(KEY_WATCH, 0), key_watch_kinds[kind], &policy->watched[kind]);
    return list;
}

descriptions describe_policy(const struct policy *policy)
{
    descriptions list = describe_values(policy);

    list_each (setting, &list)
        if (setting->path)
            setting->typed = typed_path(setting->key, setting->path);
    return list;
}
