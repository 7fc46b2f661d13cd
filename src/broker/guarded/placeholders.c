/*
 * Shows a step its private files, each by a mount over the host's file. A mount needs something to
 * cover, so where the host has nothing it gets a placeholder: a socket with the mode 0. No tool can
 * read that, and git passes over it, whereas it would commit an empty file.
 *
 * A journal lists what is mounted or written live: placeholders/1/NAME in the state folder, where 1
 * is the version. Each record is the host's path, the step's path and the private file's name if
 * any, each with a NUL. If sbx is killed, a second process gets the journal's lock, and tidies up.
 */
#include "broker/guarded/state.h"

#include "audit/log.h"
#include "backend/namespace/mount_api.h"
#include "guard/trust/held.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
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
    return open_no_links(AT_FDCWD, path_parent(host_path), O_PATH | O_DIRECTORY, 0);
}

static void relock_folder(int folder, mode_t old_mode)
{
    if (folder >= 0 && (old_mode & S_IRWXU) != S_IRWXU)
        chmod(fd_path(folder).text, old_mode);
}

/* The step may have taken away the permissions of the folders since. */
static int unlock_folder(const char *folder, mode_t *old_mode)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0);
    struct stat status;

    if (fd < 0 && errno == EACCES && folder[1]) {
        OWNED_FD parent = unlock_folder(path_parent(folder), old_mode);
        fd = parent < 0 ? -1 : open_no_links(parent, path_name(folder), O_PATH | O_DIRECTORY, 0);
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
    OWNED_FD place = open_no_links(root, mounting->path + 1, O_PATH | O_NOFOLLOW, 0);
    OWNED_FD tree = place < 0 ? -1 : tree_copy(mounting->copies, mounting->name, WRITABLE);

    return tree < 0 ? -1 : tree_attach(tree, place, "");
}

bool is_private_mount(int copies, int folder, const char *name)
{
    OWNED_FD place = open_no_links(folder, name, O_PATH | O_NOFOLLOW, 0);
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

    if (!remove_placeholder(host_path) && is_private_mount(self->copies, self->root, path + 1))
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

/* Returns the three texts of each whole record, in turn. */
static string_list read_journal(int fd)
{
    BUFFER(bytes, MOST_LIST_BYTES);
    string_list texts = {0};

    buffer_read(&bytes, fd);
    texts_each (text, &bytes)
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

/* Closes `ready` once it has closed the descriptors that it has no use for. */
static void clean_when_orphaned(const struct guarded_writes *self, const char *journal_path,
                                int ready)
{
    const int kept[] = {self->copies, self->root, self->mount_namespace, ready};
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "sbx-cleaner", 0, 0, 0);
    audit_open(audit_path() ? arena_string(audit_path()) : NULL, arena_string(audit_step()));
    if (fd_close_others(0, kept, COUNT(kept)) < 0)
        return;
    close(ready);
    /* A caller who reads stderr to its end must not wait for a box's background processes. */
    for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
        fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    OWNED_FD journal = open(journal_path, O_RDONLY | O_CLOEXEC);
    if (journal < 0 || flock(journal, LOCK_EX) < 0)
        return;
    string_list texts = read_journal(journal);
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
    unlink(journal_path);
    audit_flush();
}

static int open_journal(struct guarded_writes *self)
{
    random_hex(self->journal_name, sizeof self->journal_name);
    const char *path = path_join(journal_folder(), self->journal_name);

    if (folder_make(journal_folder()) < 0)
        return -1;
    OWNED_FD fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int ready[2];
    if (fd < 0 || flock(fd, LOCK_EX) < 0 || pipe2(ready, O_CLOEXEC) < 0)
        return -1;
    audit_flush();
    self->cleaner = fork();
    if (self->cleaner == 0) {
        clean_when_orphaned(self, path, ready[1]);
        _exit(0);
    }
    /* Until then it shares the file that the step is opening, which would seem to stay open. */
    close(ready[1]);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){ready[0], POLLIN, 0}, 1, -1));
    close(ready[0]);
    self->journal = fd_take(&fd);
    return 0;
}

/* With a full state disk the step must still work, and its own end tidies up. */
void placeholders_note(struct guarded_writes *self, const char *host_path, const char *path,
                       const char *name)
{
    BUFFER(record, MOST_LIST_BYTES);

    if (self->journal < 0 && open_journal(self) < 0)
        return;
    texts_add(&record, host_path);
    texts_add(&record, path);
    texts_add(&record, name);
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
    if (tree_work_inside(self->mount_namespace, mount_inside, &mounting, self->root) < 0)
        private_unmount(self, file);
}

static void recover(const struct guarded_writes *self, int folder, const char *name)
{
    OWNED_FD fd = open_no_links(folder, name, O_RDONLY | O_NONBLOCK, 0);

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

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        recover(self, dir->fd, entry->d_name);
}

void placeholders_end(struct guarded_writes *self)
{
    if (self->journal < 0)
        return;
    unlink(path_join(journal_folder(), self->journal_name));
    /* The lock is shared with any child that has kept the descriptor. */
    if (ftruncate(self->journal, 0) == 0 && flock(self->journal, LOCK_UN) == 0 && self->cleaner > 0)
        TEMP_FAILURE_RETRY(waitpid(self->cleaner, NULL, 0));
    fd_close(&self->journal);
}
