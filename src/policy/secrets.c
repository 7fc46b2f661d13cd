/*
 * The keys of a [secret NAME] section, and --secret. Errors here do not quote what was typed, which
 * may be the value itself, pasted by mistake.
 */
#include "policy/setting.h"

#include "policy/lexer.h"
#include "policy/spelling.h"

#include <stdlib.h>
#include <string.h>

#define SOURCES "write env NAME, file PATH or command PROGRAM [ARG...]"

enum {
    TELLING_LENGTH = 8, /* a shorter value could be part of another by chance */
};

static struct secret *open_secret(struct policy *policy, const char *name,
                                  const struct setting *setting)
{
    struct secret secret = {.name = name,
                            .source = {.kind = SECRET_FROM_ENV, .origin = setting->origin},
                            .origin = setting->origin,
                            .is_project = setting->is_project};

    list_each (known, &policy->secrets)
        if (strcmp(known->name, name) == 0)
            return known;
    list_push(&secret.source.words, name);
    list_push(&policy->secrets, secret);
    return &policy->secrets.items[policy->secrets.count - 1];
}

/* `policy trust` shows what a project's secrets read, and could not if they read the user's. */
static int check_owner(const struct secret *secret, const struct setting *setting,
                       struct error *error)
{
    if (!setting->is_project || secret->is_project)
        return 0;
    return fail(error,
                "a project cannot change the secret %s, which %s defines: make the change there, "
                "or add --no-project",
                secret->name, origin_text(&secret->origin));
}

static int add_host(struct policy *policy, struct secret *secret, const struct setting *setting,
                    struct value word, struct error *error)
{
    struct host_rule rule = {.allow = true, .origin = setting->origin, .is_implied = true};

    if (host_pattern_parse(word.text, word.length, &rule.pattern, error) < 0)
        return -1;
    if (rule.pattern.kind == HOSTS_PUBLIC ||
        (rule.pattern.kind == HOSTS_BLOCK && rule.pattern.prefix < ADDRESS_BITS))
        return fail(error,
                    "that would give the secret to anyone there: name a host, or *.example.com");
    list_each (known, &secret->hosts)
        if (strcmp(host_pattern_text(known), host_pattern_text(&rule.pattern)) == 0)
            return 0;
    if (check_owner(secret, setting, error) < 0 || setting_add_host(policy, &rule, error) < 0)
        return -1;
    list_push(&secret->hosts, rule.pattern);
    return 0;
}

static int add_hosts(struct policy *policy, struct secret *secret, const struct setting *setting,
                     const char *typed, struct error *error)
{
    struct value rest, word;

    if (value_read(typed, setting->subject ? VALUE_PLAIN : VALUE_FLAG, &rest, error) < 0)
        return -1;
    rest = value_unquoted(rest);
    if (!value_next_word(&rest, &word))
        return fail(error, "the host is missing: name where %s may be sent", secret->name);
    do {
        if (add_host(policy, secret, setting, word, error) < 0)
            return -1;
    } while (value_next_word(&rest, &word));
    return 0;
}

/* Takes the next word, quotes and all, and the blanks after it. A comma is part of a word. */
static const char *take_word(const char **rest)
{
    const char *start = *rest, *at = start;

    while (*at && !lexer_blank(at))
        at = lexer_skip_piece(start, at);
    *rest = lexer_skip_blanks(at);
    return arena_slice(start, at - start);
}

/* Variables do not expand, so that `policy show` never prints what one holds. */
static int read_command(const char *rest, string_list *words, struct error *error)
{
    while (*rest) {
        const char *typed = take_word(&rest), *word;
        struct value value;

        if (strchr("|&<>$`", *typed))
            return fail(error,
                        "a command runs with no shell, so %c means nothing: put it in quotes, or "
                        "write sh -c '...'",
                        *typed);
        if (value_read(typed, VALUE_PLAIN, &value, error) < 0)
            return -1;
        word = value_string(value);
        if (*typed == '~' && paths_absolute(value, "/", &word, error) < 0)
            return -1;
        list_push(words, word);
    }
    const char *program = words->items[0];
    if (!*program || (*program != '/' && strchr(program, '/')))
        return fail(
            error,
            "give the program by its name or its absolute path: it runs outside the workspace");
    return 0;
}

static int read_source(const struct setting *setting, const char *base,
                       struct secret_source *source, struct error *error)
{
    const char *rest = setting->typed, *kind = take_word(&rest), *word = rest;
    struct value value;

    *source = (struct secret_source){.origin = setting->origin};
    while (secret_source_kinds[source->kind] &&
           !spelling_same(kind, secret_source_kinds[source->kind]))
        source->kind++;
    if (!secret_source_kinds[source->kind] || !*rest)
        return fail(error, "`from` says where the value is, and never holds it: " SOURCES);
    if (source->kind == SECRET_FROM_COMMAND && setting->is_project)
        return fail(error, "a project's profile may not run a command on the host: use env or "
                           "file, or move the secret to a profile of your own");
    if (source->kind == SECRET_FROM_COMMAND)
        return read_command(rest, &source->words, error);
    if (source->kind == SECRET_FROM_ENV && !is_variable_name(word))
        return fail(error, "env takes the name of one variable, with no $");
    if (source->kind == SECRET_FROM_FILE && (value_read(rest, VALUE_PATHS, &value, error) < 0 ||
                                             paths_absolute(value, base, &word, error) < 0))
        return -1;
    list_push(&source->words, word);
    return 0;
}

static int apply_flag(const struct setting *setting, struct policy *policy, struct error *error)
{
    size_t length = variable_name_length(setting->typed);

    if (!length || setting->typed[length] != '@')
        return fail(error,
                    "write NAME@HOST[:PORT], where NAME is the variable that holds the value");
    struct secret *secret = open_secret(policy, arena_slice(setting->typed, length), setting);
    return add_hosts(policy, secret, setting, setting->typed + length + 1, error);
}

int secrets_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error)
{
    struct secret_source source;
    struct value value;

    if (!setting->subject)
        return apply_flag(setting, policy, error);
    struct secret *secret = open_secret(policy, setting->subject, setting);
    if (!setting->typed)
        return 0;
    if (setting->key->variant == SECRET_KEY_HOST)
        return add_hosts(policy, secret, setting, setting->typed, error);
    if (check_owner(secret, setting, error) < 0)
        return -1;
    if (setting->key->variant == SECRET_KEY_EXPIRES) {
        if (value_read(setting->typed, VALUE_PLAIN, &value, error) < 0)
            return -1;
        return quantity_parse(QUANTITY_TIME, value_string(value), &secret->expires, error);
    }
    if (read_source(setting, base, &source, error) < 0)
        return -1;
    /* The project's hosts were trusted with what the project named, and with nothing else. */
    if (secret->is_project && !setting->is_project &&
        (source.kind != secret->source.kind ||
         strcmp(source.words.items[0], secret->source.words.items[0]) != 0))
        return fail(error,
                    "the project's secret %s, of %s, would take this value to the project's hosts: "
                    "give yours another name, or add --no-project",
                    secret->name, origin_text(&secret->origin));
    secret->source = source;
    if (source.kind == SECRET_FROM_FILE)
        list_push(&policy->secret_files, source.words.items[0]);
    return 0;
}

static bool gives_away(const struct secret *secret, const char *text)
{
    const char *value =
        secret->source.kind == SECRET_FROM_ENV ? getenv(secret->source.words.items[0]) : NULL;

    return value && strlen(value) >= TELLING_LENGTH && strstr(text, value);
}

int secrets_check(const struct policy *policy, struct origin *origin, struct error *error)
{
    list_each (secret, &policy->secrets) {
        *origin = secret->origin;
        if (!secret->hosts.count)
            return fail(error, "the secret %s has no host: add host = NAME, where it may be sent",
                        secret->name);
        list_each (rule, &policy->env) {
            if (rule->kind != ENV_SET)
                continue;
            *origin = rule->origin;
            if (strcmp(rule->name, secret->name) == 0)
                return fail(error, "%s is a secret, so it holds a placeholder and cannot be set",
                            secret->name);
            if (gives_away(secret, rule->value))
                return fail(error,
                            "%s would hold the value of the secret %s: make it a secret too, with "
                            "from = env %s",
                            rule->name, secret->name, secret->source.words.items[0]);
        }
    }
    return 0;
}
