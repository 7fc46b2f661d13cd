#include "broker/writes/trees.h"

#include "backend/landlock/scratch.h"
#include "backend/ruleset.h"
#include "broker/paths/paths.h"
#include "guard/trust/content.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

enum {
    /* Of each kind, since each takes a descriptor. The rest are slower to find. */
    MOST_PINNED = 12,
};

static enum tree_kind kind_of(const struct spec *spec, const struct mount *mount)
{
    if (!landlock_leaves_to_broker(spec, mount))
        return TREE_OF_KERNEL;
    return mount_writes_host(mount) ? TREE_OF_HOST : TREE_PRIVATE;
}

/* What is written to /proc is judged by who opened the file, and that must not be sbx. */
static bool may_be_written(int place)
{
    struct statfs system;

    return fstatfs(place, &system) == 0 && !(system.f_flags & ST_RDONLY) &&
           system.f_type != PROC_SUPER_MAGIC;
}

/* One that is not there, or cannot be entered now, is told by its path later. */
static void pin(struct tree *tree, int root)
{
    OWNED_FD place = lookup_open_exactly(root, mount_writable_path(tree->mount));
    struct statx status;

    if (place < 0 || lookup_status(place, "", &status) < 0)
        return;
    if (!is_mount_point(&status) || !may_be_written(place))
        return;
    tree->mount_id = status.stx_mnt_id;
    tree->pin = fd_take(&place);
}

int trees_open(struct trees *trees, const struct spec *spec, int root, int tmpfs)
{
    size_t pinned[TREE_OF_HOST + 1] = {0};

    trees->root = root;
    list_each (mount, &spec->mounts) {
        if (!mount_is_writable(mount))
            continue;
        struct tree tree = {kind_of(spec, mount), mount, 0, -1, false};
        if (!spec->private_root && pinned[tree.kind]++ < MOST_PINNED)
            pin(&tree, root);
        list_push(&trees->writable, tree);
    }
    trees->most = trees->writable.count;
    return lookup_status(tmpfs, "", &trees->tmpfs);
}

void trees_renew(struct trees *trees, const struct spec *spec)
{
    trees->writable.count = 0;
    list_each (mount, &spec->mounts)
        if (mount_is_writable(mount) && !mount->copy && trees->writable.count < trees->most)
            trees->writable.items[trees->writable.count++] =
                (struct tree){kind_of(spec, mount), mount, 0, -1, false};
}

void trees_close(struct trees *trees)
{
    list_each (tree, &trees->writable)
        fd_close(&tree->pin);
}

struct tree trees_at_path(const struct trees *trees, const char *path)
{
    struct tree deepest = {TREE_OF_KERNEL, NULL, 0, -1, false};

    list_each (tree, &trees->writable)
        if (path_under(path, mount_writable_path(tree->mount)))
            deepest = *tree;
    return deepest;
}

/* Whether it is a folder of the host's that a live box was granted after this step began. */
static bool is_granted_since(const struct trees *trees, const struct tree *tree,
                             const struct statx *status)
{
    struct statx own;

    if (tree->kind == TREE_OF_HOST || is_same_device(status, &trees->tmpfs))
        return false;
    if (!tree->mount)
        return !S_ISCHR(status->stx_mode);
    OWNED_FD place = lookup_open_exactly(trees->root, mount_writable_path(tree->mount));
    return tree->kind == TREE_PRIVATE && (place < 0 || lookup_status(place, "", &own) < 0 ||
                                          own.stx_mnt_id != status->stx_mnt_id);
}

/* A mount that is not pinned, that lies within a granted folder, or that sbx has added since. */
static struct tree find_other_mount(const struct trees *trees, int folder, const char *name,
                                    const struct statx *status)
{
    struct tree found = {TREE_OF_KERNEL, NULL, 0, -1, false};
    const char *path = lookup_path_of(folder);
    struct statx inside;

    found.is_in_doubt = !path;
    if (!path)
        return found;
    path = *name ? path_join(path, name) : path;
    OWNED_FD place = lookup_open_exactly(trees->root, path);
    found.is_in_doubt =
        place < 0 && errno != ENOENT && trees_at_path(trees, path).kind == TREE_OF_HOST;
    if (place < 0 || lookup_status(place, "", &inside) < 0 ||
        inside.stx_mnt_id != status->stx_mnt_id)
        return found;
    if (!may_be_written(place))
        return found;
    found = trees_at_path(trees, path);
    /* Landlock refuses what is left to the kernel there. */
    if (is_granted_since(trees, &found, status))
        return (struct tree){TREE_OF_KERNEL, NULL, 0, -1, true};
    if (found.kind == TREE_OF_HOST && is_same_device(status, &trees->tmpfs))
        found.kind = TREE_PRIVATE;
    return found;
}

/* Of `name` in a folder, or of the descriptor itself if that is "". `status` is its status. */
static struct tree trees_find(const struct trees *trees, int folder, const char *name,
                              const struct statx *status)
{
    list_each (tree, &trees->writable)
        if (tree->mount_id == status->stx_mnt_id)
            return *tree;
    return find_other_mount(trees, folder, name, status);
}

/* A translator has found the mount. */
static struct tree tree_of_mount(const struct trees *trees, const struct mount *mount)
{
    list_each (tree, &trees->writable)
        if (tree->mount == mount)
            return *tree;
    return (struct tree){TREE_OF_KERNEL, NULL, 0, -1, false};
}

static int find_tree_of_folder(const struct trees *trees, struct place *place)
{
    struct statx folder;

    if (place->found->mount) {
        place->tree = tree_of_mount(trees, place->found->mount);
        return 0;
    }
    if (lookup_status(place->found->folder, "", &folder) < 0)
        return -1;
    place->tree = trees_find(trees, place->found->folder, "", &folder);
    errno = ENOENT;
    return place->tree.kind == TREE_OF_HOST && !folder.stx_nlink ? -1 : 0;
}

/* For a call on a name in a folder. The kernel refuses any such call on "." or "..". */
static int find_entry(const struct trees *trees, const struct lookup *lookup,
                      const struct request_path *path, struct place *place)
{
    if (lookup_path(lookup, path->from, path->text, LAST_LINK_KEPT, place->found) < 0)
        return -1;
    return place->found->folder < 0 ? 0 : find_tree_of_folder(trees, place);
}

int place_find_tree(const struct trees *trees, const struct lookup *lookup, struct place *place)
{
    struct found *found = place->found;

    if (lookup->translator) {
        place->tree = tree_of_mount(trees, found->mount);
        return 0;
    }
    if (found->folder < 0 && found_name(lookup, found) < 0) {
        int problem = errno;
        place->tree = trees_find(trees, found->file, "", &found->status);
        errno = problem;
        return problem != ENOENT && place->tree.kind == TREE_OF_HOST ? -1 : 0;
    }
    if (!is_mount_point(&found->status))
        return find_tree_of_folder(trees, place);
    struct tree own = trees_find(trees, found->folder, found->name, &found->status);
    /* The guards mount private files over the host's, and must see what is written to them. */
    if (own.kind == TREE_PRIVATE && own.mount && mount_writes_host(own.mount))
        own.kind = TREE_OF_HOST;
    place->tree = own;
    return 0;
}

/* The guards and undo could not be told those names. */
static bool has_only_other_names(const struct place *place)
{
    return place->tree.kind == TREE_OF_HOST && place->found->folder < 0 &&
           place->found->status.stx_nlink;
}

bool request_is_tmpfile(const struct write_request *request)
{
    return request->operation == OP_OPEN && (request->flags & O_TMPFILE) == O_TMPFILE;
}

/* A device is never the broker's to open: /dev/tty, for one, would be sbx's own terminal. */
static bool is_beyond_broker(const struct write_request *request, const struct found *found)
{
    const mode_t mode = found->status.stx_mode;
    const bool only_reads = !(request->flags & (O_ACCMODE | O_TRUNC));

    if (request_is_tmpfile(request))
        return !S_ISDIR(mode);
    if (found->has_final_slash || (mode && only_reads && request->operation == OP_OPEN))
        return true;
    return mode && !S_ISREG(mode) && !S_ISFIFO(mode) && mode != PLACEHOLDER_MODE;
}

static int find_content(const struct trees *trees, const struct lookup *lookup,
                        const struct write_request *request, struct place *place)
{
    const char *path = request->target.text;
    const enum last_link last = last_link_of_open(request->flags, path);
    struct found *found = place->found;

    if (lookup_path(lookup, request->target.from, path, last, found) < 0)
        return -1;
    /* No hook sees a FIFO's open, so it must be that very FIFO which is opened. */
    bool needs_file = request->operation == OP_TRUNCATE || S_ISFIFO(found->status.stx_mode);
    if (needs_file && !found->has_final_slash && found_open(lookup, found) < 0)
        return -1;
    if (is_beyond_broker(request, found))
        return 0;
    if (place_find_tree(trees, lookup, place) < 0)
        return -1;
    errno = EACCES;
    return has_only_other_names(place) ? -1 : 0;
}

static int find_linked_file(const struct trees *trees, const struct lookup *lookup,
                            const struct write_request *request, struct place *place)
{
    const struct request_path *path = &request->source;
    enum last_link last =
        request->flags & AT_SYMLINK_FOLLOW ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE;
    int result = !path->text[0] && request->flags & AT_EMPTY_PATH
                     ? lookup_descriptor(lookup, path->from, place->found)
                     : lookup_path(lookup, path->from, path->text, last, place->found);

    if (result < 0 || found_open(lookup, place->found) < 0)
        return -1;
    if (place_find_tree(trees, lookup, place) < 0)
        return -1;
    /* Its name was removed. What keeps it alive may be undo's own link, which must not change. */
    errno = ENOENT;
    return has_only_other_names(place) ? -1 : 0;
}

/* A mount point keeps its name, and so does each folder above one. */
static bool keeps_name(const struct spec *spec, const struct found *found)
{
    return found->ends_in_dots || (found->inside && real_mount_is_beneath(spec, found->inside));
}

static bool would_change(const struct write_request *request, const struct found *target)
{
    const mode_t mode = target->status.stx_mode;
    const int flags = request->flags;

    if (request->operation == OP_OPEN && !request_is_tmpfile(request))
        return mode ? S_ISREG(mode) && flags & (O_ACCMODE | O_TRUNC) : flags & O_CREAT;
    if (request->operation >= OP_MKDIR && request->operation <= OP_LINK)
        return !mode;
    return mode || request->operation == OP_RENAME;
}

int places_copy_up(const struct spec *spec, const struct write_request *request,
                   const struct found *target, const struct found *source)
{
    const bool is_rename = request->operation == OP_RENAME;

    if (!scratch_takes_writes(spec, target->inside) || !would_change(request, target))
        return 0;
    if (source->inside && real_mount(spec, source->inside) != real_mount(spec, target->inside))
        return EXDEV;
    /* A link stands for the host's entry only at its own path, so none may move. */
    const int from = scratch_copy_up(spec, source->inside, is_rename);
    const int to = from < 0 ? -1
                            : scratch_copy_up(spec, target->inside,
                                              is_rename && request->flags & RENAME_EXCHANGE);
    return to < 0 ? errno : from || to ? WRITE_NAME_CHANGED : 0;
}

/* What the kernel says of the name itself, before it looks at the mount. */
static int refusal_of_name(const struct write_request *request, const struct found *found)
{
    const mode_t mode = found->status.stx_mode;
    const char *path = request->target.text;

    if (request->operation == OP_TRUNCATE && (!S_ISREG(mode) || found->has_final_slash))
        return !mode ? ENOENT : S_ISDIR(mode) ? EISDIR : found->has_final_slash ? ENOTDIR : EINVAL;
    if (!mode && request->operation != OP_RENAME && found->mount->kind == MOUNT_PROC)
        return ENOENT;
    if (!found->ends_in_dots)
        return 0;
    if (request->operation == OP_RMDIR && strchr(path, '.'))
        return strrchr(path, '.') > path && strrchr(path, '.')[-1] == '.' ? ENOTEMPTY : EINVAL;
    if (request->operation == OP_RENAME && request->flags & RENAME_NOREPLACE)
        return EEXIST;
    return request->operation == OP_UNLINK ? EISDIR : 0;
}

int refusal_of_mounts(const struct spec *spec, const struct write_request *request,
                      const struct place *target, const struct place *source)
{
    const enum operation operation = request->operation;
    const bool has_source = operation == OP_LINK || operation == OP_RENAME;

    if (operation >= OP_MKDIR && operation <= OP_LINK && target->found->status.stx_mode)
        return EEXIST;
    const int problem = refusal_of_name(request, target->found);
    if (problem)
        return problem;
    if (operation == OP_LINK && !found_is_changeable(target->found))
        return EROFS;
    if (operation >= OP_RENAME && keeps_name(spec, target->found))
        return EBUSY;
    if (operation == OP_RENAME && keeps_name(spec, source->found))
        return EBUSY;
    if (has_source && source->found->mount != target->found->mount)
        return EXDEV;
    return target->tree.kind == TREE_OF_KERNEL ? EROFS : 0;
}

int places_find(const struct trees *trees, const struct lookup *lookup,
                const struct write_request *request, struct place *target, struct place *source)
{
    if (request->operation == OP_OPEN || request->operation == OP_TRUNCATE)
        return find_content(trees, lookup, request, target);
    if (request->operation == OP_LINK && find_linked_file(trees, lookup, request, source) < 0)
        return -1;
    if (request->operation == OP_RENAME && find_entry(trees, lookup, &request->source, source) < 0)
        return -1;
    if (find_entry(trees, lookup, &request->target, target) < 0)
        return -1;
    /* The kernel refuses to join two mounts before it asks Landlock. */
    bool has_source = request->operation == OP_LINK || request->operation == OP_RENAME;
    if (has_source &&
        (source->tree.mount != target->tree.mount || source->tree.kind != target->tree.kind))
        target->tree.kind = TREE_OF_KERNEL;
    return 0;
}
