/*
 * The workspace is never walked. A step's start is noted, and at its end each newly staged path is
 * looked up on the host: an older ctime means that the host still has what the step was given.
 */
#include "box/touched.h"

#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/say.h"
#include "box/restore.h"
#include "git/repository.h"
#include "git/staging.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* In the notes. BEGAN has the time under the path "/", and what each of git's indexes staged. */
#define BASELINES "baselines"
#define BEGAN "began"

enum {
    CLOCK_PAUSE_US = 200,
    MOST_CLOCK_PAUSES = 200,
    MOST_DIGESTED_DELETION = 64 << 10,
};

struct walk {
    struct touched *touched;
    struct baselines began;
    bool tidy;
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

/* A file that a step renames keeps its mark of origin, and leaves a whiteout at its old name. */
static bool is_renamed(const struct entry *entry, const entry_list *siblings)
{
    list_each (each, siblings) {
        const struct entry *other = *each;
        if (!other->staged.st_mode && other->host.st_mode == entry->staged.st_mode &&
            (S_ISDIR(other->host.st_mode) ||
             (other->host.st_mtim.tv_sec == entry->staged.st_mtim.tv_sec &&
              other->host.st_mtim.tv_nsec == entry->staged.st_mtim.tv_nsec)))
            return true;
    }
    return false;
}

static bool changed_in_step(const struct entry *entry, const entry_list *siblings,
                            const struct heritage *heritage)
{
    /* The host deleted it, if overlayfs copied it from there. */
    if (!entry->host.st_mode)
        return restore_is_removal(entry) &&
               baseline_is_after(entry->parent->host.st_ctim, heritage->since) &&
               entry_was_copied(entry) && !is_renamed(entry, siblings);
    if (heritage->was_moved)
        return true;
    /* Where the modes differ, the times cannot tell whose chmod it was. */
    if (S_ISDIR(entry->host.st_mode) && entry_mode(&entry->staged) == entry_mode(&entry->host))
        return baseline_was_moved(&entry->host, heritage->since);
    return baseline_is_after(entry->host.st_ctim, heritage->since);
}

static void record(const struct walk *walk, const struct entry *entry, bool is_late,
                   struct baseline *baseline)
{
    const struct baseline *index = baselines_find(&walk->began, entry->path);

    baseline->mode = entry_mode(&entry->host);
    baseline->flags = is_late && !index ? BASELINE_UNKNOWN : 0;
    if (index && is_late)
        baseline->digest = index->digest;
    if (is_late || !baseline->mode || S_ISDIR(baseline->mode))
        return;
    baseline->stamp = baseline_stamp(&entry->host);
    if (entry->staged.st_mode || entry->host.st_size <= MOST_DIGESTED_DELETION)
        baseline->digest = baseline_digest(entry, SIDE_HOST);
}

static struct baseline *baseline_of(struct walk *walk, const struct entry *entry,
                                    const entry_list *siblings, const struct heritage *heritage)
{
    struct baselines *baselines = &walk->touched->baselines;
    struct baseline *baseline = baselines_find(baselines, entry->path);

    if (!baseline) {
        baseline = baselines_add(baselines, entry->path, heritage->since);
        if (!heritage->was_missing)
            record(walk, entry, changed_in_step(entry, siblings, heritage), baseline);
    }
    /* The step that deletes a folder is the first to touch what is left in it. */
    if (entry->hides_host && !(baseline->flags & BASELINE_HIDING)) {
        baseline->since = heritage->since;
        baseline->flags = (baseline->flags & ~BASELINE_APPLIED) | BASELINE_HIDING;
        if (S_ISDIR(baseline->mode) && S_ISDIR(entry->host.st_mode))
            baseline->stamp = baseline_stamp(&entry->host);
        baselines->is_modified = true;
    }
    baseline->is_kept = true;
    return baseline;
}

static void drop_empty_folder(const struct entry *entry, struct baseline *baseline)
{
    OWNED_FD parent =
        open_no_links(entry->root->layers.items[0], entry->parent->inner, O_PATH | O_DIRECTORY, 0);

    baseline->is_kept = unlinkat(parent, entry->name, AT_REMOVEDIR) < 0;
}

/* Packing removes these folders, and the host goes on to put new objects in its own. */
static bool covers_loose_objects(const struct entry *entry)
{
    const struct entry *git = entry->parent->parent;

    return git && S_ISDIR(entry->host.st_mode) && (!entry->staged.st_mode || entry->hides_host) &&
           strcmp(entry->parent->name, "objects") == 0 &&
           fnmatch("[0-9a-f][0-9a-f]", entry->name, 0) == 0 && entry_is_in_dot_git(entry) &&
           entry_has_on_host(git, "HEAD") && entry_has_on_host(git, "refs");
}

static void uncover_folder(const struct entry *entry)
{
    OWNED_FD fd = S_ISDIR(entry->staged.st_mode) ? entry_open(entry, SIDE_STAGED, O_RDONLY) : -1;

    if (fd >= 0)
        fremovexattr(fd, "user.overlay.opaque");
    else if (!entry->staged.st_mode)
        restore_entry(entry);
}

/* Where the stage has only what the host once had, it follows the host again. */
static void tidy_entry(struct touched *touched, const struct entry *entry,
                       struct baseline *baseline)
{
    bool is_removal = restore_is_removal(entry), is_applied = baseline->flags & BASELINE_APPLIED;

    if (is_removal && covers_loose_objects(entry)) {
        uncover_folder(entry);
        return;
    }
    if (S_ISDIR(entry->staged.st_mode)) {
        if (is_removal && is_applied && !entry->hides_host &&
            baseline_matches(baseline, entry, SIDE_STAGED))
            drop_empty_folder(entry, baseline);
        return;
    }
    /* A file that was only touched stays while it can, since builds go by its time. */
    if (!(is_removal && is_applied) && baseline_matches(baseline, entry, SIDE_HOST)) {
        baseline_restamp(&touched->baselines, baseline, entry);
        return;
    }
    if (entry->is_special || (!is_removal && S_ISDIR(entry->host.st_mode)) ||
        !baseline_matches(baseline, entry, SIDE_STAGED) || restore_entry(entry) < 0)
        return;
    if (is_removal)
        baseline->is_kept = false;
    else
        baseline_agree(&touched->baselines, baseline, entry, SIDE_HOST);
}

static int walk_folder(struct walk *walk, const struct entry *folder, struct heritage heritage)
{
    struct baselines *baselines = &walk->touched->baselines;
    entry_list children;

    if (entry_children(folder, false, &children, walk->error) < 0)
        return -1;
    list_each (each, &children) {
        const struct entry *entry = *each;
        struct baseline *baseline = baseline_of(walk, entry, &children, &heritage);
        bool is_shared = S_ISDIR(entry->staged.st_mode) && S_ISDIR(entry->host.st_mode);
        struct heritage below = {
            .since = entry->hides_host ? baseline->since : heritage.since,
            .was_missing = !S_ISDIR(baseline->mode),
            .was_moved = heritage.was_moved || baseline_was_moved(&entry->host, heritage.since),
        };
        if (!is_shared || entry->hides_host)
            baselines_keep_beneath(baselines, entry->path);
        if (is_shared && walk_folder(walk, entry, below) < 0)
            return -1;
        /* Both made the folder. What steps add to it from now on starts from the host's. */
        if (is_shared && below.was_missing) {
            baseline->mode = entry_mode(&entry->staged);
            baseline->flags &= ~BASELINE_UNKNOWN;
            baselines->is_modified = true;
        }
        if (walk->tidy)
            tidy_entry(walk->touched, entry, baseline);
    }
    return 0;
}

static int catch_up(const struct box *box, const staged_root_list *roots, bool tidy,
                    struct touched *touched, struct error *error)
{
    struct walk walk = {.touched = touched, .tidy = tidy, .error = error};

    touched->box = box;
    touched->lock = open(layers_notes(box), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (touched->lock < 0 || TEMP_FAILURE_RETRY(flock(touched->lock, LOCK_EX)) < 0)
        return fail_errno(error, "cannot lock %s", layers_notes(box));
    if (touched_load(box, &touched->baselines, error) < 0 ||
        baselines_load(note(box, BEGAN), &walk.began, error) < 0)
        return -1;
    /* With no time known, all that the host has counts as new. */
    if (walk.began.all.count)
        touched->since = walk.began.all.items[0]->since;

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

int touched_open(struct box *box, bool tidy, struct touched *touched, struct error *error)
{
    staged_root_list roots;

    return layers_roots(box, &roots, error) < 0 ? -1 : catch_up(box, &roots, tidy, touched, error);
}

int touched_load(const struct box *box, struct baselines *baselines, struct error *error)
{
    return baselines_load(note(box, BASELINES), baselines, error);
}

struct baseline *touched_baseline(struct touched *touched, const struct entry *entry)
{
    touched->baselines.is_modified = true;
    return baselines_find(&touched->baselines, entry->path)
               ?: baselines_add(&touched->baselines, entry->path, touched->since);
}

void touched_agree(struct touched *touched, const struct entry *entry, enum side side)
{
    baseline_agree(&touched->baselines, touched_baseline(touched, entry), entry, side);
}

int touched_save(struct touched *touched, struct error *error)
{
    return baselines_save(note(touched->box, BASELINES), &touched->baselines, error);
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

static int catch_up_unlocked(struct box *box, struct error *error)
{
    TOUCHED(touched);
    staged_root_list roots;

    /* The second look is for a rollback that came in between. */
    if (layers_peek_roots(box, &roots, error) < 0 ||
        catch_up(box, &roots, false, &touched, error) < 0 ||
        layers_peek_roots(box, &roots, error) < 0)
        return -1;
    return touched_save(&touched, error);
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

static int note_beginning(const struct box *box, struct error *error)
{
    OWNED_FD notes = open(layers_notes(box), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    string_list within = {0};
    struct repositories found = {.within = &within};
    struct baselines began = {0};
    staged_root_list roots;
    struct timespec now;

    if (notes < 0 || TEMP_FAILURE_RETRY(flock(notes, LOCK_EX)) < 0)
        return fail_errno(error, "cannot lock %s", layers_notes(box));
    if (layers_peek_roots(box, &roots, error) < 0)
        return -1;
    clock_gettime(CLOCK_REALTIME, &now);
    baselines_add(&began, "/", now);
    list_each (root, &roots)
        list_push(&within, root->path);
    repositories_find(&found, box->workspace);
    list_each (folder, &found.folders) {
        const char *index = path_join(folder->path, "index"),
                   *digest = git_staging_digest_of(index);
        if (digest)
            baselines_add(&began, index, now)->digest = digest;
    }
    if (baselines_save(note(box, BEGAN), &began, error) < 0)
        return -1;
    await_later_dates(notes, now);
    return 0;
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
int box_step_begins(const struct box *box, bool is_alone, struct error *error)
{
    if (!box->staged || !is_alone || catch_up_or_say(box) < 0)
        return 0;
    return note_beginning(box, error);
}

void box_step_ended(const struct box *box, bool is_alone)
{
    (void)is_alone;
    if (box->staged)
        catch_up_or_say(box);
}
