#include "undo/history.h"

#include "undo/changes.h"
#include "undo/store.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

#define LAST_WRITE_NS 2000000000LL

static int read_header(struct recorded_step *step, struct error *error)
{
    struct undo_journal *header = &step->header;
    OWNED_FD fd = open(path_join(step->folder, JOURNAL_FILE), O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot open %s", step->folder);
    step->is_running = undo_store_step_is_running(fd);
    ssize_t length = pread(fd, header, sizeof *header, 0);
    if (length < 0)
        return fail_errno(error, "cannot read %s", step->folder);
    /* It was killed before its first write. */
    if (length < (ssize_t)sizeof *header || !header->magic[0])
        return 0;
    if (memcmp(header->magic, JOURNAL_MAGIC, sizeof header->magic) != 0)
        return fail(error, "%s is damaged (remove that folder)", step->folder);
    header->owner[sizeof header->owner - 1] = '\0';
    header->box[sizeof header->box - 1] = '\0';
    header->command[sizeof header->command - 1] = '\0';
    step->is_running &= !(header->flags & JOURNAL_SEALED);
    if (!(header->flags & JOURNAL_SEALED))
        header->ended = step->is_running ? INT64_MAX : 0;
    return 1;
}

static int older_first(const void *a, const void *b)
{
    const struct recorded_step *one = a, *other = b;

    if (one->header.began != other->header.began)
        return one->header.began < other->header.began ? -1 : 1;
    return strcmp(one->folder, other->folder);
}

int history_open(const char *workspace, struct undo_history *history, struct error *error)
{
    *history = (struct undo_history){workspace, undo_store_path(workspace), {0}};
    OWNED_DIR dir = dir_open(history->store);

    if (!dir)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", history->store);
    dir_each (entry, dir) {
        if (strlen(entry->d_name) < STEP_ID_LENGTH)
            continue;
        struct recorded_step step = {.id = arena_slice(entry->d_name, STEP_ID_LENGTH),
                                     .folder = path_join(history->store, entry->d_name)};
        int found = read_header(&step, error);
        if (found < 0)
            return -1;
        if (found)
            list_push(&history->steps, step);
    }
    list_sort(&history->steps, older_first);
    return 0;
}

/*
 * All of sbx's processes died at once, so nobody saw what the step left. A file that changed long
 * after the step's last recorded write may be the user's work, and stays a conflict.
 */
static void exclude_later_edits(struct recorded_step *step)
{
    struct path_state now;
    PATH_READER(reader);

    journal_each (record, step->journal)
        if (record->last + LAST_WRITE_NS > step->header.ended)
            step->header.ended = record->last + LAST_WRITE_NS;
    journal_each (record, step->journal)
        if (path_reader_state(&reader, record->path, &now) == 0 && S_ISREG(now.mode) &&
            now.modified > step->header.ended)
            record->flags = (record->flags | RECORD_FINAL) & ~RECORD_PENDING;
}

int history_read(struct recorded_step *step, struct error *error)
{
    struct stat status;

    if (step->journal)
        return 0;
    OWNED_FD folder = open(step->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    OWNED_FD fd = folder < 0 ? -1 : openat(folder, JOURNAL_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open the journal in %s", step->folder);
    struct undo_journal *journal = arena_alloc(status.st_size + sizeof *journal);
    ssize_t length = pread(fd, journal, status.st_size, 0);
    if (length < 0)
        return fail_errno(error, "cannot read the journal in %s", step->folder);
    if (journal->length > (uint64_t)length)
        journal->length = length;
    step->journal = journal;

    size_t used = sizeof *journal;
    journal_each (record, journal)
        used += record->length;
    if (journal->flags & JOURNAL_SEALED) {
        if (used != step->header.length)
            step->header.flags |= JOURNAL_HAS_GAPS;
        return 0;
    }
    if (!step->is_running)
        exclude_later_edits(step);
    journal_refresh(journal, folder, false);
    return 0;
}

void history_choose_step(struct undo_history *history, const struct recorded_step *step)
{
    list_each (other, &history->steps)
        other->is_chosen =
            other->header.began == step->header.began && !strcmp(other->id, step->id);
}

static bool may_choose(const struct recorded_step *step, const struct undo_choice *choice)
{
    return !choice->owner || strcmp(step->header.owner, choice->owner) == 0;
}

/* An undo that finished the work of interrupted ones is taken back together with them. */
static void add_interrupted(struct undo_history *history, struct recorded_step *step)
{
    if (!(step->header.flags & JOURNAL_IS_UNDO))
        return;
    while (step > history->steps.items && step[-1].header.flags & JOURNAL_UNFINISHED &&
           strcmp(step[-1].header.command, step->header.command) == 0 &&
           strcmp(step[-1].header.owner, step->header.owner) == 0)
        (--step)->is_chosen = true;
}

static int choose_by_id(struct undo_history *history, const struct undo_choice *choice,
                        struct error *error)
{
    struct recorded_step *found = NULL;

    list_each (step, &history->steps) {
        if (!choice->id[0] || !after_prefix(step->id, choice->id) || !may_choose(step, choice))
            continue;
        if (found && strcmp(found->id, step->id) != 0)
            return fail(error, "several steps begin with '%s' (give more of the id)", choice->id);
        found = step;
    }
    if (!found && choice->owner)
        return fail(error, "none of your steps that changed a file has the id '%.60s'", choice->id);
    if (!found)
        return fail(error,
                    "no recorded step has the id '%.60s' (`sbx undo --list` shows them; a path "
                    "goes after --)",
                    choice->id);
    history_choose_step(history, found);
    add_interrupted(history, found);
    return 0;
}

static int choose_since(struct undo_history *history, const struct undo_choice *choice,
                        struct error *error)
{
    bool has_any = false;

    list_each (step, &history->steps)
        has_any |= step->is_chosen =
            step->header.began >= choice->since && may_choose(step, choice);
    if (undo_store_last_unchecked(history->workspace) >= choice->since)
        say("a step in that time ran without --checked, so its changes are not recorded");
    return has_any ? 0
                   : fail_as(error, ENOENT, "no checked step has changed anything in that time");
}

static int choose_latest(struct undo_history *history, const struct undo_choice *choice,
                         struct error *error)
{
    int64_t unchecked = undo_store_last_unchecked(history->workspace);

    for (size_t i = history->steps.count; i-- > 0;) {
        struct recorded_step *step = &history->steps.items[i];
        uint64_t flags = step->header.flags;
        struct undo_changes changes;
        if (!may_choose(step, choice) || (flags & JOURNAL_UNFINISHED && flags & JOURNAL_WAS_BARE))
            continue;
        history_choose_step(history, step);
        add_interrupted(history, step);
        if (undo_changes_find(history, NULL, &changes, error) < 0)
            return -1;
        if (!changes.list.count && !changes.has_gaps)
            continue;
        if (step->header.began < unchecked)
            return fail_as(error, ENOENT,
                           "the latest step was not checked, so it cannot be "
                           "undone (run steps with --checked; `sbx undo %.8s` "
                           "undoes the last one that was)",
                           step->id);
        if (flags & JOURNAL_UNFINISHED)
            return fail_as(error, ENOENT,
                           "`%s` was interrupted (run it again to finish, or "
                           "`sbx undo %.8s` to take it back)",
                           step->header.command, step->id);
        return 0;
    }
    return fail_as(error, ENOENT,
                   "there is nothing to undo: no checked step has changed this workspace "
                   "(run steps with --checked)");
}

int history_choose(struct undo_history *history, const struct undo_choice *choice,
                   struct error *error)
{
    if (choice->id)
        return choose_by_id(history, choice, error);
    return (choice->since ? choose_since : choose_latest)(history, choice, error);
}

void history_finish_undos(const struct undo_history *history)
{
    if (!history->steps.count)
        return;
    const struct recorded_step *last = &history->steps.items[history->steps.count - 1];
    uint64_t flags = last->header.flags & ~JOURNAL_UNFINISHED;
    if (flags == last->header.flags || last->is_chosen)
        return;
    OWNED_FD fd = open(path_join(last->folder, JOURNAL_FILE), O_WRONLY | O_CLOEXEC);
    if (pwrite(fd, &flags, sizeof flags, offsetof(struct undo_journal, flags)) < 0)
        say_error("cannot update the journal in %s: %s", last->folder, strerror(errno));
}

int history_forget(const struct undo_history *history, struct error *error)
{
    list_each (step, &history->steps)
        if (step->is_chosen && tree_remove(AT_FDCWD, step->folder) < 0)
            return fail_errno(error, "cannot remove %s", step->folder);
    return 0;
}
