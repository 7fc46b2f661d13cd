/* The mounts that live_mounts.c would make, as a list, for a broker to translate paths by. */
#include "backend/namespace/live_mounts.h"

#include "util/path.h"
#include "util/sorted.h"

#include <string.h>

/* Of two on one path, the one that shows less wins. */
static int strength_of(const struct mount *mount)
{
    if (mount->kind == MOUNT_HIDDEN)
        return !mount->view ? 4 : mount->is_default_mask ? 2 : 3;
    return mount->kind == MOUNT_GUARD && mount->rank == SIZE_MAX ? 0 : 1;
}

static int by_path_then_strength(const void *a, const void *b)
{
    const struct mount *one = a, *other = b;

    return path_compare(one->path, other->path) ?: strength_of(other) - strength_of(one);
}

/* As a mount would, it needs a file to cover. */
static void add_if_there(mount_list *mounts, struct mount mount)
{
    /* It is the same path unless a `bind` leads there. */
    const char *source = strcmp(mount.parent->path, mount.parent->source) == 0
                             ? mount.path
                             : mount_source_of(mount.parent, mount.path);
    struct stat status;

    if (lstat(source, &status) < 0)
        return;
    mount.source = mount.kind == MOUNT_GUARD ? source : NULL;
    mount.mode = status.st_mode;
    mount.view = S_ISDIR(status.st_mode) ? NULL : mount.view;
    mount.rank = SIZE_MAX;
    mount.is_implicit = true;
    list_push(mounts, mount);
}

mount_list live_mounts_now(const struct live_mounts *self)
{
    /* A daemon makes this list all the time, so it is neither grown nor copied. */
    const size_t room = self->spec->mounts.count + self->added.count + self->masked.count;
    mount_list all = {arena_alloc(room * sizeof *all.items), 0, room};
    const char *hidden = NULL;

    list_each (mount, &self->spec->mounts)
        if (!mount->is_default_mask || !mount->view)
            list_push(&all, *mount);
    list_each (mount, &self->added)
        if (mount->kind != MOUNT_WRITE)
            add_if_there(&all, *mount);
    list_each (file, &self->masked) {
        const mount_list places = live_mounts_places(self->spec, file->path);
        list_each (place, &places)
            add_if_there(&all, (struct mount){.kind = MOUNT_HIDDEN,
                                              .path = place->path,
                                              .parent = place->parent,
                                              .view = file->view,
                                              .is_default_mask = true});
    }
    list_sort(&all, by_path_then_strength);
    mount_list kept = {all.items, 0, all.capacity};
    list_each (mount, &all) {
        if ((kept.count && strcmp(kept.items[kept.count - 1].path, mount->path) == 0) ||
            (hidden && path_under(mount->path, hidden)))
            continue;
        if (mount->kind == MOUNT_HIDDEN && mount->rank == SIZE_MAX)
            hidden = mount->path;
        list_push(&kept, *mount);
    }
    return kept;
}
