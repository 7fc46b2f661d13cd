#include "policy/record.h"

#include "policy/describe.h"
#include "policy/lexer.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/sorted.h"
#include "util/words.h"

#include <stdlib.h>

#define HEAD "version = 1\n"
#define FROM "# from "
#define OVER "# over "
#define NO_PROJECT "# no-project"

/* ---- What the user has restricted since ---- */

/* Whether a later setting can take back what this key restricts. No `allow` lifts a `deny`. */
static bool can_be_lifted(const struct key *key)
{
    enum quantity quantity;

    return key->type == KEY_CHOICE || setting_is_limit(key, &quantity) ||
           word_is_among(key->name, "hide mask guard drop deny-syscall exec");
}

/* Each `exec` after the first widens the list, so only the key counts. */
static const char *digest_of(const struct setting *setting)
{
    const char *value = setting->key->type == KEY_PROGRAM ? "" : setting->typed;

    return arena_slice(digest_string(arena_format("%s=%s", setting->key->name, value)), 16);
}

bool record_yields_to(const struct record *record, const struct setting *setting)
{
    return can_be_lifted(setting->key) && !strings_have(&record->over, digest_of(setting));
}

/* ---- With no workspace ---- */

bool rule_is_for_any_depth(const struct path_rule *rule, const char *workspace)
{
    return rule->glob && after_prefix(rule->glob, "**/") && strcmp(rule->path, workspace) == 0;
}

void policy_spread_patterns(struct policy *policy)
{
    const __typeof__(policy->paths) old = policy->paths;

    memset(&policy->paths, 0, sizeof policy->paths);
    list_each (rule, &old) {
        if (!rule_is_for_any_depth(rule, NO_WORKSPACE_BASE)) {
            list_push(&policy->paths, *rule);
            continue;
        }
        list_each (grant, &old) {
            if (grant->origin.is_default || grant->kind < PATH_READ || grant->kind > PATH_SCRATCH)
                continue;
            struct path_rule copy = *rule;
            copy.path = grant->path;
            list_push(&policy->paths, copy);
        }
    }
    policy->workspace_position = 0;
}

/* ---- Reading ---- */

const char *record_source(const struct origin *origin)
{
    const char *colon = after_prefix(origin->file, "box ") ? strstr(origin->file, ": ") : NULL;

    return colon ? colon + 2 : origin->file;
}

static struct origin origin_from(const char *place, const char *box)
{
    const char *colon = strrchr(place, ':') ?: strchr(place, '\0');

    return (struct origin){arena_format("box %s: %.*s", box, (int)(colon - place), place),
                           *colon ? (unsigned)strtoul(colon + 1, NULL, 10) : 0, false};
}

/* `next` has the origin and the subject so far. A `reset` may stand in any section. */
static int read_line(const char *text, struct setting *next, struct record *record,
                     struct error *error)
{
    const char *section;
    struct lexer lexer;
    struct line line;

    lexer_start(&lexer, text, strlen(text));
    const int got = lexer_next(&lexer, &line, error);
    if (got <= 0)
        return got;
    if (line.kind == LINE_SECTION) {
        if (key_find_section(line.name, &section, &next->subject, error) < 0)
            return -1;
        next->key = next->subject ? key_of(KEY_SECRET, SECRET_KEY_HOST) : NULL;
        next->typed = NULL;
    } else {
        next->key = line.kind == LINE_SETTING ? key_named(line.name) : NULL;
        next->typed = line.value;
        if (!next->key || next->key->type == KEY_INCLUDE || next->key->type == KEY_VERSION ||
            (next->key->type == KEY_SECRET && !next->subject))
            return fail(error, "'%.60s' is no setting that this sbx records", line.name);
    }
    if (next->key)
        list_push(&record->settings, *next);
    return 0;
}

int record_parse(const char *text, const char *box, struct record *record, struct error *error)
{
    struct setting next = {.origin = origin_from("its record", box), .is_recorded = true};
    const char *rest;

    *record = (struct record){.text = text};
    if (!after_prefix(text, HEAD))
        return fail(error, after_prefix(text, "version = ") ? "a newer sbx wrote it"
                                                            : "it has no version");
    each_word (line, text + strlen(HEAD), "\n") {
        if ((rest = after_prefix(line, FROM)))
            next.origin = origin_from(rest, box);
        else if ((rest = after_prefix(line, OVER)))
            list_push(&record->over, rest);
        else if (strcmp(line, NO_PROJECT) == 0)
            record->no_project = true;
        else if (read_line(line, &next, record, error) < 0)
            return -1;
    }
    return 0;
}

/* ---- Writing ---- */

void recording_begin(struct recording *self, bool no_project)
{
    buffer_format(&self->text, HEAD "%s", no_project ? NO_PROJECT "\n" : "");
}

void recording_note(struct recording *self, const struct setting *setting)
{
    if (can_be_lifted(setting->key))
        buffer_format(&self->text, OVER "%s\n", digest_of(setting));
}

void recording_add_reset(struct recording *self)
{
    buffer_add_string(&self->text, "reset = yes\n");
    /* A reset ends each secret, which only its heading begins again. */
    self->heading = NULL;
}

int recording_put(struct recording *self, const struct setting *setting, const char *typed,
                  struct error *error)
{
    const char *section = setting->key->section;
    const char *heading =
        setting->subject ? arena_format("%s %s", section, setting->subject) : section;

    if (typed && strpbrk(typed, "\n\r\v\f"))
        return fail(error, "a box cannot record a value with a line break (for a variable, export "
                           "it and pass its name)");
    buffer_format(&self->text, FROM "%s\n", escape_text(origin_text(&setting->origin)));
    if (!strings_equal(self->heading, heading))
        buffer_format(&self->text, "[%s]\n", self->heading = heading);
    if (typed)
        buffer_format(&self->text, "%s = %s\n", setting->key->name, typed);
    return 0;
}

/* A pattern with no slash spares dependency folders, which its absolute form would not. */
static const char *typed_path(const struct description *rule, const char *workspace)
{
    const struct path_rule *path = rule->path;

    if (!path->is_bare_name || !rule_is_for_any_depth(path, workspace))
        return rule->typed;
    const char *name = after_prefix(path->glob, "**/");
    return arena_format("%s\"%s\"", path->optional ? "?" : "", with_backslashes(name, "\"$"));
}

/* Adds what `alone` has of the setting's key. Returns how many lines that made. */
static int put_described(struct recording *self, const struct setting *setting,
                         const struct policy *alone, const char *workspace, struct error *error)
{
    const descriptions rules = describe_policy(alone);
    int count = 0;

    list_each (rule, &rules) {
        if (rule->key != setting->key)
            continue;
        const char *typed = rule->path ? typed_path(rule, workspace) : rule->typed;
        if (recording_put(self, setting, typed, error) < 0)
            return -1;
        count++;
    }
    return count;
}

static int put_secret_flag(struct recording *self, const struct setting *flag, struct error *error)
{
    const char *at = strchr(flag->typed, '@');
    struct setting host = *flag;

    host.subject = arena_slice(flag->typed, at - flag->typed);
    return recording_put(self, &host, describe_quoted(at + 1), error);
}

int recording_add(struct recording *self, const struct setting *setting, const char *base,
                  const struct policy *added, const char *workspace, struct error *error)
{
    const struct key *key = setting->key;
    const bool is_flag = !setting->origin.line;
    struct policy alone = {0};

    if (key->type == KEY_PATH || key->type == KEY_GLOB || key->type == KEY_BIND)
        return put_described(self, setting, added, workspace, error) < 0 ? -1 : 0;
    if (key->type == KEY_UPSTREAM && strchr(setting->typed, '@'))
        return fail(error, "a box records no password (put the proxy's login in HTTPS_PROXY, or "
                           "set `upstream` in config.ini)");
    if (key->type == KEY_SECRET && is_flag)
        return put_secret_flag(self, setting, error);

    const bool has_path =
        key->type == KEY_SECRET ? key->variant == SECRET_KEY_FROM : setting_takes_path(key);
    if (has_path || (key->type == KEY_ASSIGN && is_flag)) {
        if (setting_apply(setting, base, &alone, error) < 0)
            return -1;
        const int count = put_described(self, setting, &alone, workspace, error);
        /* A word such as `none` leaves nothing to describe. */
        if (count)
            return count < 0 ? -1 : 0;
    }
    return recording_put(self, setting, is_flag ? describe_quoted(setting->typed) : setting->typed,
                         error);
}
