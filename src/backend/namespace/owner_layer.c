#include "backend/namespace/owner_layer.h"

#include "image/image.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

const char *owner_layer_path(const struct spec *spec)
{
    return arena_format("%s/owners-%u-%u", path_parent(spec->image->path), spec->subids.first_uid,
                        spec->subids.first_gid);
}

/*
 * Opens a folder of the layer. An overlay shows the top one's mode and group, so those are the
 * image's, also beneath a setgid folder.
 */
static int open_folder(int root, int layer, const char *path)
{
    const int found = open_as_folder(layer, path[1] ? path + 1 : ".");
    struct stat status;

    if (found >= 0 || errno != ENOENT || !path[1])
        return found;
    OWNED_FD above = open_folder(root, layer, path_parent(path));
    OWNED_FD model = above < 0 ? -1 : open_as_folder(root, path + 1);
    if (model < 0 || fstat(model, &status) < 0 || mkdirat(above, path_name(path), 0700) < 0 ||
        fchownat(above, path_name(path), (uid_t)-1, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
        fchmodat(above, path_name(path), status.st_mode & 07777, 0) < 0)
        return -1;
    return open_as_folder(above, path_name(path));
}

static int copy_node(int from, int to, const char *name, const struct stat *status)
{
    if (S_ISDIR(status->st_mode))
        return mkdirat(to, name, 0700) < 0 && errno != EEXIST ? -1 : 0;
    if (S_ISLNK(status->st_mode)) {
        const char *text = link_read(from, name);
        return text ? symlinkat(text, to, name) : -1;
    }
    if (!S_ISREG(status->st_mode))
        return mkfifoat(to, name, 0600);
    OWNED_FD source = open_to_read(from, name);
    OWNED_FD copy = source < 0 ? -1 : open_no_links(to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return copy < 0 ? -1 : fd_copy_sparse(source, copy, status->st_size);
}

/* `copies` has the path of each copied file by its inode, so that many names cost one copy. */
static int add_file(const struct spec *spec, int root, int layer, const struct image_owner *owner,
                    json_t *copies, struct error *error)
{
    const struct subids *ids = &spec->subids;
    const char *path = path_clean(path_join("/", owner->path)), *name = path_name(path);
    struct stat status;

    /* No setuid bit has an effect in a step, so root's programs need no copy. */
    if (!path[1] || (!owner->uid && !owner->gid && !S_ISDIR(owner->mode)))
        return 0;
    if (owner->uid > ids->count || owner->gid > ids->count)
        return fail(error,
                    "the image gives %.200s to %u:%u, and separate users end at %u (leave out "
                    "--separate-users, or change the image)",
                    path, owner->uid, owner->gid, ids->count);
    OWNED_FD from = open_as_folder(root, arena_format(".%s", path_parent(path)));
    /* The store makes no device. */
    if (from < 0 || fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read the image's %.200s", path);
    OWNED_FD to = open_folder(root, layer, path_parent(path));
    const char *inode = arena_format("%ju", (uintmax_t)status.st_ino);
    const char *first = json_string_value(json_object_get(copies, inode));
    if (!first && S_ISREG(status.st_mode))
        json_object_set_new(copies, inode, json_string_nocheck(path + 1));
    if (to < 0 ||
        (first ? linkat(layer, first, to, name, 0) : copy_node(from, to, name, &status)) < 0 ||
        fchownat(to, name, owner->uid ? ids->first_uid + owner->uid - 1 : spec->uid,
                 owner->gid ? ids->first_gid + owner->gid - 1 : spec->gid,
                 AT_SYMLINK_NOFOLLOW) < 0 ||
        (!S_ISLNK(status.st_mode) &&
         fchmodat(to, name, owner->mode & (S_ISDIR(status.st_mode) ? 07777 : 0777), 0) < 0) ||
        utimensat(to, name, (struct timespec[]){status.st_atim, status.st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(error, "cannot give the image's %.200s to its owner", path);
    return 0;
}

/* In a child, since it enters a user namespace. */
static int make_layer(const struct spec *spec, struct error *error)
{
    const char *path = owner_layer_path(spec), *unfinished = arena_format("%s.new", path);
    OWNED_FD lock = open(arena_format("%s.lock", path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    image_owner_list owners = {0};
    struct image image;

    if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return fail_errno(error, "cannot make %s", path);
    if (access(path, F_OK) == 0)
        return 0;
    if (image_open(spec->image_id, &image, error) < 0 || image_owners(&image, &owners, error) < 0)
        return -1;
    if (geteuid() != 0 && !(subids_enter_namespace() && subids_are_mapped()))
        return fail(error,
                    "newuidmap cannot map your subordinate ids (it must be setuid, which "
                    "no_new_privs around sbx undoes, and you must be in your primary group)");
    if (tree_remove(AT_FDCWD, unfinished) < 0 || mkdir(unfinished, 0755) < 0)
        return fail_errno(error, "cannot make %s", path);
    OWNED_FD root = open_as_folder(AT_FDCWD, spec->image->path);
    OWNED_FD layer = open_to_read(AT_FDCWD, unfinished);
    json_auto_t *copies = json_object();
    list_each (owner, &owners) {
        ARENA_SCOPE;
        if (add_file(spec, root, layer, owner, copies, error) < 0)
            return -1;
    }
    if (syncfs(layer) < 0 || rename(unfinished, path) < 0)
        return fail_errno(error, "cannot make %s", path);
    return 0;
}

int owner_layer_prepare(const struct spec *spec, struct error *error)
{
    OWNED_FD channel = -1;

    if (subids_note_use() < 0)
        return fail_errno(error, "cannot write in sbx's state folder");
    if (access(owner_layer_path(spec), F_OK) == 0)
        return 0;
    const pid_t child = channel_fork(&channel);
    if (child == 0) {
        if (make_layer(spec, error) < 0)
            channel_send(channel, error, sizeof *error, NULL);
        _exit(0);
    }
    if (child < 0)
        return fail_errno(error, "cannot start a process");
    const bool has_failed = channel_receive(channel, error, sizeof *error, NULL) > 0;
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (has_failed)
        return -1;
    return access(owner_layer_path(spec), F_OK) < 0
               ? fail_errno(error, "cannot make %s", owner_layer_path(spec))
               : 0;
}
