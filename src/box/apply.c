/*
 * The baselines are the journal. Before the first write, each path to be written gets one that says
 * so. A path that is done is the same on both sides, and so is no change the next time. The stage
 * keeps everything until the host has everything.
 */
#include "box/apply.h"

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "base/resolve.h"
#include "base/say.h"
#include "box/changes.h"
#include "box/live.h"
#include "box/locks.h"
#include "box/settings.h"
#include "box/tidy.h"
#include "box/transfer.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_LISTED = 20,
    MOST_COMPARISONS = 3,
    OVERTAKEN = -2, /* by git, before anything was written */
};

/* At any point git finds every object that a ref or the index names. */
enum turn {
    TURN_CLEAR,
    TURN_FOLDERS,
    TURN_NEW_HEADS, /* which make a folder git's, before its settings arrive */
    TURN_OBJECTS,
    TURN_PACK_INDEXES,
    TURN_FILES,
    TURN_GIT,
    TURN_REFS,
    TURN_HEADS,
    TURN_OLD_REFS, /* after the packed-refs that took them in */
    TURN_COUNT,
};

static bool is_due(const struct change *change)
{
    return change->is_chosen && !change->is_held;
}

/* A new folder is held with all in it, and an old one stays for what is held in it. */
static void hold_guarded(struct changes *changes)
{
    list_each (change, &changes->files) {
        const struct change *end = changes->files.items + change->end;
        bool is_folder = S_ISDIR(change->entry->staged.st_mode);
        change->is_held |= change->guard != NULL;
        for (struct change *below = change + 1; below < end; below++)
            if (!is_folder)
                change->is_held |= below->guard != NULL;
            else if (change->guard && !S_ISDIR(change->entry->host.st_mode))
                below->is_held = true;
    }
}

static void list_one(size_t *count, const char *what, const char *path, const char *why)
{
    if (++*count <= MOST_LISTED)
        say_error("%s %s: %s", what, path, why);
}

/* What lies in a folder that the host has put there shows no conflict of its own. */
static bool is_at_stake(const struct changes *changes, const struct change *change)
{
    if (S_ISDIR(change->entry->staged.st_mode))
        return is_due(change);
    for (const struct change *below = change; below < changes->files.items + change->end; below++)
        if (is_due(below))
            return true;
    return false;
}

static size_t list_conflicts(const struct changes *changes)
{
    size_t count = 0;

    list_each (change, &changes->files)
        if (change->conflict && is_at_stake(changes, change))
            list_one(&count, "conflict in", changes_shown(changes, change->entry->path),
                     change->conflict);
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.contested.count)
            list_one(
                &count, "conflict in", changes_shown(changes, setting->path),
                arena_format("the host changed %s", git_names_text(&setting->merge.contested)));
    if (count)
        say_error("nothing was applied: %zu %s (apply other paths with -- PATH, or add --force, "
                  "which saves the host's version)",
                  count, count == 1 ? "conflict" : "conflicts");
    return count;
}

static size_t list_held(const struct changes *changes)
{
    size_t count = 0;

    list_each (change, &changes->files)
        if (change->is_chosen && change->is_held && change->guard &&
            (!change_is_of_folders(change) || changes->files.items + change->end == change + 1))
            list_one(&count, "held back", changes_shown(changes, change->entry->path),
                     change->guard);
    list_each (change, &changes->files)
        if (!count && change->is_chosen && change->is_held && change->guard)
            list_one(&count, "held back", changes_shown(changes, change->entry->path),
                     change->guard);
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.dropped.count)
            list_one(&count, "held back", changes_shown(changes, setting->path),
                     arena_format("it sets %s", git_names_text(&setting->merge.dropped)));
    if (count)
        say_error("%zu guarded %s still staged, and the rest is applied (read `sbx box diff %s`, "
                  "then add --guarded or discard)",
                  count, count == 1 ? "change is" : "changes are", changes->touched.box->name);
    return count;
}

static int save_one(const struct changes *changes, const struct entry *entry, const char **folder,
                    struct error *error)
{
    if (!*folder) {
        const char *all = path_join(resolve_loosely(folder_state()), "overwritten/1");
        char date[32];
        time_t now = time(NULL);
        strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &(struct tm){0}));
        if (folder_make(all) < 0 || !(*folder = mkdtemp(arena_format("%s/%s-%s-XXXXXX", all, date,
                                                                     changes->touched.box->name))))
            return fail_errno(error, "cannot save the host's files in %s", all);
    }
    const char *inner = entry->root == changes->touched.roots.items[0]->root
                            ? entry->inner
                            : path_join(".git", entry->inner);
    return transfer_save(entry, path_join(*folder, inner), error);
}

static int save_config(const struct changes *changes, const char *path, const char **folder,
                       struct error *error)
{
    list_each (root, &changes->touched.roots) {
        struct entry entry = {(*root)->root, .path = path,
                              .inner = path_under(path, (*root)->path)};
        if (entry.inner && lstat(path, &entry.host) == 0)
            return save_one(changes, &entry, folder, error);
    }
    return fail(error, "cannot save %s", path);
}

static int save_conflicts(const struct changes *changes, struct error *error)
{
    const struct change *end = changes->files.items;
    const char *folder = NULL;

    list_each (change, &changes->files) {
        mode_t mode = change->entry->host.st_mode;
        /* Files that came with their folder keep their old times, so all beneath one count. */
        if (change->conflict && change >= end)
            end = changes->files.items + change->end;
        if (is_due(change) && change < end && (S_ISREG(mode) || S_ISLNK(mode)) &&
            save_one(changes, change->entry, &folder, error) < 0)
            return -1;
    }
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.contested.count &&
            save_config(changes, setting->path, &folder, error) < 0)
            return -1;
    if (folder)
        say_error("saved the host's version of each conflict in %s", folder);
    return 0;
}

/* Writing moves the host's times, so what was judged by them gets a baseline of its own. */
static int write_journal(struct changes *changes, struct error *error)
{
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        struct baseline *baseline = touched_baseline(&changes->touched, entry);
        baseline->flags |=
            (is_due(change) ? BASELINE_APPLYING : 0) | (entry->hides_host ? BASELINE_HIDING : 0);
        if (change->conflict && !change->baseline)
            baseline->flags |= BASELINE_UNKNOWN;
        if (!change->conflict || !change->baseline) {
            baseline->mode = entry_mode(&entry->host);
            baseline->stamp = baseline->mode ? baseline_stamp(&entry->host) : BASELINE_NONE;
        }
    }
    return touched_save(&changes->touched, error);
}

static enum turn turn_to_put(const struct change *change)
{
    const struct entry *entry = change->entry;
    const struct place *git = change->place->dot_git;
    bool is_head = change->place->is_git && strcmp(entry->name, "HEAD") == 0;

    if (S_ISDIR(entry->staged.st_mode))
        return TURN_FOLDERS;
    if (is_head)
        return change->place->was_git ? TURN_HEADS : TURN_NEW_HEADS;
    if (!git)
        return TURN_FILES;
    const char *rest = path_under(entry->path, git->folder->path);
    if (path_under(rest, "objects"))
        return fnmatch("*.idx", rest, 0) == 0 ? TURN_PACK_INDEXES : TURN_OBJECTS;
    if (strcmp(rest, "reftable/tables.list") == 0)
        return TURN_HEADS;
    return path_under(rest, "refs") || strcmp(rest, "packed-refs") == 0 ? TURN_REFS : TURN_GIT;
}

/* TURN_COUNT if the host has nothing there, or one rename replaces it. */
static enum turn turn_to_remove(const struct change *change)
{
    const struct entry *entry = change->entry, *top = entry;

    if (!entry->host.st_mode ||
        (entry->staged.st_mode && S_ISDIR(entry->staged.st_mode) == S_ISDIR(entry->host.st_mode)))
        return TURN_COUNT;
    while (!S_ISDIR(top->parent->staged.st_mode))
        top = top->parent;
    const struct place *git = change->place->dot_git;
    return git && S_ISDIR(git->folder->staged.st_mode) && !top->staged.st_mode ? TURN_OLD_REFS
                                                                               : TURN_CLEAR;
}

/* Of the files whose folders the host has, or of those whose folders this apply has made. */
static int lock_git(const struct changes *changes, const struct deputy *deputy, bool in_new_folders,
                    struct error *error)
{
    list_each (change, &changes->files)
        if (is_due(change) && S_ISDIR(change->entry->parent->host.st_mode) != in_new_folders &&
            locks_take(deputy, change, error) < 0)
            return -1;
    return 0;
}

static int remove_one(const struct change *change, const struct deputy *deputy, struct error *error)
{
    if (change->place->dot_git && S_ISDIR(change->entry->host.st_mode))
        deputy_unlock(deputy, change->entry->path);
    return transfer_remove(change->entry, error);
}

static int take_turn(const struct changes *changes, const struct deputy *deputy, enum turn turn,
                     struct error *error)
{
    size_t count = changes->files.count;

    for (size_t i = 0; i < count; i++) {
        const struct change *last = &changes->files.items[count - 1 - i];
        const struct change *first = &changes->files.items[i];
        if (is_due(last) && turn_to_remove(last) == turn && remove_one(last, deputy, error) < 0)
            return -1;
        if (is_due(first) && first->entry->staged.st_mode && turn_to_put(first) == turn &&
            transfer_put(first->entry, deputy, error) < 0)
            return -1;
    }
    return 0;
}

static int write_host(const struct changes *changes, const struct deputy *deputy,
                      struct error *error)
{
    for (enum turn turn = 0; turn < TURN_COUNT; turn++)
        if (take_turn(changes, deputy, turn, error) < 0 ||
            (turn == TURN_FOLDERS && lock_git(changes, deputy, true, error) < 0))
            return -1;
    deputy_unlock(deputy, "/");
    list_each (setting, &changes->settings) {
        const struct merge *merge = &setting->merge;
        if (!setting->is_chosen)
            continue;
        if (merge->text && settings_write(setting, error) < 0)
            return -1;
        list_each (remote, &merge->new_remotes)
            say("added the git remote %s", *remote);
        if (setting->is_spoilt)
            say_error("the box's copy of %s cannot be read, so no setting was applied",
                      changes_shown(changes, setting->path));
        if (settings_settle(changes->touched.box, setting, error) < 0)
            return -1;
    }
    return 0;
}

static bool is_all_applied(const struct changes *changes)
{
    list_each (change, &changes->files)
        if (!is_due(change))
            return false;
    list_each (setting, &changes->settings)
        if (!setting->is_chosen || setting->merge.dropped.count)
            return false;
    return true;
}

/* From here on, each side's edits count from what both now have. */
static int note_leftovers(struct changes *changes, struct error *error)
{
    list_each (change, &changes->files)
        if (is_due(change))
            touched_agree(&changes->touched, change->entry, SIDE_STAGED);
    list_each (entry, &changes->settled)
        touched_agree(&changes->touched, *entry, SIDE_STAGED);
    return touched_save(&changes->touched, error) < 0 ? -1
                                                      : box_tidy_later(changes->touched.box, error);
}

static int prepare(struct box *box, const struct apply_request *request, struct changes *changes,
                   struct error *error)
{
    if (changes_find(box, changes, error) < 0 ||
        changes_choose(changes, &request->paths, error) < 0)
        return -1;
    if (!request->guarded)
        hold_guarded(changes);
    list_each (setting, &changes->settings) {
        settings_merge(changes, setting, request->guarded, request->force);
        if (setting->is_chosen && !setting->merge.host)
            return fail(error,
                        "cannot read the host's %s to merge the box's settings (mend it, or "
                        "discard that path)",
                        changes_shown(changes, setting->path));
    }
    list_each (change, &changes->files)
        if (is_due(change) && change->obstacle)
            return fail(error, "cannot apply %.300s: %s (name the other paths after --)",
                        changes_shown(changes, change->entry->path), change->obstacle);
    return 0;
}

static int apply_held_still(struct box *box, const struct apply_request *request,
                            const struct deputy *deputy, bool is_live, struct error *error)
{
    CHANGES(changes);

    box_tidy_host(box);
    if (prepare(box, request, &changes, error) < 0)
        return -1;
    if (!request->force && list_conflicts(&changes))
        return EXIT_NO;
    if (lock_git(&changes, deputy, false, error) < 0) {
        int result = error->code == EBUSY ? OVERTAKEN : -1;
        deputy_unlock(deputy, "/");
        error_prefix(error, "nothing was applied: ");
        return result;
    }
    if (save_conflicts(&changes, error) < 0 || write_journal(&changes, error) < 0)
        return fail_within(error, "nothing was applied: ");
    if (write_host(&changes, deputy, error) < 0) {
        error_append(error, " (every file is whole, and the same apply again does the rest)");
        return -1;
    }
    list_each (entry, &changes.specials)
        say_detail("left out %s: it is a FIFO or a socket",
                   changes_shown(&changes, (*entry)->path));

    int code = list_held(&changes) ? EXIT_NO : 0;
    if ((!is_live && is_all_applied(&changes) ? layers_drop_files(box, error)
                                              : note_leftovers(&changes, error)) < 0)
        return fail_within(error, "the host has the changes, but: ");
    changes_close(&changes);
    if (!is_live)
        box_tidy_stage(box);
    return code;
}

int box_apply(struct box *box, const struct apply_request *request, struct error *error)
{
    OWNED_FD turn = box_await_host(box, error);
    OWNED_FD hold = -1;
    DEPUTY(deputy);
    int result = OVERTAKEN;

    if (turn < 0 || deputy_start(&deputy, turn, error) < 0 || box_hold_still(box, &hold, error) < 0)
        return -1;
    entry_ignore_modes();
    for (int round = 0; result == OVERTAKEN && round < MOST_COMPARISONS; round++)
        result = apply_held_still(box, request, &deputy, hold >= 0, error);
    return result < 0 ? -1 : result;
}
