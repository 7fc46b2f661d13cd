/*
 * A path that only the top layer has is removed from it. Frozen layers cannot change, and a deleted
 * folder shows nothing of the host's, so there the host's version is copied to the top.
 */
#include "box/restore.h"

#include "box/transfer.h"
#include "util/fd.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

static bool is_frozen(const struct entry *entry)
{
    return entry->covers_layer || (entry->layers.count && entry->layers.items[0] != 0);
}

bool restore_is_removal(const struct entry *entry)
{
    return !is_frozen(entry) && !entry->parent->hides_host;
}

/* Opens a folder in the top layer, first making it there with no change to what is in it. */
static int open_on_top(const struct entry *folder)
{
    int top = folder->root->layers.items[0];
    OWNED_FD fd = open_no_links(top, folder->inner, O_RDONLY | O_DIRECTORY, 0);
    bool is_deleted = !S_ISDIR(folder->staged.st_mode);

    if (fd >= 0 || !folder->parent)
        return fd_take(&fd);
    OWNED_FD parent = open_on_top(folder->parent);
    if (parent < 0 || tree_remove(parent, folder->name) < 0 ||
        transfer_copy(folder, is_deleted ? SIDE_HOST : SIDE_STAGED, parent, folder->name) < 0)
        return -1;
    fd = open_no_links(parent, folder->name, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0 || (is_deleted && fsetxattr(fd, "user.overlay.opaque", "y", 1, 0) < 0))
        return -1;
    return fd_take(&fd);
}

/* Half a copy would look like a step's edit. */
static int copy_from_host(const struct entry *entry, int parent)
{
    if (tree_remove(parent, ENTRY_DRAFT) == 0 &&
        transfer_copy(entry, SIDE_HOST, parent, ENTRY_DRAFT) == 0 &&
        (!S_ISDIR(entry->staged.st_mode) || tree_remove(parent, entry->name) == 0) &&
        renameat(parent, ENTRY_DRAFT, parent, entry->name) == 0)
        return 1;
    int problem = errno;
    unlinkat(parent, ENTRY_DRAFT, 0);
    errno = problem;
    return -1;
}

int restore_whiteout(const struct entry *entry)
{
    OWNED_FD folder = open_on_top(entry->parent);

    return folder < 0 ? -1 : mknodat(folder, entry->name, S_IFCHR, 0);
}

int restore_mode(const struct entry *entry)
{
    OWNED_FD folder = open_on_top(entry);

    return folder < 0 ? -1 : fchmod(folder, entry->host.st_mode & 07777);
}

int restore_entry(const struct entry *entry)
{
    mode_t mode = restore_is_removal(entry) ? 0 : entry->host.st_mode;
    OWNED_FD folder = open_on_top(S_ISDIR(mode) ? entry : entry->parent);

    if (folder < 0)
        return -1;
    if (S_ISDIR(mode))
        return fchmod(folder, mode & 07777);
    if (S_ISREG(mode) || S_ISLNK(mode))
        return copy_from_host(entry, folder);
    if (tree_remove(folder, entry->name) < 0)
        return -1;
    return is_frozen(entry) && mknodat(folder, entry->name, S_IFCHR, 0) < 0 ? -1 : 1;
}
