#include "backend/landlock/stand_ins.h"

#include "backend/namespace/identity.h"
#include "backend/namespace/mount_points.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/tree.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

static const char *text_of(const struct mount *mount)
{
    return mount->kind == MOUNT_HIDDEN ? mount->view : mount->source;
}

/* A live box's mounts change, so the name tells all that a stand-in is made from. */
static char *place_of(const struct spec *spec, const char *path, mode_t mode, const char *text)
{
    const char *subject = arena_format("%o %zu %s%s", mode & S_IFMT, strlen(path), path, text);

    return arena_format("%s/" STAND_IN_PREFIX "%.32s", path_parent(spec->private_root),
                        digest_string(subject));
}

/* Git takes the file for unchanged if it has the size and time that the index records. */
static int shape(const struct mount *mount, const struct index_stat *recorded, char *path)
{
    const struct timespec times[] = {{recorded->modified, 0}, {recorded->modified, 0}};
    const mode_t access = mount->view ? 0644 : mount->is_decoy ? S_IRUSR : 0;
    char *link = NULL;

    if (S_ISLNK(recorded->mode))
        link = memset(arena_alloc(PATH_MAX), '?', recorded->size % PATH_MAX);
    if (S_ISDIR(mount->mode) && make_node(AT_FDCWD, path, recorded->mode | 0600, link) < 0)
        return -1;
    if (!link) {
        OWNED_FD file = chmod(path, 0600) < 0 ? -1 : open_no_links(AT_FDCWD, path, O_WRONLY, 0);
        if (file < 0 || fchmod(file, (recorded->mode & S_IXUSR) | access) < 0 ||
            (mount->view ? view_pad(file, mount->view, recorded->size)
                         : ftruncate(file, recorded->size)) < 0)
            return -1;
    }
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

static int make_file(const struct mount *mount, const char *path)
{
    const char *text =
        mount->is_decoy ? arena_format("token=%s\n", random_digits(40)) : text_of(mount);

    if (S_ISLNK(mount->mode) && mount->kind != MOUNT_HIDDEN)
        return symlink(text, path);
    OWNED_FD file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (file < 0 || (text && fd_write_all(file, text, mount->size ?: strlen(text)) < 0))
        return -1;
    if (mount->kind == MOUNT_TEXT)
        return fchmod(file, 0644 | (mount->mode & 0111));
    return fchmod(file, mount->is_decoy ? 0600 : text ? 0644 : 0);
}

static int make(const struct spec *spec, const struct mount *mount, char *path)
{
    const bool is_folder = S_ISDIR(mount->mode);
    bool has_entries = false;

    if ((is_folder ? mkdir(path, 0700) : make_file(mount, path)) < 0)
        return -1;
    /* One that fails only looks changed to git. It is hidden all the same. */
    list_each (recorded, &spec->index_stats) {
        const char *rest = path_under(recorded->path, mount->path);
        if (!rest || mount->kind != MOUNT_HIDDEN || spec_find(spec, recorded->path) != mount)
            continue;
        shape(mount, recorded, *rest ? path_join(path, rest) : path);
        has_entries = true;
    }
    list_each (child, &spec->mounts) {
        if (child->parent != mount)
            continue;
        char *way = path_parent(path_join(path, path_under(child->path, mount->path)));
        if (make_node(AT_FDCWD, way, S_IFDIR | 0755, NULL) < 0 && errno != EEXIST)
            return -1;
        has_entries = true;
    }
    return is_folder ? chmod(path, has_entries ? 0111 : 0) : 0;
}

/* Whole or not at all, since another step of the box may be looking. */
static int make_if_missing(const struct spec *spec, const struct mount *mount, const char *path)
{
    struct stat status;

    if (lstat(path, &status) == 0)
        return 0;
    char *draft = arena_format("%s.%s", path, random_digits(8));
    if (make(spec, mount, draft) == 0 &&
        renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
        return 0;
    const int problem = errno;
    tree_remove(AT_FDCWD, draft);
    errno = problem;
    return problem == EEXIST ? 0 : -1;
}

static char *place_of_default_mask(const struct spec *spec, const char *path)
{
    return place_of(spec, path, S_IFREG, " as the host has it now");
}

bool stand_in_is_program(const struct mount *mount)
{
    return mount->kind == MOUNT_TEXT && S_ISREG(mount->mode) && mount->mode & S_IXUSR &&
           path_under(mount->path, SANDBOX_OWN_FOLDER);
}

static const char *place_of_mount(const struct spec *spec, const struct mount *mount)
{
    BUFFER(subject, SIZE_MAX / 2);

    if (stand_in_is_program(mount))
        return path_join(spec->private_root, mount->path + 1);
    if (mount->is_default_mask && mount->view)
        return place_of_default_mask(spec, mount->path);
    buffer_format(&subject, " %d %s", mount->is_decoy, text_of(mount) ?: "");
    for (const struct mount *other = spec_first_from(spec, mount->path);
         other < spec->mounts.items + spec->mounts.count && path_under(other->path, mount->path);
         other++)
        buffer_format(&subject, " %s", other->path);
    return place_of(spec, mount->path, mount->mode, buffer_string(&subject));
}

const char *stand_in_path(const struct spec *spec, const struct mount *mount, const char *inside)
{
    const char *path = place_of_mount(spec, mount), *rest = path_under(inside, mount->path);
    struct stat status;
    AS_OWNER(spec);

    if (make_if_missing(spec, mount, path) < 0)
        return NULL;
    if (!*rest)
        return path;
    errno = ENOTDIR;
    if (!S_ISDIR(mount->mode) || lstat(path, &status) < 0)
        return NULL;
    errno = EACCES;
    return status.st_mode & S_IXUSR ? path_join(path, rest) : NULL;
}

/* Watches are numbered in the order of the mounts, as tripwires_check() expects. */
int stand_ins_arm(const struct spec *spec, int tripwires, struct error *error)
{
    list_each (mount, &spec->mounts) {
        if (!mount->is_decoy)
            continue;
        const char *path = stand_in_path(spec, mount, mount->path);
        if (!path || inotify_add_watch(tripwires, path, IN_OPEN | IN_DONT_FOLLOW) < 0)
            return fail_errno(error, "cannot watch the tripwire %s", mount->path);
    }
    return 0;
}

int stand_in_set_view(const struct spec *spec, const char *inside, const char *view)
{
    const char *path = place_of_default_mask(spec, inside);
    AS_OWNER(spec);
    OWNED_FD folder = open_as_folder(AT_FDCWD, path_parent(path));

    return file_put(folder, path_name(path), view, 0644);
}
