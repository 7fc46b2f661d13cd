/*
 * No step waits for a walk of the workspace. A step's start is noted, and at its end each newly
 * staged path is looked up on the host: an older ctime means that the host still has what the step
 * was given.
 */
#include "box/touched.h"

#include "box/listing.h"
#include "box/live.h"
#include "box/objects.h"
#include "box/ref_sync.h"
#include "box/restore.h"
#include "git/repository.h"
#include "git/staging.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the notes. BEGAN has the time under the path "/", and what each of git's indexes staged. */
#define FILE_BASES "baselines"
#define BEGAN "began"

enum {
    CLOCK_PAUSE_US = 200,
    MOST_CLOCK_PAUSES = 200,
    MOST_DIGESTED_DELETION = 64 << 10,
};

enum walk_job {
    WALK_NOTES, /* only that: new bases */
    WALK_WRITES_WHITEOUTS,
    WALK_TIDIES,
};

struct walk {
    struct touched *touched;
    struct file_bases began;
    struct listing listing;
    enum walk_job job;
    struct error *error;
};

/* What a folder means for the new names in it. */
struct heritage {
    struct timespec since;
    bool was_missing, was_moved;
};

static const char *note(const struct box *box, const char *name)
{
    return path_join(layers_notes(box), name);
}

/* Git's objects are named by their content, so one that comes back undoes nothing. */
static bool was_deleted_in_step(struct walk *walk, const struct entry *entry,
                                const struct heritage *heritage)
{
    if (!entry->staged.st_mode || (entry_is_in_dot_git(entry) && strstr(entry->path, "/objects/")))
        return false;
    if (!heritage->was_moved &&
        !file_base_is_after(entry->parent->host.st_ctim, walk->touched->since))
        return false;
    return listing_may_have(&walk->listing, entry->root->path, entry->path);
}

static bool changed_in_step(struct walk *walk, const struct entry *entry,
                            const struct heritage *heritage)
{
    if (!entry->host.st_mode)
        return was_deleted_in_step(walk, entry, heritage);
    if (heritage->was_moved)
        return true;
    /* Where the modes differ, the times cannot tell whose chmod it was. */
    if (S_ISDIR(entry->host.st_mode) && entry_mode(&entry->staged) == entry_mode(&entry->host))
        return file_base_was_moved(&entry->host, heritage->since);
    return file_base_is_after(entry->host.st_ctim, heritage->since);
}

static void record(const struct walk *walk, const struct entry *entry, bool is_late,
                   struct file_base *file_base)
{
    const struct file_base *index = file_bases_find(&walk->began, entry->path);

    file_base->mode = entry_mode(&entry->host);
    file_base->flags = is_late && !index ? FILE_BASE_UNKNOWN : 0;
    if (index && is_late)
        file_base->digest = index->digest;
    if (is_late || !file_base->mode || S_ISDIR(file_base->mode))
        return;
    file_base->stamp = file_base_stamp(&entry->host);
    if (entry->staged.st_mode || entry->host.st_size <= MOST_DIGESTED_DELETION)
        file_base->digest = file_base_digest(entry, SIDE_HOST);
}

static struct file_base *file_base_of(struct walk *walk, const struct entry *entry,
                                      const struct heritage *heritage)
{
    struct file_bases *file_bases = &walk->touched->file_bases;
    struct file_base *file_base = file_bases_find(file_bases, entry->path);

    if (!file_base) {
        file_base = file_bases_add(file_bases, entry->path, heritage->since);
        if (!heritage->was_missing)
            record(walk, entry, changed_in_step(walk, entry, heritage), file_base);
    }
    /* An apply that was cut short got this far. The flag stays, for its drafts to be found. */
    if (file_base_was_written(file_base, entry)) {
        file_base_agree(file_bases, file_base, entry, SIDE_HOST);
        file_base->flags |= FILE_BASE_APPLYING;
    }
    if (!entry->staged.st_mode && entry->layers.count && file_base->flags & FILE_BASE_IN_LAYER) {
        file_base->flags &= ~FILE_BASE_IN_LAYER;
        file_bases->is_modified = true;
    }
    /* The step that deletes a folder is the first to touch what is left in it. */
    if (entry->hides_host && !(file_base->flags & FILE_BASE_HIDING)) {
        file_base->since = heritage->since;
        file_base->flags = (file_base->flags & ~FILE_BASE_APPLIED) | FILE_BASE_HIDING;
        if (S_ISDIR(file_base->mode) && S_ISDIR(entry->host.st_mode))
            file_base->stamp = file_base_stamp(&entry->host);
        file_bases->is_modified = true;
    } else if (!entry->hides_host && file_base->flags & FILE_BASE_HIDING) {
        file_base->flags &= ~FILE_BASE_HIDING;
        file_bases->is_modified = true;
    }
    file_base->is_kept = true;
    return file_base;
}

static void drop_empty_folder(const struct entry *entry, struct file_base *file_base)
{
    OWNED_FD parent =
        open_no_links(entry->root->layers.items[0], entry->parent->inner, O_PATH | O_DIRECTORY, 0);

    file_base->is_kept = unlinkat(parent, entry->name, AT_REMOVEDIR) < 0;
}

/* Where the stage has only what the host once had, it follows the host again. */
static void tidy_entry(struct touched *touched, const struct entry *entry,
                       struct file_base *file_base)
{
    bool is_removal = restore_is_removal(entry), is_applied = file_base->flags & FILE_BASE_APPLIED;

    if (objects_are_covered(entry, file_base)) {
        objects_uncover(touched, entry);
        return;
    }
    if (S_ISDIR(entry->staged.st_mode)) {
        if (is_removal && is_applied && !entry->hides_host &&
            file_base_matches(file_base, entry, SIDE_STAGED))
            drop_empty_folder(entry, file_base);
        if (file_base->is_kept && S_ISDIR(entry->host.st_mode) &&
            !file_base_matches(file_base, entry, SIDE_HOST) &&
            file_base_matches(file_base, entry, SIDE_STAGED) && restore_mode(entry) == 0) {
            file_base->mode = entry_mode(&entry->host);
            touched->file_bases.is_modified = true;
        }
        return;
    }
    /* A file that was only touched stays while it can, since builds go by its time. */
    if (!(is_removal && is_applied) && file_base_matches(file_base, entry, SIDE_HOST)) {
        file_base_restamp(&touched->file_bases, file_base, entry);
        return;
    }
    if (entry->is_special || (!is_removal && S_ISDIR(entry->host.st_mode)) ||
        !file_base_matches(file_base, entry, SIDE_STAGED) || restore_entry(entry) < 0)
        return;
    if (is_removal)
        file_base->is_kept = false;
    else
        file_base_agree(&touched->file_bases, file_base, entry, SIDE_HOST);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(struct entry *const *)a)->name, (*(struct entry *const *)b)->name);
}

int touched_children(const struct touched *touched, const struct entry *folder, bool deleted,
                     entry_list *children, struct error *error)
{
    const struct file_bases *file_bases = &touched->file_bases;

    if (entry_children(folder, deleted, children, error) < 0)
        return -1;
    if (!folder->parent || folder->hides_host || folder->is_too_deep || !folder->staged.st_mode)
        return 0;
    size_t listed = children->count;
    for (size_t at = file_bases_first_from(file_bases, folder->path); at < file_bases->sorted;
         at++) {
        const struct file_base *file_base = file_bases->all.items[at];
        const struct entry *key =
            &(struct entry){.name = path_under(file_base->path, folder->path)};
        if (!key->name)
            break;
        if (!(file_base->flags & FILE_BASE_IN_LAYER) || !key->name[0] || strchr(key->name, '/') ||
            (listed && bsearch(&key, children->items, listed, sizeof(struct entry *), by_name)))
            continue;
        struct entry *entry = entry_on_host(folder, key->name);
        entry->hides_host = true;
        if (entry->host.st_mode)
            list_push(children, entry);
    }
    if (children->count > listed)
        qsort(children->items, children->count, sizeof(struct entry *), by_name);
    return 0;
}

static int walk_folder(struct walk *walk, const struct entry *folder, struct heritage heritage)
{
    struct file_bases *file_bases = &walk->touched->file_bases;
    entry_list children;

    if (touched_children(walk->touched, folder, false, &children, walk->error) < 0)
        return -1;
    list_each (each, &children) {
        const struct entry *entry = *each;
        struct file_base *file_base = file_base_of(walk, entry, &heritage);
        if (ref_sync_keeps(walk->touched, entry, file_base))
            continue;
        bool is_shared = S_ISDIR(entry->staged.st_mode) && S_ISDIR(entry->host.st_mode);
        struct heritage below = {
            .since = entry->hides_host ? file_base->since : heritage.since,
            .was_missing = !S_ISDIR(file_base->mode),
            .was_moved = heritage.was_moved || file_base_was_moved(&entry->host, heritage.since),
        };
        if (!is_shared || entry->hides_host)
            file_bases_keep_beneath(file_bases, entry->path);
        if (is_shared && walk_folder(walk, entry, below) < 0)
            return -1;
        /* Both made the folder. What steps add to it from now on starts from the host's. */
        if (is_shared && below.was_missing) {
            file_base->mode = entry_mode(&entry->staged);
            file_base->flags &= ~FILE_BASE_UNKNOWN;
            file_bases->is_modified = true;
        }
        if (walk->job == WALK_WRITES_WHITEOUTS && !entry->layers.count &&
            restore_whiteout(entry) < 0)
            return fail_errno(walk->error, "cannot stage the deletion of %s", entry->path);
        if (walk->job == WALK_TIDIES)
            tidy_entry(walk->touched, entry, file_base);
    }
    return 0;
}

static void end_walk(struct walk *walk)
{
    buffer_free(&walk->listing.hashes);
}

static int catch_up(const struct box *box, const staged_root_list *roots, enum walk_job job,
                    struct touched *touched, struct error *error)
{
    __attribute__((cleanup(end_walk))) struct walk walk = {
        .touched = touched, .job = job, .error = error};

    touched->box = box;
    touched->lock = open(layers_notes(box), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (touched->lock < 0 || TEMP_FAILURE_RETRY(flock(touched->lock, LOCK_EX)) < 0)
        return fail_errno(error, "cannot lock %s", layers_notes(box));
    if (touched_load(box, &touched->file_bases, error) < 0 ||
        file_bases_load(note(box, BEGAN), &walk.began, error) < 0)
        return -1;
    /* With no time known, all that the host has counts as new. */
    if (walk.began.all.count)
        touched->since = walk.began.all.items[0]->since;
    walk.listing = (struct listing){.box = box, .since = touched->since};

    list_each (root, roots) {
        struct entry *entry =
            entry_open_root(root->path, &root->layers, root != roots->items, error);
        if (!entry)
            return -1;
        list_push(&touched->roots, entry);
        if (walk_folder(&walk, entry, (struct heritage){.since = touched->since}) < 0)
            return -1;
    }
    return 0;
}

bool touched_has_flags(const struct box *box, unsigned flags)
{
    struct file_bases file_bases;
    struct error ignored;

    if (touched_load(box, &file_bases, &ignored) < 0)
        return false;
    list_each (file_base, &file_bases.all)
        if (((*file_base)->flags & flags) == flags)
            return true;
    return false;
}

/* Of an idle box. It is saved before sbx takes anything from a layer, which is no deletion. */
static int write_missing_whiteouts(const struct box *box, const staged_root_list *roots,
                                   struct error *error)
{
    TOUCHED(touched);

    if (!touched_has_flags(box, FILE_BASE_IN_LAYER))
        return 0;
    if (catch_up(box, roots, WALK_WRITES_WHITEOUTS, &touched, error) < 0)
        return -1;
    list_each (file_base, &touched.file_bases.all)
        (*file_base)->flags &= ~FILE_BASE_IN_LAYER;
    touched.file_bases.is_modified = true;
    return touched_save(&touched, error);
}

int touched_open(struct box *box, bool tidy, struct touched *touched, struct error *error)
{
    staged_root_list roots;

    if (layers_roots(box, &roots, error) < 0)
        return -1;
    if ((tidy || !box_is_live(box)) && write_missing_whiteouts(box, &roots, error) < 0)
        return -1;
    return catch_up(box, &roots, tidy ? WALK_TIDIES : WALK_NOTES, touched, error);
}

int touched_load(const struct box *box, struct file_bases *file_bases, struct error *error)
{
    return file_bases_load(note(box, FILE_BASES), file_bases, error);
}

struct file_base *touched_file_base(struct touched *touched, const struct entry *entry)
{
    touched->file_bases.is_modified = true;
    return file_bases_find(&touched->file_bases, entry->path)
               ?: file_bases_add(&touched->file_bases, entry->path, touched->since);
}

void touched_agree(struct touched *touched, const struct entry *entry, enum side side)
{
    file_base_agree(&touched->file_bases, touched_file_base(touched, entry), entry, side);
}

int touched_save(struct touched *touched, struct error *error)
{
    return file_bases_save(note(touched->box, FILE_BASES), &touched->file_bases, error);
}

void touched_unlock(struct touched *touched)
{
    fd_close(&touched->lock);
}

void touched_close(struct touched *touched)
{
    list_each (root, &touched->roots)
        entry_close_root(*root);
    fd_close(&touched->lock);
    *touched = (struct touched){.lock = -1};
}

int touched_insist(int (*task)(struct box *box, struct error *error), struct box *box,
                   struct error *error)
{
    int result = task(box, error), status;

    if (result == 0 || error->code != EACCES)
        return result;
    pid_t child = fork();
    if (child == 0)
        _exit(entry_ignore_modes() && task(box, error) == 0 ? 0 : 1);
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0 ? 0
                                                                                               : -1;
}

int touched_peek(const struct box *box, struct touched *touched, struct error *error)
{
    staged_root_list roots;

    /* The second look is for a rollback that came in between. */
    if (layers_peek_roots(box, &roots, error) < 0 ||
        catch_up(box, &roots, WALK_NOTES, touched, error) < 0)
        return -1;
    return layers_peek_roots(box, &roots, error);
}

static int catch_up_unlocked(struct box *box, struct error *error)
{
    TOUCHED(touched);

    if (touched_peek(box, &touched, error) < 0 || touched_save(&touched, error) < 0)
        return -1;
    ref_sync_new_bases(&touched);
    return 0;
}

/*
 * Files are dated by a clock that moves in ticks. This returns once every new date is later than
 * `now`: at once from Linux 6.13, where a file that was just looked at gets an exact date, below
 * which no later one falls; before that, at the next tick.
 */
static void await_later_dates(int file, struct timespec now)
{
    for (int pauses = 0; pauses < MOST_CLOCK_PAUSES; pauses++) {
        struct timespec coarse;
        struct stat status;
        for (int tries = 0; tries < 2; tries++)
            if (futimens(file, NULL) == 0 && fstat(file, &status) == 0 &&
                time_is_before(now, status.st_ctim))
                return;
        clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
        if (time_is_before(now, coarse))
            return;
        usleep(CLOCK_PAUSE_US);
    }
}

struct timespec box_step_time(const struct box *box)
{
    OWNED_FD notes = open(layers_notes(box), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    await_later_dates(notes, now);
    return now;
}

static int note_beginning(const struct box *box, struct timespec now, struct error *error)
{
    OWNED_FD notes = open(layers_notes(box), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    string_list within = {0};
    struct repositories found = {.within = &within};
    struct file_bases began = {0};
    staged_root_list roots;

    if (notes < 0 || TEMP_FAILURE_RETRY(flock(notes, LOCK_EX)) < 0)
        return fail_errno(error, "cannot lock %s", layers_notes(box));
    if (layers_peek_roots(box, &roots, error) < 0)
        return -1;
    file_bases_add(&began, "/", now);
    list_each (root, &roots)
        list_push(&within, root->path);
    repositories_find(&found, box->workspace);
    list_each (folder, &found.folders) {
        const char *index = path_join(folder->path, "index"),
                   *digest = git_staging_digest_of(index);
        if (digest)
            file_bases_add(&began, index, now)->digest = digest;
    }
    return file_bases_save(note(box, BEGAN), &began, error);
}

static int catch_up_or_say(const struct box *box)
{
    void *mark = arena_mark();
    struct box copy = *box;
    struct error error;
    int result = touched_insist(catch_up_unlocked, &copy, &error);

    if (result < 0)
        say_detail("%s", error.text);
    arena_rewind(mark);
    return result;
}

/* Where the earlier time stays, more counts as a conflict, and never less. */
int box_step_begins(const struct box *box, struct timespec since, struct error *error)
{
    if (catch_up_or_say(box) < 0)
        return 0;
    return note_beginning(box, since, error) < 0 ? -1 : 1;
}

void box_step_ended(const struct box *box)
{
    if (box->staged)
        catch_up_or_say(box);
}
