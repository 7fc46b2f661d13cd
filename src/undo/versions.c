/*
 * A hard link keeps a deleted file for the price of one call. But the inode still changes through
 * any other link or open descriptor, so a file that has one is copied. Build outputs are many and
 * often linked to a package store, so they are linked regardless; undo notices if one has changed.
 */
#include "undo/versions.h"

#include "box/copy/access.h"
#include "util/fd.h"
#include "util/replacement.h"

#include <errno.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    LARGEST_COPIED_OUTPUT = 64 << 20,
};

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
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, path, folder, journal_version_name(request->first).text,
                  AT_SYMLINK_FOLLOW);
}

enum record_flag version_keep(int folder, const struct keep_request *request, uint64_t *bytes)
{
    /* By the host's path, since a link cannot be made from the step's mounts to the store's. */
    OWNED_FD fd = open_no_links(AT_FDCWD, request->path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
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
                                         (status.st_nlink > 1 || file_may_have_writer(fd)));
    if (!wants_copy && keep_link(folder, request, fd) == 0)
        return RECORD_LINKED;
    errno = EACCES;
    if (is_readable && keep_copy(folder, request, fd, &status) == 0)
        return RECORD_COPIED;
    if (wants_copy && !request->stays && keep_link(folder, request, fd) == 0)
        return RECORD_LINKED;
    return RECORD_LOST;
}
