#include "undo/journal.h"

#include "util/fd.h"
#include "util/path.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct undo_record *journal_next(struct undo_journal *journal, struct undo_record *previous)
{
    char *start = (char *)journal;
    size_t at = previous ? (size_t)((char *)previous - start) + previous->length : sizeof *journal;
    struct undo_record *record = (void *)(start + at);

    if (at + sizeof *record > journal->length)
        return NULL;
    if (record->length <= sizeof *record || record->length % 8 ||
        record->length > journal->length - at)
        return NULL;
    size_t room = record->length - sizeof *record;
    bool is_ended = !record->path[room - 1] && strlen(record->path) + 1 < room;
    return is_ended && record->path[0] == '/' ? record : NULL;
}

const char *journal_link_text(const struct undo_record *record)
{
    return record->path + strlen(record->path) + 1;
}

bool journal_record_is_change(const struct undo_record *record)
{
    const struct path_state *before = &record->before, *after = &record->after;

    if (!state_same(before, after) || record->flags & RECORD_REWRITTEN)
        return true;
    return S_ISREG(before->mode) && !(before->digest && after->digest) &&
           before->inode != after->inode;
}

struct version_name journal_version_name(const struct path_state *state)
{
    struct version_name name;

    snprintf(name.text, sizeof name.text, "%" PRIx64 "-%" PRIx64, state->inode,
             (uint64_t)state->modified);
    return name;
}

static bool is_closed(int folder, const char *name)
{
    OWNED_FD fd = open_no_links(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);

    return fd >= 0 && !file_may_have_writer(fd);
}

/* `cp -p` can leave the size and the time as they were. */
static bool is_rewritten(const struct undo_record *record, int parent, int folder)
{
    const int how = O_RDONLY | O_NONBLOCK | O_NOCTTY;

    if (!S_ISREG(record->before.mode) || !state_same_content(&record->before, &record->after))
        return false;
    OWNED_FD kept = open_no_links(folder, journal_version_name(&record->before).text, how, 0);
    if (kept < 0)
        return false;
    OWNED_FD now = open_no_links(parent, path_name(record->path), how, 0);
    return !files_have_same_bytes(kept, now);
}

static void refresh(struct undo_record *record, struct path_reader *reader, int folder,
                    bool settles)
{
    const char *name = path_name(record->path);
    bool is_pending = record->flags & RECORD_PENDING;
    struct path_state now;

    if (!is_pending && (record->flags & RECORD_SETTLED || !record->after.mode))
        return;
    if (path_reader_state(reader, record->path, &now) < 0)
        return;
    /* Another inode is someone else's doing, and must show as a conflict. */
    if (!is_pending && !state_same_inode(&now, &record->after))
        return;
    record->after = now;
    record->flags &= ~RECORD_PENDING;
    if (is_rewritten(record, reader->folder, folder))
        record->flags |= RECORD_REWRITTEN;
    if (settles && (!S_ISREG(now.mode) || is_closed(reader->folder, name)))
        record->flags |= RECORD_SETTLED;
    if (!S_ISREG(now.mode) || !path_is_git_index(record->path))
        return;
    record->after.digest = state_index_digest(reader->folder, name);
    if (S_ISREG(record->before.mode) && !record->before.digest)
        record->before.digest =
            state_index_digest(folder, journal_version_name(&record->before).text);
}

void journal_refresh(struct undo_journal *journal, int folder, bool settles)
{
    PATH_READER(reader);

    journal_each (record, journal)
        refresh(record, &reader, folder, settles);
}

/* A file that is still in the workspace needs no keeping, and gzip refuses one with two links. */
static void drop_needless_link(const struct undo_record *record, int folder)
{
    struct path_state kept;

    if (!S_ISREG(record->after.mode) || record->after.links < 2)
        return;
    if (strcmp(path_name(record->path), UNDO_DRAFT) == 0)
        return;
    struct version_name name = journal_version_name(&record->after);
    if (state_at(folder, name.text, &kept) == 0 && state_same_inode(&kept, &record->after))
        unlinkat(folder, name.text, 0);
}

bool journal_seal(struct undo_journal *journal, int folder)
{
    bool has_changed = journal->flags & JOURNAL_HAS_GAPS;

    journal_refresh(journal, folder, false);
    journal_each (record, journal) {
        if (journal->kept_bytes)
            drop_needless_link(record, folder);
        /* The undo of an overlapping step must know that this one wrote there too. */
        has_changed |= journal_record_is_change(record) || record->flags & RECORD_CONTESTED;
    }
    journal->ended = time_now();
    journal->flags |= JOURNAL_SEALED;
    return has_changed;
}
