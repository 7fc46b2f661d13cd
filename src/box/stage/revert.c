#include "box/stage/revert.h"

#include "box/apply/transfer.h"
#include "util/fd.h"
#include "util/tree.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/xattr.h>

static bool is_frozen(const struct entry *entry)
{
    return entry->covers_layer || (entry->layers.count && entry->layers.items[0] != 0);
}

bool revert_is_removal(const struct entry *entry)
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

/* By a rename, since half a copy would look like a step's edit. */
static int copy_from_host(const struct entry *entry, int parent)
{
    if (tree_remove(parent, ENTRY_TEMP_NAME) < 0)
        return -1;
    int result = transfer_copy(entry, SIDE_HOST, parent, ENTRY_TEMP_NAME);
    if (result == 0 && S_ISDIR(entry->staged.st_mode))
        result = tree_remove(parent, entry->name);
    if (result == 0 && renameat(parent, ENTRY_TEMP_NAME, parent, entry->name) == 0)
        return 1;
    return file_abandon(parent, ENTRY_TEMP_NAME);
}

int stage_whiteout(const struct entry *entry)
{
    OWNED_FD folder = open_on_top(entry->parent);

    return folder < 0 ? -1 : mknodat(folder, entry->name, S_IFCHR, 0);
}

int revert_mode(const struct entry *entry)
{
    OWNED_FD folder = open_on_top(entry);

    return folder < 0 ? -1 : fchmod(folder, entry->host.st_mode & 07777);
}

int revert_entry(const struct entry *entry)
{
    mode_t mode = revert_is_removal(entry) ? 0 : entry->host.st_mode;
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

static bool is_folder_of_objects(const struct entry *entry)
{
    const struct entry *git = entry->parent ? entry->parent->parent : NULL;

    return git && S_ISDIR(entry->host.st_mode) && strcmp(entry->parent->name, "objects") == 0 &&
           fnmatch("[0-9a-f][0-9a-f]", entry->name, 0) == 0 && entry_is_in_dot_git(entry) &&
           !entry->parent->hides_host && entry_has_on_host(git, "HEAD") &&
           entry_has_on_host(git, "refs");
}

static entry_list missing_objects(const struct entry *folder)
{
    entry_list children;
    struct error ignored;

    entry_children(folder, true, &children, &ignored);
    list_keep(child, &children, !(*child)->staged.st_mode && S_ISREG((*child)->host.st_mode));
    return children;
}

bool objects_are_covered(const struct entry *entry, const struct merge_base *base)
{
    bool is_newer = file_time_is_after(entry->host.st_ctim, base->since);

    /* Git touches an object that it has already, where it would have written it. */
    if (S_ISREG(entry->host.st_mode))
        return !entry->staged.st_mode && is_newer && is_folder_of_objects(entry->parent);
    if (!entry->hides_host || !is_folder_of_objects(entry))
        return false;
    if (entry->staged.st_mode && !S_ISDIR(entry->staged.st_mode))
        return false;
    return revert_is_removal(entry) || (is_newer && missing_objects(entry).count);
}

void objects_uncover(struct stage_state *stage, const struct entry *entry)
{
    if (revert_is_removal(entry) && S_ISDIR(entry->staged.st_mode)) {
        OWNED_FD fd = entry_open(entry, SIDE_STAGED, O_RDONLY);
        fremovexattr(fd, "user.overlay.opaque");
    } else if (revert_is_removal(entry)) {
        revert_entry(entry);
    } else {
        entry_list missing = {0};
        if (S_ISDIR(entry->host.st_mode))
            missing = missing_objects(entry);
        else
            list_push(&missing, (struct entry *)entry);
        list_each (object, &missing)
            if (revert_entry(*object) >= 0)
                stage_reset_base(stage, *object, SIDE_HOST);
    }
}
