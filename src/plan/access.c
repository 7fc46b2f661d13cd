#include "plan/access.h"

#include "plan/builder.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40, /* as in the kernel */
};

/* The text of the link that the step finds at a path, or NULL. */
static const char *link_at(const struct spec *spec, const char *path)
{
    const struct mount *mount = spec_find(spec, path);

    if (!mount_is_host(mount))
        return S_ISLNK(mount->mode) && mount->kind != MOUNT_HIDDEN ? mount->source : NULL;
    return link_read(AT_FDCWD, mount_source_of(mount, path));
}

/* Not resolve(): the host has links that the step does not see, and the reverse. */
static const char *look_up(const struct spec *spec, const char *path)
{
    char *rest = arena_string(path);
    const char *at = "/";
    int links = 0;

    for (const char *name; (name = strsep(&rest, "/"));) {
        const char *next = path_clean(path_join(at, name)), *link = link_at(spec, next);
        if (link && ++links > MOST_LINKS)
            return NULL;
        if (link)
            rest = arena_format("%s/%s", link, rest ?: "");
        at = !link ? next : *link == '/' ? "/" : at;
    }
    return at;
}

static struct access allow(const struct mount *mount, const char *why)
{
    return (struct access){.allowed = true, .why = why, .origin = mount->origin};
}

static struct access refuse(struct origin origin, const char *why, struct advice advice)
{
    return (struct access){.why = why, .origin = origin, .advice = advice};
}

static bool is_workspace(const struct workspace *workspace, const struct mount *mount)
{
    return !workspace->refused && strcmp(mount->path, workspace->path) == 0;
}

/* sbx's own files are protected by a rank that no flag reaches. */
static struct advice advise(const struct mount *mount, const char *path, enum wanted_access wanted,
                            enum obstacle obstacle)
{
    return mount->rank >= RANK_FORCED ? (struct advice){0} : advice_for(path, wanted, obstacle);
}

/* A guard of a name that does not exist has no mount. The scan keeps it. */
static struct access write_unless_held(const struct policy *policy, const struct spec *spec,
                                       const struct mount *mount, const char *path)
{
    list_each (item, &spec->baseline->items) {
        const char *glob = item->kind == BASELINE_GLOB ? item->detail : NULL;
        if ((!glob && item->kind != BASELINE_ABSENT) ||
            !baseline_glob_covers(item->path, glob ?: "", path) ||
            (glob && baseline_is_unguarded(spec->baseline, item, path)))
            continue;
        struct origin origin = {0};
        list_each (rule, &policy->paths)
            if (rule->kind == PATH_GUARD && strcmp(rule->glob ?: "", glob ?: "") == 0 &&
                strcmp(resolve_loosely(rule->path), item->path) == 0)
                origin = rule->origin;
        return refuse(origin, "it is guarded, and is moved aside when the step ends",
                      advice_for(glob ? path : item->path, WANT_WRITE, OBSTACLE_GUARD));
    }
    return allow(mount, NULL);
}

static void judge_shown(const struct policy *policy, const struct workspace *workspace,
                        const struct spec *spec, struct path_access *result)
{
    const struct mount *mount = result->mount;
    const char *source = mount_source_of(mount, result->path);
    bool is_bound = strcmp(source, result->path) != 0 && mount->kind != MOUNT_CACHE;

    result->read = result->write = allow(mount, is_bound ? arena_format("it is %s", source) : NULL);
    if (mount->kind == MOUNT_READ) {
        enum obstacle obstacle =
            is_workspace(workspace, mount) ? OBSTACLE_WORKSPACE_MODE : OBSTACLE_ABSENT;
        result->write =
            refuse(mount->origin, "it is read-only",
                   is_bound ? (struct advice){0} : advice_for(source, WANT_WRITE, obstacle));
    } else if (mount->kind == MOUNT_GUARD) {
        const struct mount *grant = mount;
        while (grant->kind == MOUNT_GUARD && grant->parent)
            grant = grant->parent;
        result->read.origin = grant->origin;
        result->write = refuse(mount->origin, "it is guarded",
                               advise(mount, mount->source, WANT_WRITE, OBSTACLE_GUARD));
    } else if (mount->kind == MOUNT_SCRATCH) {
        result->write.why = "it is scratch, so writes vanish";
    } else if (mount->kind == MOUNT_CACHE) {
        result->read.why = result->write.why =
            "it is the project's own cache, not the host's folder";
    } else if (mount->kind == MOUNT_WRITE) {
        result->write = mount->stage ? allow(mount, "it is staged until `sbx box apply`")
                                     : write_unless_held(policy, spec, mount, source);
    }
}

static void judge_absent(const struct workspace *workspace, struct path_access *result)
{
    const struct mount *mount = result->mount;
    const char *why = "no rule grants it";
    enum obstacle obstacle = OBSTACLE_ABSENT;
    struct origin origin = {0};

    if (mount->kind == MOUNT_HIDDEN) {
        why = mount->is_decoy ? "it is a tripwire, and opening it stops the step" : "it is hidden";
        obstacle = OBSTACLE_HIDE;
        origin = mount->origin;
    } else if (is_workspace(workspace, mount)) {
        why = "the workspace is not shown";
        obstacle = OBSTACLE_WORKSPACE_MODE;
        origin = mount->origin;
    }
    result->read = refuse(origin, why, advise(mount, result->path, WANT_READ, obstacle));
    result->write = refuse(origin, why, advise(mount, result->path, WANT_WRITE, obstacle));
}

/* Where the host has a file or a folder of its own, that is what the question is about. */
static bool means_host_file(const struct path_access *result)
{
    struct resolved found;

    resolve(result->path, &found);
    return found.links.count || strcmp(found.reached, result->mount->path) != 0;
}

/* No flag gives a step more than its caller has. Root's own rights say nothing of a step's. */
static void heed_permissions(const char *path, int mode, struct access *verdict)
{
    struct resolved found;
    bool exists = resolve(path, &found) == 0;

    if (geteuid() == 0 || access(exists || mode == R_OK ? path : found.reached, mode) == 0 ||
        errno != EACCES)
        return;
    if (verdict->allowed)
        *verdict = (struct access){.why = "its permissions refuse you, outside sbx too"};
    else
        verdict->why = arena_format("%s, and its permissions refuse you", verdict->why);
    verdict->advice = (struct advice){0};
}

int path_access_of(const struct policy *policy, const struct workspace *workspace,
                   const struct spec *spec, const char *path, struct path_access *result,
                   struct error *error)
{
    *result = (struct path_access){.path = look_up(spec, path)};
    if (!result->path)
        return fail(error, "%s leads through too many links", path);
    const struct mount *mount = result->mount = spec_find(spec, result->path);
    bool is_private = mount->kind == MOUNT_PRIVATE || mount->kind == MOUNT_PERSISTENT;

    result->read = result->write = allow(mount, "the step has its own, not the host's");
    if (mount->kind == MOUNT_TEXT || mount->kind == MOUNT_SYS) {
        result->write = refuse(mount->origin, "it is read-only", (struct advice){0});
    } else if (mount->kind == MOUNT_IMAGE) {
        result->read.why = "the step has the image's, not the host's";
        result->write.why = "it goes to a layer over the image, and not to the host";
    } else if (mount->is_default_mask && mount->view) {
        result->read.why = "its secret values are masked";
        result->write = refuse(
            mount->origin, result->read.why,
            (struct advice){.flag = arena_format("--unmask %s", advice_quote(mount->source))});
    } else if (mount->view) {
        result->read.why = "it is masked, so the step sees none of its values";
        result->write = refuse(mount->origin, "it is masked", (struct advice){0});
    } else if (mount->kind == MOUNT_SEED || (is_private && !means_host_file(result))) {
        result->write.why = "it is private, so nothing reaches the host";
    } else if (mount->kind != MOUNT_PROC && mount->kind != MOUNT_PTYS) {
        if (mount_is_host(mount))
            judge_shown(policy, workspace, spec, result);
        else
            judge_absent(workspace, result);
        const char *source =
            mount_is_host(mount) ? mount_source_of(mount, result->path) : result->path;
        heed_permissions(source, R_OK, &result->read);
        heed_permissions(source, W_OK, &result->write);
    }
    return 0;
}
