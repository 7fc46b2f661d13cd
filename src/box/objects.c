/*
 * Packing removes the folders objects/XX, and the host goes on to put new objects in its own. Apply
 * never prunes objects, so such a deletion can simply be taken back. In a frozen layer it cannot,
 * and there the host's objects are copied to the top layer, once the host has changed the folder.
 */
#include "box/objects.h"

#include "box/restore.h"
#include "util/fd.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/xattr.h>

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
    entry_list children = {0}, missing = {0};
    struct error ignored;

    entry_children(folder, true, &children, &ignored);
    list_each (child, &children)
        if (!(*child)->staged.st_mode && S_ISREG((*child)->host.st_mode))
            list_push(&missing, *child);
    return missing;
}

bool objects_are_covered(const struct entry *entry, const struct file_base *file_base)
{
    bool is_newer = file_base_is_after(entry->host.st_ctim, file_base->since);

    /* Git touches an object that it has already, where it would have written it. */
    if (S_ISREG(entry->host.st_mode))
        return !entry->staged.st_mode && is_newer && is_folder_of_objects(entry->parent);
    if (!entry->hides_host || !is_folder_of_objects(entry))
        return false;
    if (entry->staged.st_mode && !S_ISDIR(entry->staged.st_mode))
        return false;
    return restore_is_removal(entry) || (is_newer && missing_objects(entry).count);
}

void objects_uncover(struct touched *touched, const struct entry *entry)
{
    if (restore_is_removal(entry) && S_ISDIR(entry->staged.st_mode)) {
        OWNED_FD fd = entry_open(entry, SIDE_STAGED, O_RDONLY);
        fremovexattr(fd, "user.overlay.opaque");
    } else if (restore_is_removal(entry)) {
        restore_entry(entry);
    } else {
        entry_list missing = {0};
        if (S_ISDIR(entry->host.st_mode))
            missing = missing_objects(entry);
        else
            list_push(&missing, (struct entry *)entry);
        list_each (object, &missing)
            if (restore_entry(*object) >= 0)
                touched_agree(touched, *object, SIDE_HOST);
    }
}
