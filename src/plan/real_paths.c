#include "plan/real_paths.h"

#include "plan/builder.h"
#include "util/digest.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"

#include <string.h>

static bool is_plain_file(const struct mount *mount)
{
    return mount->kind == MOUNT_SEED ||
           (mount->kind == MOUNT_LINK && mount_is_writable(mount->parent));
}

const struct mount *real_mount(const struct spec *spec, const char *inside)
{
    const struct mount *mount = spec_find(spec, inside);

    while (is_plain_file(mount))
        mount = mount->parent;
    return mount;
}

bool real_mount_is_beneath(const struct spec *spec, const char *inside)
{
    const struct mount *end = spec->mounts.items + spec->mounts.count;

    for (const struct mount *mount = spec_first_from(spec, inside);
         mount < end && path_under(mount->path, inside); mount++)
        if (!is_plain_file(mount))
            return true;
    return false;
}

static const char *beneath(const char *folder, const char *rest)
{
    return *rest ? path_join(folder, rest) : folder;
}

const char *real_path(const struct spec *spec, const struct mount *mount, const char *inside)
{
    switch (mount->kind) {
    case MOUNT_HIDDEN:
    case MOUNT_TEXT:
    case MOUNT_LINK:
        return NULL;
    case MOUNT_PROC:
    case MOUNT_SYS:
    case MOUNT_PTYS:
        return inside;
    case MOUNT_PRIVATE:
    case MOUNT_EMPTY:
        return beneath(spec->private_root, inside + 1);
    default:
        return beneath(mount->source, path_under(inside, mount->path));
    }
}

const char *real_to_inside(const struct spec *spec, const char *path)
{
    const char *rest = path_under(path, spec->private_root);

    if (!rest)
        return path;
    return *rest ? rest - 1 : "/";
}

const char *real_to_step(const struct spec *spec, const char *path)
{
    list_each (mount, &spec->mounts) {
        const bool is_kept = mount->kind == MOUNT_CACHE || mount->kind == MOUNT_PERSISTENT;
        const char *rest = is_kept ? path_under(path, mount->source) : NULL;
        if (rest)
            return beneath(beneath(spec->private_root, mount->path + 1), rest);
    }
    return path;
}

const char *real_path_for_step(const struct spec *spec, const char *inside)
{
    if (!spec->private_root || spec_shows(spec, inside))
        return inside;
    return beneath(spec->private_root, inside + 1);
}

int plan_real_paths(struct builder *builder, struct error *error)
{
    struct spec *spec = builder->spec;

    /* The owner of the workspace cannot enter root's state folder. */
    const char *base = spec->uid == spec->caller ? builder->state : resolve_loosely(folder_spare());

    /* The 1 is the version of the layout. The name is short, since a socket's path must be. */
    spec->private_root = arena_format("%s/run/1/%s/r", base, random_digits(8));
    list_each (mount, &spec->mounts) {
        if (mount->kind == MOUNT_SCRATCH)
            mount->kind = MOUNT_READ;
        /* Only a link in a folder of sbx's can lead there, and a program to run needs one. */
        if (mount->kind == MOUNT_CACHE && mount_is_host(mount->parent))
            return fail(error,
                        "%s: with isolation = landlock, a cache cannot lie in %s, which is the "
                        "host's (drop it, or use --isolation namespace)",
                        origin_text(&mount->origin), mount->parent->path);
    }
    return 0;
}
