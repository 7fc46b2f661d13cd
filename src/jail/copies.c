#include "jail/copies.h"

#include "base/digest.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/look.h"
#include "base/path.h"
#include "jail/draft.h"
#include "jail/mount_api.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* Past these a file is mounted as it is, and can only be written in place. */
enum {
    MAX_BYTES = 16 << 20,
    MAX_NEIGHBOURS = 500,
};

static bool has_few_entries(const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    for (size_t count = 0; dir && count <= MAX_NEIGHBOURS; count++)
        if (!dir_next(dir))
            return true;
    return false;
}

static bool folder_can_take_names(const struct mount *file)
{
    const struct mount *parent = file->parent;
    const char *folder = path_parent(file->path);

    if (!folder[1] || path_under(folder, "/dev"))
        return parent->kind == MOUNT_PRIVATE;
    if (parent->kind == MOUNT_READ)
        return has_few_entries(path_join(parent->source, path_under(folder, parent->path)));
    return parent->kind == MOUNT_PRIVATE || parent->kind == MOUNT_EMPTY;
}

static struct copy *read_copy(const struct plan *plan, const char *path)
{
    OWNED_FD file = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct copy *copy = arena_alloc(sizeof *copy);
    const struct stat *status = &copy->status;
    BUFFER(content, MAX_BYTES);

    /* The courier must not write what the step's own user could not. */
    if (file < 0 || fstat(file, &copy->status) < 0 || !S_ISREG(status->st_mode) ||
        status->st_uid != plan->uid || !(status->st_mode & S_IWUSR) ||
        look_access(path, W_OK) < 0 || path_under(path, "/sys") || status->st_size > MAX_BYTES ||
        buffer_read(&content, file) < 0)
        return NULL;
    copy->content =
        memcpy(arena_alloc(content.length + 1), buffer_string(&content), content.length);
    copy->status.st_size = (off_t)content.length;
    return copy;
}

void draft_copies(struct draft *draft)
{
    list_each (mount, &draft->plan->mounts)
        if (mount->kind == MOUNT_WRITE && !mount->stage && S_ISREG(mount->mode) &&
            folder_can_take_names(mount))
            mount->copy = read_copy(draft->plan, mount->source);
}

/* Shows an entry of one folder in another, with its mounts and their attributes. */
static int carry_over(int from, int to, const char *name)
{
    struct stat status;
    char text[PATH_MAX] = "";

    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISLNK(status.st_mode))
        return readlinkat(from, name, text, sizeof text - 1) < 0 ? -1 : symlinkat(text, to, name);
    if ((S_ISDIR(status.st_mode) ? mkdirat(to, name, 0) : mknodat(to, name, S_IFREG, 0)) < 0)
        return -1;
    OWNED_FD tree = tree_copy(from, name, 0);
    return tree < 0 ? -1 : tree_attach(tree, to, name);
}

/* Covers a read-only folder with a private one, in which all that it held is still read-only. */
static int unseal(const struct plan *plan, const char *folder, int root, int store)
{
    const char *name = digest_hex(folder, strlen(folder));
    OWNED_DIR sealed = dir_open_no_links(root, folder + 1);

    OWNED_FD cover = sealed && mkdirat(store, name, 0755) == 0 ? tree_copy(store, name, 0) : -1;
    if (cover < 0 || tree_attach(cover, sealed->fd, "") < 0)
        return -1;
    for (const struct dirent *entry; (entry = dir_next(sealed));)
        if (!plan_find(plan, path_join(folder, entry->d_name))->copy &&
            carry_over(sealed->fd, cover, entry->d_name) < 0)
            return -1;
    return 0;
}

static bool is_first_in_folder(const struct plan *plan, const struct mount *file)
{
    for (const struct mount *other = plan->mounts.items; other < file; other++)
        if (other->copy && strcmp(path_parent(other->path), path_parent(file->path)) == 0)
            return false;
    return true;
}

static int write_copy(const struct mount *mount, int root)
{
    const struct stat *status = &mount->copy->status;
    OWNED_FD file = open_no_links(root, mount->path + 1, O_WRONLY | O_CREAT, 0600);

    if (file < 0 || fd_write_all(file, mount->copy->content, status->st_size) < 0 ||
        fchmod(file, status->st_mode & 0777) < 0)
        return -1;
    return futimens(file, (struct timespec[]){status->st_atim, status->st_mtim});
}

int copies_place(const struct plan *plan, int root, int store, struct error *error)
{
    list_each (mount, &plan->mounts) {
        if (!mount->copy)
            continue;
        bool sealed = mount->parent->kind != MOUNT_PRIVATE && mount->parent->kind != MOUNT_KEPT &&
                      is_first_in_folder(plan, mount);
        if ((sealed && unseal(plan, path_parent(mount->path), root, store) < 0) ||
            write_copy(mount, root) < 0)
            return fail_errno(error, "cannot put %s in the sandbox", mount->path);
    }
    return 0;
}
