/*
 * history/1/repositories/KEY is a header and then the tips, and KEY.staged is a list of struct
 * staged. 1 is the version. Both only grow, and a record that was cut short is overwritten.
 */
#include "guard/trust/history_log.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    MOST_TIPS = 200000,
    MOST_STAGED_BYTES = 64 << 20,
    MOST_FILE_BYTES = 1 << 30,
    MOST_UNPRUNED_FILES = 1024,
    UNUSED_SECONDS = 90 * 24 * 3600,
};

struct staged {
    uint64_t fingerprint, tips_before;
};

static const char *staged_path(const struct history_log *log)
{
    return arena_format("%s.staged", log->path);
}

int history_log_open(struct history_log *log, const char *git, bool creates)
{
    struct statx status;

    if (statx(AT_FDCWD, git, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status) < 0)
        return -1;
    bool has_birth = status.stx_mask & STATX_BTIME;
    const char *key = has_birth ? arena_format("%llu-%lld.%u", status.stx_ino,
                                               status.stx_btime.tv_sec, status.stx_btime.tv_nsec)
                                : digest_string(git);
    /* For a log that has no header yet. Nothing was in the repository before it was made. */
    if (has_birth) {
        log->header.seconds = status.stx_btime.tv_sec;
        log->header.nanoseconds = status.stx_btime.tv_nsec;
    }

    log->path = arena_format("%s/history/1/repositories/%s", folder_state(), key);
    log->fd = state_file_open(log->path, O_RDWR | (creates ? O_CREAT : 0));
    if (log->fd < 0 || TEMP_FAILURE_RETRY(flock(log->fd, LOCK_EX)) < 0)
        return -1;
    struct history_header header;
    ssize_t length = pread(log->fd, &header, sizeof header, 0);
    log->is_new = length != sizeof header;
    if (!log->is_new)
        log->header = header;
    log->header.signature[DIGEST_HEX_SIZE - 1] = '\0';
    return length < 0 ? -1 : 0;
}

void history_log_close(struct history_log *log)
{
    fd_close(&log->fd);
}

/* If such a repository is met again, the history that steps could have written is not trusted. */
void history_logs_drop_unused(const struct history_log *own)
{
    OWNED_DIR dir = dir_open(path_parent(own->path));
    string_list names = {0};
    struct stat status;

    if (dir_names(dir, &names) < 0 || names.count < MOST_UNPRUNED_FILES)
        return;
    list_each (name, &names) {
        if (strstr(*name, ".staged") || fstatat(dir->fd, *name, &status, 0) < 0)
            continue;
        if (status.st_mtime + UNUSED_SECONDS < time(NULL) && unlinkat(dir->fd, *name, 0) == 0)
            unlinkat(dir->fd, arena_format("%s.staged", *name), 0);
    }
}

static int write_at(int fd, const void *bytes, size_t length, size_t offset)
{
    ssize_t written = pwrite(fd, bytes, length, (off_t)offset);

    if (written >= 0)
        errno = ENOSPC;
    return written == (ssize_t)length ? 0 : -1;
}

int history_log_write_header(const struct history_log *log)
{
    return write_at(log->fd, &log->header, sizeof log->header, 0);
}

int history_log_read_tips(struct history_log *log)
{
    BUFFER(bytes, MOST_FILE_BYTES);

    if (lseek(log->fd, sizeof log->header, SEEK_SET) < 0 || buffer_read(&bytes, log->fd) < 0)
        return -1;
    log->tips.count = log->tips.capacity = bytes.length / sizeof(struct tip);
    log->tips.items = memcpy(arena_alloc(bytes.length + 1), buffer_string(&bytes), bytes.length);
    return 0;
}

int history_log_append(struct history_log *log, const struct tip *tips, size_t count)
{
    size_t end = sizeof log->header + log->tips.count * sizeof *tips;

    if (count && write_at(log->fd, tips, count * sizeof *tips, end) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        list_push(&log->tips, tips[i]);
    return 0;
}

size_t history_log_first_tips(const struct history_log *log)
{
    size_t count = 0;

    while (count < log->tips.count && log->tips.items[count].kind == TIP_USER)
        count++;
    return count;
}

int history_log_trim(struct history_log *log)
{
    size_t first = history_log_first_tips(log);
    struct stat staged = {0};

    stat(staged_path(log), &staged);
    if (log->tips.count - first < MOST_TIPS && staged.st_size < MOST_STAGED_BYTES)
        return 0;
    log->tips.count = first;
    if (ftruncate(log->fd, (off_t)(sizeof log->header + first * sizeof(struct tip))) < 0)
        return -1;
    unlink(staged_path(log));
    return 1;
}

uint64_t staged_fingerprint(const char *path, uint32_t mode, const unsigned char *id,
                            size_t id_size)
{
    /* Git reads no other bit of a mode. */
    unsigned char kind = S_ISLNK(mode) ? 'l' : mode & S_IXUSR ? 'x' : 'f';

    return fnv_add(fnv_add(fnv_add(FNV_START, id, id_size), &kind, 1), path, strlen(path));
}

static int by_value(const void *a, const void *b)
{
    uint64_t one = *(const uint64_t *)a, other = *(const uint64_t *)b;

    return (one > other) - (one < other);
}

int history_log_add_staged(const struct history_log *log, uint64_t *fingerprints, size_t count)
{
    OWNED_FD fd = open(staged_path(log), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    const size_t size = sizeof(struct staged);
    BUFFER(old, MOST_FILE_BYTES);
    BUFFER(new, MOST_FILE_BYTES);

    if (fd < 0 || buffer_read(&old, fd) < 0)
        return -1;
    const size_t known = old.length / size;
    array_sort(old.data, known, size, by_value);
    array_sort(fingerprints, count, sizeof *fingerprints, by_value);
    for (size_t i = 0; i < count; i++)
        if ((!i || fingerprints[i - 1] != fingerprints[i]) &&
            !array_search(&fingerprints[i], old.data, known, size, by_value))
            buffer_add(&new, &(struct staged){fingerprints[i], log->tips.count}, size);
    errno = ENOMEM;
    return new.full ? -1 : write_at(fd, buffer_string(&new), new.length, known * size);
}

size_t history_log_first_staged(const struct history_log *log, const uint64_t *fingerprints,
                                size_t count)
{
    BUFFER(bytes, MOST_FILE_BYTES);

    if (file_read(AT_FDCWD, staged_path(log), &bytes) < 0)
        return errno == ENOENT ? SIZE_MAX : 0;
    const struct staged *staged = (const void *)bytes.data;
    for (size_t i = 0; i < bytes.length / sizeof *staged; i++)
        for (size_t j = 0; j < count; j++)
            if (staged[i].fingerprint == fingerprints[j])
                return staged[i].tips_before;
    return SIZE_MAX;
}

/*
 * Each writable folder has an empty marker file, history/1/writers/SHA-256-OF-THE-PATH. Its date is
 * when the last step there ended, or 0 while one runs. Each running step has a shared lock on it,
 * so a marker with the date 0 and no lock is that of a step that was killed.
 */
static const char *marker_of(const char *folder)
{
    return arena_format("%s/history/1/writers/%s", folder_state(), digest_string(folder));
}

int writers_enter(const char *folder)
{
    /* A grant of part of a git folder counts for all of it. */
    const char *git = strstr(folder, "/.git/");
    const char *marker =
        marker_of(git ? arena_slice(folder, git + strlen("/.git") - folder) : folder);
    OWNED_FD fd = state_file_open(marker, O_RDWR | O_CREAT);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) < 0)
        return -1;
    return futimens(fd, (struct timespec[2]){0}) < 0 ? -1 : fd_take(&fd);
}

void writers_leave(int fd)
{
    struct timespec now[2];

    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        clock_gettime(CLOCK_REALTIME, &now[0]);
        now[1] = now[0];
        futimens(fd, now);
    }
    /* A process that was forked meanwhile may share the descriptor. */
    flock(fd, LOCK_UN);
    close(fd);
}

static bool marker_is_since(const char *marker, struct timespec since)
{
    struct stat status;

    if (stat(marker, &status) < 0)
        return errno != ENOENT;
    if (status.st_mtime != 0)
        return !time_is_before(status.st_mtim, since);
    /* If its step was killed, this ends it. */
    int fd = open(marker, O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        writers_leave(fd);
    return true;
}

bool writers_seen_since(const char *folder, struct timespec since)
{
    bool is_seen = marker_is_since(marker_of(folder), since);

    while (folder[1]) {
        folder = path_parent(folder);
        is_seen |= marker_is_since(marker_of(folder), since);
    }
    return is_seen;
}
