#include "undo/journal.h"

#include "box/copy/access.h"
#include "util/date.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    LARGEST_COPIED_OUTPUT = 64 << 20,
};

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
    return !state_same_version(&record->before, &record->after) || record->flags & RECORD_REWRITTEN;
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
    OWNED_FD fd = open_to_read(folder, name);

    return file_find_writer(fd) == 0;
}

/* `cp -p` can leave the size and the time as they were. */
static bool is_rewritten(const struct undo_record *record, int parent, int folder)
{
    if (!S_ISREG(record->before.mode) || !state_same_content(&record->before, &record->after))
        return false;
    OWNED_FD kept = open_to_read(folder, journal_version_name(&record->before).text);
    if (kept < 0)
        return false;
    OWNED_FD now = open_to_read(parent, path_name(record->path));
    return !files_have_same_bytes(kept, now);
}

static void refresh(struct undo_record *record, struct path_reader *reader, int folder,
                    bool marks_final)
{
    const char *name = path_name(record->path);
    bool is_pending = record->flags & RECORD_PENDING;
    struct path_state now;

    if (!is_pending && (record->flags & RECORD_FINAL || !record->after.mode))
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
    if (marks_final && (!S_ISREG(now.mode) || is_closed(reader->folder, name)))
        record->flags |= RECORD_FINAL;
    if (!S_ISREG(now.mode) || !path_is_git_index(record->path))
        return;
    record->after.digest = state_index_digest(reader->folder, name);
    if (S_ISREG(record->before.mode) && !record->before.digest)
        record->before.digest =
            state_index_digest(folder, journal_version_name(&record->before).text);
}

void journal_refresh(struct undo_journal *journal, int folder, bool marks_final)
{
    PATH_READER(reader);

    journal_each (record, journal)
        refresh(record, &reader, folder, marks_final);
}

/* A file that is still in the workspace needs no keeping, and gzip refuses one with two links. */
static void drop_needless_link(const struct undo_record *record, int folder)
{
    struct path_state kept;

    if (!S_ISREG(record->after.mode) || record->after.links < 2)
        return;
    if (strcmp(path_name(record->path), UNDO_TEMP) == 0)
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

/* A copy must not take the room that the step's own write needs. */
static bool has_room(int folder, const struct keep_request *request, uint64_t bytes)
{
    struct statvfs disk;

    errno = EFBIG;
    if (bytes > request->room || (request->is_build_output && bytes > LARGEST_COPIED_OUTPUT))
        return false;
    errno = ENOSPC;
    return fstatvfs(folder, &disk) < 0 || !disk.f_blocks ||
           bytes <= disk.f_bavail / 2 * disk.f_frsize;
}

static int keep_copy(int folder, const struct keep_request *request, int fd,
                     const struct stat *status)
{
    REPLACEMENT(copy);

    if (replacement_begin(&copy, folder, 0600) < 0)
        return -1;
    if (ioctl(copy.fd, FICLONE, fd) < 0) {
        if (!has_room(folder, request, status->st_blocks * S_BLKSIZE))
            return -1;
        if (fd_copy_sparse(fd, copy.fd, status->st_size) < 0)
            return -1;
    }
    access_copy_attributes(fd, copy.fd);
    if (access_differs(fd, copy.fd))
        access_copy(fd, copy.fd);
    return replacement_put(&copy, journal_version_name(request->first).text);
}

static int keep_link(int folder, const struct keep_request *request, int fd)
{
    return linkat(AT_FDCWD, fd_path(fd).text, folder, journal_version_name(request->first).text,
                  AT_SYMLINK_FOLLOW);
}

/*
 * A hard link keeps a deleted file for the price of one call. But the inode still changes through
 * any other link or open descriptor, so a file that has one is copied. Build outputs are many and
 * often linked to a package store, so they are linked regardless; undo notices if one has changed.
 */
enum record_flag version_keep(int folder, const struct keep_request *request, uint64_t *bytes)
{
    /* By the host's path, since a link cannot be made from the step's mounts to the store's. */
    OWNED_FD fd = open_to_read(AT_FDCWD, request->path);
    bool is_readable = fd >= 0;
    struct stat status;

    if (!is_readable)
        fd = open_no_links(AT_FDCWD, request->path, O_PATH, 0);
    if (fd < 0 || fstat(fd, &status) < 0)
        return RECORD_LOST;
    errno = ESTALE;
    if (!S_ISREG(status.st_mode) || status.st_ino != request->first->inode)
        return RECORD_LOST;
    *bytes = status.st_blocks * S_BLKSIZE;

    bool wants_copy = request->stays || (!request->is_build_output &&
                                         (status.st_nlink > 1 || file_find_writer(fd) != 0));
    if (!wants_copy && keep_link(folder, request, fd) == 0)
        return RECORD_LINKED;
    errno = EACCES;
    if (is_readable && keep_copy(folder, request, fd, &status) == 0)
        return RECORD_COPIED;
    if (wants_copy && !request->stays && keep_link(folder, request, fd) == 0)
        return RECORD_LINKED;
    return RECORD_LOST;
}
