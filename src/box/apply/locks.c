#include "box/apply/locks.h"

#include "box/apply/transfer.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Enough for an editor's `git status`. */
enum {
    PAUSE_US = 10000,
    MOST_PAUSES = 100,
};

static bool has_lock(const struct change *change)
{
    static const char *const names[] = {
        "index",           "HEAD",    "packed-refs", "reftable/tables.list", "config",
        "config.worktree", "shallow",
    };
    const struct git_context *git = change->context->dot_git;

    if (!git || !git->was_git || !S_ISDIR(git->folder->staged.st_mode) ||
        change_is_of_folders(change))
        return false;
    const char *rest = path_under(change->entry->path, git->folder->path);
    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(rest, names[i]) == 0)
            return true;
    return path_under(rest, "refs");
}

int locks_take_path(const struct deputy *deputy, const char *path, struct error *error)
{
    for (int pauses = 0; deputy_lock(deputy, path) < 0; pauses++) {
        /* Nor could git make it. */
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

int locks_take(const struct deputy *deputy, const struct change *change, struct error *error)
{
    if (!has_lock(change))
        return 0;
    if (locks_take_path(deputy, change->entry->path, error) < 0)
        return -1;
    return change->is_written ? 0 : transfer_check(change->entry, error);
}
