/*
 * A guard matches folded names, so that it holds on a file system that ignores case. An unguard
 * matches only the exact name. Rules are split and folded once, since each write asks about all.
 */
#include "guard/classifier/names.h"

#include "util/glob.h"
#include "util/path.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static string_list split(const char *path)
{
    char *rest = arena_string(path);
    string_list parts = {0};

    for (const char *part; (part = strsep(&rest, "/"));)
        if (part[0] && strcmp(part, ".") != 0)
            list_push(&parts, part);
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

void name_rules_add(name_rule_list *rules, enum rule_kind kind, const char *path, const char *glob)
{
    struct name_rule rule = {.kind = kind, .path = path, .glob = glob};

    rule.base = name_fold(glob[0] ? path : path_parent(path));
    rule.parts = split(glob[0] ? name_fold(glob) : glob_escape(name_fold(path_name(path))));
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

static bool matches(const char *pattern, const char *name)
{
    size_t same = 0;

    while (pattern[same] && pattern[same] == name[same] && !strchr("*?[\\", pattern[same]))
        same++;
    if (!pattern[same])
        return !name[same];
    return strchr("*?[\\", pattern[same]) && fnmatch(pattern + same, name + same, 0) == 0;
}

static bool is_any_depth(const char *part)
{
    return part[0] == '*' && strcmp(part, "**") == 0;
}

/* Matches the rule's parts against the names from `first` on. */
static enum coverage cover(const string_list *parts, const string_list *names, size_t first)
{
    size_t part = 0, name = first, retry_part = 0, retry_name = 0;
    enum coverage found = COVERS_NOTHING;

    while (part < parts->count) {
        if (name == names->count) {
            /* Any folder at all lies on the way to what follows a "**". */
            if (part > retry_part || (!part && !is_any_depth(parts->items[0])))
                found = COVERS_BENEATH;
        } else if (is_any_depth(parts->items[part])) {
            retry_part = ++part;
            retry_name = name;
            continue;
        } else if (matches(parts->items[part], names->items[name])) {
            part++;
            name++;
            continue;
        }
        if (!retry_part || retry_name == names->count)
            return found;
        part = retry_part;
        name = ++retry_name;
    }
    return COVERS_PATH;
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
        enum coverage found = cover(&rule->parts, &subject->names, first);
        if (found == COVERS_PATH)
            *levels_up = first ? subject->names.count - first : 0;
        if (found == COVERS_PATH)
            return found;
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
    return cover(&rule->parts, &subject->names, 0);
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
