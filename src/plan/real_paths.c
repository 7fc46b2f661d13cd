#include "plan/real_paths.h"

#include "plan/builder.h"
#include "util/digest.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/words.h"

#include <string.h>

#define LEVEL_PREFIX ".sbx-"

static bool is_plain_file(const struct mount *mount)
{
    return mount->kind == MOUNT_SEED || mount->copy ||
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

/* Whether the private root may have a link at its path, beneath which nothing can be stored. */
static bool is_linked(const struct mount *mount)
{
    if (mount->kind == MOUNT_SCRATCH || mount->kind == MOUNT_PERSISTENT ||
        mount->kind == MOUNT_CACHE)
        return true;
    return mount_is_host(mount) && mount->parent && mount->parent->kind == MOUNT_PRIVATE;
}

static const char *level_of(const struct spec *spec, const struct mount *mount)
{
    unsigned level = mount->kind == MOUNT_SCRATCH;

    for (const struct mount *above = mount->parent; above; above = above->parent)
        level += is_linked(above) + (above->kind == MOUNT_SCRATCH);
    return level ? arena_format("%s/" LEVEL_PREFIX "%u", spec->private_root, level)
                 : spec->private_root;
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
    case MOUNT_SCRATCH:
        return beneath(level_of(spec, mount), inside + 1);
    default:
        return beneath(mount->source, path_under(inside, mount->path));
    }
}

const char *real_to_inside(const struct spec *spec, const char *path)
{
    const char *rest = path_under(path, spec->private_root);

    if (!rest)
        return path;
    if (after_prefix(rest, LEVEL_PREFIX))
        return strchr(rest, '/') ?: "/";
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

bool real_leads_to_own_folder(const struct spec *spec, const char *path)
{
    list_each (mount, &spec->mounts)
        if ((mount->kind == MOUNT_PERSISTENT || mount->kind == MOUNT_CACHE) &&
            path_under(mount->source, path))
            return true;
    return path_under(spec->private_root, path);
}

const char *real_path_for_step(const struct spec *spec, const char *inside)
{
    if (!spec->private_root || spec_shows(spec, inside))
        return inside;
    const struct mount *mount = real_mount(spec, inside);
    return beneath(mount->kind == MOUNT_PRIVATE ? level_of(spec, mount) : spec->private_root,
                   inside + 1);
}

const char *real_text_to_keep(const struct spec *spec, const char *text)
{
    const char *inside = text[0] == '/' ? real_to_inside(spec, text) : text;

    if (inside == text || strcmp(path_clean(inside), inside) != 0)
        return text;
    return spec_shows(spec, inside) && real_mount(spec, inside)->kind != MOUNT_SCRATCH ? inside
                                                                                       : text;
}

static int by_path(const void *one, const void *other)
{
    return path_compare(((const struct mount *)one)->path, ((const struct mount *)other)->path);
}

/* Saving a file takes a new name beside it, so the folder of each copy must be writable. */
static void add_folders_of_copies(struct spec *spec)
{
    mount_list mounts = {0};
    bool has_new = false;

    /* Root's step gets only a part of such a folder. */
    list_each (file, &spec->mounts)
        if (file->copy && mount_is_system_folder(spec, file->parent))
            file->copy = NULL;
    list_append(&mounts, &spec->mounts);
    list_each (file, &spec->mounts) {
        if (!file->copy || file->parent->kind == MOUNT_PRIVATE ||
            file->parent->kind == MOUNT_PERSISTENT)
            continue;
        const char *path = path_parent(file->path);
        const bool is_shown = file->parent->kind == MOUNT_READ;
        list_keep(mount, &mounts, strcmp(mount->path, path) != 0);
        list_push(&mounts, (struct mount){is_shown ? MOUNT_SCRATCH : MOUNT_PRIVATE, path,
                                          is_shown ? mount_source_of(file->parent, path) : NULL,
                                          .mode = S_IFDIR | 0755, .origin = file->origin,
                                          .is_implicit = true});
        has_new = true;
    }
    if (!has_new)
        return;
    list_sort(&mounts, by_path);
    const struct mount *parent = NULL;
    list_each (mount, &mounts) {
        while (parent && !path_under(mount->path, parent->path))
            parent = parent->parent;
        mount->parent = parent;
        parent = mount;
    }
    spec->mounts = mounts;
}

const char *plan_reachable_state(const struct builder *builder)
{
    const bool is_owners = builder->policy->isolation == ISOLATION_LANDLOCK &&
                           builder->spec->uid != builder->spec->caller;

    /* Another user could have a link at the spare folder's name now, and none when it is checked.
     */
    return is_owners ? path_join(resolve_loosely(SPARE_PARENT), path_name(folder_spare()))
                     : builder->state;
}

int plan_real_paths(struct builder *builder, struct error *error)
{
    struct spec *spec = builder->spec;

    /* The 1 is the version of the layout. The name is short, since a socket's path must be. */
    spec->private_root =
        arena_format("%s/run/1/%s/r", plan_reachable_state(builder), random_digits(8));
    add_folders_of_copies(spec);
    list_each (mount, &spec->mounts) {
        /* Only a link in a folder of sbx's can lead there, and a program to run needs one. */
        if (mount->kind == MOUNT_CACHE && mount->parent && mount_is_host(mount->parent))
            return fail(error,
                        "%s: with isolation = landlock, a cache cannot lie in %s, which is the "
                        "host's (drop it, or use --isolation namespace)",
                        origin_text(&mount->origin), mount->parent->path);
    }
    return 0;
}
