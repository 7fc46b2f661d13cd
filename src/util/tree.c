#include "util/tree.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/subids.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    QUICK_DEPTH = 12, /* each level takes a descriptor */
};

/* 1 if it is gone, 0 if it is a folder with something in it, or -1. */
static int remove_if_empty(int dir, const char *name)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT ||
        (errno == EISDIR && (unlinkat(dir, name, AT_REMOVEDIR) == 0 || errno == ENOENT)))
        return 1;
    return errno == ENOTEMPTY || errno == EEXIST ? 0 : -1;
}

static struct dir *open_up(int dir, const char *name)
{
    OWNED_FD place = open_as_folder(dir, name);

    if (place < 0)
        return NULL;
    chmod(fd_path(place).text, 0700);
    return dir_open_no_links(place, ".");
}

/* Moves the non-empty folders in `name` to the top, so that depth costs no stack or descriptors. */
static int flatten(int top, const char *name)
{
    OWNED_DIR dir = open_up(top, name);

    dir_each (entry, dir) {
        int gone = remove_if_empty(dir->fd, entry->d_name);
        OWNED_DIR full = gone ? NULL : open_up(dir->fd, entry->d_name);
        char new_name[32];
        /* Not counted from 1: an interrupted removal may have left many such names. */
        for (unsigned long number = entry->d_ino; full && !gone; number++) {
            snprintf(new_name, sizeof new_name, ".%lu", number);
            if (renameat(dir->fd, entry->d_name, top, new_name) == 0 || errno == ENOENT)
                gone = 1;
            else if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
                return -1;
        }
        if (gone <= 0 && errno != ENOENT)
            return -1;
    }
    return dir || errno == ENOENT ? 0 : -1;
}

/* Removes all of a usual tree in a quarter of the calls. What is deep or closed stays. */
static void empty_quickly(int parent, const char *name, int depth)
{
    OWNED_DIR dir = depth ? dir_open_no_links(parent, name) : NULL;

    dir_each (entry, dir) {
        const int flags = entry->d_type == DT_DIR ? AT_REMOVEDIR : 0;
        /* A mount point gives EBUSY, and so is not entered. */
        if (unlinkat(dir->fd, entry->d_name, flags) < 0 && errno == ENOTEMPTY) {
            empty_quickly(dir->fd, entry->d_name, depth - 1);
            unlinkat(dir->fd, entry->d_name, flags);
        }
    }
}

static int remove_all(int dir, const char *name)
{
    int gone = remove_if_empty(dir, name);

    if (gone)
        return gone < 0 ? -1 : 0;
    empty_quickly(dir, name, QUICK_DEPTH);
    while ((gone = remove_if_empty(dir, name)) == 0) {
        OWNED_DIR top = open_up(dir, name);
        if (!top)
            return errno == ENOENT ? 0 : -1;
        dir_each (entry, top) {
            int result = remove_if_empty(top->fd, entry->d_name);
            if (result < 0 || (result == 0 && flatten(top->fd, entry->d_name) < 0))
                return -1;
        }
    }
    return gone < 0 ? -1 : 0;
}

static bool may_hold_subordinate_ids(int dir, const char *name)
{
    const char *folder = name[0] == '/' ? "/" : link_read(AT_FDCWD, fd_path(dir).text);

    return folder && !subids_are_mapped() && subids_are_in_use() &&
           path_under(resolve_loosely(path_parent(path_join(folder, name))),
                      resolve_loosely(folder_state()));
}

int tree_remove(int dir, const char *name)
{
    if (remove_all(dir, name) == 0)
        return 0;
    const int problem = errno;
    if ((problem == EACCES || problem == EPERM) && may_hold_subordinate_ids(dir, name)) {
        const pid_t child = fork();
        if (child == 0)
            _exit(subids_enter_namespace() && remove_all(dir, name) == 0 ? 0 : 1);
        if (child > 0)
            TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
        return remove_all(dir, name);
    }
    errno = problem;
    return -1;
}
