#include "box/apply.h"

#include "box/changes.h"
#include "box/live.h"
#include "box/only_copy.h"
#include "box/ref_changes.h"
#include "box/reserve.h"
#include "box/restore.h"
#include "box/tidy.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

static int check_folders(const struct changes *changes, const string_list *paths,
                         struct error *error)
{
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        if (!entry->staged.st_mode || S_ISDIR(entry->staged.st_mode) || change->is_chosen)
            continue;
        list_each (path, paths)
            if (path_under(*path, entry->path))
                return fail(error, "%s is no longer a folder in the box (discard all of it)",
                            changes_shown(changes, entry->path));
    }
    return 0;
}

static int stop(const struct box *box, struct error *error)
{
    bool was_live = box_is_live(box);

    if (box_stop(box, error) < 0)
        return -1;
    if (was_live)
        say("stopped the processes of box %s, since they use its files", box->name);
    return 0;
}

static int restore_tree(struct touched *touched, const struct entry *entry, struct error *error)
{
    entry_list children = {0};
    int restored = restore_entry(entry);

    if (restored < 0)
        return fail_errno(error, "cannot discard %s", entry->path);
    touched_agree(touched, entry, SIDE_HOST);
    if (!restored && entry_children(entry, true, &children, error) < 0)
        return -1;
    list_each (child, &children)
        if (restore_tree(touched, *child, error) < 0)
            return -1;
    return 0;
}

static int discard_paths(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);

    if (changes_find(box, &changes, error) < 0 || changes_choose(&changes, paths, error) < 0 ||
        check_folders(&changes, paths, error) < 0)
        return -1;
    /* The packs that took the place of these objects are among the changes. */
    list_each (entry, &changes.spared)
        if (path_under_any((*entry)->path, paths) &&
            restore_tree(&changes.touched, *entry, error) < 0)
            return -1;
    for (size_t at = 0; at < changes.files.count; at++) {
        const struct change *change = &changes.files.items[at];
        if (!path_under_any(change->entry->path, paths))
            continue;
        int restored = restore_entry(change->entry);
        if (restored < 0)
            return fail_errno(error, "cannot discard %s", change->entry->path);
        touched_agree(&changes.touched, change->entry, SIDE_HOST);
        while (restored && at + 1 < change->end)
            touched_agree(&changes.touched, changes.files.items[++at].entry, SIDE_HOST);
    }
    if (ref_changes_discard(&changes, error) < 0)
        return -1;
    list_each (setting, &changes.settings)
        if (setting->is_chosen && layers_drop_config(box, setting->config.folder, error) < 0)
            return -1;
    return touched_save(&changes.touched, error) < 0 ? -1 : box_tidy_later(box, error);
}

int box_discard(struct box *box, const string_list *paths, bool force, struct error *error)
{
    OWNED_FD turn = box_await_host(box, error);

    if (turn < 0 || (!force && only_copy_check(box, paths, error) < 0) || stop(box, error) < 0)
        return -1;
    reserve_spend();
    entry_ignore_modes();
    box_tidy_host(box);
    int result = paths->count ? discard_paths(box, paths, error) : layers_drop_files(box, error);
    if (result == 0)
        box_tidy_stage(box);
    reserve_fill();
    return result;
}
