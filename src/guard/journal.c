/*
 * A journal is steps/1/NAME, where 1 is the version. For each item of the survey it holds the
 * kind's letter, the path, a NUL, the detail and a NUL.
 */
#include "guard/journal.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/loop.h"
#include "base/path.h"
#include "guard/sweep.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_BYTES = 256 << 20,
    ABANDONED_S = 60,
};

static const char *journal_folder(void)
{
    return path_join(folder_state(), "steps/1");
}

void journal_open(const struct survey *survey, struct journal *journal)
{
    const int how = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    BUFFER(bytes, MOST_BYTES);

    list_each (item, &survey->items) {
        buffer_add(&bytes, &(char){(char)item->kind}, 1);
        buffer_add(&bytes, item->path, strlen(item->path) + 1);
        buffer_add(&bytes, item->detail, strlen(item->detail) + 1);
    }
    journal->path = arena_format("%s/%" PRIu64 "-%d", journal_folder(), clock_ms(), getpid());
    journal->fd = open(journal->path, how, 0600);
    if (journal->fd < 0 && errno == ENOENT && access(folder_state(), F_OK) == 0 &&
        folder_make(journal_folder()) == 0)
        journal->fd = open(journal->path, how, 0600);
    if (journal->fd >= 0 &&
        (bytes.full || fchmod(journal->fd, 0600) < 0 || flock(journal->fd, LOCK_EX) < 0 ||
         fd_write_all(journal->fd, bytes.data, bytes.length) < 0))
        journal_close(journal);
}

void journal_close(struct journal *journal)
{
    if (journal->fd >= 0)
        unlink(journal->path);
    fd_close(&journal->fd);
}

struct survey journal_parse(const struct buffer *bytes)
{
    struct survey survey = {0};

    for (size_t at = 0; at + 1 < bytes->length;) {
        const char *path = bytes->data + at + 1;
        size_t detail = at + strlen(path) + 2;
        if (detail >= bytes->length || path[0] != '/')
            break;
        survey_add(&survey, (unsigned char)bytes->data[at], arena_string(path),
                   arena_string(bytes->data + detail));
        at = detail + strlen(bytes->data + detail) + 1;
    }
    return survey;
}

static void recover(int folder, const char *name)
{
    OWNED_FD fd = open_no_links(folder, name, O_RDONLY | O_NONBLOCK, 0);
    BUFFER(bytes, MOST_BYTES);
    struct stat status;

    /* An empty one is about to be locked, and one with no name has just been closed. */
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &status) < 0 || !status.st_nlink ||
        status.st_uid != geteuid() ||
        (!status.st_size && status.st_mtime + ABANDONED_S > time(NULL)) ||
        buffer_read(&bytes, fd) < 0)
        return;

    struct survey survey = journal_parse(&bytes);
    struct sweep sweep = sweep_new(&survey);
    /* The workspace comes last, so a journal that was cut short, before its step began, has none.
     */
    if (sweep.workspace) {
        sweep_names(&sweep);
        sweep_repositories(&sweep);
    }
    unlinkat(folder, name, 0);
}

void journal_recover(void)
{
    OWNED_DIR dir = dir_open(journal_folder());

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        recover(dir->fd, entry->d_name);
}
