/*
 * The merge bases are the journal. Before the first write, each path to be written is marked in its
 * base. A path that is done is the same on both sides, and so is no change the next time. The stage
 * keeps everything until the host has everything on its disk. What is new is written first and
 * deletions come last, so a file that a step moved is not missing from the host meanwhile.
 */
#include "box/apply/apply.h"

#include "box/apply/changes.h"
#include "box/apply/discard.h"
#include "box/apply/guards.h"
#include "box/apply/locks.h"
#include "box/apply/pick.h"
#include "box/apply/transfer.h"
#include "box/live.h"
#include "box/repository/config.h"
#include "box/repository/ref_changes.h"
#include "box/repository/ref_sync.h"
#include "box/reserve.h"
#include "box/stage/revert.h"
#include "git/repository.h"
#include "guard/trust/history.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_LISTED = 20,
    MOST_COMPARISONS = 3,
    LOST_RACE = -2, /* git changed a file before anything was written */
};

/* The order of writes. At any point git finds every object that a ref or the index names. */
enum phase {
    PHASE_CLEAR, /* what has the name that something new needs */
    PHASE_FOLDERS,
    PHASE_NEW_HEADS, /* which make a folder git's, before its settings arrive */
    PHASE_OBJECTS,
    PHASE_PACK_INDEXES,
    PHASE_FILES,
    PHASE_GIT,
    PHASE_REFS,
    PHASE_HEADS,
    PHASE_DELETIONS, /* loose refs among them, after the packed-refs that took them in */
    PHASE_COUNT,
};

struct writer {
    struct changes *changes;
    bool is_live;
    bool only_adds; /* it leaves out whatever would replace or delete something */
    bool has_unsynced_files, has_unsynced_deletions;
};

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

static void list_one(const struct changes *changes, size_t *count, const char *what,
                     const char *path, const char *why)
{
    if (++*count <= MOST_LISTED)
        say_error("%s %s: %s", what, changes_shown(changes, path), why);
}

/* What lies in a folder that the host has put there shows no conflict of its own. */
static bool is_affected(const struct changes *changes, const struct change *change)
{
    if (S_ISDIR(change->entry->staged.st_mode))
        return change_will_apply(change);
    for (const struct change *below = change; below < changes->files.items + change->end; below++)
        if (change_will_apply(below))
            return true;
    return false;
}

static size_t list_conflicts(const struct changes *changes)
{
    size_t count = 0;

    list_each (change, &changes->files)
        if (change->conflict && is_affected(changes, change))
            list_one(changes, &count, "conflict in", change->entry->path, change->conflict);
    list_each (ref, &changes->refs)
        if (ref->conflict && ref->is_chosen && !ref->is_held)
            list_one(changes, &count, "conflict in", ref->path, ref->conflict);
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.contested.count)
            list_one(
                changes, &count, "conflict in", setting->path,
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
            list_one(changes, &count, "held back", change->entry->path, change->guard);
    list_each (change, &changes->files)
        if (!count && change->is_chosen && change->is_held && change->guard)
            list_one(changes, &count, "held back", change->entry->path, change->guard);
    list_each (ref, &changes->refs)
        if (ref->is_held)
            list_one(changes, &count, "held back", ref->path, ref->guard);
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.dropped.count)
            list_one(changes, &count, "held back", setting->path,
                     arena_format("it sets %s", git_names_text(&setting->merge.dropped)));
    if (count)
        say_error("%zu guarded %s still staged, and the rest is applied (read `sbx box diff %s`, "
                  "then add --guarded or discard)",
                  count, count == 1 ? "change is" : "changes are", changes->stage.box->name);
    return count;
}

/* Where the host's version of a path goes. `*folder` is made at the first call. */
static const char *saved_path(const struct changes *changes, const struct entry *entry,
                              const char **folder, struct error *error)
{
    if (!*folder) {
        const char *all = path_join(resolve_loosely(folder_state()), "overwritten/1");
        char date[32];
        time_t now = time(NULL);
        strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &(struct tm){0}));
        if (folder_make(all) < 0 || !(*folder = mkdtemp(arena_format("%s/%s-%s-XXXXXX", all, date,
                                                                     changes->stage.box->name)))) {
            error_set_errno(error, "cannot save the host's files in %s", all);
            return NULL;
        }
    }
    const char *inner = entry->root == changes->stage.roots.items[0]->root
                            ? entry->inner
                            : path_join(".git", entry->inner);
    return path_join(*folder, inner);
}

static int save_one(const struct changes *changes, const struct entry *entry, const char **folder,
                    struct error *error)
{
    const char *path = saved_path(changes, entry, folder, error);

    return path ? transfer_save(entry, path, error) : -1;
}

static int save_config(const struct changes *changes, const char *path, const char **folder,
                       struct error *error)
{
    list_each (root, &changes->stage.roots) {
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
        if (change_will_apply(change) && change < end && (S_ISREG(mode) || S_ISLNK(mode)) &&
            save_one(changes, change->entry, &folder, error) < 0)
            return -1;
    }
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.contested.count &&
            save_config(changes, setting->path, &folder, error) < 0)
            return -1;
    list_each (ref, &changes->refs) {
        if (!ref->conflict || !ref->is_chosen || ref->is_held || !ref->update->old->value)
            continue;
        const char *git = saved_path(changes, ref->git, &folder, error);
        if (!git || ref_change_save(ref, path_join(git, ref->update->new.name), error) < 0)
            return -1;
    }
    if (folder)
        say_error("saved the host's version of each conflict in %s", folder);
    return 0;
}

/* Writing moves the host's times, so what was judged by them gets a base of its own. */
static int write_journal(struct changes *changes, bool is_live, struct error *error)
{
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        struct merge_base *base = stage_edit_base(&changes->stage, entry);
        base->flags |= entry->hides_host ? MERGE_BASE_HIDING : 0;
        if (change->conflict && !change->base)
            base->flags |= MERGE_BASE_UNKNOWN;
        if ((!change->conflict && !change->is_merged) || !change->base) {
            base->mode = entry_mode(&entry->host);
            base->signature = base->mode ? merge_base_signature(&entry->host) : MERGE_BASE_NONE;
        }
        if (change_will_apply(change) && change->blend)
            blend_expect(changes, change, base);
        else if (change_will_apply(change))
            merge_base_expect(base, entry);
        if (change_will_apply(change) && is_live && entry->staged.st_mode)
            base->flags |= MERGE_BASE_IN_LAYER;
    }
    list_each (entry, &changes->identical)
        if (is_live && (*entry)->staged.st_mode)
            stage_edit_base(&changes->stage, *entry)->flags |= MERGE_BASE_IN_LAYER;
    return stage_save(&changes->stage, error);
}

static enum phase phase_to_put(const struct change *change)
{
    const struct entry *entry = change->entry;
    const struct git_context *git = change->context->dot_git;
    bool is_head = change->context->is_git && strcmp(entry->name, "HEAD") == 0;

    if (S_ISDIR(entry->staged.st_mode))
        return PHASE_FOLDERS;
    if (is_head)
        return change->context->was_git ? PHASE_HEADS : PHASE_NEW_HEADS;
    if (!git)
        return PHASE_FILES;
    const char *rest = path_under(entry->path, git->folder->path);
    if (path_under(rest, "objects"))
        return fnmatch("*.idx", rest, 0) == 0 ? PHASE_PACK_INDEXES : PHASE_OBJECTS;
    if (strcmp(rest, "reftable/tables.list") == 0)
        return PHASE_HEADS;
    return path_under(rest, "refs") || strcmp(rest, "packed-refs") == 0 ? PHASE_REFS : PHASE_GIT;
}

/* Whether it, or a folder above, takes a name that must first be removed on the host. */
static bool is_name_contested(const struct entry *entry)
{
    for (; entry; entry = entry->parent)
        if (entry->has_alias || (entry->host.st_mode && entry->staged.st_mode &&
                                 S_ISDIR(entry->staged.st_mode) != S_ISDIR(entry->host.st_mode)))
            return true;
    return false;
}

/* PHASE_COUNT if the host has nothing there, or one rename replaces it. */
static enum phase phase_to_remove(const struct change *change)
{
    const struct entry *entry = change->entry;

    if (!entry->host.st_mode ||
        (entry->staged.st_mode && S_ISDIR(entry->staged.st_mode) == S_ISDIR(entry->host.st_mode)))
        return PHASE_COUNT;
    return is_name_contested(entry) ? PHASE_CLEAR : PHASE_DELETIONS;
}

/* Of the files whose folders the host has, or of those whose folders this apply has made. */
static int lock_git(const struct changes *changes, bool in_new_folders, struct error *error)
{
    list_each (change, &changes->files)
        if (change_will_apply(change) &&
            S_ISDIR(change->entry->parent->host.st_mode) != in_new_folders &&
            git_lock_change(change, error) < 0)
            return -1;
    return in_new_folders ? 0 : ref_changes_lock(changes, error);
}

static int sync_host(struct writer *writer, struct error *error)
{
    list_each (root, &writer->changes->stage.roots) {
        OWNED_FD fd = entry_open(*root, SIDE_HOST, O_RDONLY | O_DIRECTORY);
        if (fd < 0 || syncfs(fd) < 0)
            return fail_errno(error, "cannot sync %s", (*root)->path);
    }
    writer->has_unsynced_files = writer->has_unsynced_deletions = false;
    return 0;
}

static int remove_one(struct writer *writer, const struct change *change, struct error *error)
{
    if (writer->has_unsynced_files && sync_host(writer, error) < 0)
        return -1;
    if (change->context->dot_git && S_ISDIR(change->entry->host.st_mode))
        git_unlock_beneath(change->entry->path);
    writer->has_unsynced_deletions = true;
    return transfer_remove(change->entry, error);
}

static bool is_disk_full(const struct error *error)
{
    return error->code == ENOSPC || error->code == EDQUOT;
}

/* The box must go on showing the file, as the host's, and keep no way to write to that. */
static bool may_move(const struct writer *writer, const struct entry *entry)
{
    return !writer->is_live && S_ISREG(entry->staged.st_mode) && entry->staged.st_nlink == 1 &&
           revert_is_removal(entry);
}

static int put_one(struct writer *writer, struct change *change, struct error *error)
{
    const struct entry *entry = change->entry;

    if (change->is_written ||
        (writer->only_adds && (entry->host.st_mode || is_name_contested(entry))))
        return 0;
    int result = transfer_put(entry, change->blend, error);
    /* The box's copy may be what fills the disk. */
    if (result < 0 && is_disk_full(error) && !change->blend && may_move(writer, entry))
        result = transfer_move(entry);
    change->is_written = result == 0;
    writer->has_unsynced_files = true;
    return result;
}

static int run_phase(struct writer *writer, enum phase phase, struct error *error)
{
    size_t count = writer->changes->files.count;

    for (size_t i = 0; i < count; i++) {
        const struct change *last = &writer->changes->files.items[count - 1 - i];
        struct change *first = &writer->changes->files.items[i];
        if (change_will_apply(last) && phase_to_remove(last) == phase &&
            remove_one(writer, last, error) < 0)
            return -1;
        if (change_will_apply(first) && first->entry->staged.st_mode &&
            phase_to_put(first) == phase && put_one(writer, first, error) < 0)
            return -1;
    }
    return 0;
}

/* What git needs done just before a phase. */
static int prepare_git(struct writer *writer, enum phase phase, struct error *error)
{
    struct changes *changes = writer->changes;

    switch (phase) {
    case PHASE_CLEAR:
        return ref_changes_switch(changes, REF_FORMAT_REFTABLE, error);
    case PHASE_NEW_HEADS:
        return lock_git(changes, true, error);
    case PHASE_HEADS:
        writer->has_unsynced_files |= changes->refs.count > 0;
        return ref_changes_write(changes, error);
    case PHASE_DELETIONS:
        return ref_changes_switch(changes, REF_FORMAT_FILES, error);
    default:
        return 0;
    }
}

static int write_files(struct writer *writer, struct error *error)
{
    struct changes *changes = writer->changes;

    writer->only_adds = true;
    for (enum phase phase = PHASE_FOLDERS; phase <= PHASE_FILES; phase++)
        if (run_phase(writer, phase, error) < 0)
            return -1;
    writer->only_adds = false;

    if (only_copy_mark(changes) && writer->has_unsynced_files && sync_host(writer, error) < 0)
        return -1;
    reserve_spend();
    if (stage_save(&changes->stage, error) < 0)
        return -1;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        if (prepare_git(writer, phase, error) < 0 || run_phase(writer, phase, error) < 0)
            return -1;
    return 0;
}

static int write_host(struct writer *writer, struct error *error)
{
    const struct changes *changes = writer->changes;

    if (write_files(writer, error) < 0)
        return -1;
    reserve_spend();
    git_unlock_beneath("/");
    list_each (setting, &changes->settings) {
        const struct merge *merge = &setting->merge;
        if (!setting->is_chosen)
            continue;
        if (merge->text && settings_write(setting, error) < 0)
            return -1;
        list_each (remote, &merge->new_remotes)
            say("added the git remote %s", *remote);
        if (setting->is_unreadable)
            say_error("the box's copy of %s cannot be read, so no setting was applied",
                      changes_shown(changes, setting->path));
        if (settings_mark_applied(changes->stage.box, setting, error) < 0)
            return -1;
        writer->has_unsynced_files = true;
    }
    return writer->has_unsynced_files || writer->has_unsynced_deletions ? sync_host(writer, error)
                                                                        : 0;
}

static bool is_all_applied(const struct changes *changes)
{
    list_each (change, &changes->files)
        if (!change_will_apply(change) || (change->blend && change->blend->is_partial))
            return false;
    list_each (ref, &changes->refs)
        if (!ref->is_chosen || ref->is_held)
            return false;
    list_each (setting, &changes->settings)
        if (!setting->is_chosen || setting->merge.dropped.count)
            return false;
    return true;
}

/* By the host's file, since a step that was just starting may have changed the box's meanwhile. */
static void agree_on_written(struct stage_state *stage, const struct entry *entry)
{
    struct entry now = *entry;
    OWNED_FD fd = entry_open(entry, SIDE_HOST, O_PATH | O_NOFOLLOW);
    bool is_as_written = fd >= 0 && fstat(fd, &now.host) == 0 &&
                         merge_base_was_written(stage_edit_base(stage, entry), &now);

    stage_reset_base(stage, &now, is_as_written ? SIDE_HOST : SIDE_STAGED);
}

/* From here on, each side's edits count from what both now have. */
static int record_partial_apply(struct changes *changes, struct error *error)
{
    list_each (change, &changes->files)
        if (change_will_apply(change) && change->blend)
            merge_base_settle(&changes->stage.bases,
                              stage_edit_base(&changes->stage, change->entry), change->entry);
        else if (change_will_apply(change))
            agree_on_written(&changes->stage, change->entry);
    list_each (entry, &changes->identical)
        stage_reset_base(&changes->stage, *entry, entry_side_to_read(*entry));
    if (stage_save(&changes->stage, error) < 0)
        return -1;
    ref_sync_applied(&changes->stage);
    return box_mark_partial_apply(changes->stage.box, error);
}

static int prepare(struct box *box, const struct apply_request *request, struct picks *picks,
                   struct changes *changes, struct error *error)
{
    if (changes_find(box, changes, error) < 0 ||
        changes_choose(changes, &request->paths, error) < 0)
        return -1;
    if (request->asks)
        picks_choose(picks, changes);
    if (!request->guarded)
        hold_guarded(changes);
    list_each (setting, &changes->settings) {
        settings_merge(changes, setting, request->guarded, request->force);
        if (setting->is_chosen && !setting->merge.host)
            return fail(error,
                        "cannot read the host's %s to merge the box's settings (repair it, or "
                        "discard that path)",
                        changes_shown(changes, setting->path));
    }
    list_each (change, &changes->files)
        if (change_will_apply(change) && change->obstacle)
            return fail(error, "cannot apply %.300s: %s (name the other paths after --)",
                        changes_shown(changes, change->entry->path), change->obstacle);
    return ref_changes_check(changes, request->guarded, error);
}

/* The commits that come with an apply are a step's. */
static int write_host_as_step(struct writer *writer, struct error *error)
{
    const string_list *roots = &writer->changes->stage.paths;
    string_list git_folders = {0};

    list_each (root, roots) {
        const char *git = repository_folder(*root);
        if (git)
            list_push(&git_folders, git);
    }
    list_each (ref, &writer->changes->refs)
        if (ref == writer->changes->refs.items || ref->git != ref[-1].git)
            list_push(&git_folders, ref->git->path);
    struct history_writer *history = history_writing_begins(roots, &git_folders);
    int result = write_host(writer, error);
    history_writing_ended(history);
    return result;
}

static int try_apply(struct box *box, const struct apply_request *request, struct picks *picks,
                     bool is_live, struct error *error)
{
    CHANGES(changes);

    box_clean_host(box);
    if (prepare(box, request, picks, &changes, error) < 0)
        return -1;
    if (!request->force && list_conflicts(&changes))
        return EXIT_NO;
    if (lock_git(&changes, false, error) < 0) {
        int result = error->code == EBUSY ? LOST_RACE : -1;
        git_unlock_beneath("/");
        error_prefix(error, "nothing was applied: ");
        return result;
    }
    if (save_conflicts(&changes, error) < 0 || write_journal(&changes, is_live, error) < 0)
        return fail_within(error, "nothing was applied: ");
    struct writer writer = {.changes = &changes, .is_live = is_live};
    if (write_host_as_step(&writer, error) < 0) {
        error_append(error, " (every file is whole, and the same apply again does the rest%s)",
                     is_disk_full(error) ? "; deletions come last, unless you apply them by name"
                                         : "");
        return -1;
    }
    list_each (entry, &changes.specials)
        say_detail("left out %s: it is a FIFO or a socket",
                   changes_shown(&changes, (*entry)->path));
    list_each (change, &changes.files)
        if (change->is_merged && change->is_written)
            say("merged %s with the host's edits", changes_shown(&changes, change->entry->path));

    guarded_remember_applied(&changes);
    int code = list_held(&changes) || picks->is_short ? EXIT_NO : 0;
    if ((!is_live && is_all_applied(&changes) ? layers_drop_files(box, error)
                                              : record_partial_apply(&changes, error)) < 0)
        return fail_within(error, "the host has the changes, but: ");
    changes_close(&changes);
    if (!is_live)
        box_prune_stage(box);
    return code;
}

int box_apply(struct box *box, const struct apply_request *request, struct error *error)
{
    struct picks picks = {0};

    if (transfer_begin(error) < 0 || (request->asks && picks_ask(box, request, &picks, error) < 0))
        return -1;
    OWNED_FD host_lock = box_lock_host(box, error);
    OWNED_FD paused = -1;
    if (host_lock < 0 || box_freeze(box, &paused, error) < 0)
        return -1;
    reserve_spend();
    entry_ignore_modes();
    int result = git_locks_begin(host_lock, error) < 0 ? -1 : LOST_RACE;
    for (int round = 0; result == LOST_RACE && round < MOST_COMPARISONS; round++)
        result = try_apply(box, request, &picks, paused >= 0, error);
    git_locks_end();
    transfer_end();
    /* Before the box's processes go on. If all is applied and dropped, the next step does it. */
    if (result != 0 || paused >= 0 || request->paths.count || request->asks)
        reserve_fill();
    return result < 0 ? -1 : result;
}
