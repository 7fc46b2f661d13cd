#include "backend/namespace/copies.h"

#include "backend/namespace/cover.h"
#include "plan/draft.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <string.h>
#include <unistd.h>

enum {
    MAX_BYTES = 16 << 20, /* past this a file is mounted as it is, and is only written in place */
};

static bool folder_can_take_names(const struct spec *spec, const struct mount *file)
{
    const struct mount *parent = file->parent;
    const char *folder = path_parent(file->path);

    if (!folder[1] || path_under(folder, "/dev"))
        return parent->kind == MOUNT_PRIVATE;
    if (parent->kind == MOUNT_READ)
        return cover_is_possible(spec, path_join(parent->source, path_under(folder, parent->path)));
    return parent->kind == MOUNT_PRIVATE || parent->kind == MOUNT_EMPTY;
}

static struct copy *read_copy(const struct spec *spec, const char *path)
{
    OWNED_FD file = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct copy *copy = arena_alloc(sizeof *copy);
    const struct stat *status = &copy->status;
    BUFFER(content, MAX_BYTES);

    /* The file sync must not write what the step's own user could not. */
    if (file < 0 || fstat(file, &copy->status) < 0 || !S_ISREG(status->st_mode) ||
        status->st_uid != spec->uid || !(status->st_mode & S_IWUSR) ||
        strict_access(path, W_OK) < 0 || path_under(path, "/sys") || status->st_size > MAX_BYTES ||
        buffer_read(&content, file) < 0)
        return NULL;
    copy->content =
        memcpy(arena_alloc(content.length + 1), buffer_string(&content), content.length);
    copy->status.st_size = (off_t)content.length;
    return copy;
}

void draft_copies(struct draft *draft)
{
    list_each (mount, &draft->spec->mounts)
        if (mount->kind == MOUNT_WRITE && !mount->stage && S_ISREG(mount->mode) &&
            folder_can_take_names(draft->spec, mount))
            mount->copy = read_copy(draft->spec, mount->source);
}

static bool is_first_in_folder(const struct spec *spec, const struct mount *file)
{
    for (const struct mount *other = spec->mounts.items; other < file; other++)
        if (other->copy && strcmp(path_parent(other->path), path_parent(file->path)) == 0)
            return false;
    return true;
}

const char *copies_cover_name(const struct spec *spec, const struct mount *mount)
{
    if (!mount->copy || mount->parent->kind == MOUNT_PRIVATE || mount->parent->kind == MOUNT_KEPT ||
        !is_first_in_folder(spec, mount))
        return NULL;
    const char *folder = path_parent(mount->path);
    return digest_hex(folder, strlen(folder));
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

int copies_place(const struct spec *spec, int root, int store, struct error *error)
{
    list_each (mount, &spec->mounts) {
        if (!mount->copy)
            continue;
        const char *cover = copies_cover_name(spec, mount);
        if ((cover && cover_lay(spec, root, path_parent(mount->path), store, cover, 0) < 0) ||
            write_copy(mount, root) < 0)
            return fail_errno(error, "cannot put %s in the sandbox", mount->path);
    }
    return 0;
}
