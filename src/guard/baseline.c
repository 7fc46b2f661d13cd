#include "guard/baseline.h"

#include "util/glob.h"
#include "util/path.h"
#include "util/resolve.h"

#include <stdlib.h>

void baseline_add(struct baseline *baseline, enum baseline_kind kind, const char *path,
                  const char *detail)
{
    list_push(&baseline->items, (struct baseline_item){kind, path, detail ?: "", NULL});
}

const char *baseline_add_name(struct baseline *baseline, const char *workspace, const char *path,
                              const char *glob)
{
    const char *name = !glob ? path : path[0] ? path_join(path, glob) : glob;

    baseline_add(baseline, BASELINE_NAME, workspace, name);
    return name;
}

const struct baseline_item *baseline_find(const struct baseline *baseline, enum baseline_kind kind,
                                          const char *path)
{
    list_each (item, &baseline->items)
        if (item->kind == kind && (!path || strcmp(item->path, path) == 0))
            return item;
    return NULL;
}

string_list baseline_paths(const struct baseline *baseline, enum baseline_kind kind)
{
    string_list paths = {0};

    list_each (item, &baseline->items)
        if (item->kind == kind)
            list_push(&paths, item->path);
    return paths;
}

const struct baseline_item *baseline_replace(struct baseline *baseline, enum baseline_kind kind,
                                             const char *path, const char *detail)
{
    const struct baseline_item *found = baseline_find(baseline, kind, path);
    char *copy = found ? strdup(detail) : NULL;

    if (!copy)
        return NULL;
    struct baseline_item *item = &baseline->items.items[found - baseline->items.items];
    free(item->replaced);
    item->detail = item->replaced = copy;
    return item;
}

struct timespec baseline_began(const struct baseline *baseline)
{
    const struct baseline_item *workspace = baseline_find(baseline, BASELINE_WORKSPACE, NULL);
    struct timespec began;
    char *rest;

    began.tv_sec = strtol(workspace ? workspace->detail : "0", &rest, 10);
    began.tv_nsec = *rest ? strtol(rest + 1, NULL, 10) : 0;
    return began;
}

const char *baseline_shown(const struct baseline *baseline, const char *path)
{
    const struct baseline_item *workspace = baseline_find(baseline, BASELINE_WORKSPACE, NULL);
    const char *rest = workspace ? path_under(path, workspace->path) : NULL;

    return rest && rest[0] ? rest : path;
}

bool baseline_glob_covers(const char *base, const char *pattern, const char *path)
{
    const char *rest = path_under(path, base);

    return rest && (!pattern[0] || glob_matches(pattern, rest) ||
                    glob_matches(arena_format("%s/**", pattern), rest));
}

bool baseline_rule_covers(const struct path_rule *rule, const char *path)
{
    return baseline_glob_covers(resolve_loosely(rule->path), rule->glob ?: "", path);
}

bool baseline_is_unguarded(const struct baseline *baseline, const struct baseline_item *from,
                           const char *path)
{
    list_each (item, &baseline->items)
        if (item->kind == BASELINE_UNGUARD && (!from || item > from) &&
            baseline_glob_covers(item->path, item->detail, path))
            return true;
    return false;
}
