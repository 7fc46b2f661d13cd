/*
 * A step's move is staged as a new file and a deletion. Apply writes new files first, but it may be
 * told to leave one out, and two files that trade places cannot both be written first. The mark is
 * a flag of the base, so it goes once both sides agree on the path.
 */
#include "box/only_copy.h"

#include "util/path.h"
#include "util/sorted.h"

#include <string.h>

/* A move keeps a file's size and time, also where it has to copy. */
static bool was_moved_from(const struct entry *entry, const string_list *doomed)
{
    const char *key = file_base_size_and_time(&entry->staged);

    if (!entry->host.st_mode && entry_was_copied(entry))
        return true;
    return strcmp(key, file_base_size_and_time(&entry->host)) != 0 &&
           sorted_strings_have(doomed, key);
}

bool only_copy_mark(struct changes *changes)
{
    string_list doomed = {0};

    list_each (change, &changes->files)
        if (change_is_due(change) && S_ISREG(change->entry->host.st_mode))
            list_push(&doomed, file_base_size_and_time(&change->entry->host));
    if (!doomed.count)
        return false;
    strings_sort(&doomed);
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        if (S_ISREG(entry->staged.st_mode) && !change->is_written &&
            (change_is_due(change) || was_moved_from(entry, &doomed)))
            touched_file_base(&changes->touched, entry)->flags |= FILE_BASE_ONLY_COPY;
    }
    return true;
}

int only_copy_check(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);

    if (!touched_has_flags(box, FILE_BASE_ONLY_COPY))
        return 0;
    entry_ignore_modes();
    if (changes_find(box, &changes, error) < 0)
        return -1;
    list_each (change, &changes.files) {
        const struct entry *entry = change->entry;
        if (change->file_base && change->file_base->flags & FILE_BASE_ONLY_COPY &&
            S_ISREG(entry->staged.st_mode) && (!paths->count || path_under_any(entry->path, paths)))
            return fail(error,
                        "box %s is partly applied, and its %.300s may be the only copy of a file "
                        "that the host has given up (apply the rest, or add --force)",
                        box->name, changes_shown(&changes, entry->path));
    }
    return 0;
}
