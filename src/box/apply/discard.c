#include "box/apply/discard.h"

#include "box/apply/locks.h"
#include "box/live.h"
#include "box/repository/config.h"
#include "box/repository/ref_changes.h"
#include "box/reserve.h"
#include "box/stage/revert.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"

#include <unistd.h>

/* A move keeps a file's size and time, also where it has to copy. */
static bool was_moved_from(const struct entry *entry, const string_list *replaced)
{
    const char *key = file_size_and_time(&entry->staged);

    if (!entry->host.st_mode && entry_was_copied(entry))
        return true;
    return strcmp(key, file_size_and_time(&entry->host)) != 0 && sorted_strings_have(replaced, key);
}

bool only_copy_mark(struct changes *changes)
{
    string_list replaced = {0};

    list_each (change, &changes->files)
        if (change_will_apply(change) && S_ISREG(change->entry->host.st_mode))
            list_push(&replaced, file_size_and_time(&change->entry->host));
    if (!replaced.count)
        return false;
    strings_sort(&replaced);
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        if (S_ISREG(entry->staged.st_mode) && !change->is_written &&
            (change_will_apply(change) || was_moved_from(entry, &replaced)))
            stage_edit_base(&changes->stage, entry)->flags |= MERGE_BASE_ONLY_COPY;
    }
    return true;
}

int only_copy_check(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);

    if (!stage_has_flags(box, MERGE_BASE_ONLY_COPY))
        return 0;
    entry_ignore_modes();
    if (changes_find(box, &changes, error) < 0)
        return -1;
    list_each (change, &changes.files) {
        const struct entry *entry = change->entry;
        if (change->base && change->base->flags & MERGE_BASE_ONLY_COPY &&
            S_ISREG(entry->staged.st_mode) && (!paths->count || path_under_any(entry->path, paths)))
            return fail(error,
                        "box %s is partly applied, and its %.300s may be the only copy of a file "
                        "that the host has given up (apply the rest, or add --force)",
                        box->name, changes_shown(&changes, entry->path));
    }
    return 0;
}

static const char *partial_apply_mark(const struct box *box)
{
    return layers_metadata(box, "leftovers");
}

int box_mark_partial_apply(const struct box *box, struct error *error)
{
    return box_file_write(partial_apply_mark(box), &(struct buffer){0}, error);
}

static int prune_stage(void *box, struct error *error)
{
    STAGE_STATE(stage);

    return stage_open(box, true, &stage, error) < 0 ? -1 : stage_save(&stage, error);
}

void box_prune_stage(struct box *box)
{
    struct error error;

    if (!box->staged)
        return;
    if (access(partial_apply_mark(box), F_OK) == 0 &&
        (box_has_changes(box) || layers_drop_files(box, &error) == 0))
        unlink(partial_apply_mark(box));
    if (retry_ignoring_modes(prune_stage, box, &error) < 0)
        say_detail("%s", error.text);
}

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

static int revert_tree(struct stage_state *stage, const struct entry *entry, struct error *error)
{
    entry_list children = {0};
    int reverted = revert_entry(entry);

    if (reverted < 0)
        return fail_errno(error, "cannot discard %s", entry->path);
    stage_reset_base(stage, entry, SIDE_HOST);
    if (!reverted && entry_children(entry, true, &children, error) < 0)
        return -1;
    list_each (child, &children)
        if (revert_tree(stage, *child, error) < 0)
            return -1;
    return 0;
}

static int discard_paths(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);

    if (changes_find(box, &changes, error) < 0 || changes_choose(&changes, paths, error) < 0)
        return -1;
    if (check_folders(&changes, paths, error) < 0)
        return -1;
    /* The packs that took the place of these objects are among the changes. */
    list_each (entry, &changes.left_to_host)
        if (path_under_any((*entry)->path, paths) && revert_tree(&changes.stage, *entry, error) < 0)
            return -1;
    for (size_t at = 0; at < changes.files.count; at++) {
        const struct change *change = &changes.files.items[at];
        if (!path_under_any(change->entry->path, paths))
            continue;
        int reverted = revert_entry(change->entry);
        if (reverted < 0)
            return fail_errno(error, "cannot discard %s", change->entry->path);
        stage_reset_base(&changes.stage, change->entry, SIDE_HOST);
        while (reverted && at + 1 < change->end)
            stage_reset_base(&changes.stage, changes.files.items[++at].entry, SIDE_HOST);
    }
    if (ref_changes_discard(&changes, error) < 0)
        return -1;
    list_each (setting, &changes.settings)
        if (setting->is_chosen && configs_discard(box, setting->config.folder, error) < 0)
            return -1;
    return stage_save(&changes.stage, error) < 0 ? -1 : box_mark_partial_apply(box, error);
}

int box_discard(struct box *box, const string_list *paths, bool force, struct error *error)
{
    OWNED_FD host_lock = box_lock_host(box, error);

    if (host_lock < 0 || (!force && only_copy_check(box, paths, error) < 0))
        return -1;
    bool was_live = box_is_live(box);
    if (box_stop(box, error) < 0)
        return -1;
    if (was_live)
        say("stopped the processes of box %s, since they use its files", box->name);
    reserve_spend();
    entry_ignore_modes();
    box_clean_host(box);
    int result = paths->count ? discard_paths(box, paths, error) : layers_drop_files(box, error);
    if (result == 0)
        box_prune_stage(box);
    reserve_fill();
    return result;
}
