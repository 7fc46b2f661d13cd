#include "box/repository/ref_sync.h"

#include "box/repository/ref_sides.h"
#include "git/repository.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/words.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

struct sync {
    const struct stage_state *stage;
    int root; /* the box's, or -1 to change only the base */
    bool is_alone;
};

static bool has_merged_refs(const struct stage_state *stage, const struct entry *entry)
{
    const struct entry *git = entry->parent;
    struct ref_sides sides;
    struct error error;

    if (git->hides_host || !entry_has_on_host(git, "HEAD") ||
        ref_sides_list(stage, git->path, git, &sides, &error) < 0)
        return false;
    if (sides.host.format == REF_FORMAT_REFTABLE)
        return strcmp(entry->name, "reftable") == 0 && !entry->hides_host;
    return sides.host.format && sides.staged.format == REF_FORMAT_FILES &&
           !ref_sides_are_loose(&sides);
}

bool ref_sync_keeps(struct stage_state *stage, const struct entry *entry, struct merge_base *base)
{
    unsigned before = base->flags;

    if (!ref_sides_is_storage(entry->name))
        return false;
    bool keeps = has_merged_refs(stage, entry);
    base->flags = keeps ? before | MERGE_BASE_MERGED_REFS : before & ~MERGE_BASE_MERGED_REFS;
    stage->bases.is_modified |= base->flags != before;
    if (keeps)
        merge_bases_keep_beneath(&stage->bases, entry->path);
    return keeps;
}

/* Returns 0 if the folder is not to be had from the host. `*git` is NULL if nothing is staged. */
static int find_entry(const struct stage_state *stage, const char *folder, const struct entry **git,
                      struct error *error)
{
    const struct entry *entry = NULL;

    list_each (root, &stage->roots)
        if (path_under(folder, (*root)->path))
            entry = *root;
    if (!entry)
        return 0;
    while (entry && !entry->hides_host && strcmp(entry->path, folder) != 0) {
        entry_list children;
        if (entry_children(entry, false, &children, error) < 0)
            return -1;
        entry = NULL;
        list_each (child, &children)
            if (path_under(folder, (*child)->path))
                entry = *child;
    }
    *git = entry;
    return !entry || !entry->hides_host;
}

/* The base moves on for each ref that both sides have alike, or that the box has from the host. */
static int save_agreed(const struct sync *sync, struct ref_sides *sides, const char *signature,
                       struct error *error)
{
    bool follows_host = sync->root >= 0 && ref_sides_are_loose(sides);
    ref_list known = refs_updated(&sides->base.refs, &sides->updates), agreed = {0};
    string_list names = refs_names(&known, &sides->host.refs);

    list_each (name, &names) {
        const struct ref *box = refs_find(&sides->box, *name);
        const struct ref *host = refs_find(&sides->host.refs, *name);
        struct ref ref = *refs_find(&sides->base.refs, *name);
        reflog added = reflog_without(&box->log, &ref.log);
        reflog pending = reflog_without(&added, &host->log);
        ref.name = *name;
        if (strings_equal(box->value, host->value) || (follows_host && !box->is_written))
            ref.value = host->value;
        if (follows_host)
            ref.packed = host->packed;
        if (strings_equal(box->value, host->value))
            ref.log = reflog_without(&box->log, &pending);
        list_push(&agreed, ref);
    }
    sides->base.refs = agreed;
    sides->base.signature = signature;
    return ref_base_save(sync->stage->box, &sides->base, error);
}

/* Once the box has the host's refs, they are the base. A conflict stays one. */
static struct ref_base given_base(const struct ref_sides *sides, const char *signature)
{
    ref_update_list conflicts = {0};

    list_each (update, &sides->updates) {
        struct ref ref = {.name = update->new.name,
                          .value = refs_find(&sides->base.refs, update->new.name)->value,
                          .log = update->old->log};
        if (update->conflict)
            list_push(&conflicts, (struct ref_update){.new = ref});
    }
    return (struct ref_base){sides->folder, signature, sides->host.format,
                             refs_updated(&sides->host.refs, &conflicts)};
}

/* The box's stack becomes a copy of the host's tables, and one more with its own changes. */
static int write_tables(int view, const struct ref_sides *sides, struct error *error)
{
    string_list staged = {0}, listed = {0};

    list_each (entry, &sides->staged.tables)
        list_push(&staged, (*entry)->name);
    list_each (table, &sides->host.tables) {
        list_push(&listed, path_name(table->name));
        if (!strings_have(&staged, path_name(table->name)) &&
            ref_store_put(view, table->name, table->bytes, table->size, error) < 0)
            return -1;
    }
    if (ref_store_write(view, &sides->host, &sides->updates, error) < 0)
        return -1;
    OWNED_FD folder = open_as_folder(view, "reftable");
    list_each (name, &staged)
        if (!strings_have(&listed, *name))
            unlinkat(folder, *name, 0);
    return 0;
}

static int change_lock(int view, const char *name, bool takes)
{
    const char *lock = arena_format("./%s.lock", name);
    OWNED_FD folder = open_as_folder(view, path_parent(lock));

    return takes ? mknodat(folder, path_name(lock), S_IFREG | 0666, 0)
                 : unlinkat(folder, path_name(lock), 0);
}

static int check_unchanged(const struct sync *sync, const struct ref_sides *sides,
                           struct error *error)
{
    const struct entry *git = NULL;
    struct staged_refs now;

    if (find_entry(sync->stage, sides->folder, &git, error) < 0 ||
        ref_sides_list_staged(git, &now, error) < 0)
        return -1;
    return strcmp(now.signature, sides->staged.signature) == 0
               ? 0
               : fail(error, "git is changing them");
}

static int write_locked(const struct sync *sync, const struct ref_sides *sides, int view,
                        const struct ref_store *store, const ref_update_list *updates,
                        struct error *error)
{
    string_list names = ref_store_locks(view, store, updates);
    size_t taken = 0;

    while (taken < names.count && change_lock(view, names.items[taken], true) == 0)
        taken++;
    int result = taken < names.count ? fail_errno(error, "cannot lock %s", names.items[taken])
                                     : check_unchanged(sync, sides, error);
    if (result == 0)
        result = store->format == REF_FORMAT_REFTABLE
                     ? write_tables(view, sides, error)
                     : ref_store_write(view, store, updates, error);
    while (taken--)
        change_lock(view, names.items[taken], false);
    return result;
}

static int sync_tables(const struct sync *sync, const struct ref_sides *sides, int view,
                       const char *signature, struct error *error)
{
    struct ref_base base = given_base(sides, NULL);

    /* With no copy yet the box reads the host's tables, so they are its base in any case. */
    if (!sides->staged.tables_list && ref_base_save(sync->stage->box, &base, error) < 0)
        return -1;
    if (write_locked(sync, sides, view, &sides->host, &sides->updates, error) < 0)
        return -1;
    base.signature = signature;
    return ref_base_save(sync->stage->box, &base, error);
}

/*
 * Gives each ref of the base the packed value that will mean "unchanged". That is the one in the
 * file that the box reads. But if the box has its own file, and no loose ref of the host's hides
 * the entry, then the entry is the ref itself once a step has packed or deleted it.
 */
static ref_list with_packed_values(const struct ref_sides *sides, const ref_list *base,
                                   const ref_list *shown, bool has_own_packed)
{
    string_list names = refs_names(base, shown);
    ref_list refs = {0};

    list_each (name, &names) {
        const struct ref *seen = refs_find(shown, *name);
        bool is_hidden = seen->is_written && !refs_find(&sides->box, *name)->is_written &&
                         strings_equal(seen->value, refs_find(&sides->merged, *name)->value);
        struct ref ref = {.name = *name, .value = refs_find(base, *name)->value};
        ref.packed = has_own_packed && !is_hidden ? ref.value : seen->packed;
        list_push(&refs, ref);
    }
    return refs;
}

static int sync_files(const struct sync *sync, const struct ref_sides *sides, int view,
                      const char *signature, struct error *error)
{
    struct ref_base base = given_base(sides, signature);
    bool has_own_packed = sides->staged.packed;
    ref_update_list updates = {0};
    struct ref_store shown;

    if (ref_store_read(view, &shown, error) < 0)
        return -1;
    string_list names = refs_names(&sides->merged, &shown.refs);
    list_each (name, &names) {
        const struct ref *old = refs_find(&shown.refs, *name);
        struct ref new = {.name = *name, .value = refs_find(&sides->merged, *name)->value};
        if (!path_under(*name, "refs") || strings_equal(new.value, old->value))
            continue;
        list_push(&updates, (struct ref_update){.old = old, .new = new});
        has_own_packed |= old->packed && !new.value;
    }
    if (updates.count && write_locked(sync, sides, view, &shown, &updates, error) < 0)
        return -1;
    base.refs = with_packed_values(sides, &base.refs, &shown.refs, has_own_packed);
    return ref_base_save(sync->stage->box, &base, error);
}

/* The host has no reftable there any more, and the box only has the copy that it was given. */
static void remove_copy(const struct sync *sync, const char *folder, int view)
{
    if (tree_remove(view, "reftable") < 0)
        return;
    ref_base_remove(sync->stage->box, folder);
    for (; access(folder, F_OK) < 0; folder = path_parent(folder)) {
        OWNED_FD parent = open_no_links(sync->root, path_parent(folder) + 1, O_PATH, 0);
        if (unlinkat(parent, path_name(folder), AT_REMOVEDIR) < 0)
            return;
    }
}

/* A rule may have hidden the folder, or given the box the host's own. */
static int open_view(int root, const char *folder)
{
    OWNED_FD view = open_as_folder(root, folder + 1);
    struct statfs status;

    if (view < 0 || fstatfs(view, &status) < 0 || status.f_type != OVERLAYFS_SUPER_MAGIC)
        return -1;
    return fd_take(&view);
}

static int sync_view(const struct sync *sync, struct ref_sides *sides, const char *signature,
                     struct error *error)
{
    bool has_other_format = sides->staged.format && sides->staged.format != sides->host.format;
    OWNED_FD view = open_view(sync->root, sides->folder);

    if (view < 0 || (has_other_format && !refs_are_same(&sides->base.refs, &sides->box)))
        return 0;
    if (has_other_format)
        sides->updates = (ref_update_list){0};
    if (sides->host.format == REF_FORMAT_REFTABLE)
        return sync_tables(sync, sides, view, signature, error);
    if (!has_other_format)
        return sync_files(sync, sides, view, signature, error);
    if (sides->staged.tables_list)
        remove_copy(sync, sides->folder, view);
    return 0;
}

static int sync_folder(const struct sync *sync, const char *folder, struct error *error)
{
    const struct entry *git = NULL;
    struct ref_sides sides;
    int found = find_entry(sync->stage, folder, &git, error);

    if (found <= 0)
        return found;
    if (ref_sides_list(sync->stage, folder, git, &sides, error) < 0)
        return -1;
    if (!sides.host.format && !sides.staged.format)
        ref_base_remove(sync->stage->box, folder);
    if (!sides.host.format && !sides.staged.tables_list)
        return 0;
    /* A running step may be about to replace a loose ref that it has read. */
    if (!sync->is_alone && sides.host.format == REF_FORMAT_FILES)
        return 0;

    const char *signature =
        arena_format("%s %s", ref_files_signature(&sides.host.files), sides.staged.signature);
    if (ref_base_has_signature(sync->stage->box, folder, signature))
        return 0;
    if (ref_sides_read(sync->stage, &sides, error) < 0)
        return -1;
    if (sync->root < 0)
        return sides.host.format ? save_agreed(sync, &sides, NULL, error) : 0;
    if (ref_sides_are_loose(&sides))
        return save_agreed(sync, &sides, signature, error);
    if (ref_sides_box_has_migrated(&sides) ||
        (!sides.host.format && !ref_base_exists(sync->stage->box, folder)))
        return 0;
    return sync_view(sync, &sides, signature, error);
}

static void sync_folders(const struct sync *sync, string_list *folders)
{
    strings_sort_unique(folders);
    list_each (folder, folders) {
        ARENA_SCOPE;
        struct error error;
        if (sync_folder(sync, *folder, &error) < 0)
            say_detail("cannot bring the box's refs in %s up to date: %s", *folder, error.text);
    }
}

/* Those in which a step has staged refs, at any depth. */
static string_list staged_folders(const struct stage_state *stage)
{
    string_list folders = {0};

    list_each (base, &stage->bases.all)
        if (ref_sides_is_storage(path_name((*base)->path)))
            list_push(&folders, path_parent((*base)->path));
    return folders;
}

void ref_sync_box(const struct box *box, int root, bool is_alone)
{
    ARENA_SCOPE;
    STAGE_STATE(stage);
    struct repositories found = {.within = &stage.paths};
    struct error error;

    if (stage_open_unlocked(box, &stage, &error) < 0 || stage_save(&stage, &error) < 0) {
        say_detail("%s", error.text);
        return;
    }
    string_list folders = staged_folders(&stage), recorded = ref_base_folders(box);
    repositories_find(&found, box->workspace);
    list_each (folder, &found.folders)
        list_push(&folders, folder->path);
    list_append(&folders, &recorded);
    sync_folders(&(struct sync){&stage, root, is_alone}, &folders);
}

void ref_sync_new_bases(const struct stage_state *stage)
{
    string_list folders = staged_folders(stage);

    list_keep(folder, &folders, !ref_base_exists(stage->box, *folder));
    sync_folders(&(struct sync){stage, -1, true}, &folders);
}

void ref_sync_applied(const struct stage_state *stage)
{
    string_list folders = staged_folders(stage);

    sync_folders(&(struct sync){stage, -1, true}, &folders);
}
