#include "box/stage/state.h"

#include "box/live.h"
#include "box/repository/ref_sync.h"
#include "box/stage/host_listing.h"
#include "box/stage/originals.h"
#include "box/stage/revert.h"
#include "git/index.h"
#include "git/repository.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* A metadata file with the time under the path "/", and what each of git's indexes staged. */
#define BEGAN "began"

enum {
    CLOCK_PAUSE_US = 200,
    MOST_CLOCK_PAUSES = 200,
    MOST_DIGESTED_DELETION = 64 << 10,
};

enum walk_job {
    WALK_RECORDS, /* it only adds merge bases */
    WALK_WRITES_WHITEOUTS,
    WALK_PRUNES,
};

struct walk {
    struct stage_state *stage;
    struct merge_bases began;
    struct host_listing listing;
    enum walk_job job;
    struct error *error;
};

/* What the new names in a folder inherit from it. */
struct inherited {
    struct timespec since;
    bool was_missing, was_moved;
};

/* Git's objects are named by their content, so one that comes back undoes nothing. */
static bool was_deleted_in_step(struct walk *walk, const struct entry *entry,
                                const struct inherited *inherited)
{
    if (!entry->staged.st_mode || (entry_is_in_dot_git(entry) && strstr(entry->path, "/objects/")))
        return false;
    if (!inherited->was_moved &&
        !file_time_is_after(entry->parent->host.st_ctim, walk->stage->since))
        return false;
    return host_listing_may_have(&walk->listing, entry->root->path, entry->path);
}

static bool changed_in_step(struct walk *walk, const struct entry *entry,
                            const struct inherited *inherited)
{
    if (!entry->host.st_mode)
        return was_deleted_in_step(walk, entry, inherited);
    if (inherited->was_moved)
        return true;
    /* Where the modes differ, the times cannot tell whose chmod it was. */
    if (S_ISDIR(entry->host.st_mode) && entry_mode(&entry->staged) == entry_mode(&entry->host))
        return folder_was_moved(&entry->host, inherited->since);
    return file_time_is_after(entry->host.st_ctim, inherited->since);
}

static void fill_base(const struct walk *walk, const struct entry *entry, bool is_late,
                      struct merge_base *base)
{
    const struct merge_base *index = merge_bases_find(&walk->began, entry->path);

    base->mode = entry_mode(&entry->host);
    base->flags = is_late && !index ? MERGE_BASE_UNKNOWN : 0;
    if (index && is_late)
        base->digest = index->digest;
    if (is_late || !base->mode || S_ISDIR(base->mode))
        return;
    base->signature = merge_base_signature(&entry->host);
    if (S_ISREG(entry->staged.st_mode))
        base->digest = merge_base_digest(&walk->stage->bases, entry, SIDE_HOST);
    else if (entry->staged.st_mode || entry->host.st_size <= MOST_DIGESTED_DELETION)
        base->digest = entry_digest(entry, SIDE_HOST);
}

static struct merge_base *update_base(struct walk *walk, const struct entry *entry,
                                      const struct inherited *inherited)
{
    struct merge_bases *bases = &walk->stage->bases;
    struct merge_base *base = merge_bases_find(bases, entry->path);

    if (!base) {
        base = merge_bases_add(bases, entry->path, inherited->since);
        if (!inherited->was_missing)
            fill_base(walk, entry, changed_in_step(walk, entry, inherited), base);
    }
    /* An interrupted apply got this far. The flag stays, so that its temporary files are found. */
    if (merge_base_was_written(base, entry)) {
        merge_base_settle(bases, base, entry);
        base->flags |= MERGE_BASE_APPLYING;
    }
    if (!entry->staged.st_mode && entry->layers.count && base->flags & MERGE_BASE_IN_LAYER) {
        base->flags &= ~MERGE_BASE_IN_LAYER;
        bases->is_modified = true;
    }
    /* The step that deletes a folder is the first to touch what is left in it. */
    if (entry->hides_host && !(base->flags & MERGE_BASE_HIDING)) {
        base->since = inherited->since;
        base->flags = (base->flags & ~MERGE_BASE_APPLIED) | MERGE_BASE_HIDING;
        if (S_ISDIR(base->mode) && S_ISDIR(entry->host.st_mode))
            base->signature = merge_base_signature(&entry->host);
        bases->is_modified = true;
    } else if (!entry->hides_host && base->flags & MERGE_BASE_HIDING) {
        base->flags &= ~MERGE_BASE_HIDING;
        bases->is_modified = true;
    }
    base->is_kept = true;
    return base;
}

static void drop_empty_folder(const struct entry *entry, struct merge_base *base)
{
    OWNED_FD parent = open_as_folder(entry->root->layers.items[0], entry->parent->inner);

    base->is_kept = unlinkat(parent, entry->name, AT_REMOVEDIR) < 0;
}

/* Drops a staged copy of what the host once had, so that the host's later versions show. */
static void prune_entry(struct stage_state *stage, const struct entry *entry,
                        struct merge_base *base)
{
    bool is_removal = revert_is_removal(entry), is_applied = base->flags & MERGE_BASE_APPLIED;

    if (objects_are_covered(entry, base)) {
        objects_uncover(stage, entry);
        return;
    }
    if (S_ISDIR(entry->staged.st_mode)) {
        if (is_removal && is_applied && !entry->hides_host &&
            merge_base_matches(base, entry, SIDE_STAGED))
            drop_empty_folder(entry, base);
        if (base->is_kept && S_ISDIR(entry->host.st_mode) &&
            !merge_base_matches(base, entry, SIDE_HOST) &&
            merge_base_matches(base, entry, SIDE_STAGED) && revert_mode(entry) == 0) {
            base->mode = entry_mode(&entry->host);
            stage->bases.is_modified = true;
        }
        return;
    }
    /* A file that was only touched stays while it can, since builds go by its time. */
    if (!(is_removal && is_applied) && merge_base_matches(base, entry, SIDE_HOST)) {
        merge_base_renew_signature(&stage->bases, base, entry);
        return;
    }
    if (entry->is_special || (!is_removal && S_ISDIR(entry->host.st_mode)) ||
        !merge_base_matches(base, entry, SIDE_STAGED) || revert_entry(entry) < 0)
        return;
    if (is_removal)
        base->is_kept = false;
    else
        merge_base_reset(&stage->bases, base, entry, SIDE_HOST);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(struct entry *const *)a)->name, (*(struct entry *const *)b)->name);
}

int stage_children(const struct stage_state *stage, const struct entry *folder, bool deleted,
                   entry_list *children, struct error *error)
{
    const struct merge_bases *bases = &stage->bases;

    if (entry_children(folder, deleted, children, error) < 0)
        return -1;
    if (!folder->parent || folder->hides_host || folder->is_too_deep || !folder->staged.st_mode)
        return 0;
    const entry_list listed = *children;
    for (size_t at = merge_bases_first_from(bases, folder->path); at < bases->sorted; at++) {
        const struct merge_base *base = bases->all.items[at];
        const struct entry *key = &(struct entry){.name = path_under(base->path, folder->path)};
        if (!key->name)
            break;
        if (!(base->flags & MERGE_BASE_IN_LAYER) || !key->name[0] || strchr(key->name, '/') ||
            list_search(&listed, &key, by_name))
            continue;
        struct entry *entry = entry_on_host(folder, key->name);
        entry->hides_host = true;
        if (entry->host.st_mode)
            list_push(children, entry);
    }
    if (children->count > listed.count)
        list_sort(children, by_name);
    return 0;
}

static int walk_folder(struct walk *walk, const struct entry *folder, struct inherited inherited)
{
    struct merge_bases *bases = &walk->stage->bases;
    entry_list children;

    if (stage_children(walk->stage, folder, false, &children, walk->error) < 0)
        return -1;
    list_each (each, &children) {
        const struct entry *entry = *each;
        struct merge_base *base = update_base(walk, entry, &inherited);
        if (ref_sync_keeps(walk->stage, entry, base))
            continue;
        bool is_shared = S_ISDIR(entry->staged.st_mode) && S_ISDIR(entry->host.st_mode);
        struct inherited below = {
            .since = entry->hides_host ? base->since : inherited.since,
            .was_missing = !S_ISDIR(base->mode),
            .was_moved = inherited.was_moved || folder_was_moved(&entry->host, inherited.since),
        };
        if (!is_shared || entry->hides_host)
            merge_bases_keep_beneath(bases, entry->path);
        if (is_shared && walk_folder(walk, entry, below) < 0)
            return -1;
        /* Both made the folder. What steps add to it from now on starts from the host's. */
        if (is_shared && below.was_missing) {
            base->mode = entry_mode(&entry->staged);
            base->flags &= ~MERGE_BASE_UNKNOWN;
            bases->is_modified = true;
        }
        if (walk->job == WALK_WRITES_WHITEOUTS && !entry->layers.count && stage_whiteout(entry) < 0)
            return fail_errno(walk->error, "cannot stage the deletion of %s", entry->path);
        if (walk->job == WALK_PRUNES)
            prune_entry(walk->stage, entry, base);
    }
    return 0;
}

static void end_walk(struct walk *walk)
{
    buffer_free(&walk->listing.hashes);
}

static int scan(const struct box *box, const staged_root_list *roots, enum walk_job job,
                struct stage_state *stage, struct error *error)
{
    __attribute__((cleanup(end_walk))) struct walk walk = {
        .stage = stage, .job = job, .error = error};

    stage->box = box;
    stage->lock = folder_lock(layers_metadata(box, ""), LOCK_EX);
    if (stage->lock < 0)
        return fail_errno(error, "cannot lock %s", layers_metadata(box, ""));
    if (stage_load_bases(box, &stage->bases, error) < 0 ||
        merge_bases_load(layers_metadata(box, BEGAN), &walk.began, error) < 0)
        return -1;
    stage->bases.originals = originals_folder(box);
    /* With no time known, all that the host has counts as new. */
    if (walk.began.all.count)
        stage->since = walk.began.all.items[0]->since;
    walk.listing = (struct host_listing){.box = box, .since = stage->since};

    list_each (root, roots) {
        struct entry *entry =
            entry_open_root(root->path, &root->layers, root != roots->items, error);
        if (!entry)
            return -1;
        list_push(&stage->roots, entry);
        list_push(&stage->paths, root->path);
        if (walk_folder(&walk, entry, (struct inherited){.since = stage->since}) < 0)
            return -1;
    }
    return 0;
}

bool stage_has_flags(const struct box *box, unsigned flags)
{
    ARENA_SCOPE;
    struct merge_bases bases;
    struct error ignored;

    if (stage_load_bases(box, &bases, &ignored) < 0)
        return false;
    list_each (base, &bases.all)
        if (((*base)->flags & flags) == flags)
            return true;
    return false;
}

/* Of an idle box. It is saved before sbx takes anything from a layer, which is no deletion. */
static int write_missing_whiteouts(const struct box *box, const staged_root_list *roots,
                                   struct error *error)
{
    STAGE_STATE(stage);

    if (!stage_has_flags(box, MERGE_BASE_IN_LAYER))
        return 0;
    if (scan(box, roots, WALK_WRITES_WHITEOUTS, &stage, error) < 0)
        return -1;
    list_each (base, &stage.bases.all)
        (*base)->flags &= ~MERGE_BASE_IN_LAYER;
    stage.bases.is_modified = true;
    return stage_save(&stage, error);
}

int stage_open(struct box *box, bool prunes, struct stage_state *stage, struct error *error)
{
    staged_root_list roots;

    if (layers_roots(box, &roots, error) < 0)
        return -1;
    if ((prunes || !box_is_live(box)) && write_missing_whiteouts(box, &roots, error) < 0)
        return -1;
    return scan(box, &roots, prunes ? WALK_PRUNES : WALK_RECORDS, stage, error);
}

int stage_load_bases(const struct box *box, struct merge_bases *bases, struct error *error)
{
    return merge_bases_load(layers_metadata(box, MERGE_BASES), bases, error);
}

struct merge_base *stage_edit_base(struct stage_state *stage, const struct entry *entry)
{
    stage->bases.is_modified = true;
    return merge_bases_find(&stage->bases, entry->path)
               ?: merge_bases_add(&stage->bases, entry->path, stage->since);
}

void stage_reset_base(struct stage_state *stage, const struct entry *entry, enum side side)
{
    merge_base_reset(&stage->bases, stage_edit_base(stage, entry), entry, side);
}

int stage_save(struct stage_state *stage, struct error *error)
{
    return merge_bases_save(layers_metadata(stage->box, MERGE_BASES), &stage->bases, error);
}

void stage_close(struct stage_state *stage)
{
    list_each (root, &stage->roots)
        entry_close_root(*root);
    fd_close(&stage->lock);
    *stage = (struct stage_state){.lock = -1};
}

int retry_ignoring_modes(int (*task)(void *context, struct error *error), void *context,
                         struct error *error)
{
    ARENA_SCOPE;
    int result = task(context, error), status = -1;

    if (result == 0 || error->code != EACCES)
        return result;
    pid_t child = fork();
    if (child == 0)
        _exit(entry_ignore_modes() && task(context, error) == 0 ? 0 : 1);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status == 0 ? 0 : -1;
}

int stage_open_unlocked(const struct box *box, struct stage_state *stage, struct error *error)
{
    staged_root_list roots;

    /* The second look is for a rollback that came in between. */
    if (layers_peek_roots(box, &roots, error) < 0 ||
        scan(box, &roots, WALK_RECORDS, stage, error) < 0)
        return -1;
    return layers_peek_roots(box, &roots, error);
}

static int scan_unlocked(void *box, struct error *error)
{
    STAGE_STATE(stage);

    if (stage_open_unlocked(box, &stage, error) < 0 || stage_save(&stage, error) < 0)
        return -1;
    ref_sync_new_bases(&stage);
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
    ARENA_SCOPE;
    OWNED_FD metadata = open(layers_metadata(box, ""), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    await_later_dates(metadata, now);
    return now;
}

static int record_step_start(const struct box *box, struct timespec now, struct error *error)
{
    ARENA_SCOPE;
    OWNED_FD lock = folder_lock(layers_metadata(box, ""), LOCK_EX);
    string_list within = {0};
    struct repositories found = {.within = &within};
    struct merge_bases began = {0};
    staged_root_list roots;

    if (lock < 0)
        return fail_errno(error, "cannot lock %s", layers_metadata(box, ""));
    if (layers_peek_roots(box, &roots, error) < 0)
        return -1;
    merge_bases_add(&began, "/", now);
    list_each (root, &roots)
        list_push(&within, root->path);
    repositories_find(&found, box->workspace);
    list_each (folder, &found.folders) {
        const char *index = path_join(folder->path, "index"),
                   *digest = git_staging_digest_of(index);
        if (digest)
            merge_bases_add(&began, index, now)->digest = digest;
    }
    return merge_bases_save(layers_metadata(box, BEGAN), &began, error);
}

static int scan_or_say(const struct box *box)
{
    struct error error;
    int result = retry_ignoring_modes(scan_unlocked, (void *)box, &error);

    if (result < 0)
        say_detail("%s", error.text);
    return result;
}

/* Where the earlier time stays, more counts as a conflict, and never less. */
int box_step_begins(const struct box *box, struct timespec since, struct error *error)
{
    if (scan_or_say(box) < 0)
        return 0;
    return record_step_start(box, since, error) < 0 ? -1 : 1;
}

void box_step_ended(const struct box *box)
{
    if (box->staged)
        scan_or_say(box);
}
