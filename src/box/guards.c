/*
 * BOX/guards holds a file for each different set of guards, named by its hash. A rule is a letter
 * and a path, a NUL, a glob and a NUL.
 */
#include "base/digest.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/glob.h"
#include "base/path.h"
#include "box/layers.h"
#include "box/roots.h"
#include "guard/survey.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_BYTES = 64 << 20,
};

struct staged_guards {
    LIST(guard_rule_list) sets;
};

static const char *folder_of(const struct box *box)
{
    return path_join(box->folder, "guards");
}

static int store(const struct box *box, const guard_rule_list *rules, struct error *error)
{
    BUFFER(text, MOST_BYTES);

    list_each (rule, rules)
        buffer_format(&text, "%c%s%c%s%c", rule->lifts ? 'u' : 'g', rule->path, 0, rule->glob, 0);
    const char *path = path_join(folder_of(box), digest_hex(buffer_string(&text), text.length));
    if (text.full)
        return fail(error, "box %s cannot remember so many guards", box->name);
    if (access(path, F_OK) < 0 &&
        (folder_make(folder_of(box)) < 0 ||
         file_replace(AT_FDCWD, path, buffer_string(&text), text.length) < 0))
        return fail_errno(error, "cannot write %s", path);
    return 0;
}

int guards_remember(const struct box *box, const struct plan *plan, struct error *error)
{
    return store(box, &plan->guards, error);
}

int guards_inherit(const struct box *from, const struct box *to, struct error *error)
{
    struct staged_guards *guards;

    if (layers_guards(from, &guards, error) < 0)
        return -1;
    list_each (set, &guards->sets)
        if (store(to, set, error) < 0)
            return -1;
    return 0;
}

static guard_rule_list parse(const struct buffer *text)
{
    guard_rule_list rules = {0};

    for (size_t at = 0; at < text->length;) {
        const char *path = text->data + at;
        at += strlen(path) + 1;
        const char *glob = at < text->length ? text->data + at : "";
        at += strlen(glob) + 1;
        if (path[0] && path[1] == '/')
            list_push(&rules, (struct guard_rule){arena_string(path + 1), arena_string(glob),
                                                  path[0] == 'u'});
    }
    return rules;
}

int layers_guards(const struct box *box, struct staged_guards **guards, struct error *error)
{
    OWNED_DIR dir = dir_open(folder_of(box));

    *guards = arena_alloc(sizeof **guards);
    if (!dir)
        return fail_errno(error, "cannot read %s", folder_of(box));
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        BUFFER(text, MOST_BYTES);
        if (strchr(entry->d_name, '.'))
            continue;
        if (file_read(dir->fd, entry->d_name, &text) < 0)
            return fail_errno(error, "cannot read %s/%s", folder_of(box), entry->d_name);
        list_push(&(*guards)->sets, parse(&text));
    }
    return 0;
}

/* Spares most paths the matching of most globs. */
static bool may_cover(const struct guard_rule *rule, const char *path)
{
    const char *name = path_name(rule->glob);

    return strpbrk(name, "*?[\\") || strstr(path, name);
}

static const struct guard_rule *last_to_cover(const guard_rule_list *rules, const char *path)
{
    void *mark = arena_mark();
    const struct guard_rule *found = NULL;

    for (size_t i = rules->count; !found && i--;)
        if (may_cover(&rules->items[i], path) &&
            survey_lift_covers(rules->items[i].path, rules->items[i].glob, path))
            found = &rules->items[i];
    arena_rewind(mark);
    return found;
}

bool layers_is_guarded(const struct staged_guards *guards, const char *path)
{
    list_each (set, &guards->sets) {
        const struct guard_rule *rule = last_to_cover(set, path);
        if (rule && !rule->lifts)
            return true;
    }
    return false;
}

static bool leads_to(const struct guard_rule *rule, const char *path)
{
    const char *rest = path_under(path, rule->path);

    for (const char *slash = rule->glob; rest && (slash = strchr(slash, '/')); slash++) {
        const char *folder = arena_slice(rule->glob, slash - rule->glob);
        if (strcmp(path_name(folder), "**") != 0 && glob_matches(folder, rest))
            return true;
    }
    return path_under(rule->path, path);
}

bool layers_leads_to_guard(const struct staged_guards *guards, const char *path)
{
    list_each (set, &guards->sets)
        list_each (rule, set)
            if (!rule->lifts && leads_to(rule, path))
                return !layers_is_unguarded(guards, path);
    return false;
}

bool layers_is_unguarded(const struct staged_guards *guards, const char *path)
{
    list_each (set, &guards->sets) {
        const struct guard_rule *rule = last_to_cover(set, path);
        if (!rule || !rule->lifts)
            return false;
    }
    return guards->sets.count;
}
