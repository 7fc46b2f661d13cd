/*
 * Under direct writes only a mount keeps a step from changing a file. The rules cover the names at
 * the workspace's root. This covers the same names in its folders, what the links in guarded
 * folders lead to, and nested repositories' hooks.
 */
#include "plan/draft.h"

#include "util/path.h"

#include "git/obeyed.h"
#include "guard/inventory.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_MOUNTS = 256, /* each slows every start. The scan sees to the others */
};

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static int shallowest_first(const void *a, const void *b)
{
    const char *one = *(const char *const *)a, *other = *(const char *const *)b;

    return (int)depth_of(one) - (int)depth_of(other) ?: strcmp(one, other);
}

/* A package manager replaces its files, and a link to the root would guard the whole project. */
static bool can_follow(const struct inventory_link *link, const char *workspace)
{
    if (link->rest[0])
        return !strpbrk(link->rest, "*?[");
    const char *target = resolve_loosely(link->path);
    return !path_under(workspace, target) && !git_is_installed_package(target);
}

void draft_deep_guards(struct draft *draft)
{
    const struct origin origin = {.file = "a default guard", .is_default = true};
    const char *workspace = draft->workspace->path;
    struct spec *spec = draft->spec;

    if (spec->is_checked || spec->stages.count || !path_under_any(workspace, &spec->writable))
        return;
    struct inventory found = inventory_take(spec->baseline, workspace, INVENTORY_DEEP_NAMES);
    string_list paths = found.names;
    /* A repository with no hook gets no mount, so that a step can remove what it has cloned. */
    list_each (hooks, &found.hooks)
        list_push(&paths, *hooks);
    list_each (link, &found.links)
        if (can_follow(link, workspace))
            list_push(&paths, link->rest[0] ? path_join(link->path, link->rest) : link->path);
    if (paths.count > MOST_MOUNTS) {
        qsort(paths.items, paths.count, sizeof *paths.items, shallowest_first);
        paths.count = MOST_MOUNTS;
    }
    list_each (path, &paths)
        draft_restrict(draft, MOUNT_GUARD, *path, origin, RANK_BUILT_IN);
}
