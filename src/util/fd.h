/*
 * File descriptors: closing at the end of a scope, complete writes, and opening with openat2(2) so
 * that no symbolic link is followed.
 */
#pragma once

#include "util/buffer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

/* `OWNED_FD fd = open(...)` is closed at the end of its scope, unless fd_take() moved it out. */
#define OWNED_FD __attribute__((cleanup(fd_close))) int

/* For a name that may be a FIFO, which would block, or a terminal. */
#define READ_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY)

/* Closes *fd if it is open, sets it to -1 and keeps errno. */
void fd_close(int *fd);

static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/*
 * `fd_path(fd).text` is /proc/self/fd/N, and lasts to the end of the statement. Calls that take no
 * descriptor, or refuse one opened with O_PATH, reach the same file by that path.
 */
struct fd_path {
    char text[32];
} fd_path(int fd);

/* Whether poll(2) finds one of `events`, a hang-up or an error within `ms`. */
bool fd_is_ready(int fd, short events, int ms);

/* False if either cannot be read. */
bool files_have_same_bytes(int one, int other);
bool fds_have_same_file(int one, int other);

/* These return -1 and errno. Every descriptor is close-on-exec. */
int fd_write_all(int fd, const void *bytes, size_t length);
/* Copies `size` bytes into an empty file. Holes stay holes: a step can make terabytes of them. */
int fd_copy_sparse(int from, int to, off_t size);
/* The same, but it fails as soon as `is_cancelled`, which sets errno, returns true. */
int fd_copy_unless(int from, int to, off_t size, bool (*is_cancelled)(void));
/* Opens a path in which no component is a link. */
int open_no_links(int dir, const char *path, int flags, mode_t mode);
/* The same with O_PATH. A final link is opened itself. */
int open_place(int dir, const char *path);
/* The same of a folder, with O_PATH. */
int open_as_folder(int dir, const char *path);
/* The same for reading. It does not wait for a FIFO. */
int open_to_read(int dir, const char *path);
/* Opens a folder and waits for flock(2). */
int folder_lock(const char *path, int operation);
/* Opens a path as a process whose root is `root` would, but through none of /proc's links. */
int open_in_root(int root, const char *path, int flags);
/* These append a regular file's content. Anything else is EINVAL. `fd` may be -1. */
int fd_read_regular(int fd, struct buffer *content);
int file_read(int dir, const char *path, struct buffer *content);
/* That content in the arena, or NULL and errno. */
char *file_text(const char *path, size_t limit);
/* Makes a new file, through no link. */
int file_create(int dir, const char *path, const char *text, mode_t mode);
/* Writes a string to a file that exists, in one call, as /proc wants it. */
int file_write(int dir, const char *path, const char *text);
/* Replaces a file atomically, through PATH.new, with mode 0600. The caller holds a lock. */
int file_replace(int dir, const char *path, const void *bytes, size_t length);
/* Root may be acting for another user, and so gives a file, or `dir` for "", the model's owner. */
int file_copy_owner(int dir, const char *path, const struct stat *model);
/* 1 if some process has this file open for writing, 0 if none has, or -1. `fd` is for reading. */
int file_find_writer(int fd);
/* Cleans up after a failure: removes a file, keeps errno and returns -1. */
int file_abandon(int dir, const char *path);
/* A link's text, in the arena; or NULL and errno. */
const char *link_read(int dir, const char *path);
/* Closes every descriptor from `first` up but those listed, in any order. */
int fd_close_others(int first, const int *kept, size_t count);
/* Raises the soft limit on open files to the hard one, to make room for many connections. */
void fd_raise_limit(void);
/* Closes, from 3 up, every descriptor that an exec would keep: those of sbx's caller. */
void fd_close_inherited(void);
