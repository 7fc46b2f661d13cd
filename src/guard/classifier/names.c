/*
 * A guard matches folded names, so that it holds on a file system that ignores case. An unguard
 * matches only the exact name. Rules are folded once, since each write asks about all.
 */
#include "guard/classifier/names.h"

#include "util/glob.h"
#include "util/path.h"
#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <utf8proc.h>

const struct git_name git_names[] = {
    {"hooks", ROLE_HOOK},
    {"remotes", ROLE_REMOTE},
    {"branches", ROLE_REMOTE},
    {"config", ROLE_CONFIG},
    {"config.worktree", ROLE_CONFIG},
    {"commondir", ROLE_COMMONDIR},
    {"gitdir", ROLE_GITDIR},
    {"rebase-merge/git-rebase-todo", ROLE_TODO},
    {"rebase-merge/strategy", ROLE_STRATEGY},
    {"sequencer/opts", ROLE_STRATEGY},
    {0},
};

static string_list split(const char *path)
{
    string_list parts = words_of(path, "/");

    list_keep(part, &parts, strcmp(*part, ".") != 0);
    return parts;
}

static char *fold_unicode(const char *name)
{
    char *mapped = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
    bool is_usable = mapped && mapped[strspn(mapped, ". ")] && !strchr(mapped, '/');
    char *folded = arena_string(is_usable ? mapped : name);

    free(mapped);
    return folded;
}

/* It may change `name` in place. */
static const char *fold_one(char *name)
{
    bool is_ascii = true;

    for (char *at = name; *at; at++) {
        is_ascii &= (unsigned char)*at < 0x80;
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    }
    if (!is_ascii)
        name = fold_unicode(name);
    size_t length = strlen(name);
    while (length && (name[length - 1] == '.' || name[length - 1] == ' '))
        length--;
    if (length)
        name[length] = '\0';
    return strcmp(name, "git~1") == 0 ? ".git" : name;
}

const char *name_fold(const char *path)
{
    char *rest = arena_string(path);
    string_list names = {0};
    size_t size = 0;

    for (char *name; (name = strsep(&rest, "/"));) {
        list_push(&names, fold_one(name));
        size += strlen(names.items[names.count - 1]) + 1;
    }
    char *folded = arena_alloc(size), *end = folded;
    list_each (name, &names)
        end = stpcpy(stpcpy(end, name == names.items ? "" : "/"), *name);
    return folded;
}

const char *name_fold_lazily(const char *name)
{
    const char *at = name;

    while (*at && isascii(*at) && *at != '~')
        at++;
    return *at || at[-1] == '.' || at[-1] == ' ' ? name_fold(name) : name;
}

bool name_is(const char *name, const char *word)
{
    return strcasecmp(name_fold_lazily(name), word) == 0;
}

bool pattern_may_match(const char *pattern, const char *name)
{
    /* ASCII's case is one bit. */
    for (int i = 0; i < 2 && isascii(pattern[i]) && !strchr("*?[\\/", pattern[i]); i++)
        if (!name[i] || (pattern[i] | 0x20) != (name[i] | 0x20))
            return false;
    return true;
}

static bool part_matches(const char *pattern, size_t length, const char *name)
{
    ARENA_SCOPE;
    const char *part = arena_slice(pattern, length);

    if (fnmatch(part, name, FNM_CASEFOLD) == 0)
        return true;
    /* Folding can take a match away from a set such as [!a]. */
    if (strchr(part, '[') && fnmatch(part, name, 0) == 0)
        return true;
    const char *folded = name_fold_lazily(name);
    return folded != name && fnmatch(name_fold(part), folded, 0) == 0;
}

static void add_pattern(pattern_list *patterns, struct pattern pattern)
{
    list_each (known, patterns)
        if (known->rest == pattern.rest && known->is_immediate == pattern.is_immediate)
            return;
    list_push(patterns, pattern);
}

void pattern_advance(struct pattern pattern, const char *name, pattern_list *next)
{
    const size_t length = strcspn(pattern.rest, "/");
    const char *after = pattern.rest + length + (pattern.rest[length] == '/');

    if (!length) {
        add_pattern(next, pattern);
    } else if (length == 2 && after_prefix(pattern.rest, "**")) {
        add_pattern(next, (struct pattern){pattern.rest, pattern.kind, false});
        pattern.rest = after;
        pattern_advance(pattern, name, next);
    } else if (part_matches(pattern.rest, length, name)) {
        pattern.rest = after;
        add_pattern(next, pattern);
    }
}

void name_rules_add(name_rule_list *rules, enum rule_kind kind, const char *path, const char *glob)
{
    struct name_rule rule = {.kind = kind, .path = path, .glob = glob, .pattern = ""};

    rule.base = name_fold(glob[0] ? path : path_parent(path));
    const char *pattern = glob[0] ? name_fold(glob) : glob_escape(name_fold(path_name(path)));
    const string_list parts = split(pattern);
    list_each (part, &parts)
        rule.pattern = path_join(rule.pattern, *part);
    /* Neighbours that share the text are told by their pointers. */
    if (rules->count && strcmp(rules->items[rules->count - 1].base, rule.base) == 0)
        rule.base = rules->items[rules->count - 1].base;
    list_push(rules, rule);
}

enum coverage {
    COVERS_NOTHING,
    COVERS_BENEATH, /* the rule names something beneath the path */
    COVERS_PATH,
};

/* Matches a pattern against the names from `first` on. */
static enum coverage cover(const char *text, const string_list *names, size_t first)
{
    enum coverage found = COVERS_NOTHING;
    pattern_list now = {0}, next = {0};

    if (first < names->count && !pattern_may_match(text, names->items[first]))
        return COVERS_NOTHING;
    ARENA_SCOPE;
    list_push(&next,
              (struct pattern){text, 0, !after_prefix(text, "**") || strcspn(text, "/") > 2});
    for (size_t i = first; i < names->count && next.count; i++) {
        const pattern_list spare = now;
        now = next;
        next = spare;
        next.count = 0;
        list_each (pattern, &now)
            pattern_advance((struct pattern){pattern->rest, 0, true}, names->items[i], &next);
    }
    list_each (pattern, &next) {
        if (!pattern->rest[0])
            return COVERS_PATH;
        /* Any folder at all lies on the way to what follows a "**", so that does not count. */
        if (pattern->is_immediate)
            found = COVERS_BENEATH;
    }
    return found;
}

/* A path, and its folded names beneath the base of the rule that was last tried. */
struct subject {
    const char *path, *folded, *base;
    bool is_beneath, is_above;
    string_list names;
    size_t outside_dependencies; /* how many of them come before a dependency folder */
};

static void set_base(struct subject *subject, const char *base)
{
    if (subject->base == base)
        return;
    const char *rest = path_under(subject->folded, base);
    size_t count = 0;

    subject->base = base;
    subject->is_beneath = rest;
    subject->is_above = !rest && path_under(base, subject->folded);
    subject->names = rest ? split(rest) : (string_list){0};
    while (count < subject->names.count && !path_is_dependency_folder(subject->names.items[count]))
        count++;
    subject->outside_dependencies = count;
}

static enum coverage cover_at_any_depth(const struct name_rule *rule, const struct subject *subject,
                                        size_t *levels_up)
{
    enum coverage best = COVERS_NOTHING;

    for (size_t first = 0; first < subject->outside_dependencies; first++) {
        enum coverage found = cover(rule->pattern, &subject->names, first);
        if (found == COVERS_PATH) {
            *levels_up = first ? subject->names.count - first : 0;
            return found;
        }
        if (found > best)
            best = found;
    }
    return best;
}

static enum coverage cover_by_guard(const struct name_rule *rule, struct subject *subject,
                                    size_t *levels_up)
{
    set_base(subject, rule->base);
    if (!subject->is_beneath)
        return subject->is_above ? COVERS_BENEATH : COVERS_NOTHING;
    if (rule->kind == RULE_NAME)
        return cover_at_any_depth(rule, subject, levels_up);
    /* Folding can take a match away from a set such as [!a]. */
    if (strchr(rule->glob, '[') && baseline_glob_covers(rule->path, rule->glob, subject->path))
        return COVERS_PATH;
    return cover(rule->pattern, &subject->names, 0);
}

/* Returns whether the set unguards the path. The guards before that unguard do not count. */
static bool match_set(const name_rule_list *rules, struct subject *subject,
                      struct name_match *match)
{
    bool is_guarded = false;

    for (size_t i = rules->count; i--;) {
        const struct name_rule *rule = &rules->items[i];
        size_t levels_up = 0;
        if (rule->kind == RULE_UNGUARD) {
            if (baseline_glob_covers(rule->path, rule->glob, subject->path))
                return !is_guarded;
            continue;
        }
        enum coverage found = cover_by_guard(rule, subject, &levels_up);
        match->leads_to_guard |= found == COVERS_BENEATH;
        if (found != COVERS_PATH || path_under_any(subject->path, &rule->exempt))
            continue;
        if (!match->is_guarded || levels_up < match->levels_up)
            match->levels_up = levels_up;
        match->is_guarded = is_guarded = true;
        match->is_protected |= rule->kind == RULE_PROTECT;
    }
    return false;
}

struct name_match name_rules_match(const name_rule_sets *sets, const char *path)
{
    ARENA_SCOPE;
    struct subject subject = {.path = path, .folded = name_fold(path)};
    struct name_match match = {.is_unguarded = sets->count};

    list_each (rules, sets)
        if (!match_set(rules, &subject, &match))
            match.is_unguarded = false;
    return match;
}
