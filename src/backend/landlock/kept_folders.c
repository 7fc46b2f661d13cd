#include "backend/landlock/kept_folders.h"

#include "backend/namespace/mount_points.h"
#include "plan/real_paths.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define COVERED "covered/1"
#define SUFFIX ".path"

/* From the box's folder, with a slash first. NULL if the mount is not directly in a kept one. */
static const char *stored_path(const char *box, const struct mount *mount)
{
    const struct mount *parent = mount->parent;

    if (!parent || parent->kind != MOUNT_PERSISTENT)
        return NULL;
    return path_join(parent->source + strlen(box), path_under(mount->path, parent->path));
}

static int make(int root, const char *stored, struct mount mount)
{
    mount.path = stored;
    mount.parent = &(struct mount){.path = "/"};
    return persistent_make(root, &mount, mount.mode);
}

/* It is made or opened up, whatever a step has done to it. */
static int open_folder_of(int root, const char *stored)
{
    const char *folder = path_parent(stored);

    return make(root, folder, (struct mount){.mode = S_IFDIR}) < 0
               ? -1
               : open_as_folder(root, folder + 1);
}

static const char *aside_of(const char *stored)
{
    return arena_format(COVERED "/%.32s", digest_string(stored));
}

/* A folder can change its parent only if it is writable. */
static int move(int from, const char *name, int to, const char *new_name)
{
    struct stat status;

    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISDIR(status.st_mode) && !(status.st_mode & S_IWUSR)) {
        OWNED_FD folder = open_as_folder(from, name);
        chmod(fd_path(folder).text, (status.st_mode & 07777) | S_IWUSR);
    }
    return renameat2(from, name, to, new_name, RENAME_NOREPLACE);
}

/* The record comes first, in case sbx is killed. */
static int cover(int root, const char *stored, const char *target)
{
    OWNED_FD folder = open_folder_of(root, stored);
    const char *name = path_name(stored), *aside = aside_of(stored);

    if (folder < 0 || symlinkat(stored, root, arena_format("%s" SUFFIX, aside)) < 0 ||
        move(folder, name, root, aside) < 0)
        return -1;
    return symlinkat(target, folder, name);
}

static int uncover(int root, const char *stored)
{
    OWNED_FD folder = open_folder_of(root, stored);
    const char *name = path_name(stored), *aside = aside_of(stored);

    if (folder < 0)
        return -1;
    if (link_read(folder, name))
        unlinkat(folder, name, 0);
    if (move(root, aside, folder, name) < 0 &&
        (errno != EEXIST || move(root, aside, folder,
                                 arena_format("%.200s.sbx-moved-%s", name, random_digits(8))) < 0))
        return -1;
    return unlinkat(root, arena_format("%s" SUFFIX, aside), 0) < 0 && errno != ENOENT ? -1 : 0;
}

static int place(const struct spec *spec, int root, const char *stored, const struct mount *mount)
{
    const char *real = mount->kind == MOUNT_SEED ? NULL : real_path(spec, mount, mount->path);

    return real ? cover(root, stored, real) : make(root, stored, *mount);
}

int kept_folders_add(const char *box, const struct spec *spec, const struct mount *mount,
                     struct error *error)
{
    const char *stored = stored_path(box, mount);

    if (!stored || mount->copy)
        return 0;
    OWNED_FD root = open_as_folder(AT_FDCWD, box);
    if (root < 0 || folder_make(path_join(box, COVERED)) < 0 ||
        place(spec, root, stored, mount) < 0)
        return fail_errno(error, "cannot make %s in the box", mount->path);
    return 0;
}

int kept_folders_remove(const char *box, const struct mount *mount, struct error *error)
{
    const char *stored = stored_path(box, mount);
    OWNED_FD root = stored ? open_as_folder(AT_FDCWD, box) : -1;

    if (stored && (root < 0 || uncover(root, stored) < 0))
        return fail_errno(error, "cannot take %s out of the box", mount->path);
    return 0;
}

/* private_root_make() then writes it. What a step has left under that name is moved aside. */
static int make_way_for_copy(const char *box, const struct mount *mount)
{
    OWNED_FD root = open_as_folder(AT_FDCWD, box);

    return make(root, stored_path(box, mount), *mount);
}

int kept_folders_prepare(const char *box, const struct spec *spec, struct error *error)
{
    list_each (mount, &spec->mounts) {
        OWNED_FD kept =
            mount->kind == MOUNT_PERSISTENT ? open_as_folder(AT_FDCWD, mount->source) : -1;
        if (kept >= 0 && (chmod(fd_path(kept).text, (mount->mode & 07777) | S_IRWXU) < 0 ||
                          persistent_reset(spec, mount, kept) < 0))
            return fail_errno(error, "cannot open up %s in the box", mount->path);
        if (kept_folders_add(box, spec, mount, error) < 0)
            return -1;
        if (mount->copy && mount->parent->kind == MOUNT_PERSISTENT &&
            make_way_for_copy(box, mount) < 0)
            return fail_errno(error, "cannot make %s in the box", mount->path);
    }
    return 0;
}

int kept_folders_restore(const char *box, struct error *error)
{
    OWNED_DIR records = dir_open_no_links(AT_FDCWD, path_join(box, COVERED));
    OWNED_FD root = records ? open_as_folder(AT_FDCWD, box) : -1;
    string_list paths = {0};

    if (!records)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s/" COVERED, box);
    dir_each (entry, records) {
        const char *stored =
            strstr(entry->d_name, SUFFIX) ? link_read(records->fd, entry->d_name) : NULL;
        if (stored && stored[0] == '/')
            list_push(&paths, stored);
    }
    list_each (stored, &paths)
        if (uncover(root, *stored) < 0)
            return fail_errno(error, "cannot bring back %s%s", box, *stored);
    return 0;
}
