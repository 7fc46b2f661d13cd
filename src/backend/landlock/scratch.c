#include "backend/landlock/scratch.h"

#include "backend/namespace/identity.h"
#include "plan/real_paths.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The link at or above `inside` that stands for the host's entry, as a path inside; or NULL. */
static const char *find_link(const struct spec *spec, const struct mount *mount, const char *inside)
{
    for (size_t length = strlen(mount->path);; length += 1 + strcspn(inside + length + 1, "/")) {
        const char *path = arena_slice(inside, length);
        const char *text = link_read(AT_FDCWD, real_path(spec, mount, path));
        if (text)
            return strcmp(text, mount_source_of(mount, path)) == 0 ? path : NULL;
        if (errno != EINVAL || !inside[length])
            return NULL;
    }
}

const struct mount *scratch_find_mount(const struct spec *spec, const char *inside)
{
    const struct mount *mount = real_mount(spec, inside);

    if (mount->kind != MOUNT_SCRATCH || !find_link(spec, mount, inside))
        return mount;
    struct mount *hosts = arena_alloc(sizeof *hosts);
    *hosts = *mount;
    hosts->kind = MOUNT_READ;
    return hosts;
}

/* Such a folder is there to take new names beside a granted file. All else stays read-only. */
static bool is_around_copy(const struct spec *spec, const struct mount *mount)
{
    list_each (other, &spec->mounts)
        if (other->copy && other->parent == mount)
            return true;
    return false;
}

bool scratch_takes_writes(const struct spec *spec, const char *inside)
{
    const struct mount *mount = inside ? real_mount(spec, inside) : NULL;

    return mount && mount->kind == MOUNT_SCRATCH && !is_around_copy(spec, mount);
}

static int copy_folder(const char *host, mode_t mode, int folder, const char *name)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, host);
    OWNED_FD made = dir && mkdirat(folder, name, 0700) == 0 ? open_as_folder(folder, name) : -1;
    string_list names = {0};

    if (made < 0 || dir_names(dir, &names) < 0)
        return -1;
    list_each (entry, &names)
        if (symlinkat(path_join(host, *entry), made, *entry) < 0)
            return -1;
    return chmod(fd_path(made).text, (mode & ACCESSPERMS) | S_IRWXU);
}

static int copy_entry(const char *host, int folder, const char *name)
{
    OWNED_FD place = open_place(AT_FDCWD, host);
    struct stat status;
    int result;

    if (place < 0 || fstat(place, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode)) {
        result = copy_folder(host, status.st_mode, folder, name);
    } else if (S_ISLNK(status.st_mode)) {
        result = symlinkat(link_read(place, "") ?: "", folder, name);
    } else if (S_ISREG(status.st_mode)) {
        OWNED_FD from = open(fd_path(place).text, READ_FLAGS | O_CLOEXEC);
        OWNED_FD to = from < 0 ? -1 : open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0);
        if (to < 0 || fd_copy_sparse(from, to, status.st_size) < 0)
            return -1;
        result = fchmod(to, status.st_mode & ACCESSPERMS);
    } else {
        result = mknodat(folder, name, status.st_mode & (S_IFMT | ACCESSPERMS), 0);
    }
    const struct timespec times[] = {status.st_atim, status.st_mtim};
    return result < 0 ? -1 : utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

static int replace_link(const struct spec *spec, const struct mount *mount, const char *inside)
{
    const char *real = real_path(spec, mount, inside), *name = path_name(real);
    const char *host = mount_source_of(mount, inside);
    const char *draft = arena_format(".sbx-%s", random_digits(16));
    OWNED_FD folder = open_as_folder(AT_FDCWD, path_parent(real));

    if (folder < 0)
        return -1;
    int result = copy_entry(host, folder, draft);
    if (result < 0 && errno == ENOENT) /* the host has removed it */
        result = unlinkat(folder, name, 0);
    /* Another step of the box may have been quicker. */
    else if (result == 0 && strcmp(link_read(folder, name) ?: "", host) == 0)
        result = renameat2(folder, draft, folder, name, RENAME_EXCHANGE);
    const int problem = errno;
    tree_remove(folder, draft);
    errno = problem;
    return result;
}

static int copy_up(const struct spec *spec, const char *inside, bool is_deep)
{
    const struct mount *mount = real_mount(spec, inside);
    const char *done = "";
    string_list names = {0};

    for (const char *link; (link = find_link(spec, mount, inside)) && strcmp(link, done) != 0;) {
        if (replace_link(spec, mount, link) < 0)
            return -1;
        done = link;
    }
    if (is_deep) {
        OWNED_DIR dir = dir_open_no_links(AT_FDCWD, real_path(spec, mount, inside));
        if (dir && dir_names(dir, &names) < 0)
            return -1;
    }
    list_each (name, &names) {
        ARENA_SCOPE;
        if (copy_up(spec, path_join(inside, *name), true) < 0)
            return -1;
    }
    return *done != '\0';
}

int scratch_copy_up(const struct spec *spec, const char *inside, bool is_deep)
{
    if (!scratch_takes_writes(spec, inside))
        return 0;
    if (identity_act_as_step(spec) < 0)
        return -1;
    const int result = copy_up(spec, inside, is_deep && !real_mount_is_beneath(spec, inside));
    identity_act_as_self();
    return result;
}

int scratch_make(const struct spec *spec, const struct mount *mount)
{
    if (symlink(mount->source, real_path(spec, mount, mount->path)) < 0)
        return -1;
    return is_around_copy(spec, mount) ? replace_link(spec, mount, mount->path) : 0;
}
