#include "box/output_log.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define NEW "output-1"
#define OLD NEW ".old"
#define WRITER NEW ".step"

enum {
    FULL_BYTES = 1 << 20,
    MOST_BYTES = FULL_BYTES + FULL_BYTES / 2, /* while a stopped writer holds the lock */
};

static void begin_turn(int folder, int file, off_t size, const char *step)
{
    char last = '\n';

    if (strings_equal(link_read(folder, WRITER), step))
        return;
    unlinkat(folder, WRITER, 0);
    if (symlinkat(step, folder, WRITER) < 0 || (size && pread(file, &last, 1, size - 1) < 0))
        return;
    dprintf(file, "%s==> step %.*s <==\n", last == '\n' ? "" : "\n", SHORT_STEP_ID, step);
}

static void rotate(int folder, int file)
{
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return;
    OWNED_FD named = openat(folder, NEW, O_PATH | O_CLOEXEC);
    if (!fds_have_same_file(file, named))
        return;
    /* A rename over a file has ext4 write the new one to the disk at once. */
    unlinkat(folder, OLD, 0);
    renameat(folder, NEW, folder, OLD);
}

void output_log_add(const struct output_log *log, const void *bytes, size_t length)
{
    OWNED_FD folder = length ? open(log->folder, O_PATH | O_CLOEXEC) : -1;
    OWNED_FD file =
        folder < 0 ? -1 : openat(folder, NEW, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    struct stat status;
    ARENA_SCOPE;

    if (file < 0 || fstat(file, &status) < 0 || (!status.st_size && fchmod(file, 0600) < 0))
        return;
    if (status.st_size < MOST_BYTES) {
        begin_turn(folder, file, status.st_size, log->step);
        fd_write_all(file, bytes, length);
    }
    if ((size_t)status.st_size + length >= FULL_BYTES)
        rotate(folder, file);
}

int output_log_read(const char *folder, int *file, struct buffer *out)
{
    ARENA_SCOPE;
    /* In this order, no file is missed or read twice if they are rotated meanwhile. */
    OWNED_FD new = open(path_join(folder, NEW), O_RDONLY | O_CLOEXEC);
    if (new < 0 && errno != ENOENT)
        return -1;
    OWNED_FD old = open(path_join(folder, OLD), O_RDONLY | O_CLOEXEC);
    if (old < 0 && errno != ENOENT)
        return -1;

    if (*file >= 0 && buffer_read(out, *file) < 0)
        return -1;
    if (fds_have_same_file(*file, new))
        return 0;
    int *const later[] = {&old, &new};
    for (size_t i = 0; i < COUNT(later); i++) {
        if (*later[i] < 0 || fds_have_same_file(*file, *later[i]))
            continue;
        fd_close(file);
        *file = fd_take(later[i]);
        if (buffer_read(out, *file) < 0)
            return -1;
    }
    return 0;
}
