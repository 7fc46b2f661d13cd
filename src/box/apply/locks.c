#include "box/apply/locks.h"

#include "box/apply/transfer.h"
#include "box/repository/config.h"
#include "box/repository/ref_sides.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Enough for an editor's `git status`. */
    PAUSE_US = 10000,
    MOST_PAUSES = 100,
    LOCK_MODE = 0444, /* git's own locks are writable */
};

/*
 * A memfd that the cleanup helper shares. Each attempt to lock appends the lock's path before it is
 * made, and its status afterwards, which is zeroed if the attempt failed.
 */
static int lock_log = -1;

/* Of two boxes that are applied at once, the second must see what the first wrote. */
int box_lock_host(const struct box *box, struct error *error)
{
    int lock = folder_lock(path_parent(box->folder), LOCK_EX);

    return lock < 0 ? fail_errno(error, "cannot lock %s", path_parent(box->folder)) : lock;
}

void box_clean_host(struct box *box)
{
    struct merge_bases bases;
    struct error error;

    if (!box->staged || stage_load_bases(box, &bases, &error) < 0)
        return;
    bool was_applying = false;
    list_each (base, &bases.all) {
        if (!((*base)->flags & MERGE_BASE_APPLYING))
            continue;
        transfer_remove_temp((*base)->path);
        was_applying = true;
    }
    /* The temporary file of a ref lies in the git folder itself. */
    list_each (base, &bases.all)
        if (was_applying && ref_sides_is_storage(path_name((*base)->path)))
            transfer_remove_temp((*base)->path);
    settings_unlock(box);
}

static int try_lock(const char *lock)
{
    BUFFER(record, PACK_LIMIT);
    struct stat status = {0};

    pack_string(&record, lock);
    if (fd_write_all(lock_log, record.data, record.length) < 0)
        return -1;
    OWNED_FD fd = open_no_links(AT_FDCWD, lock, O_WRONLY | O_CREAT | O_EXCL, LOCK_MODE);
    int result = fd < 0 ? -1 : fstat(fd, &status);
    return fd_write_all(lock_log, &status, sizeof status) < 0 ? -1 : result;
}

void git_unlock_beneath(const char *folder)
{
    ARENA_SCOPE;
    BUFFER(log, SIZE_MAX / 2);

    lseek(lock_log, 0, SEEK_SET);
    buffer_read(&log, lock_log);
    struct unpack in = {.at = log.data, .left = log.length};
    for (const char *lock; (lock = unpack_string(&in));) {
        struct stat made, now;
        unpack_value(&in, made);
        if (!path_under(lock, folder))
            continue;
        OWNED_FD dir = open_as_folder(AT_FDCWD, path_parent(lock));
        if (fstatat(dir, path_name(lock), &now, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        /* It may be git's by now. If a kill cut the record short, only the mode can tell. */
        if (in.is_short ? !(now.st_mode & S_IWUSR) : file_is_unchanged(&now, &made))
            unlinkat(dir, path_name(lock), 0);
    }
}

static void unlock_all(void *unused)
{
    (void)unused;
    git_unlock_beneath("/");
}

int git_locks_begin(int host_lock, struct error *error)
{
    lock_log = memfd_create("git-locks", MFD_CLOEXEC);
    struct cleanup_entry entry = {.run = unlock_all, .fds = {lock_log, host_lock}};
    if (lock_log < 0 || cleanup_set(CLEANUP_GIT_LOCKS, &entry) < 0)
        return fail_errno(error, "cannot prepare to take git's locks");
    return 0;
}

void git_locks_end(void)
{
    git_unlock_beneath("/");
    cleanup_withdraw(CLEANUP_GIT_LOCKS);
    cleanup_reap();
    fd_close(&lock_log);
}

int git_lock(const char *path, struct error *error)
{
    for (int pauses = 0; try_lock(arena_format("%s.lock", path)) < 0; pauses++) {
        /* Git could not make the lock either. */
        if (errno == EACCES || errno == ENAMETOOLONG || errno == ENOENT)
            return 0;
        if (errno != EEXIST)
            return fail_errno(error, "cannot lock %s", path);
        if (pauses == MOST_PAUSES)
            return fail(error,
                        "git has locked %s (let it finish, or remove %s.lock if no git is running)",
                        path, path_name(path));
        usleep(PAUSE_US);
    }
    return 0;
}

static bool has_lock(const struct change *change)
{
    const struct git_context *git = change->context->dot_git;

    if (!git || !git->was_git || !S_ISDIR(git->folder->staged.st_mode) ||
        change_is_of_folders(change))
        return false;
    const char *rest = path_under(change->entry->path, git->folder->path);
    return word_is_among(rest, GIT_LOCKED_NAMES " reftable/tables.list") ||
           path_under(rest, "refs");
}

int git_lock_change(const struct change *change, struct error *error)
{
    if (!has_lock(change))
        return 0;
    if (git_lock(change->entry->path, error) < 0)
        return -1;
    return change->is_written ? 0 : transfer_check(change->entry, error);
}
