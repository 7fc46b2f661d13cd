/*
 * Each folder has an empty file, history/1/writers/SHA-256-OF-THE-PATH in the state folder. Its
 * date is when the last step there ended, or 0 while one runs. Each running step has a shared lock
 * on it, so a file with the date 0 and no lock is that of a step that was killed.
 */
#include "guard/trust/writers.h"

#include "util/arena.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *marker_of(const char *folder)
{
    return arena_format("%s/history/1/writers/%s", folder_state(),
                        digest_hex(folder, strlen(folder)));
}

int writers_enter(const char *folder)
{
    const int how = O_RDWR | O_CREAT | O_CLOEXEC;
    /* A grant of part of a git folder counts for all of it. */
    const char *git = strstr(folder, "/.git/");
    const char *marker =
        marker_of(git ? arena_slice(folder, git + strlen("/.git") - folder) : folder);
    OWNED_FD fd = open(marker, how, 0600);

    if (fd < 0 && errno == ENOENT && access(folder_state(), F_OK) == 0 &&
        folder_make(path_parent(marker)) == 0) {
        fd = open(marker, how, 0600);
    }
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
