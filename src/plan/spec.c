#include "plan/spec.h"

#include "util/digest.h"
#include "util/path.h"
#include "util/sorted.h"

#include <string.h>

const char *mount_kind_name(enum mount_kind kind)
{
    static const char *const names[] = {
        [MOUNT_HIDDEN] = "hidden",  [MOUNT_READ] = "read",       [MOUNT_GUARD] = "guard",
        [MOUNT_WRITE] = "write",    [MOUNT_DEVICE] = "device",   [MOUNT_PRIVATE] = "private",
        [MOUNT_EMPTY] = "empty",    [MOUNT_TEXT] = "generated",  [MOUNT_LINK] = "link",
        [MOUNT_SEED] = "seeded",    [MOUNT_PROC] = "proc",       [MOUNT_SYS] = "sysfs",
        [MOUNT_PTYS] = "terminals", [MOUNT_SOCKET] = "socket",   [MOUNT_SCRATCH] = "scratch",
        [MOUNT_CACHE] = "cache",    [MOUNT_PERSISTENT] = "kept", [MOUNT_IMAGE] = "image",
    };

    return names[kind];
}

const char *mount_name(const struct mount *mount)
{
    if (mount->is_decoy)
        return "tripwire";
    if (mount->view)
        return "masked";
    return mount->kind == MOUNT_WRITE && mount->stage ? "staged" : mount_kind_name(mount->kind);
}

bool mount_is_system_folder(const struct spec *spec, const struct mount *mount)
{
    return spec->real_root && mount->kind == MOUNT_READ && mount->origin.is_default &&
           !mount->is_implicit && !mount->stage && S_ISDIR(mount->mode);
}

bool mount_has_children(const struct spec *spec, const struct mount *mount)
{
    return mount + 1 < spec->mounts.items + spec->mounts.count && mount[1].parent == mount;
}

bool mount_is_by_rule(const struct mount *mount)
{
    return mount->origin.file && !mount->origin.is_default && !mount->is_implicit;
}

bool mount_is_host(const struct mount *mount)
{
    return mount->kind == MOUNT_READ || mount->kind == MOUNT_GUARD || mount->kind == MOUNT_WRITE ||
           mount->kind == MOUNT_DEVICE || mount->kind == MOUNT_SOCKET ||
           mount->kind == MOUNT_SCRATCH || mount->kind == MOUNT_CACHE;
}

bool mount_is_writable(const struct mount *mount)
{
    return mount->kind == MOUNT_WRITE || mount->kind == MOUNT_SCRATCH ||
           mount->kind == MOUNT_CACHE || mount->kind == MOUNT_PRIVATE ||
           mount->kind == MOUNT_PERSISTENT || mount->kind == MOUNT_IMAGE;
}

bool mount_writes_host(const struct mount *mount)
{
    return mount->kind == MOUNT_WRITE && !mount->stage && !mount->copy &&
           (S_ISDIR(mount->mode) || S_ISREG(mount->mode));
}

const char *mount_writable_path(const struct mount *mount)
{
    return mount->copy ? path_parent(mount->path) : mount->path;
}

bool mount_leads_to(const struct mount *mount, const char *path, const char *source)
{
    if (mount->kind == MOUNT_PROC || mount->kind == MOUNT_SYS)
        return strcmp(path, source) == 0;
    const char *rest = mount_is_host(mount) ? path_under(source, mount->source) : NULL;
    return rest && strcmp(rest, path_under(path, mount->path)) == 0;
}

static int by_path(const void *path, const void *mount)
{
    return path_compare(path, ((const struct mount *)mount)->path);
}

const struct mount *spec_find(const struct spec *spec, const char *path)
{
    size_t at = list_position(&spec->mounts, path, by_path);

    if (at == spec->mounts.count || strcmp(spec->mounts.items[at].path, path) != 0)
        at--;
    const struct mount *mount = &spec->mounts.items[at];
    while (!path_under(path, mount->path))
        mount = mount->parent;
    return mount;
}

const struct mount *spec_first_from(const struct spec *spec, const char *path)
{
    return spec->mounts.items + list_position(&spec->mounts, path, by_path);
}

bool spec_leads_through(const struct spec *spec, const char *path)
{
    size_t at = list_position(&spec->mounts, path, by_path);

    return at < spec->mounts.count && path_under(spec->mounts.items[at].path, path);
}

bool spec_shows(const struct spec *spec, const char *path)
{
    return mount_leads_to(spec_find(spec, path), path, path);
}

const struct stage *spec_stage_of(const struct spec *spec, const char *path)
{
    const struct stage *deepest = NULL;

    list_each (stage, &spec->stages)
        if (path_under(path, stage->path) && (!deepest || path_under(stage->path, deepest->path)))
            deepest = stage;
    return deepest;
}

const char *state_inside(const struct path_rule *rule)
{
    return rule->target ?: path_clean(rule->path);
}

/* The 1 is the version of this layout. Each of the host's folders may hold another account. */
const char *state_store(const char *own_folder, const char *workspace, const struct path_rule *rule)
{
    const char *pair = arena_format("%s -> %s", rule->path, state_inside(rule));

    return arena_format("%s/agents/1/%s/%s", own_folder, digest_string(workspace),
                        digest_string(pair));
}

const char *mount_source_of(const struct mount *mount, const char *path)
{
    return path_clean(path_join(mount->source, path_under(path, mount->path)));
}

uid_t spec_uid_inside(const struct spec *spec)
{
    return spec->is_root ? 0 : spec->account ? spec->account->uid : spec->uid;
}

gid_t spec_gid_inside(const struct spec *spec)
{
    if (spec->account && !spec->separate_users)
        return spec->account->gid;
    return spec->is_root ? 0 : spec->gid;
}

const char *spec_start(const struct spec *spec, const struct policy *policy)
{
    const char *cwd = policy->cwd;

    if (cwd && cwd[0] == '~' && (!cwd[1] || cwd[1] == '/'))
        cwd = arena_format("%s%s", spec->account ? spec->account->home : spec->home, cwd + 1);
    return cwd ? path_clean(path_join(spec->start, cwd)) : spec->start;
}
