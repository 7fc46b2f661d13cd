/*
 * Shows a step its private files, each by a mount over the host's file. A mount needs something to
 * cover, so where the host has nothing it gets a placeholder: a socket with the mode 0. No tool can
 * read that, and git passes over it, whereas it would commit an empty file. A sandbox that cannot
 * mount has the placeholders too, so that folders list the names, and the broker does the rest.
 *
 * A journal lists what is mounted or written live: placeholders/1/NAME in the state folder, where 1
 * is the version. Each record is the host's path, the step's path and the private file's name if
 * any, each with a NUL. If sbx is killed, the cleanup helper reads it and tidies up.
 */
#include "broker/guarded/state.h"

#include "audit/log.h"
#include "backend/namespace/mount_api.h"
#include "guard/trust/held.h"
#include "util/cleanup.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool view_status(const struct tree_view *view, const char *path, struct stat *status)
{
    (void)view;
    if (lstat(path, status) < 0)
        return false;
    errno = ENOENT;
    return !S_ISSOCK(status->st_mode);
}

static int view_open(const struct tree_view *view, const char *path, int flags)
{
    (void)view;
    return tree_before_change.open(&tree_before_change, path, flags);
}

/* Another user's closed folder, such as a container's volume, holds nothing of a step's. */
static bool view_list(const struct tree_view *view, const char *folder, string_list *names)
{
    struct stat status;

    if (tree_before_change.list(view, folder, names))
        return true;
    return errno == EACCES && lstat(folder, &status) == 0 && status.st_uid != geteuid() &&
           access(folder, W_OK) < 0;
}

const struct tree_view host_view = {view_status, view_open, view_list, NULL};

struct stat host_status(const char *host_path)
{
    struct stat status;

    return view_status(&host_view, host_path, &status) ? status : (struct stat){0};
}

int host_open_parent(const char *host_path)
{
    return open_as_folder(AT_FDCWD, path_parent(host_path));
}

static void relock_folder(int folder, mode_t old_mode)
{
    if (folder >= 0 && (old_mode & S_IRWXU) != S_IRWXU)
        chmod(fd_path(folder).text, old_mode);
}

/* The step may have taken away the permissions of the folders since. */
static int unlock_folder(const char *folder, mode_t *old_mode)
{
    OWNED_FD fd = open_as_folder(AT_FDCWD, folder);
    struct stat status;

    if (fd < 0 && errno == EACCES && folder[1]) {
        OWNED_FD parent = unlock_folder(path_parent(folder), old_mode);
        fd = parent < 0 ? -1 : open_as_folder(parent, path_name(folder));
        relock_folder(parent, *old_mode);
    }
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    *old_mode = status.st_mode & 07777;
    if ((*old_mode & S_IRWXU) != S_IRWXU)
        chmod(fd_path(fd).text, *old_mode | S_IRWXU);
    return fd_take(&fd);
}

/* The kernel then detaches whatever is mounted on it, in every namespace. */
static bool remove_placeholder(const char *host_path)
{
    const char *name = path_name(host_path);
    mode_t mode = 0;
    OWNED_FD folder = unlock_folder(path_parent(host_path), &mode);
    struct stat status;

    bool is_removed = folder >= 0 && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                      status.st_mode == PLACEHOLDER_MODE && unlinkat(folder, name, 0) == 0;
    relock_folder(folder, mode);
    return is_removed;
}

struct mounting {
    int copies;
    const char *name, *path;
};

static int mount_inside(const void *context, int root)
{
    const struct mounting *mounting = context;
    OWNED_FD place = open_place(root, mounting->path + 1);
    OWNED_FD tree = place < 0 ? -1 : tree_copy(mounting->copies, mounting->name, WRITABLE);

    return tree < 0 ? -1 : tree_attach(tree, place, "");
}

bool is_private_mount(int copies, int folder, const char *name)
{
    OWNED_FD place = open_place(folder, name);
    struct statx status, tmpfs;
    struct statvfs mount;

    if (place < 0 || statx(place, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0)
        return false;
    if (!is_mount_point(&status) || S_ISDIR(status.stx_mode))
        return false;
    if (statx(copies, "", AT_EMPTY_PATH, 0, &tmpfs) < 0 || fstatvfs(place, &mount) < 0)
        return false;
    /* Masks and hidden files lie on the same file system, and are read-only. */
    return is_same_device(&status, &tmpfs) && !(mount.f_flag & ST_RDONLY);
}

bool is_fixed_mount(const struct guarded_writes *self, int folder, const char *name)
{
    struct statx status;

    return lookup_status(folder, name, &status) == 0 && is_mount_point(&status) &&
           !is_private_mount(self->copies, folder, name);
}

bool is_fixed_path(const struct guarded_writes *self, const char *path)
{
    if (self->spec->private_root)
        return !mount_writes_host(spec_find(self->spec, path));
    return is_fixed_mount(self, self->root, path + 1);
}

int guarded_writes_show(const struct guarded_writes *self, const char *host_path,
                        struct found *found)
{
    const struct private_file *file = self ? private_find(self, host_path) : NULL;

    /* Like a mount, it goes when the host replaces the name. */
    if (!file || !file->is_mounted || file->beneath.st_ino != found->status.stx_ino ||
        (file->beneath.st_mode ^ found->status.stx_mode) & S_IFMT)
        return 0;
    fd_close(&found->folder);
    memcpy(found->name, file->name, sizeof file->name);
    found->folder = fcntl(self->copies, F_DUPFD_CLOEXEC, 0);
    return lookup_status(found->folder, found->name, &found->status);
}

/* From the folder itself, so that no rename above it can turn this on another mount. */
static int unmount_inside(const void *context, int root)
{
    const struct mounting *mounting = context;
    const char *name = path_name(mounting->path);
    OWNED_FD folder = open_in_root(root, path_parent(mounting->path), O_PATH | O_DIRECTORY);

    if (folder < 0 || fchdir(folder) < 0)
        return -1;
    while (is_private_mount(mounting->copies, folder, name))
        if (tree_detach(name) < 0)
            return -1;
    return 0;
}

static void unmount(const struct guarded_writes *self, const char *host_path, const char *path)
{
    const struct mounting mounting = {self->copies, NULL, path};

    if (!remove_placeholder(host_path) && !self->spec->private_root &&
        is_private_mount(self->copies, self->root, path + 1))
        tree_work_inside(self->mount_namespace, unmount_inside, &mounting, self->root);
}

void private_unmount(const struct guarded_writes *self, struct private_file *file)
{
    if (file->is_mounted)
        unmount(self, file->host_path, file->path);
    file->is_mounted = false;
}

static const char *journal_folder(void)
{
    return path_join(folder_state(), "placeholders/1");
}

static const char *journal_path(const struct guarded_writes *self)
{
    return path_join(journal_folder(), self->journal_name);
}

/* Returns the three texts of each whole record, in turn. */
static string_list read_journal(int fd)
{
    BUFFER(bytes, MOST_LIST_BYTES);
    string_list texts = {0};

    buffer_read(&bytes, fd);
    buffer_each_field (text, &bytes)
        list_push(&texts, arena_string(text));
    texts.count -= texts.count % 3;
    return texts;
}

static void hold_unchecked(const struct guarded_writes *self, const char *host_path,
                           const char *name)
{
    const struct hold_request request = {host_path, self->workspace,
                                         "sbx was killed while the step wrote it", NULL};
    ORIGINAL(original);

    if (original_open(self->spec, &original, self->copies, name) == 0 &&
        unlinkat(self->copies, name, 0) == 0)
        held_keep_content(&request, &original.content);
}

/* In the cleanup helper, which shares the journal's lock. */
static void clean_after_kill(void *context)
{
    const struct guarded_writes *self = context;

    audit_forget_parent();
    lseek(self->journal, 0, SEEK_SET);
    string_list texts = read_journal(self->journal);
    /* From the last, since a file that was renamed belongs at its latest path. */
    for (size_t i = texts.count; i; i -= 3) {
        unmount(self, texts.items[i - 3], texts.items[i - 2]);
        if (texts.items[i - 1][0])
            hold_unchecked(self, texts.items[i - 3], texts.items[i - 1]);
        else
            host_hold_if_untrusted(self, texts.items[i - 3]);
    }
    if (texts.count)
        held_update_indexes(self->workspace);
    unlink(journal_path(self));
    audit_flush();
}

static int open_journal(struct guarded_writes *self)
{
    random_hex(self->journal_name, sizeof self->journal_name);
    if (folder_make(journal_folder()) < 0)
        return -1;
    OWNED_FD fd = open(journal_path(self), O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return -1;
    self->journal = fd_take(&fd);
    const struct cleanup_entry entry = {
        .run = clean_after_kill,
        .context = self,
        .fds = {self->journal, self->copies, self->root, self->mount_namespace},
        .goes_with_step = true};
    /* If this fails and sbx is killed, the next checked step tidies up. */
    cleanup_set(CLEANUP_PLACEHOLDERS, &entry);
    return 0;
}

/* With a full state disk the step must still work, and its own end tidies up. */
void placeholders_note(struct guarded_writes *self, const char *host_path, const char *path,
                       const char *name)
{
    BUFFER(record, MOST_LIST_BYTES);

    if (self->journal < 0 && open_journal(self) < 0)
        return;
    buffer_add_field(&record, host_path);
    buffer_add_field(&record, path);
    buffer_add_field(&record, name);
    fd_write_all(self->journal, record.data, record.length);
}

void private_mount(struct guarded_writes *self, struct private_file *file)
{
    const struct mounting mounting = {self->copies, file->name, file->path};
    OWNED_FD folder = file->is_mounted ? -1 : host_open_parent(file->host_path);

    if (folder < 0)
        return;
    placeholders_note(self, file->host_path, file->path, file->name);
    if (mknodat(folder, path_name(file->host_path), PLACEHOLDER_MODE, 0) < 0 && errno != EEXIST)
        return;
    file->is_mounted = true;
    if ((self->spec->private_root
             ? fstatat(folder, path_name(file->host_path), &file->beneath, AT_SYMLINK_NOFOLLOW)
             : tree_work_inside(self->mount_namespace, mount_inside, &mounting, self->root)) < 0)
        private_unmount(self, file);
}

static void recover(const struct guarded_writes *self, int folder, const char *name)
{
    OWNED_FD fd = open_to_read(folder, name);

    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return;
    string_list texts = read_journal(fd);
    bool is_done = texts.count;
    for (size_t i = 0; i < texts.count; i += 3) {
        if (texts.items[i + 2][0])
            remove_placeholder(texts.items[i]);
        else if (path_under_any(texts.items[i], &self->spec->writable))
            host_hold_if_untrusted(self, texts.items[i]);
        else
            is_done = false; /* a step in that workspace will judge it */
    }
    /* An empty one may be about to be locked. */
    if (is_done)
        unlinkat(folder, name, 0);
}

void placeholders_recover(const struct guarded_writes *self)
{
    OWNED_DIR dir = dir_open(journal_folder());

    dir_each (entry, dir)
        recover(self, dir->fd, entry->d_name);
}

void placeholders_end(struct guarded_writes *self)
{
    if (self->journal < 0)
        return;
    cleanup_withdraw(CLEANUP_PLACEHOLDERS);
    unlink(journal_path(self));
    /* Another step may have opened it to recover, and gets its lock next. */
    (void)!ftruncate(self->journal, 0);
    fd_close(&self->journal);
}
