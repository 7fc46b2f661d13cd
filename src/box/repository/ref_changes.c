#include "box/repository/ref_changes.h"

#include "box/apply/locks.h"
#include "box/apply/transfer.h"
#include "box/repository/config.h"
#include "box/repository/ref_sides.h"
#include "guard/classifier/classifier.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>

/* One for all the refs of a folder, whose files are then compared like any others. */
static bool add_whole(struct changes *changes, const struct git_context *context,
                      const struct ref_sides *sides, const char *obstacle)
{
    list_push(&changes->refs, (struct ref_change){.git = context->folder,
                                                  .sides = sides,
                                                  .path = context->folder->path,
                                                  .obstacle = obstacle});
    return false;
}

static bool is_half_applied(const struct changes *changes, const struct ref_sides *sides)
{
    const struct merge_base *base =
        merge_bases_find(&changes->stage.bases, path_join(sides->folder, "reftable"));

    return base && base->flags & MERGE_BASE_APPLYING;
}

/* The host has the box's new files, and the old ones are yet to be deleted. */
static bool is_migration_unfinished(const struct changes *changes, const struct ref_sides *sides)
{
    return sides->base.format != sides->staged.format && is_half_applied(changes, sides) &&
           refs_are_same(&sides->box, &sides->host.refs);
}

/* A migration replaces every file, and so would lose whatever the host has changed. */
static const char *obstacle_to_migration(const struct changes *changes,
                                         const struct ref_sides *sides)
{
    if (is_migration_unfinished(changes, sides) ||
        refs_are_same(&sides->base.refs, &sides->host.refs))
        return NULL;
    return arena_format("the box has migrated its refs, and the host has changed some (run `git "
                        "refs migrate --ref-format=%s` on the host, and they can be merged)",
                        ref_format_name(sides->staged.format));
}

/* The host has deleted the folder, or has migrated its refs. */
static bool find_in_other_format(struct changes *changes, const struct git_context *context,
                                 const struct ref_sides *sides)
{
    if (refs_are_same(&sides->base.refs, &sides->box))
        return true;
    if (!sides->host.format)
        return false;
    return add_whole(changes, context, sides,
                     arena_format("the host has migrated its refs, and the box has changed some "
                                  "(run `git refs migrate --ref-format=%s` on the host, and they "
                                  "can be merged)",
                                  ref_format_name(sides->staged.format)));
}

/* Returns whether the changes that it adds stand for the files that store the refs. */
static bool find_in_folder(struct changes *changes, const struct git_context *context,
                           const entry_list *children)
{
    const struct entry *git = context->folder;
    bool has_storage = false;
    struct error error;

    list_each (child, children)
        has_storage |= ref_sides_is_storage((*child)->name);
    if (!has_storage || git->hides_host)
        return false;
    /* The box may have been given a copy of a reftable that the host has deleted since. */
    if (!context->was_git && !ref_base_exists(changes->stage.box, git->path))
        return false;

    struct ref_sides *sides = arena_alloc(sizeof *sides);
    int result = ref_sides_list(&changes->stage, git->path, git, sides, &error);
    if (result == 0 && (!sides->staged.format || ref_sides_are_loose(sides)))
        return false;
    if (result < 0 || ref_sides_read(&changes->stage, sides, &error) < 0)
        return add_whole(changes, context, sides,
                         arena_format("%s (repair it, or discard that folder)", error.text));
    if (ref_sides_box_has_migrated(sides) || is_migration_unfinished(changes, sides))
        return add_whole(changes, context, sides, obstacle_to_migration(changes, sides));
    if (sides->staged.format != sides->host.format)
        return find_in_other_format(changes, context, sides);
    list_each (update, &sides->updates)
        list_push(&changes->refs,
                  (struct ref_change){.git = git,
                                      .sides = sides,
                                      .update = update,
                                      .path = path_join(git->path, update->new.name),
                                      .conflict = update->conflict});
    return true;
}

/* The merge of the folder's refs, if the folder lies among its reflogs. */
static const struct ref_sides *find_merge_of_logs(const struct changes *changes,
                                                  const struct git_context *context)
{
    if (!context->dot_git ||
        !path_under(path_under(context->folder->path, context->dot_git->folder->path), "logs/refs"))
        return NULL;
    list_each (change, &changes->refs)
        if (change->git == context->dot_git->folder && change->update)
            return change->sides;
    return NULL;
}

/*
 * Git removes a folder of reflogs with the last ref in it, and the host may have made another
 * there. So the folders stay, as git does not mind an empty one, and so does the log of a ref that
 * stays.
 */
static void keep_logs(const struct changes *changes, const struct git_context *context,
                      entry_list *children)
{
    const struct ref_sides *sides = find_merge_of_logs(changes, context);

    if (!sides)
        return;
    list_each (each, children) {
        struct entry *entry = *each;
        if (!entry->staged.st_mode && S_ISDIR(entry->host.st_mode))
            entry->staged = entry->host;
    }
    const char *logs = path_join(sides->folder, "logs");
    list_keep(each, children,
              (*each)->layers.count ||
                  !refs_find(&sides->merged, path_under((*each)->path, logs))->value);
}

void ref_changes_find(struct changes *changes, const struct git_context *context,
                      entry_list *children)
{
    keep_logs(changes, context, children);
    if (find_in_folder(changes, context, children))
        list_keep(child, children, !ref_sides_is_storage((*child)->name));
}

/* The host has changed no ref, so only a lock can have moved the time of a folder of them. */
static void clear_folder_conflicts(struct changes *changes, const struct ref_change *migration)
{
    const char *refs = path_join(migration->path, "refs");

    list_each (change, &changes->files)
        if (change_is_of_folders(change) && path_under(change->entry->path, refs))
            change->conflict = NULL;
}

void ref_changes_judge(struct changes *changes)
{
    list_each (change, &changes->refs) {
        if (change->update && classifier_has_guard(changes->classifier, change->path))
            change->guard = "it lies in a guarded folder";
        if (!change->update && !change->obstacle)
            clear_folder_conflicts(changes, change);
    }
}

bool ref_changes_choose(struct changes *changes, const char *path)
{
    bool is_any = false;

    list_each (change, &changes->refs) {
        const char *rest = path_under(path, change->git->path);
        bool is_named = path_under(change->path, path) || (rest && strcmp(rest, "reftable") == 0);
        if (!is_named && (change->update || !rest))
            continue;
        if (!is_named && !change->obstacle)
            change->obstacle = "the box has migrated its refs (apply the whole folder)";
        change->is_chosen = is_any = true;
    }
    return is_any;
}

/* Git cannot read the migrated refs without the setting that names their format. */
static bool lacks_format_setting(const struct changes *changes, const struct ref_change *migration)
{
    list_each (setting, &changes->settings) {
        if (strcmp(setting->config.folder, migration->git->path) != 0)
            continue;
        return setting->is_unreadable ||
               strings_have(&setting->merge.dropped, "extensions.refstorage");
    }
    return false;
}

int ref_changes_check(struct changes *changes, bool takes_guarded, struct error *error)
{
    list_each (change, &changes->refs) {
        const char *shown = changes_shown(changes, change->path);
        if (!change->is_chosen)
            continue;
        if (change->obstacle)
            return fail(error, "cannot apply %.300s: %s", shown, change->obstacle);
        if (!change->update && lacks_format_setting(changes, change))
            return fail(error,
                        "cannot apply %.300s: the box has migrated its refs, and its "
                        "extensions.refStorage is held back (read `sbx box diff`)",
                        shown);
        change->is_held = change->guard && !takes_guarded;
    }
    return 0;
}

/* The updates to be applied, of the folder whose changes start at `*at`. It moves past them. */
static ref_update_list take_due(const struct changes *changes, size_t *at)
{
    const struct ref_sides *sides = changes->refs.items[*at].sides;
    ref_update_list due = {0};

    for (; *at < changes->refs.count && changes->refs.items[*at].sides == sides; ++*at) {
        const struct ref_change *change = &changes->refs.items[*at];
        if (change->update && change->is_chosen && !change->is_held)
            list_push(&due, *change->update);
    }
    return due;
}

static int lock_folder(const struct ref_change *first, const ref_update_list *due,
                       struct error *error)
{
    OWNED_FD git = entry_open(first->git, SIDE_HOST, O_PATH | O_DIRECTORY);
    string_list names = ref_store_locks(git, &first->sides->host, due);
    struct ref_store now;

    list_each (name, &names)
        if (git_lock(path_join(first->git->path, *name), error) < 0)
            return -1;
    if (ref_store_list(git, &now, error) < 0)
        return -1;
    if (strcmp(ref_files_signature(&now.files), ref_files_signature(&first->sides->host.files)) ==
        0)
        return 0;
    return fail_as(error, EBUSY, "the refs in %s changed on the host just now", first->git->path);
}

int ref_changes_lock(const struct changes *changes, struct error *error)
{
    for (size_t at = 0; at < changes->refs.count;) {
        const struct ref_change *first = &changes->refs.items[at];
        ref_update_list due = take_due(changes, &at);
        if (due.count && lock_folder(first, &due, error) < 0)
            return -1;
    }
    return 0;
}

int ref_changes_write(const struct changes *changes, struct error *error)
{
    for (size_t at = 0; at < changes->refs.count;) {
        const struct ref_change *first = &changes->refs.items[at];
        ref_update_list due = take_due(changes, &at);
        OWNED_FD git = due.count ? entry_open(first->git, SIDE_HOST, O_PATH | O_DIRECTORY) : -1;
        if (due.count && ref_store_write(git, &first->sides->host, &due, error) < 0)
            return fail_within(error, "in %s, ", first->git->path);
    }
    return 0;
}

static int put_file(struct change *change, struct error *error)
{
    if (!change_will_apply(change) || change->is_written || !S_ISREG(change->entry->staged.st_mode))
        return 0;
    change->is_written = true;
    return transfer_put(change->entry, NULL, error);
}

/* The list comes last, since it makes the tables count. */
static int put_tables(struct changes *changes, const char *git, struct error *error)
{
    const char *folder = path_join(git, "reftable");
    struct change *list = NULL;

    list_each (change, &changes->files) {
        if (strcmp(change->entry->parent->path, folder) != 0)
            continue;
        if (strcmp(change->entry->name, "tables.list") == 0)
            list = change;
        else if (put_file(change, error) < 0)
            return -1;
    }
    return list ? put_file(list, error) : 0;
}

int ref_changes_switch(struct changes *changes, enum ref_format format, struct error *error)
{
    list_each (change, &changes->refs) {
        if (change->update || !change->is_chosen || change->sides->staged.format != format)
            continue;
        if (format == REF_FORMAT_REFTABLE && put_tables(changes, change->path, error) < 0)
            return -1;
        list_each (setting, &changes->settings) {
            if (!setting->merge.text || strcmp(setting->config.folder, change->path) != 0)
                continue;
            if (settings_write(setting, error) < 0)
                return -1;
            setting->merge.text = NULL;
        }
    }
    return 0;
}

int ref_change_save(const struct ref_change *change, const char *path, struct error *error)
{
    const char *line = arena_format("%s\n", change->update->old->value);

    if (folder_make(path_parent(path)) < 0 || file_replace(AT_FDCWD, path, line, strlen(line)) < 0)
        return fail_errno(error, "cannot save %s as %s", change->path, path);
    return 0;
}

int ref_changes_discard(const struct changes *changes, struct error *error)
{
    for (size_t at = 0; at < changes->refs.count;) {
        const struct ref_sides *sides = changes->refs.items[at].sides;
        ref_update_list due = take_due(changes, &at);
        if (!due.count)
            continue;
        struct ref_base base = sides->base;
        list_each (update, &due) {
            const struct ref *box = refs_find(&sides->box, update->new.name);
            update->new.value = box->value;
            update->new.log = box->log;
            update->new.packed = refs_find(&base.refs, update->new.name)->packed;
        }
        base.refs = refs_updated(&base.refs, &due);
        base.signature = NULL;
        if (ref_base_save(changes->stage.box, &base, error) < 0)
            return -1;
    }
    return 0;
}
