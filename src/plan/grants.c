/* What a policy shows of the host: the workspace, and every rule that grants a path. */
#include "plan/draft.h"

#include "util/digest.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>

/* The rules that are not here restrict, or fill a state folder. */
static const enum mount_kind granted_as[] = {
    [PATH_READ] = MOUNT_READ,       [PATH_WRITE] = MOUNT_WRITE,
    [PATH_SCRATCH] = MOUNT_SCRATCH, [PATH_CACHE] = MOUNT_CACHE,
    [PATH_DEVICE] = MOUNT_DEVICE,   [PATH_SOCKET] = MOUNT_SOCKET,
    [PATH_STATE] = MOUNT_CACHE,     [PATH_LOGIN] = 0,
};

static int check_grantable(const struct draft *draft, const struct mount *mount,
                           struct error *error)
{
    const char *paths[] = {mount->source, mount->path};

    for (size_t i = 0; i < COUNT(paths); i++)
        if (path_under(paths[i], "/proc") || strcmp(paths[i], "/dev") == 0 ||
            path_under(paths[i], SANDBOX_OWN_FOLDER))
            return fail(error, "cannot grant %s: a step has a /proc and a /dev of its own",
                        paths[i]);
    /* A deeper rule would otherwise beat the one that hides the state folder. */
    const char *own = path_under(mount->source, draft->state);
    if (own && *own)
        return fail(error, "cannot grant %s, where sbx keeps its own state%s", mount->source,
                    path_under(own, "boxes") ? " (use `sbx box cp`)" : " (grant a copy)");
    /* And the one that guards the wiring. The name comes first, to spare other starts a look. */
    if (mount->kind == MOUNT_WRITE && strstr(mount->source, "/wiring") &&
        path_under(mount->source, path_join(resolve_loosely(folder_config()), "wiring")))
        return fail(error, "no step may write %s, which belongs to `sbx setup` (use read)",
                    mount->source);
    return 0;
}

static int add_workspace(struct draft *draft, struct error *error)
{
    static const enum mount_kind kinds[] = {
        [WORKSPACE_NONE] = MOUNT_EMPTY,
        [WORKSPACE_READ] = MOUNT_READ,
        [WORKSPACE_STAGE] = MOUNT_WRITE,
        [WORKSPACE_WRITE] = MOUNT_WRITE,
    };
    const struct workspace *workspace = draft->workspace;
    struct mount mount = {
        .kind = workspace->refused ? MOUNT_EMPTY : kinds[draft->policy->workspace],
        .path = workspace->refused ? SANDBOX_OWN_FOLDER "/no-workspace" : workspace->path,
        .mode = S_IFDIR | 0755,
        .origin = draft->policy->workspace_origin,
        .rank = RANK_FIRST_RULE + 2 * draft->policy->workspace_position - 1,
    };

    mount.source = mount.kind == MOUNT_EMPTY ? NULL : mount.path;
    if (mount.source && check_grantable(draft, &mount, error) < 0)
        return fail_within(error, "the workspace: ");
    draft_add(draft, mount);
    draft->spec->start =
        mount.source && path_under(workspace->cwd, mount.path) ? workspace->cwd : mount.path;
    if (mount.kind == MOUNT_WRITE)
        list_push(&draft->spec->writable, mount.path);
    return 0;
}

static int check_type(const struct mount *mount, struct error *error)
{
    const char *path = mount->source;
    bool is_device = S_ISCHR(mount->mode) || S_ISBLK(mount->mode);

    if (mount->kind == MOUNT_DEVICE) {
        if (path_under(path, "/dev/pts") || path_under(path, "/dev/shm") ||
            strcmp(path, "/dev/ptmx") == 0)
            return fail(error, "cannot grant %s: a step has terminals and a /dev/shm of its own",
                        path);
        if (!is_device && !(S_ISDIR(mount->mode) && path_under(path, "/dev")))
            return fail(error, "%s is no device, nor a folder in /dev (use read or write)", path);
        return 0;
    }
    if (mount->kind == MOUNT_SOCKET)
        return S_ISSOCK(mount->mode)
                   ? 0
                   : fail(error, "%s is not a socket (name the socket itself)", path);
    if (is_device)
        return fail(error, "%s is a device, and this rule grants files and folders (use --device)",
                    path);
    if (S_ISSOCK(mount->mode))
        return fail(error, "%s is a socket, and this rule grants files and folders (use --socket)",
                    path);
    if ((mount->kind == MOUNT_SCRATCH || mount->kind == MOUNT_CACHE) &&
        (!S_ISDIR(mount->mode) || !path[1]))
        return fail(error, "%s takes a folder beneath /, and %s is none",
                    mount_kind_name(mount->kind), path);
    return 0;
}

/* The kernel copies a file before it is changed, and cannot give the copy an unmapped owner. */
static int check_owner(const struct spec *spec, const struct resolved *found, struct error *error)
{
    if (spec->maps_everyone ||
        (found->status.st_uid == spec->uid && found->status.st_gid == spec->gid))
        return 0;
    return fail(error,
                "%s does not belong to you and your primary group, so the kernel cannot make it "
                "scratch (use read, or cache for an empty folder)",
                found->path);
}

/* The 1 is the version of this layout. */
static const char *cache_folder(const struct draft *draft, const char *path)
{
    const struct workspace *workspace = draft->workspace;

    return arena_format("%s/cache/1/%s/%s", draft->state,
                        digest_hex(workspace->path, strlen(workspace->path)),
                        digest_hex(path, strlen(path)));
}

/* A bind to /bin/tool belongs at /usr/bin/tool where /bin is a link inside. */
static const char *through_links(const struct draft *draft, const char *target)
{
    list_each (link, &draft->links) {
        const char *rest = path_under(target, link->path);
        if (rest)
            target = path_clean(path_join(path_join(path_parent(link->path), link->source), rest));
    }
    return target;
}

/* While init builds the root, /proc holds the store: every layer, with nothing hidden in it. */
static void hide_proc_beneath(struct draft *draft, const char *target)
{
    struct mount mount = {.kind = MOUNT_HIDDEN,
                          .path = path_join(target, "proc"),
                          .source = "/proc",
                          .mode = S_IFDIR,
                          .rank = RANK_FORCED};

    list_push(&draft->wishes, (struct wish){.mount = mount, .restricts = true});
}

static int add_grant(struct draft *draft, const struct path_rule *rule, struct resolved *found,
                     const string_list *unsafe, struct error *error)
{
    const char *target = rule->kind == PATH_STATE ? NULL : rule->target;
    struct mount mount = {
        .kind = granted_as[rule->kind],
        .path = target ? through_links(draft, target) : found->path,
        .source = found->path,
        .mode = found->status.st_mode,
        .origin = rule->origin,
        .rank = draft_rank(draft, rule),
    };
    const char *link = written_link(found, unsafe);

    if (check_grantable(draft, &mount, error) < 0 || check_type(&mount, error) < 0 ||
        (mount.kind == MOUNT_SCRATCH && check_owner(draft->spec, found, error) < 0))
        return -1;
    if (rule->kind == PATH_STATE)
        mount.source =
            path_join(state_store(draft->state, draft->workspace->path, rule), STATE_FILES);
    else if (mount.kind == MOUNT_CACHE)
        mount.source = cache_folder(draft, mount.path);
    /* Even a granted tree would be seen there without the read-only parts that it has at home. */
    if (link && (target || (mount.kind != MOUNT_READ && mount.kind != MOUNT_WRITE)))
        return fail(
            error, "%s is a link that a step could have made (if you mean %s, name it in the rule)",
            link, found->path);
    if (link)
        list_push(&draft->doubted, (struct doubted_rule){rule, link, found->path});
    if (target)
        list_push(&draft->binds, mount);
    else
        draft_add_links(draft, found);
    if (!found->path[1] && mount.path[1])
        hide_proc_beneath(draft, mount.path);

    if (!link)
        draft_add(draft, mount);
    else if (mount.kind == MOUNT_READ)
        draft_restrict(draft, MOUNT_GUARD, found->path, rule->origin, mount.rank);
    return 0;
}

int draft_grants(struct draft *draft, struct error *error)
{
    struct grant {
        const struct path_rule *rule;
        struct resolved found;
    };
    LIST(struct grant) grants = {0};
    string_list unsafe = {0};

    draft->state = resolve_loosely(folder_state());
    if (add_workspace(draft, error) < 0)
        return -1;
    /* Whatever its mode now: a workspace also comes from strangers, by git clone. */
    if (!draft->workspace->refused)
        list_push(&unsafe, draft->workspace->path);

    list_each (rule, &draft->policy->paths) {
        struct grant grant = {.rule = rule};
        if (!granted_as[rule->kind] || (rule->origin.is_default && draft->spec->image))
            continue;
        bool exists =
            resolve(rule->kind == PATH_STATE ? state_inside(rule) : rule->path, &grant.found) == 0;
        if (!exists && granted_as[rule->kind] == MOUNT_CACHE && errno == ENOENT) {
            grant.found.status.st_mode = S_IFDIR | 0700;
        } else if (!exists) {
            if (rule->optional && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
                continue;
            error_set_errno(error, "%s: %s", origin_text(&rule->origin), rule->path);
            if (error->code == ENOENT)
                error_append(error, " (make it, or put ? before the path to skip it)");
            return -1;
        }
        list_push(&grants, grant);
        if (rule->kind == PATH_WRITE && S_ISDIR(grant.found.status.st_mode)) {
            list_push(&unsafe, grant.found.path);
            list_push(&draft->spec->writable, grant.found.path);
        }
    }
    list_each (grant, &grants)
        if (add_grant(draft, grant->rule, &grant->found, &unsafe, error) < 0)
            return fail_within(error, "%s: ", origin_text(&grant->rule->origin));
    return 0;
}
