/* Values that are paths: a leading ?, ~, wildcards, the arrow of a bind, and likely mistakes. */
#include "policy/setting.h"

#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <limits.h>
#include <pwd.h>

/* Takes a leading ~ or ~user off, and moves `base` to that home folder. */
static int take_home(struct value *value, const char **base, struct error *error)
{
    if (!value->length)
        return fail(error, "a path is missing");
    if (value->length >= PATH_MAX)
        return fail(error, "a path is longer than %d bytes", PATH_MAX - 1);
    if (!value_typed(*value, 0, "~"))
        return 0;

    const char *text = value_string(*value);
    size_t end = strcspn(text, "/");
    const char *user = value_string(value_slice(*value, 1, end));
    const struct passwd *account = *user ? getpwnam(user) : NULL;
    if (*user && (!account || account->pw_dir[0] != '/'))
        return fail(error,
                    "there is no user '%.60s': write ~/%.60s for a path in your home "
                    "folder, or ./~%.60s for that very name",
                    user, user, user);
    *base = account ? path_clean(account->pw_dir) : folder_home();
    *value = value_slice(*value, end + strspn(text + end, "/"), value->length);
    return 0;
}

/* Drops "." and spare slashes. ".." stays, since a link before it changes what it means. */
static char *tidy(char *path)
{
    char *out = path + (*path == '/');
    const char *start = out;

    for (const char *in = out; *(in += strspn(in, "/"));) {
        size_t length = strcspn(in, "/");
        if (length != 1 || *in != '.') {
            if (out != start)
                *out++ = '/';
            out = (char *)memmove(out, in, length) + length;
        }
        in += length;
    }
    *out = '\0';
    return path;
}

int paths_absolute(struct value value, const char *base, const char **path, struct error *error)
{
    if (value_require_variables(value, error) < 0 || take_home(&value, &base, error) < 0)
        return -1;
    *path = tidy(path_join(base, value_string(value)));
    return 0;
}

static bool holds(struct value value, const char *part)
{
    return value_find(value, part) < value.length;
}

static bool names_file(struct value value, const char *base)
{
    const char *path;
    struct error ignored;

    return paths_absolute(value, base, &path, &ignored) == 0 && strict_exists(path);
}

static bool has_word_for_file(struct value rest, const char *base)
{
    for (struct value word; value_next_word(&rest, &word);)
        if (names_file(word, base))
            return true;
    return false;
}

/*
 * Names hold spaces too, but hardly after a dot file or *.pem, before what begins a path, or beside
 * the name of another file.
 */
static bool is_spaced_list(struct value value, const char *base)
{
    const char *text = value_string(value), *name = text;
    bool is_missing = false;

    for (size_t at = 0; at < value.length; at++) {
        const char *next = text + at + 1;
        if (text[at] == '/')
            name = next;
        if (!strchr(" \t", text[at]) || value.marks[at] != MARK_BARE)
            continue;
        if (names_file(value_slice(value, 0, at + strcspn(text + at, "/")), base))
            continue;
        if (*name == '.' || after_prefix(name, "*.") || *next == '.' || *next == '/' ||
            after_prefix(next, "~/") || after_prefix(next, "**/"))
            return true;
        is_missing = true;
    }
    return is_missing && has_word_for_file(value, base);
}

/* In .gitignore, /name is at the top of the project. */
static bool is_anchored(struct value value, const char *base)
{
    const char *text = value_string(value);

    return value_find(value, "/") == 0 &&
           !strict_exists(arena_slice(text, 1 + strcspn(text + 1, "/"))) &&
           strict_exists(path_join(base, text + 1));
}

static const char *one_path(bool is_flag)
{
    return is_flag ? "repeat the flag for each path" : "give one path a line";
}

/* What another format would make of this text, if that is not one path. Else NULL. */
static const char *likely_mistake(struct value value, bool is_flag)
{
    if (holds(value, " -> "))
        return "only bind takes an arrow";
    if (holds(value, "{") && holds(value, ","))
        return "braces do not expand; give each path by itself";
    if (holds(value, ",") ||
        (value.length > 1 && value_find(value, "[") == 0 && value.marks[1] == MARK_QUOTED))
        return one_path(is_flag);
    if (value_find(value, "!") == 0)
        return "a ! does not negate; add a rule for the more specific path";
    if (!is_flag && (holds(value, "# ") || holds(value, "; ") || holds(value, " //") ||
                     value_find(value, ";") == value.length - 1))
        return "a comment begins with a space and #";
    return NULL;
}

/* These can also be meant, so they stop a run only where the mistake would expose a file. */
static const char *possible_mistake(struct value value, const char *base, bool is_flag)
{
    if (is_spaced_list(value, base))
        return one_path(is_flag);
    if (is_anchored(value, base))
        return "a leading / is the machine's root; leave it out for the project's file";
    return NULL;
}

/* Such a path would match nothing, and a `hide` would then fail in silence. */
static int refuse_mistake(const struct path_rule *rule, struct value value, const char *base,
                          struct error *error)
{
    if (rule->optional || rule->origin.is_default)
        return 0;
    const char *likely = likely_mistake(value, !rule->origin.line);
    const char *mistake = likely ?: possible_mistake(value, base, !rule->origin.line);
    if (!mistake || strict_exists(rule->path))
        return 0;
    error_set(error,
              "there is no '%.300s': %s (or put ? before it, if it is a path that may be missing)",
              value_string(value), mistake);
    if (likely || rule->kind == PATH_HIDE || rule->kind == PATH_MASK || rule->kind == PATH_GUARD)
        return -1;
    say("warning: %s: %s", origin_text(&rule->origin), error->text);
    return 0;
}

/* Where the first component with a wildcard starts, or the value's length. */
static size_t find_glob(struct value value)
{
    for (size_t at = 0, component = 0; at < value.length; at++) {
        if (value.text[at] == '/')
            component = at + 1;
        else if (value_typed(value, at, "*?["))
            return component;
    }
    return value.length;
}

/* As in .gitignore, a final slash does not count. */
static bool is_bare_name(struct value value)
{
    return !memchr(value.text, '/', value.length - 1) && !strchr("/~", value.text[0]);
}

/* Only what a rule takes back can be a glob. A grant of one would name nothing, and be skipped. */
static int take_wildcards(struct path_rule *rule, struct value value, const char *base,
                          struct error *error)
{
    size_t start = find_glob(value);
    const char *rest = value_string(value_slice(value, start, value.length));
    bool has_star = false;

    for (size_t at = start; at < value.length; at++)
        has_star |= value_typed(value, at, "*");
    if (!has_star || rule->origin.is_default || strict_exists(rule->path))
        return 0;
    struct value folder = start ? value_slice(value, 0, start) : (struct value){".", "b", 1};
    if (strcmp(tidy(arena_string(rest)), "**") == 0)
        return paths_absolute(folder, base, &rule->path, error);
    return fail(error,
                "'%.300s': this takes no wildcard. Name each path, or the folder %.300s for all "
                "that is in it",
                value_string(value), value_string(folder));
}

static int add_glob(struct policy *policy, struct path_rule rule, struct value value,
                    const char *base, struct error *error)
{
    rule.is_bare_name = rule.kind != PATH_GUARD && rule.kind != PATH_UNGUARD && is_bare_name(value);
    if (take_home(&value, &base, error) < 0)
        return -1;
    size_t start = find_glob(value);
    /* A name such as pages/[id].js must be covered, though as a pattern it misses itself. */
    if (start == value.length ||
        (memchr(value.text, '[', value.length) && strict_exists(rule.path)))
        list_push(&policy->paths, rule);
    if (start == value.length)
        return 0;

    char *glob = arena_alloc(2 * value.length + 1), *out = glob;
    for (size_t at = start; at < value.length; at++) {
        if (strchr("*?[\\", value.text[at]) && !value_typed(value, at, "*?["))
            *out++ = '\\';
        *out++ = value.text[at];
    }
    rule.glob = tidy(glob);
    if (rule.is_bare_name && strcmp(rule.glob, "**") != 0)
        rule.glob = path_join("**", rule.glob);
    if (strstr(arena_format("%s/", glob), "/../"))
        return fail(error, "'%.300s' has .. after a wildcard: name the folder itself", glob);
    rule.path = tidy(path_join(base, value_string(value_slice(value, 0, start))));
    list_push(&policy->paths, rule);
    return 0;
}

static int add_bind(struct policy *policy, struct path_rule rule, struct value value,
                    const char *base, struct error *error)
{
    /* Quotes may enclose the whole value, arrow and all. */
    if (!holds(value, "->"))
        value = value_unquoted(value);
    /* With spaces around it, the arrow may follow a name that holds one. */
    const char *arrow = holds(value, " -> ") ? " -> " : "->";
    size_t at = value_find(value, arrow);

    if (at == value.length)
        return fail(error, "'%.300s' has no arrow: write %s", value_string(value),
                    rule.origin.line ? "FROM -> TO" : "'FROM -> TO', in quotes");
    struct value from = value_trim(value_slice(value, 0, at));
    struct value to = value_trim(value_slice(value, at + strlen(arrow), value.length));
    if (holds(to, arrow))
        return fail(error, "'%.300s' has two arrows: write FROM -> TO", value_string(value));
    if (paths_absolute(from, base, &rule.path, error) < 0 ||
        paths_absolute(to, base, &rule.target, error) < 0)
        return -1;
    if (take_wildcards(&rule, from, base, error) < 0)
        return -1;
    rule.target = path_clean(rule.target);
    if (strcmp(rule.target, "/") == 0)
        return fail(error, "nothing can be bound over /: choose a folder beneath it");
    list_push(&policy->paths, rule);
    return 0;
}

int paths_add(struct policy *policy, struct path_rule rule, enum key_type type, struct value value,
              const char *base, struct error *error)
{
    rule.optional = value_typed(value, 0, "?");
    if (rule.optional)
        value = value_trim(value_slice(value, 1, value.length));
    if (value_require_variables(value, error) < 0) {
        error_append(error, ": set it, or put ? before the path to skip it then");
        return rule.optional ? 0 : -1;
    }
    if (type == KEY_BIND || (rule.kind >= PATH_STATE && holds(value_unquoted(value), " -> ")))
        return add_bind(policy, rule, value, base, error);
    if (paths_absolute(value, base, &rule.path, error) < 0)
        return -1;
    /* A seed's last name may have a wildcard, for files that the user names. */
    const size_t start = find_glob(value);
    if (rule.kind == PATH_SEED && start && memchr(value.text + start, '*', value.length - start) &&
        !memchr(value.text + start, '/', value.length - start))
        return add_glob(policy, rule, value, base, error);
    if ((type != KEY_GLOB && take_wildcards(&rule, value, base, error) < 0) ||
        refuse_mistake(&rule, value, base, error) < 0)
        return -1;
    if (type == KEY_GLOB)
        return add_glob(policy, rule, value, base, error);
    list_push(&policy->paths, rule);
    return 0;
}
