#include "box/mounts.h"

#include "backend/landlock/kept_folders.h"
#include "backend/namespace/overlays.h"
#include "box/apply/discard.h"
#include "box/apply/guards.h"
#include "box/image/own_files.h"
#include "box/layers/layers.h"
#include "box/layers/snapshots.h"
#include "box/repository/config.h"
#include "image/image.h"
#include "image/reference.h"
#include "plan/image.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/tree.h"
#include "util/written.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

/* An id of the store, or the path of a `rootfs`. Leaves `image` NULL if there is none. */
static int read_image(const struct box *box, const char **image, struct error *error)
{
    BUFFER(text, PATH_MAX);
    int found = box_file_read(layers_metadata(box, "image"), &text, error);

    *image = found > 0 ? buffer_keep(&text) : NULL;
    return found < 0 ? -1 : 0;
}

int box_image_root(struct box *box, const char **root, struct error *error)
{
    struct image image;

    if (stack_reconcile(box, error) < 0 || read_image(box, root, error) < 0)
        return -1;
    if (!is_digest(*root))
        return 0;
    if (image_open(*root, &image, error) < 0)
        return fail_within(error, "the image of box %s: ", box->name);
    *root = image.root;
    image_close(&image);
    return 0;
}

bool box_has_separate_users(const struct box *box)
{
    return access(layers_metadata(box, "separate-users"), F_OK) == 0 || errno != ENOENT;
}

/* The owners of a box's files mean nothing under other ids, or with one user. */
static int record_users(struct box *box, const struct spec *spec, bool is_first,
                        struct error *error)
{
    const char *file = layers_metadata(box, "separate-users");
    const char *ids = arena_format("%u %u", spec->subids.first_uid, spec->subids.first_gid);
    BUFFER(text, 64);

    if (is_first && !spec->separate_users)
        return unlink(file) < 0 && errno != ENOENT ? fail_errno(error, "cannot remove %s", file)
                                                   : 0;
    if (is_first) {
        buffer_add_string(&text, ids);
        return box_file_write(file, &text, error);
    }
    const int found = box_file_read(file, &text, error);
    if (found < 0)
        return -1;
    if ((found > 0) != spec->separate_users)
        return fail(error, "box %s was made %s separate-users, and stays so (use another box)",
                    box->name, found ? "with" : "without");
    if (found && strcmp(buffer_string(&text), ids) != 0)
        return fail(error,
                    "the files of box %s belong to subordinate ids that begin at %s, and yours now "
                    "begin at %s (put /etc/subuid and /etc/subgid back, or use another box)",
                    box->name, buffer_string(&text), ids);
    return 0;
}

/* Records the image of a box that has none, and refuses any other than the one that it has. */
static int record_image(struct box *box, const struct spec *spec, struct error *error)
{
    const char *image = spec->image_id ?: spec->image->path;
    BUFFER(text, PATH_MAX);
    const char *before;

    if (read_image(box, &before, error) < 0)
        return -1;
    /* One image's changes over another would make a system that is neither. */
    if (before && strcmp(before, image) != 0)
        return fail(error, "box %s holds changes to the image %s (name that one, or another box)",
                    box->name, before);
    if (record_users(box, spec, !before, error) < 0)
        return -1;
    if (before)
        return 0;
    if (box_check_disk(box->folder, error) < 0)
        return -1;
    buffer_add_string(&text, image);
    return box_file_write(layers_metadata(box, "image"), &text, error);
}

static int recall_image(const char *name, const struct workspace *workspace, struct policy *policy,
                        struct error *error)
{
    struct box box;

    /* That back end refuses such a box in its own words. */
    if (!name || (policy->rootfs && !policy->image.reference) ||
        policy->isolation == ISOLATION_LANDLOCK)
        return 0;
    if (box_open(workspace->path, name, &box, error) < 0)
        return error->code == ENOENT ? 0 : -1;
    const struct origin origin = {.file = arena_format("the image of box %s", name)};
    const char *image = NULL;
    int result = stack_reconcile(&box, error) < 0 ? -1 : read_image(&box, &image, error);
    if (image && !policy->separate_users_origin.file && box_has_separate_users(&box)) {
        policy->separate_users = true;
        policy->separate_users_origin = origin;
        /* The default, a writable one, would be refused. */
        if (policy->workspace_origin.is_default)
            policy->workspace = WORKSPACE_NONE;
    }
    box_unlock(&box);
    if (!image || policy->rootfs)
        return result;
    policy->rootfs = image;
    policy->rootfs_origin = origin;
    policy->image.reference = is_digest(image) ? image : NULL;
    return result;
}

int box_recall_image(const char *name, const struct workspace *workspace, struct policy *policy,
                     struct error *error)
{
    if (recall_image(name, workspace, policy, error) < 0)
        return -1;
    /* That back end refuses the key, so nothing is fetched for it. */
    return policy->isolation == ISOLATION_LANDLOCK ? 0 : plan_open_image(policy, workspace, error);
}

enum {
    MOST_LIST_BYTES = 1 << 20,
    MOST_SAMPLED = 200,
    FUSE_MAGIC = 0x65735546, /* in the headers only from Linux 5.17 */
};

/* The kernel copies a file before it is changed, and cannot give the copy an unmapped owner. */
static int check_owner(const struct spec *spec, const char *path, struct error *error)
{
    struct stat status;

    if (spec->maps_everyone || lstat(path, &status) < 0 ||
        (status.st_uid == spec->uid && status.st_gid == spec->gid))
        return 0;
    if (status.st_uid != spec->uid)
        return fail(error,
                    "cannot stage %s: it belongs to user %u, and the kernel stages only your own "
                    "files (stage a clone of your own)",
                    path, status.st_uid);
    return fail(error,
                "cannot stage %s: it belongs to group %u, and the kernel stages only files of your "
                "current group, %u (run sbx under newgrp, or chgrp -R the folder)",
                path, status.st_gid, spec->gid);
}

/* A sample, since a walk would make the start depend on the size of the tree. */
static void warn_of_other_groups(const struct spec *spec, const char *folder)
{
    OWNED_DIR dir = spec->maps_everyone ? NULL : dir_open_no_links(AT_FDCWD, folder);
    const struct dirent *entry;
    struct stat status;

    for (size_t seen = 0; dir && seen < MOST_SAMPLED && (entry = dir_next(dir)); seen++) {
        if (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_uid == spec->uid && status.st_gid != spec->gid) {
            say("%s belongs to group %u, so a staged step cannot change it (chgrp -R %u it)",
                entry->d_name, status.st_gid, spec->gid);
            return;
        }
    }
}

int box_check_disk(const char *folder, struct error *error)
{
    struct statfs disk;

    if (statfs(folder, &disk) < 0)
        return fail_errno(error, "cannot stage anything in %s", folder);
    errno = EOPNOTSUPP;
    /* Without attributes the mount succeeds, and deleted folders come back. */
    if (disk.f_type != OVERLAYFS_SUPER_MAGIC && disk.f_type != NFS_SUPER_MAGIC &&
        disk.f_type != FUSE_MAGIC && disk.f_type != V9FS_MAGIC &&
        setxattr(folder, "user.sbx", "", 0, 0) == 0) {
        removexattr(folder, "user.sbx");
        return 0;
    }
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO)
        return fail_errno(error, "cannot stage anything in %s", folder);
    return fail(error,
                "cannot stage anything in %s, whose file system cannot hold an overlay (set "
                "XDG_STATE_HOME to a folder on a local disk; in a container, on a volume)",
                folder_state());
}

static int check_stages(const struct box *box, const struct spec *spec, struct error *error)
{
    list_each (stage, &spec->stages) {
        if (path_under(box->folder, stage->path))
            return fail(error,
                        "cannot stage %s, since the stage would lie inside it, in %s (set "
                        "XDG_STATE_HOME to a folder elsewhere)",
                        stage->path, folder_state());
        if (check_owner(spec, stage->path, error) < 0 ||
            check_owner(spec, path_join(stage->path, ".git"), error) < 0)
            return -1;
    }
    return 0;
}

static int make_step_folder(const struct spec *spec, const char *path, mode_t mode,
                            struct error *error)
{
    bool is_new = mkdir(path, 0700) == 0;

    if ((!is_new && errno != EEXIST) || (is_new && chmod(path, mode) < 0) ||
        (spec->maps_everyone && lchown(path, spec->uid, spec->gid) < 0))
        return fail_errno(error, "cannot make %s", path);
    return 0;
}

/* A volatile overlay leaves a mark in its work folder that stops the next mount. */
static int make_work(const struct box *box, struct stage *stage, const char *name,
                     struct error *error)
{
    stage->work = arena_format("%s/work/%s", box->folder, name);
    if (folder_make(stage->work) < 0 || tree_remove(AT_FDCWD, path_join(stage->work, "work")) < 0)
        return fail_errno(error, "cannot prepare %s", stage->work);
    return 0;
}

static int find_stages(struct box *box, stage_list *stages, struct error *error)
{
    staged_root_list roots;

    if (snapshots_flatten(box, STAGE_MOST_FROZEN, error) < 0 ||
        layers_roots(box, &roots, error) < 0)
        return -1;
    list_each (root, &roots) {
        const char *upper = root->layers.items[0];
        struct stat status;
        /* A step that closed the workspace itself would keep every later one from entering it. */
        if (lstat(upper, &status) == 0 && !(status.st_mode & S_IXUSR))
            chmod(upper, (status.st_mode & 07777) | S_IRWXU);
        list_push(stages, (struct stage){.path = root->path, .layers = root->layers});
    }
    return 0;
}

static int prepare_stages(struct box *box, struct spec *spec, struct error *error)
{
    staged_root_list roots;

    list_each (stage, &spec->stages)
        if (roots_add(box, stage->path, error) < 0)
            return -1;
    if (layers_roots(box, &roots, error) < 0)
        return -1;
    for (size_t i = 0; i < spec->stages.count && i < roots.count; i++) {
        struct stage *stage = &spec->stages.items[i];
        stage->layers = roots.items[i].layers;
        if (make_work(box, stage, arena_format("%zu", i), error) < 0)
            return -1;
        /* Apply may bring the step's links there. */
        written_record(stage->path);
    }
    if (make_step_folder(spec, path_join(stack_top(box), CONFIGS_EDITED), 0700, error) < 0)
        return -1;
    return guards_remember(box, spec, error) < 0 ? -1 : configs_prepare_mounts(box, spec, error);
}

/*
 * With a stage or an image it is an overlay from the first step, when it has no frozen layer yet.
 * Otherwise a step could write the marks that a later overlay would obey.
 */
static int prepare_home(struct box *box, struct spec *spec, struct mount *mount,
                        struct error *error)
{
    struct stage *stage = arena_alloc(sizeof *stage);

    if (layers_of(box, "home", &stage->layers, error) < 0 ||
        make_step_folder(spec, stage->layers.items[0], 0700, error) < 0)
        return -1;
    mount->source = stage->layers.items[0];
    if (!box->staged && !spec->image && access(layers_metadata(box, "image"), F_OK) < 0)
        return 0;
    spec->has_overlay = true;
    mount->source = stage->path = path_join(box->folder, "empty");
    mount->stage = stage;
    return make_step_folder(spec, stage->path, 0700, error) < 0
               ? -1
               : make_work(box, stage, "home", error);
}

static int prepare_kept(struct box *box, struct spec *spec, struct mount *mount,
                        struct error *error)
{
    if (strcmp(mount->path, spec->real_home) == 0)
        return prepare_home(box, spec, mount, error);
    if (strcmp(mount->path, SANDBOX_STAGED_GIT_COPIES) == 0) {
        mount->source = path_join(stack_top(box), CONFIGS_EDITED);
        return 0;
    }
    mount->source = path_join(box->folder, strcmp(mount->path, "/tmp") == 0 ? "tmp" : "var-tmp");
    return make_step_folder(spec, mount->source, mount->mode & 07777, error);
}

static int prepare_image(struct box *box, struct spec *spec, struct error *error)
{
    struct stage *image = spec->image;

    if (record_image(box, spec, error) < 0)
        return -1;
    if (own_files_record(box, spec, error) < 0)
        return -1;
    if (layers_of(box, "system", &image->layers, error) < 0 ||
        make_step_folder(spec, image->layers.items[0], 0755, error) < 0)
        return -1;
    if (chmod(image->layers.items[0], 0755) < 0)
        return fail_errno(error, "cannot open up %s", image->layers.items[0]);
    return make_work(box, image, "system", error);
}

int box_record_granted_files(const struct box *box, struct spec *spec, struct error *error)
{
    const char *file = layers_metadata(box, "granted-files");
    BUFFER(before, MOST_LIST_BYTES);
    BUFFER(now, MOST_LIST_BYTES);

    file_read(AT_FDCWD, file, &before);
    buffer_each_field (path, &before)
        list_push(&spec->stale_copies, arena_string(path));
    list_each (mount, &spec->mounts)
        if (mount->copy && mount->parent->kind == MOUNT_PERSISTENT)
            buffer_add_field(&now, mount->path);
    return before.length || now.length ? box_file_write(file, &now, error) : 0;
}

/* Without its overlays, a box would lack its files, and its steps would write to the host's. */
static int check_isolation(struct box *box, const struct policy *policy, struct error *error)
{
    const char *image = NULL;

    if (policy->isolation != ISOLATION_LANDLOCK || box_is_new(box))
        return 0;
    if (!box->staged && read_image(box, &image, error) < 0)
        return -1;
    if (!box->staged && !image)
        return 0;
    return fail(error,
                "box %s has %s, which takes a mount and so does not work with isolation = landlock "
                "(%s) (use --isolation namespace, or another box)",
                box->name, image ? "an image" : "a stage", origin_text(&policy->isolation_origin));
}

int box_prepare_mounts(struct box *box, const struct policy *policy,
                       const struct workspace *workspace, struct plan_inputs inputs,
                       struct spec *spec, struct error *error)
{
    bool must_save = box_is_new(box) || (!box->staged && policy->workspace == WORKSPACE_STAGE);
    stage_list staged = {0};
    const char *image = NULL;

    inputs.staged = &staged;
    if (check_isolation(box, policy, error) < 0 || kept_folders_restore(box->folder, error) < 0)
        return -1;
    box_prune_stage(box);
    box->staged |= policy->workspace == WORKSPACE_STAGE;
    if (!box_is_new(box) && find_stages(box, &staged, error) < 0)
        return -1;
    if (plan_build(policy, workspace, &inputs, spec, error) < 0 ||
        check_stages(box, spec, error) < 0)
        return -1;
    if (spec->private_root && spec->uid != spec->caller)
        return fail(error,
                    "with isolation = landlock, the workspace's owner cannot reach a box of root's "
                    "(run sbx as user %u, as by `docker run --user`)",
                    spec->uid);
    /* So that $HOME is the same path each time. The digest is short, as a socket's path must be. */
    if (spec->private_root)
        spec->private_root =
            arena_format("%s/b%.11s/%s", path_parent(path_parent(spec->private_root)),
                         digest_string(box->folder), path_name(spec->private_root));
    if (must_save && box->staged && box_check_disk(box->folder, error) < 0)
        return -1;
    if (stack_reconcile(box, error) < 0)
        return -1;
    if (!policy->rootfs && !box_is_new(box) && read_image(box, &image, error) < 0)
        return -1;
    /* Another step came first, after box_recall_image() had let go of the lock. */
    if (image)
        return fail(error, "box %s has just been given an image (try again)", box->name);
    if (box->staged && prepare_stages(box, spec, error) < 0)
        return -1;
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_PERSISTENT && prepare_kept(box, spec, mount, error) < 0)
            return -1;
    if (spec->image && prepare_image(box, spec, error) < 0)
        return -1;
    if (must_save && box->staged)
        warn_of_other_groups(spec, box->workspace);
    if (box_record_granted_files(box, spec, error) < 0)
        return -1;
    if (spec->private_root && kept_folders_prepare(box->folder, spec, error) < 0)
        return -1;
    const bool is_without = workspace->refused || policy->workspace == WORKSPACE_NONE;
    const char *mark =
        path_join(box->folder, is_without ? RAN_WITHOUT_WORKSPACE : RAN_WITH_WORKSPACE);
    if (mknod(mark, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        say_detail("cannot make %s", mark);
    return must_save ? box_save(box, error) : 0;
}
