/* What a policy shows of the host: the workspace, and every rule that grants a path. */
#include "plan/builder.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 500,
    OPEN_TO_ALL = S_IROTH | S_IXOTH,
    MOST_COPY_BYTES = 16 << 20, /* a larger file is mounted, and so only written in place */
};

/* The rules that are not here restrict, or fill a state folder. */
static const enum mount_kind granted_as[] = {
    [PATH_READ] = MOUNT_READ,       [PATH_WRITE] = MOUNT_WRITE,
    [PATH_SCRATCH] = MOUNT_SCRATCH, [PATH_CACHE] = MOUNT_CACHE,
    [PATH_DEVICE] = MOUNT_DEVICE,   [PATH_SOCKET] = MOUNT_SOCKET,
    [PATH_STATE] = MOUNT_CACHE,     [PATH_LOGIN] = 0,
};

static int check_grantable(const struct builder *builder, const struct mount *mount,
                           struct error *error)
{
    const char *paths[] = {mount->source, mount->path};

    for (size_t i = 0; i < COUNT(paths); i++)
        if (path_under(paths[i], "/proc") || strcmp(paths[i], "/dev") == 0 ||
            path_under(paths[i], SANDBOX_OWN_FOLDER))
            return fail(error, "cannot grant %s: a step has a /proc and a /dev of its own",
                        paths[i]);
    /* A deeper rule would otherwise beat the one that hides the state folder. */
    const char *own = path_under(mount->source, builder->state);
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

static int add_workspace(struct builder *builder, struct error *error)
{
    static const enum mount_kind kinds[] = {
        [WORKSPACE_NONE] = MOUNT_EMPTY,
        [WORKSPACE_READ] = MOUNT_READ,
        [WORKSPACE_STAGE] = MOUNT_WRITE,
        [WORKSPACE_WRITE] = MOUNT_WRITE,
    };
    const struct workspace *workspace = builder->workspace;
    struct mount mount = {
        .kind = workspace->refused ? MOUNT_EMPTY : kinds[builder->policy->workspace],
        .path = workspace->refused ? SANDBOX_OWN_FOLDER "/no-workspace" : workspace->path,
        .mode = S_IFDIR | 0755,
        .origin = builder->policy->workspace_origin,
        .rank = RANK_FIRST_RULE + 2 * builder->policy->workspace_position - 1,
    };

    /* An empty folder at the workspace's path could cover the image's own. */
    if (mount.kind == MOUNT_EMPTY && builder->spec->image_id) {
        builder->spec->start = builder->spec->working_dir = builder->policy->image.working_dir;
        return 0;
    }
    mount.source = mount.kind == MOUNT_EMPTY ? NULL : mount.path;
    if (mount.source && check_grantable(builder, &mount, error) < 0)
        return fail_within(error, "the workspace: ");
    builder_add(builder, mount);
    builder->spec->start =
        mount.source && path_under(workspace->cwd, mount.path) ? workspace->cwd : mount.path;
    if (mount.kind == MOUNT_WRITE)
        list_push(&builder->spec->writable, mount.path);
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
static const char *cache_folder(const struct builder *builder, const char *path)
{
    const struct workspace *workspace = builder->workspace;

    return arena_format("%s/cache/1/%s/%s", plan_reachable_state(builder),
                        digest_string(workspace->path), digest_string(path));
}

/* A bind to /bin/tool belongs at /usr/bin/tool where /bin is a link inside. */
static const char *through_links(const struct builder *builder, const char *target)
{
    list_each (link, &builder->links) {
        const char *rest = path_under(target, link->path);
        if (rest)
            target = path_clean(path_join(path_join(path_parent(link->path), link->source), rest));
    }
    return target;
}

/* While init builds the root, /proc is its private tmpfs: every layer, with nothing hidden. */
static void hide_proc_beneath(struct builder *builder, const char *target)
{
    struct mount mount = {MOUNT_HIDDEN, path_join(target, "proc"), "/proc", .mode = S_IFDIR,
                          .rank = RANK_FORCED};

    builder_add_restriction(builder, mount);
}

static int add_grant(struct builder *builder, const struct path_rule *rule, struct resolved *found,
                     struct error *error)
{
    const char *target = rule->kind == PATH_STATE ? NULL : rule->target;
    struct mount mount = {
        .kind = granted_as[rule->kind],
        .path = target ? through_links(builder, target) : found->path,
        .source = found->path,
        .mode = found->status.st_mode,
        .origin = rule->origin,
        .rank = builder_rank(builder, rule),
    };
    const char *link = written_link(found, &builder->unsafe);

    if (check_grantable(builder, &mount, error) < 0 || check_type(&mount, error) < 0 ||
        (mount.kind == MOUNT_SCRATCH && check_owner(builder->spec, found, error) < 0))
        return -1;
    if (rule->kind == PATH_STATE)
        mount.source =
            path_join(state_store(plan_reachable_state(builder), builder->workspace->path, rule),
                      STATE_FILES);
    else if (mount.kind == MOUNT_CACHE)
        mount.source = cache_folder(builder, mount.path);
    /* Even a granted tree would be seen there without the read-only parts that it has at home. */
    if (link && (target || (mount.kind != MOUNT_READ && mount.kind != MOUNT_WRITE)))
        return fail(
            error, "%s is a link that a step could have made (if you mean %s, name it in the rule)",
            link, found->path);
    if (link)
        list_push(&builder->suspect, (struct suspect_rule){rule, link, found->path});
    if (target)
        list_push(&builder->binds, mount);
    else
        builder_add_links(builder, found);
    if (!found->path[1] && mount.path[1])
        hide_proc_beneath(builder, mount.path);

    if (!link)
        builder_add(builder, mount);
    else if (mount.kind == MOUNT_READ)
        builder_restrict(builder, MOUNT_GUARD, found->path, rule->origin, mount.rank);
    return 0;
}

/* The deepest, and of those the last. */
static const struct path_rule *state_above(const struct policy *policy, const char *inside)
{
    const struct path_rule *best = NULL;

    list_each (rule, &policy->paths)
        if (rule->kind == PATH_STATE && path_under(path_parent(inside), state_inside(rule)) &&
            (!best || path_under(state_inside(rule), state_inside(best))))
            best = rule;
    return best;
}

static int add_state_files(struct builder *builder, struct error *error)
{
    const struct workspace *workspace = builder->workspace;
    struct states *states = &builder->spec->states;

    *states = (struct states){.policy = builder->policy,
                              .workspace = workspace->refused ? NULL : workspace->path};
    list_each (rule, &builder->policy->paths) {
        if (rule->kind != PATH_SEED && rule->kind != PATH_LOGIN)
            continue;
        const char *inside =
            rule->glob ? path_join(state_inside(rule), rule->glob) : state_inside(rule);
        const struct path_rule *state = state_above(builder->policy, inside);
        if (!state)
            return fail(error, "%s: %s lies in no state folder (add `state = %s`)",
                        origin_text(&rule->origin), inside, path_parent(inside));
        const char *name = path_under(inside, state_inside(state));
        struct state_file file = {
            rule, rule->target ? rule->path : path_join(state->path, name), inside,
            state_store(plan_reachable_state(builder), workspace->path, state), name};
        list_keep(earlier, &states->files, strcmp(earlier->inside, inside) != 0);
        list_push(&states->files, file);
    }
    return 0;
}

int plan_grants(struct builder *builder, struct error *error)
{
    struct grant {
        const struct path_rule *rule;
        struct resolved found;
    };
    LIST(struct grant) grants = {0};

    if (add_workspace(builder, error) < 0)
        return -1;
    list_each (rule, &builder->policy->paths) {
        struct grant grant = {.rule = rule};
        if (!granted_as[rule->kind] || (rule->origin.is_default && builder->spec->image))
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
            list_push(&builder->unsafe, grant.found.path);
            list_push(&builder->spec->writable, grant.found.path);
        }
    }
    list_each (grant, &grants)
        if (add_grant(builder, grant->rule, &grant->found, error) < 0)
            return fail_within(error, "%s: ", origin_text(&grant->rule->origin));
    return add_state_files(builder, error);
}

/* Whether a read-only folder can take new names, by a private one with each of its entries. */
static bool can_mirror(const struct spec *spec, const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    struct stat status;
    size_t count = 0;

    /* A root caller can enter more than its step may, and a mirror would let the step in. */
    if (!dir || (spec->uid != spec->caller &&
                 (fstat(dir->fd, &status) < 0 ||
                  (status.st_uid != spec->uid && (status.st_mode & OPEN_TO_ALL) != OPEN_TO_ALL))))
        return false;
    dir_each (entry, dir)
        if (++count > MOST_ENTRIES ||
            (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT))
            return false;
    return true;
}

static bool folder_can_take_names(const struct spec *spec, const struct mount *file)
{
    const struct mount *parent = file->parent;
    const char *folder = path_parent(file->path);

    if (!folder[1] || path_under(folder, "/dev"))
        return parent->kind == MOUNT_PRIVATE;
    if (parent->kind == MOUNT_READ)
        return can_mirror(spec, mount_source_of(parent, folder));
    return parent->kind == MOUNT_PRIVATE || parent->kind == MOUNT_EMPTY;
}

static struct copy *read_copy(const struct spec *spec, const char *path)
{
    OWNED_FD file = open_to_read(AT_FDCWD, path);
    struct copy *copy = arena_alloc(sizeof *copy);
    const struct stat *status = &copy->status;
    BUFFER(content, MOST_COPY_BYTES);

    /* The file sync must not write what the step's own user could not. */
    if (file < 0 || fstat(file, &copy->status) < 0 || !S_ISREG(status->st_mode) ||
        status->st_uid != spec->uid || !(status->st_mode & S_IWUSR) ||
        strict_access(path, W_OK) < 0 || path_under(path, "/sys") ||
        status->st_size > MOST_COPY_BYTES || buffer_read(&content, file) < 0)
        return NULL;
    copy->content = buffer_keep(&content);
    copy->status.st_size = (off_t)content.length;
    return copy;
}

void plan_copies(struct builder *builder)
{
    list_each (mount, &builder->spec->mounts)
        if (mount->kind == MOUNT_WRITE && !mount->stage && S_ISREG(mount->mode) &&
            folder_can_take_names(builder->spec, mount))
            mount->copy = read_copy(builder->spec, mount->source);
}

bool takes_decoy(const struct builder *builder, const struct mount *mount, const char *path)
{
    struct resolved found;

    if ((mount->kind != MOUNT_READ && mount->kind != MOUNT_GUARD) || mount->stage)
        return mount->kind == MOUNT_PRIVATE || mount->kind == MOUNT_EMPTY ||
               mount->kind == MOUNT_CACHE || mount->kind == MOUNT_SCRATCH ||
               mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_IMAGE;
    /* In a mirror the step would miss the files that the host saves meanwhile. */
    if (!builder->workspace->refused && path_under(path, builder->workspace->path))
        return false;
    return resolve(mount_source_of(mount, path), &found) < 0 && errno == ENOENT &&
           !found.links.count && found.reached[1] &&
           (mount->path[1] || strcmp(found.reached, mount->source) != 0) &&
           can_mirror(builder->spec, found.reached);
}
