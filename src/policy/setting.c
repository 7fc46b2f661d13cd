#include "policy/setting.h"

#include "display/xwd.h"
#include "image/reference.h"
#include "net/parse/upstream.h"
#include "policy/spelling.h"
#include "util/folders.h"
#include "util/syscall_names.h"
#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

enum {
    LEAST_MEMORY = 4 << 20,
};

/* One value, or one word of a list, on its way into the policy. */
struct item {
    const struct key *key;
    struct origin origin;
    struct value value;
    const char *base;
    struct policy *policy;
    bool is_project, is_flag;
    const char **skipped_login;
};

static int find_choice(const char *typed, const char *const *choices, struct error *error)
{
    static const char *const no_yes[] = {"false", "true", "off", "on", "0", "1"};
    struct spelling spelling = {.typed = typed};

    for (int i = 0; choices[i]; i++)
        if (spelling_same(typed, choices[i]))
            return i;
    for (size_t i = 0; i < COUNT(no_yes); i++)
        if (key_choices_are_switch(choices) && spelling_same(typed, no_yes[i]))
            return find_choice(key_no_yes[i % 2], choices, error);
    error_set(error, "'%.60s' is not one of", typed);
    for (int i = 0; choices[i]; i++) {
        error_append(error, "%s %s", i ? "," : "", choices[i]);
        spelling_offer(&spelling, choices[i]);
    }
    error_append(error, "%s", spelling_hint(&spelling, ""));
    return -1;
}

int setting_choice(const char *typed, const char *const *choices, struct error *error)
{
    struct value value;

    if (value_read(typed, VALUE_PLAIN, &value, error) < 0)
        return -1;
    return find_choice(value_string(value), choices, error);
}

int setting_get_choice(const struct key *key, const struct policy *policy, struct origin *origin)
{
    int choice;

    memcpy(&choice, (const char *)policy + key->variant, sizeof choice);
    memcpy(origin, (const char *)policy + key->origin_offset, sizeof *origin);
    return choice;
}

void setting_put_choice(const struct key *key, struct policy *policy, int choice,
                        const struct origin *origin)
{
    memcpy((char *)policy + key->variant, &choice, sizeof choice);
    memcpy((char *)policy + key->origin_offset, origin, sizeof *origin);
}

static int add_choice(const struct item *item, struct error *error)
{
    int choice = find_choice(value_string(item->value), item->key->choices, error);

    if (choice < 0)
        return -1;
    if (item->is_project && item->key->variant == offsetof(struct policy, isolation) &&
        item->policy->isolation_origin.file && choice > (int)item->policy->isolation)
        return fail(error,
                    "a project's profile cannot weaken the isolation that %s sets (remove this "
                    "line, and pass --isolation if you mean it)",
                    origin_text(&item->policy->isolation_origin));
    setting_put_choice(item->key, item->policy, choice, &item->origin);
    return 0;
}

bool setting_is_limit(const struct key *key, enum quantity *quantity)
{
    *quantity = (enum quantity)(key->type - KEY_TIME);
    return key->type >= KEY_TIME && key->type <= KEY_CORES;
}

static int add_limit(const struct item *item, struct error *error)
{
    struct limit limit = {.origin = item->origin};
    enum quantity quantity;

    setting_is_limit(item->key, &quantity);
    const char *text = value_string(item->value);
    bool is_share = item->key->variant == LIMIT_MEMORY && text[strlen(text) - 1] == '%';
    if (is_share && quantity_parse_share(text, &limit.value, error) < 0)
        return -1;
    if (!is_share && quantity_parse(quantity, text, &limit.value, error) < 0)
        return -1;
    /* Someone who writes 512 means megabytes, and no process could even start in less. */
    if (item->key->variant == LIMIT_MEMORY && limit.value && limit.value < LEAST_MEMORY)
        return fail(error,
                    "'%.60s' is less than 4M, in which nothing can run: give a unit, as in 512M",
                    text);
    item->policy->limits[item->key->variant] = limit;
    return 0;
}

static int add_path(const struct item *item, struct error *error)
{
    const size_t count = item->policy->paths.count;
    struct path_rule rule = {.kind = (enum path_kind)item->key->variant, .origin = item->origin};

    /* An arrow would choose the host's folder for a login that another profile names. */
    if (item->is_project &&
        (rule.kind == PATH_LOGIN ||
         (rule.kind == PATH_STATE && strstr(value_string(item->value), " -> "))))
        return fail(error, "a project's profile cannot have logins written to the host: name the "
                           "agent's profile with -p instead");
    int result = paths_add(item->policy, rule, item->key->type, item->value, item->base, error);
    const bool is_skipped = rule.kind == PATH_LOGIN && item->policy->paths.count == count;
    if (item->skipped_login)
        *item->skipped_login = is_skipped ? item->origin.file : NULL;
    return result;
}

/* It belongs to the `login` above it, so that no other profile can vouch for that file. */
static int add_refresh(const struct item *item, struct error *error)
{
    const struct policy *policy = item->policy;
    struct path_rule *login =
        policy->paths.count ? &policy->paths.items[policy->paths.count - 1] : NULL;
    const char *url = value_string(item->value);
    const bool is_skipped = item->skipped_login && *item->skipped_login &&
                            strings_equal(*item->skipped_login, item->origin.file);
    struct request_pattern pattern;
    char text[REQUEST_TEXT_SIZE];

    if (!is_skipped && (!login || login->kind != PATH_LOGIN || login->refresh ||
                        !strings_equal(login->origin.file, item->origin.file)))
        return fail(error, "`refresh` belongs to one `login`: put it on the line after that");
    if (!after_prefix(url, "https://") || strpbrk(url, "*? \t") ||
        !strchr(url + strlen("https://"), '/'))
        return fail(error, "'%.100s' is not one address such as https://example.com/oauth/token",
                    url);
    if (request_pattern_parse(arena_format("POST %s", url), &pattern, error) < 0)
        return -1;
    request_pattern_format(&pattern, text);
    if (is_skipped)
        *item->skipped_login = NULL;
    else
        login->refresh = arena_string(text + strlen("POST "));
    return 0;
}

int setting_add_host(struct policy *policy, const struct host_rule *rule, struct error *error)
{
    if (rule->allow && host_pattern_is_localhost(&rule->pattern) &&
        rule->pattern.ports == PORTS_ANY)
        return fail(
            error,
            "localhost:* would leave the step no port of its own: name each, as in localhost:5432");
    list_push(&policy->hosts, *rule);
    return 0;
}

static int add_host(const struct item *item, struct error *error)
{
    struct host_rule rule = {.allow = item->key->variant, .origin = item->origin};

    if (host_pattern_parse(item->value.text, item->value.length, &rule.pattern, error) < 0)
        return -1;
    if (item->key->type != KEY_MUTE)
        return setting_add_host(item->policy, &rule, error);
    list_push(&item->policy->muted, rule);
    return 0;
}

static int add_registry(const struct item *item, struct error *error)
{
    int kind = find_choice(value_string(item->value), key_registry_kinds, error);

    if (kind < 0)
        return -1;
    item->policy->registries[kind] = item->origin;
    return 0;
}

static int add_request(const struct item *item, struct error *error)
{
    struct request_rule rule = {.origin = item->origin};

    if (request_pattern_parse(value_string(item->value), &rule.pattern, error) < 0)
        return -1;
    struct host_rule host = {
        .allow = true, .pattern = rule.pattern.host, .origin = item->origin, .is_implied = true};
    if (setting_add_host(item->policy, &host, error) < 0)
        return -1;
    list_push(&item->policy->requests, rule);
    return 0;
}

static bool take_port(const char **text, uint16_t *port)
{
    size_t digits = strspn(*text, "0123456789");
    unsigned long number = digits && digits <= 5 ? strtoul(*text, NULL, 10) : 0;

    *text += digits;
    *port = (uint16_t)number;
    return number && number <= UINT16_MAX;
}

static int add_port(const struct item *item, struct error *error)
{
    const char *text = value_string(item->value), *at = text;

    list_push(&item->policy->published, (struct port_rule){.origin = item->origin});
    struct port_rule *rule = &item->policy->published.items[item->policy->published.count - 1];
    if (strcasecmp(text, "auto") == 0)
        return 0;
    /* As Docker's users write it. It is what sbx does anyway. */
    if (after_prefix(at, "127.0.0.1:") || strncasecmp(at, "localhost:", 10) == 0)
        at += 10;
    const bool is_any = after_prefix(at, "0:");
    bool valid = take_port(&at, &rule->host) || is_any;
    rule->inside = rule->host;
    if (valid && *at == ':') {
        at++;
        valid = take_port(&at, &rule->inside);
    }
    if (valid && (!*at || strcasecmp(at, "/tcp") == 0))
        return 0;
    return fail(error,
                "'%.60s' is not a port to publish: write 3000, 8080:80 (the host's port first), "
                "0:80 (any free one) or auto. Ports are TCP, from 1 to 65535, and appear on the "
                "host's loopback only",
                text);
}

static int add_upstream(const struct item *item, struct error *error)
{
    const char *url = value_string(item->value);
    struct upstream upstream;

    if (spelling_same(url, "none"))
        url = "";
    else if (!strchr(url, ':'))
        return fail(error, "write http://HOST:PORT, or none");
    else if (upstream_parse(url, &upstream, error) < 0)
        return -1;
    item->policy->upstream = url;
    item->policy->upstream_origin = item->origin;
    return 0;
}

static int add_display(const struct item *item, struct error *error)
{
    const char *text = value_string(item->value), *at = text;
    unsigned sides[2] = {0};

    if (!spelling_same(text, "none")) {
        for (size_t side = 0; side < 2 && (!side || *at == 'x' || *at == 'X'); side++)
            for (at += side; *at >= '0' && *at <= '9' && sides[side] <= XWD_MOST_SIDE; at++)
                sides[side] = sides[side] * 10 + (*at - '0');
        if (*at || !sides[0] || !sides[1] || sides[0] > XWD_MOST_SIDE || sides[1] > XWD_MOST_SIDE)
            return fail(error,
                        "'%.40s' is no size of a display: write WIDTHxHEIGHT, such as 1280x800, "
                        "with each at most %d, or none",
                        text, XWD_MOST_SIDE);
    }
    item->policy->display = (struct display){sides[0], sides[1], item->origin};
    return 0;
}

static int add_watch(const struct item *item, struct error *error)
{
    const char *word = value_string(item->value);

    for (enum watch_kind kind = 0; kind < WATCH_KINDS; kind++)
        if (spelling_same(word, key_watch_kinds[kind])) {
            item->policy->watched[kind] = item->origin;
            return 0;
        }
    return fail(error, "cannot watch '%.60s': give exec, write or read", word);
}

static int add_log(const struct item *item, struct error *error)
{
    const char *word = value_string(item->value);

    item->policy->log_origin = item->origin;
    if (word_matches(word, "off none no", FNM_CASEFOLD))
        item->policy->log = "";
    else if (word_matches(word, "default on yes", FNM_CASEFOLD))
        item->policy->log = NULL;
    else
        return paths_absolute(item->value, item->base, &item->policy->log, error);
    return 0;
}

static int add_program(const struct item *item, struct error *error)
{
    struct program_rule rule = {.optional = value_typed(item->value, 0, "?"),
                                .origin = item->origin};
    struct value path = value_trim(value_slice(item->value, rule.optional, item->value.length));

    /* Even after a ?, since a list that came out empty would allow everything. */
    if (paths_absolute(path, item->base, &rule.path, error) < 0)
        return -1;
    if (!path.length)
        return fail(error, "give a path after the ?");
    rule.list = program_lists(&item->policy->programs);
    list_each (earlier, &item->policy->programs)
        if (!earlier->is_closed)
            rule.list = earlier->list;
    list_push(&item->policy->programs, rule);
    return 0;
}

/* Of `image` and `rootfs`, the last one counts. */
static int add_image(const struct item *item, struct error *error)
{
    struct policy *policy = item->policy;
    const char *text = value_string(item->value);
    struct reference reference;

    policy->rootfs_origin = item->origin;
    policy->rootfs = "";
    policy->image = (struct policy_image){0};
    if (spelling_same(text, "none"))
        return 0;
    if (!item->key->variant)
        return paths_absolute(item->value, item->base, &policy->rootfs, error);
    if (value_require_variables(item->value, error) < 0 ||
        reference_parse(text, item->base, &reference, error) < 0)
        return -1;
    policy->image.reference = reference.text;
    return 0;
}

static int add_user(const struct item *item, struct error *error)
{
    const char *text = value_string(item->value);

    (void)error;
    item->policy->as_root = spelling_same(text, "root");
    item->policy->user = item->policy->as_root           ? "root"
                         : spelling_same(text, "caller") ? "caller"
                                                         : text;
    item->policy->user_origin = item->origin;
    return 0;
}

static int add_folder(const struct item *item, struct error *error)
{
    item->policy->cwd = value_string(item->value);
    item->policy->cwd_origin = item->origin;
    return value_require_variables(item->value, error);
}

/* Shells take fewer names than programs do: npm's settings hold dashes and dots. */
static int check_name(const char *name, const char *also, struct error *error)
{
    if (!*name)
        return fail(error, "a variable's name is missing: write NAME=VALUE");
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-.", *at) && !strchr(also, *at))
            return fail(error, "'%.60s' is not a variable's name%s", name,
                        *at == '='   ? ": to give a value, use set"
                        : *at == '$' ? ": leave out the $"
                                     : "");
    return 0;
}

static int add_name(const struct item *item, struct error *error)
{
    struct env_rule rule = {(int)item->key->variant, value_string(item->value), NULL, item->origin};

    if (check_name(rule.name, "*?", error) < 0)
        return -1;
    list_push(&item->policy->env, rule);
    return 0;
}

static int add_assignment(const struct item *item, struct value text, struct error *error)
{
    const char *equals = memchr(text.text, '=', text.length);

    if (!equals)
        return fail(error, "'%.60s' has no value: write NAME=VALUE, or use pass to keep your own",
                    value_string(text));
    struct value name = value_slice(text, 0, equals - text.text);
    struct value content = value_slice(text, name.length + 1, text.length);
    const char *home = "";
    if (!item->is_flag) {
        name = value_trim(name);
        content = value_trim(content);
        if (value_require_variables(text, error) < 0)
            return -1;
        if (value_typed(content, 0, "~") && (content.length == 1 || content.text[1] == '/')) {
            home = folder_home();
            content = value_slice(content, 1, content.length);
        }
    }
    struct env_rule rule = {ENV_SET, value_string(name),
                            arena_format("%s%s", home, value_string(content)), item->origin};
    if (check_name(rule.name, "", error) < 0)
        return -1;
    list_push(&item->policy->env, rule);
    return 0;
}

static bool starts_assignment(struct value word)
{
    size_t length = variable_name_length(word.text);

    return length && length < word.length && value_typed(word, length, "=");
}

/* A value may hold commas and spaces, so a list of assignments splits only before a NAME=. */
static int add_assignments(const struct item *item, struct error *error)
{
    struct value rest = item->value, word, current;

    if (item->is_flag || !value_next_word(&rest, &current))
        return add_assignment(item, item->value, error);
    while (value_next_word(&rest, &word)) {
        if (!starts_assignment(word) || current.text[current.length - 1] == '=') {
            current.length = word.text + word.length - current.text;
            continue;
        }
        size_t equals = value_find(current, "=");
        if (equals < current.length) {
            struct value content = value_slice(current, equals + 1, current.length);
            if (value_find(content, "=") < content.length)
                return fail(error,
                            "is '%.60s' another variable? Give it a line of its own, or "
                            "put the whole value in quotes",
                            value_string(word));
        }
        if (add_assignment(item, current, error) < 0)
            return -1;
        current = word;
    }
    return add_assignment(item, current, error);
}

static int add_syscall(const struct item *item, struct error *error)
{
    struct spelling spelling = {.typed = value_string(item->value)};

    array_each (call, syscall_names, syscall_name_count) {
        if (spelling_same(spelling.typed, call->name)) {
            list_push(&item->policy->syscalls,
                      (struct syscall_rule){item->key->variant, call->name, call->number,
                                            .origin = item->origin});
            return 0;
        }
    }
    array_each (call, syscall_names, syscall_name_count)
        spelling_offer(&spelling, call->name);
    return fail(error, "this architecture has no system call '%.60s'%s", spelling.typed,
                spelling_hint(&spelling, ""));
}

static const struct {
    int (*add)(const struct item *item, struct error *error);
    enum value_syntax syntax; /* in a profile */
    bool is_list;
} types[] = {
    [KEY_CHOICE] = {add_choice, VALUE_PLAIN, false},
    [KEY_PATH] = {add_path, VALUE_PATHS, false},
    [KEY_GLOB] = {add_path, VALUE_PATHS, false},
    [KEY_BIND] = {add_path, VALUE_PATHS, false},
    [KEY_HOSTS] = {add_host, VALUE_PLAIN, true},
    [KEY_MUTE] = {add_host, VALUE_PLAIN, true},
    [KEY_REGISTRY] = {add_registry, VALUE_PLAIN, true},
    [KEY_REQUEST] = {add_request, VALUE_PLAIN, false},
    [KEY_REFRESH] = {add_refresh, VALUE_PLAIN, false},
    [KEY_PORTS] = {add_port, VALUE_PLAIN, true},
    [KEY_UPSTREAM] = {add_upstream, VALUE_PLAIN, false},
    [KEY_LOG] = {add_log, VALUE_PATHS, false},
    [KEY_PROGRAM] = {add_program, VALUE_PATHS, false},
    [KEY_IMAGE] = {add_image, VALUE_PATHS, false},
    [KEY_USER] = {add_user, VALUE_PLAIN, false},
    [KEY_FOLDER] = {add_folder, VALUE_PATHS, false},
    [KEY_WATCH] = {add_watch, VALUE_PLAIN, true},
    [KEY_DISPLAY] = {add_display, VALUE_PLAIN, false},
    [KEY_TIME] = {add_limit, VALUE_PLAIN, false},
    [KEY_SIZE] = {add_limit, VALUE_PLAIN, false},
    [KEY_COUNT] = {add_limit, VALUE_PLAIN, false},
    [KEY_CORES] = {add_limit, VALUE_PLAIN, false},
    [KEY_RATE] = {add_limit, VALUE_PLAIN, false},
    [KEY_NAMES] = {add_name, VALUE_PLAIN, true},
    [KEY_ASSIGN] = {add_assignments, VALUE_TEXT, false},
    [KEY_SYSCALL] = {add_syscall, VALUE_PLAIN, true},
};

bool setting_takes_path(const struct key *key)
{
    return types[key->type].syntax == VALUE_PATHS;
}

int setting_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error)
{
    const struct key *key = setting->key;

    if (key->type == KEY_SECRET)
        return secrets_apply(setting, base, policy, error);

    const bool is_flag = !setting->origin.line && !setting->is_recorded;
    enum value_syntax syntax = is_flag ? VALUE_FLAG : types[key->type].syntax;
    struct item item = {key,
                        setting->origin,
                        .base = base,
                        .policy = policy,
                        .is_project = setting->is_project,
                        .is_flag = is_flag,
                        .skipped_login = setting->skipped_login};
    struct value rest;

    if (value_read(setting->typed, syntax, &rest, error) < 0)
        return -1;
    /* No word of these lists can hold a separator, so "a, b" is still two. */
    if (types[key->type].is_list)
        rest = value_unquoted(rest);
    item.value = rest;
    if (types[key->type].is_list ? !value_next_word(&rest, &item.value) : !rest.length)
        return fail(error, "the value is empty: give %s, or leave the setting out", key->argument);
    do {
        if (types[key->type].add(&item, error) < 0)
            return -1;
    } while (types[key->type].is_list && value_next_word(&rest, &item.value));
    return 0;
}
