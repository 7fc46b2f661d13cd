/*
 * The records of the chosen steps, and of all that ran during or after them, are sorted by path and
 * time. For a path, the first chosen record says what goes back and the last what must be there
 * now. The other steps' records show who else wrote it, and where a moved file has gone since.
 */
#include "undo/changes.h"

#include "undo/restore.h"
#include "undo/store.h"
#include "undo/table.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

#define NOT_KEPT "its earlier version was not kept, or was dropped for room"

struct entry {
    const struct recorded_step *step;
    const struct undo_record *record;
};

struct finder {
    struct undo_changes *changes;
    LIST(struct entry) entries;
    struct table by_final_inode; /* indexes in `entries`, plus 1 */
    struct path_reader reader;
    bool looks_at_files;
};

static int by_path_and_time(const void *a, const void *b)
{
    const struct undo_record *one = ((const struct entry *)a)->record;
    const struct undo_record *other = ((const struct entry *)b)->record;

    return path_compare(one->path, other->path)
               ?: (one->first > other->first) - (one->first < other->first);
}

static uint64_t inode_key(const struct recorded_step *step, const struct path_state *state)
{
    return table_hash((uint64_t[]){(uintptr_t)step, state->inode}, 2 * sizeof(uint64_t));
}

static int collect(struct finder *finder, struct undo_history *history, struct error *error)
{
    int64_t began = INT64_MAX;

    list_each (step, &history->steps)
        if (step->is_chosen && step->header.began < began)
            began = step->header.began;
    list_each (step, &history->steps) {
        bool is_over = step->header.ended && step->header.ended < began;
        if (!step->is_chosen && (is_over || !finder->looks_at_files))
            continue;
        if (history_read(step, error) < 0)
            return -1;
        finder->changes->has_gaps |= step->is_chosen && step->header.flags & JOURNAL_HAS_GAPS;
        journal_each (record, step->journal)
            if (record->before.mode || record->after.mode)
                list_push(&finder->entries, (struct entry){step, record});
    }
    list_sort(&finder->entries, by_path_and_time);
    list_each (entry, &finder->entries) {
        const struct path_state *after = &entry->record->after;
        if (S_ISREG(after->mode) &&
            !table_add(&finder->by_final_inode, inode_key(entry->step, after),
                       entry - finder->entries.items + 1))
            return fail(error, "out of memory");
    }
    return 0;
}

static const struct entry *next_at_path(const struct finder *finder, const struct entry *entry)
{
    const struct entry *next = entry + 1;

    if (next == finder->entries.items + finder->entries.count)
        return NULL;
    return strcmp(next->record->path, entry->record->path) == 0 ? next : NULL;
}

/* A version that is kept by a link is the very inode, which something else may have changed. */
static bool is_intact(const struct version_source *source, const struct stat *status)
{
    struct path_state found = state_from(status);

    if (!S_ISREG(found.mode) || found.size != source->state.size)
        return false;
    if (found.inode != source->state.inode)
        return !source->is_in_workspace;
    return found.modified == source->state.modified;
}

int version_source_open(const struct version_source *source)
{
    OWNED_FD fd = source->is_in_workspace ? open_to_read(AT_FDCWD, source->path)
                                          : open(source->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = ESTALE;
    return is_intact(source, &status) ? fd_take(&fd) : -1;
}

static bool find_source(struct finder *finder, const struct entry *entry,
                        struct version_source *source);

/* Finds the file that a step left at a path: a later step kept or moved it, or it is there. */
static bool follow_move(struct finder *finder, const struct entry *moved,
                        struct version_source *source)
{
    const struct path_state *left = &moved->record->after;
    struct path_state now;

    for (const struct entry *next = moved; (next = next_at_path(finder, next));)
        if (state_same_content(&next->record->before, left) && find_source(finder, next, source))
            return true;
    *source = (struct version_source){moved->record->path, *left, true};
    if (!finder->looks_at_files)
        return true;
    if (path_reader_state(&finder->reader, source->path, &now) < 0 || !S_ISREG(now.mode))
        return false;
    source->state = now;
    return now.size == left->size && now.modified == left->modified;
}

/* Finds the content that a path had before a step. */
static bool find_source(struct finder *finder, const struct entry *entry,
                        struct version_source *source)
{
    const struct path_state *before = &entry->record->before;
    size_t cursor = 0, index;
    struct stat status;

    *source = (struct version_source){
        path_join(entry->step->folder, journal_version_name(before).text), *before, false};
    if (lstat(source->path, &status) == 0)
        return is_intact(source, &status);
    /* The inode has been written or freed, so it no longer has that content. */
    if (entry->record->flags & (RECORD_COPIED | RECORD_LOST))
        return false;
    while ((index = table_next(&finder->by_final_inode, inode_key(entry->step, before), &cursor))) {
        const struct entry *moved = &finder->entries.items[index - 1];
        const struct undo_record *record = moved->record;
        bool is_unchanged = record->after.size == before->size &&
                            (before->links == 1 || record->after.modified == before->modified);
        if (moved->step == entry->step && record->after.inode == before->inode && is_unchanged)
            return follow_move(finder, moved, source);
    }
    return false;
}

static bool is_chosen_change(const struct entry *entry)
{
    return entry->step->is_chosen && journal_record_is_change(entry->record);
}

static void add_change(struct finder *finder, const struct entry *first)
{
    const struct undo_record *record = first->record;
    struct undo_change change = {.path = record->path,
                                 .earlier = record->before,
                                 .expected = record->after,
                                 .link_text = journal_link_text(record),
                                 .is_rewritten = record->flags & RECORD_REWRITTEN,
                                 .first_entry = first - finder->entries.items};
    const struct entry *last = first;

    for (const struct entry *next = first; (next = next_at_path(finder, next));) {
        if (!next->step->is_chosen)
            continue;
        bool overlaps = next->record->first < last->step->header.ended;
        if (!overlaps && !state_same_version(&change.expected, &next->record->before))
            change.conflict = "it was changed between the steps";
        change.is_rewritten |= next->record->flags & RECORD_REWRITTEN;
        if (overlaps && last->record->last > next->record->last)
            continue;
        change.expected = next->record->after;
        last = next;
    }
    change.end_entry = last - finder->entries.items + 1;
    if (change.is_rewritten || !state_same_version(&change.earlier, &change.expected))
        list_push(&finder->changes->list, change);
}

static int compare_with_change(const void *path, const void *change)
{
    return path_compare(path, ((const struct undo_change *)change)->path);
}

struct undo_change *undo_change_at(const struct undo_changes *changes, const char *path)
{
    return list_search(&changes->list, path, compare_with_change);
}

/* In a store of git's objects that was there before the steps, and stays. */
static bool is_object(const struct undo_changes *changes, const char *path)
{
    const char *at = strstr(path, "/objects/");

    while (at && !after_prefix(at, "/objects/info")) {
        ARENA_SCOPE;
        const char *git = arena_slice(path, at - path);
        const struct undo_change *store = undo_change_at(changes, path_join(git, "objects"));
        bool is_git = strcmp(path_name(git), ".git") == 0 || strstr(git, "/.git/lfs") ||
                      (access(path_join(git, "HEAD"), F_OK) == 0 &&
                       access(path_join(git, "refs"), F_OK) == 0);
        if (is_git)
            return !store || S_ISDIR(store->earlier.mode);
        at = strstr(at + 1, "/objects/");
    }
    return false;
}

/* What a killed undo left. It is removed if it is still there, and never comes back. */
static bool is_temporary(const struct undo_change *change)
{
    return strcmp(path_name(change->path), UNDO_TEMP) == 0;
}

/* New objects stay, since the host's git may have come to rely on them. */
static void list_changes(struct finder *finder)
{
    struct undo_changes *changes = finder->changes;
    const char *done = "";

    list_each (entry, &finder->entries) {
        if (!is_chosen_change(entry) || strcmp(entry->record->path, done) == 0)
            continue;
        add_change(finder, entry);
        done = entry->record->path;
    }
    list_each (change, &changes->list) {
        change->is_object = is_object(changes, change->path);
        change->is_needed = change->earlier.mode ? !is_temporary(change) : !change->is_object;
    }
    list_keep(change, &changes->list, change->is_needed);
}

static int narrow(struct undo_changes *changes, const string_list *paths, struct error *error)
{
    list_each (change, &changes->list)
        change->is_needed = false;
    list_each (path, paths) {
        bool is_found = false;
        list_each (change, &changes->list) {
            bool is_beneath = path_under(change->path, *path);
            /* A path cannot come back without the folders above it. */
            bool is_way = path_under(*path, change->path) && S_ISDIR(change->earlier.mode) &&
                          !S_ISDIR(change->expected.mode);
            change->is_needed |= is_beneath || is_way;
            is_found |= is_beneath;
        }
        if (!is_found)
            return fail(error, "the step did not change %s (`sbx undo --diff` shows what it did)",
                        *path);
    }
    list_keep(change, &changes->list, change->is_needed);
    return 0;
}

bool version_source_is_at(const struct version_source *source, const char *path)
{
    OWNED_FD kept = version_source_open(source);
    OWNED_FD present = open_to_read(AT_FDCWD, path);

    return files_have_same_bytes(kept, present);
}

/* An undo may have put the version back with a new time, and then only its bytes can tell. */
static bool may_have_new_time(const struct finder *finder, const struct undo_change *change,
                              const struct path_state *version)
{
    const struct path_state *now = &change->now;
    const struct entry *entry = &finder->entries.items[change->first_entry];

    if (!S_ISREG(now->mode) || now->mode != version->mode || now->size != version->size)
        return false;
    for (; entry; entry = next_at_path(finder, entry))
        if (entry->step->header.flags & JOURNAL_IS_UNDO &&
            entry->record->after.inode == now->inode &&
            entry->record->after.modified == now->modified)
            return now->modified != version->modified;
    return false;
}

static bool is_back(const struct finder *finder, const struct undo_change *change)
{
    const struct path_state *now = &change->now;

    if (!state_same(now, &change->earlier) && !may_have_new_time(finder, change, &change->earlier))
        return false;
    if (!S_ISREG(now->mode) || (state_same_version(now, &change->earlier) && !change->is_rewritten))
        return true;
    return change->source.path && version_source_is_at(&change->source, change->path);
}

static const char *conflict_with(const struct entry *other)
{
    return arena_format("step %.8s changed it too", other->step->id);
}

/* Whether a chosen step left this file as it is, by writing to another of its hard links. */
static bool is_left_by_other_link(const struct finder *finder, const struct path_state *now)
{
    list_each (step, &finder->changes->history->steps) {
        size_t cursor = 0, index;
        while (step->is_chosen && finder->entries.items &&
               (index = table_next(&finder->by_final_inode, inode_key(step, now), &cursor)))
            if (state_same_version(&finder->entries.items[index - 1].record->after, now))
                return true;
    }
    return false;
}

/* Whether a path has the bytes of a version that a later step found there and kept. */
static bool has_kept_bytes(struct finder *finder, const struct entry *entry,
                           const struct path_state *version)
{
    struct version_source source;

    while ((entry = next_at_path(finder, entry)))
        if (state_same_version(&entry->record->before, version) &&
            find_source(finder, entry, &source))
            return version_source_is_at(&source, entry->record->path);
    return false;
}

/* Weighs what the steps that are not chosen did to the path, and then what is there. */
static const char *find_conflict(struct finder *finder, const struct undo_change *change)
{
    const struct entry *first = &finder->entries.items[change->first_entry], *other = first;
    const struct entry *last = &finder->entries.items[change->end_entry - 1], *latest = NULL;
    struct path_state expected = change->expected;
    const struct path_state *now = &change->now;

    while (other > finder->entries.items && strcmp(other[-1].record->path, change->path) == 0)
        other--;
    for (; other; other = next_at_path(finder, other)) {
        const struct undo_record *record = other->record;
        if (other->step->is_chosen || record->last < first->record->first)
            continue;
        bool is_change = journal_record_is_change(record);
        if (is_change && record->first < last->record->last)
            return conflict_with(other);
        /* The chosen step was still running, and took this one's writes for its own. */
        if (is_change && !latest && record->first < last->step->header.ended)
            expected = record->before;
        if (is_change)
            latest = other;
    }
    if (latest && latest->step->header.flags & JOURNAL_IS_UNDO) {
        /* An undo puts a version back in a new inode, or is interrupted half way. */
        bool is_unfinished = latest->step->header.flags & JOURNAL_UNFINISHED;
        if (state_same_inode(now, &latest->record->after) && state_same(now, &expected))
            return NULL;
        if (state_same_version(now, &latest->record->after) &&
            (state_same(now, &expected) ||
             (is_unfinished && (!now->mode || state_same_inode(now, &latest->record->before)))))
            return NULL;
    } else if (latest && latest->record->flags & RECORD_REWRITTEN) {
        return conflict_with(latest);
    }
    if (state_same_version(now, &expected))
        return NULL;
    if (may_have_new_time(finder, change, &expected) && has_kept_bytes(finder, last, &expected))
        return NULL;
    if (now->links > 1 && state_same_inode(now, &expected) && is_left_by_other_link(finder, now))
        return NULL;
    if (latest && state_same_version(now, &latest->record->after))
        return conflict_with(latest);
    return !now->mode       ? "it has been deleted since"
           : !expected.mode ? "it has been created since"
                            : "it has been changed since";
}

/* A dev server makes its cache again as soon as it is deleted, and relies on the new one. */
static bool is_rebuilt(const struct undo_changes *changes, const struct undo_change *change)
{
    if (change->expected.mode || !S_ISREG(change->earlier.mode) || !S_ISREG(change->now.mode))
        return false;
    if (!undo_store_is_build_output(path_under(change->path, changes->history->workspace) ?: ""))
        return false;
    list_each (step, &changes->history->steps)
        if (step->is_running && !step->is_chosen)
            return true;
    return false;
}

static int compare(struct finder *finder, struct undo_change *change, struct error *error)
{
    struct path_state *now = &change->now;

    if (path_reader_state(&finder->reader, change->path, now) < 0)
        return fail_errno(error, "cannot look at %s", change->path);
    if (S_ISREG(now->mode) && path_is_git_index(change->path))
        now->digest = state_index_digest(finder->reader.folder, path_name(change->path));
    change->is_needed = !is_back(finder, change);
    /* Git has written this object again. */
    if (change->is_object && now->mode && !change->expected.mode)
        change->is_needed = false;
    if (is_rebuilt(finder->changes, change))
        change->is_needed = false;
    /* A folder that is there again, or a new path that is gone again, is in nobody's way. */
    bool is_folder_again =
        S_ISDIR(now->mode) && S_ISDIR(change->earlier.mode) && !S_ISDIR(change->expected.mode);
    if (!change->is_needed || change->omission || is_folder_again || change->is_object ||
        is_temporary(change))
        change->conflict = NULL;
    else if (!change->conflict)
        change->conflict = find_conflict(finder, change);
    return 0;
}

bool undo_change_is_due(const struct undo_change *change)
{
    return change->is_needed && !change->omission;
}

/* A name in a folder that is to go, which is not to go itself. A socket's bind is not recorded. */
static const char *find_foreign_entry(const struct undo_changes *changes, const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    dir_each (entry, dir) {
        const char *path = path_join(folder, entry->d_name);
        if (!undo_change_at(changes, path) && !restore_may_discard(dir, entry))
            return path_name(path);
    }
    return NULL;
}

static void check_surroundings(struct finder *finder, struct undo_change *change)
{
    if (!undo_change_is_due(change) || change->conflict)
        return;
    if (S_ISDIR(change->now.mode) && !S_ISDIR(change->earlier.mode)) {
        const char *foreign = find_foreign_entry(finder->changes, change->path);
        if (foreign)
            change->conflict = arena_format("%s has been put in it since", foreign);
    }
    if (change->earlier.mode && !change->now.mode &&
        path_reader_folder(&finder->reader, change->path) < 0) {
        const struct undo_change *parent =
            undo_change_at(finder->changes, path_parent(change->path));
        if (!change->is_object && (!parent || !S_ISDIR(parent->earlier.mode)))
            change->conflict = "its folder is gone";
    }
}

static void end_finder(struct finder *finder)
{
    path_reader_close(&finder->reader);
    table_free(&finder->by_final_inode);
}

int undo_changes_find(struct undo_history *history, const string_list *paths,
                      struct undo_changes *changes, struct error *error)
{
    __attribute__((cleanup(end_finder))) struct finder finder = {changes, .reader.folder = -1,
                                                                 .looks_at_files = paths};

    *changes = (struct undo_changes){.history = history};
    if (collect(&finder, history, error) < 0)
        return -1;
    list_changes(&finder);
    if (paths && paths->count && narrow(changes, paths, error) < 0)
        return -1;
    list_each (change, &changes->list) {
        const struct entry *first = &finder.entries.items[change->first_entry];
        if (S_ISREG(change->earlier.mode) && !find_source(&finder, first, &change->source)) {
            change->source.path = NULL;
            change->omission = NOT_KEPT;
        }
        if (paths && compare(&finder, change, error) < 0)
            return -1;
    }
    list_each (change, &changes->list)
        if (paths)
            check_surroundings(&finder, change);
    return 0;
}

const char *undo_change_name(const struct undo_changes *changes, const struct undo_change *change)
{
    const char *name = path_under(change->path, changes->history->workspace);

    return !name ? change->path : name[0] ? name : ".";
}
