/*
 * A breadth-first walk that holds one folder open at a time, so that no depth costs descriptors.
 * Its memory grows with the number of files, but by less than the tmpfs needs for them.
 */
#include "guard/leftovers.h"

#include "util/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    EMPTY_TMPFS_FOLDER_SIZE = 40, /* tmpfs counts 20 for each entry, "." and ".." among them */
};

typedef LIST(struct leftover *) folder_queue;

int file_examine(int dir, const char *name, struct statx *status)
{
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS | STATX_BTIME,
              status) < 0)
        return -1;
    if (!(status->stx_mask & STATX_BTIME))
        status->stx_btime = (struct statx_timestamp){0};
    return 0;
}

static const char *path_from(const char *top, const struct leftover *file, char path[PATH_MAX])
{
    size_t top_length = strcmp(top, "/") == 0 && file->parent ? 0 : strlen(top);
    size_t length = top_length;

    for (const struct leftover *part = file; part->parent; part = part->parent)
        length += 1 + strlen(part->name);
    if (length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    path[length] = '\0';
    for (const struct leftover *part = file; part->parent; part = part->parent) {
        length -= strlen(part->name);
        memcpy(path + length, part->name, strlen(part->name));
        path[--length] = '/';
    }
    return memcpy(path, top, top_length);
}

const char *leftover_stored_path(const struct leftover *file, char path[PATH_MAX])
{
    return path_from(file->folder->stored, file, path);
}

const char *leftover_path(const struct leftover *file, char path[PATH_MAX])
{
    return path_from(file->folder->path, file, path);
}

static int make_readable(int dir, const char *name, mode_t mode)
{
    mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;

    if ((mode & needed) == needed ||
        faccessat(dir, name, S_ISDIR(mode) ? R_OK | X_OK : R_OK, AT_EACCESS) == 0)
        return 0;
    return fchmodat(dir, name, (mode & 0777) | needed, 0);
}

static struct leftover *describe(const struct leftovers *self, const struct statx *status)
{
    struct leftover *file = arena_alloc(sizeof *file);

    file->inode = status->stx_ino;
    file->mode = status->stx_mode;
    file->size = S_ISDIR(file->mode) ? 0 : status->stx_size;
    file->bytes = status->stx_blocks * 512 < file->size ? status->stx_blocks * 512 : file->size;
    file->born = nanoseconds(status->stx_btime) ?: self->began;
    file->modified = nanoseconds(status->stx_mtime);
    file->changed = nanoseconds(status->stx_ctime);
    file->has_hard_links = status->stx_nlink > 1;
    return file;
}

/* A mount point or a settings file, as sbx made it. */
static bool is_untouched(const struct leftovers *self, const struct leftover *file)
{
    return file->inode < self->first_inode && file->changed <= self->began &&
           (file->modified >= file->born || !file->size);
}

/* Overlayfs copies a file up before any change, and a file that is granted by itself is a copy. */
static bool is_copy_of_host(const struct leftover *file)
{
    char path[PATH_MAX];
    struct statx host;

    if (!file->folder->host || file->modified >= file->born ||
        !path_from(file->folder->host, file, path) || file_examine(AT_FDCWD, path, &host) < 0)
        return false;
    return nanoseconds(host.stx_mtime) == file->modified &&
           (S_ISDIR(file->mode) || host.stx_size == file->size);
}

static void add_file(struct leftovers *self, struct leftover *file)
{
    /* An empty folder has nothing to lose but its date. */
    if (!file->parent || (S_ISDIR(file->mode) && file->modified >= file->born))
        return;
    if (is_untouched(self, file) || is_copy_of_host(file))
        return;
    list_push(&self->files, file);
    self->bytes += file->bytes;
}

/* `name` is from `dir`. `parent` is NULL for the private folder itself. */
static void visit(struct leftovers *self, folder_queue *queue, const struct private_folder *folder,
                  struct leftover *parent, int dir, const char *name)
{
    struct statx status;

    if (file_examine(dir, name, &status) < 0) {
        self->problem = errno == ENOENT ? self->problem : errno;
        return;
    }
    mode_t mode = status.stx_mode;
    if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode))
        return;

    struct leftover *file = describe(self, &status);
    file->folder = folder;
    file->parent = parent;
    file->name = arena_string(name);
    /* A dot name further down, such as a project's .git, belongs to what is around it. */
    bool is_top_dot_name = parent && !parent->parent && name[0] == '.';
    file->is_hidden = is_top_dot_name || (parent ? parent->is_hidden : folder->is_layer);
    bool is_known_empty = self->first_inode && status.stx_size == EMPTY_TMPFS_FOLDER_SIZE;
    bool must_enter = S_ISDIR(mode) && !is_known_empty;
    if ((must_enter || (S_ISREG(mode) && file->size)) && make_readable(dir, name, mode) < 0)
        self->problem = errno;
    else if (must_enter)
        list_push(queue, file);
    else
        add_file(self, file);
}

static void read_folder(struct leftovers *self, folder_queue *queue, struct leftover *folder)
{
    char path[PATH_MAX];
    OWNED_DIR dir = leftover_stored_path(folder, path) ? dir_open_no_links(self->base, path) : NULL;
    bool is_empty = true;

    if (!dir) {
        self->problem = errno;
        return;
    }
    for (const struct dirent *entry; (entry = dir_next(dir)); is_empty = false)
        visit(self, queue, folder->folder, folder, dir->fd, entry->d_name);
    if (is_empty)
        add_file(self, folder);
}

void leftovers_list(struct leftovers *self, const private_folder_list *folders)
{
    folder_queue queue = {0};

    list_each (folder, folders)
        visit(self, &queue, folder, NULL, self->base, folder->stored);
    for (size_t i = 0; i < queue.count; i++)
        read_folder(self, &queue, queue.items[i]);
}
