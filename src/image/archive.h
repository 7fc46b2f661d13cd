/*
 * Reads and writes tar through libarchive. The library is loaded by a child that can only compute
 * and use the descriptors that it was given. These calls also work after confine_self().
 */
#pragma once

#include "util/digest.h"
#include "util/error.h"

#include <sys/stat.h>
#include <sys/types.h>

enum {
    TAR_NAME_SIZE = 4096,
};

struct tar_entry {
    const char *path; /* as it is in the archive: it may be absolute, or have ".." */
    const char *link; /* a symbolic link's text, or the path that a hard link shares; or NULL */
    bool is_hard_link;
    mode_t mode; /* with the type, which for a hard link is S_IFREG */
    uint32_t uid, gid;
    uint64_t size; /* 0 unless it is a regular file */
    struct timespec time;
};

struct tar;

/* `OWNED_TAR tar = tar_read(...)` is ended at the end of its scope, finished or not. */
#define OWNED_TAR __attribute__((cleanup(tar_close))) struct tar *
void tar_close(struct tar **tar);

/*
 * Starts to read from where `fd` stands: plain, gzip, zstd, xz or bzip2. It fails with the code
 * EFBIG once the uncompressed archive, or the sum of its files' sizes, passes `most_bytes`.
 */
struct tar *tar_read(int fd, uint64_t most_bytes, struct error *error);
/* 1 for an entry, whose strings last until the next call; 0 at the end. Skips unread content. */
int tar_next(struct tar *tar, struct tar_entry *entry, struct error *error);
/* The next bytes of the entry's content. Fewer than `size` only at its end. */
ssize_t tar_content(struct tar *tar, void *bytes, size_t size, struct error *error);
/* Writes all of the entry's content to an empty file, with holes for long runs of zeros. */
int tar_extract(struct tar *tar, int file, struct error *error);

enum tar_compression {
    TAR_PLAIN,
    TAR_GZIP,
    TAR_ZSTD
};

/* Starts to write a pax archive to `fd`, which may be a pipe. SIGPIPE is ignored from now on. */
struct tar *tar_write(int fd, enum tar_compression compression, struct error *error);
/* A regular file's `size` bytes come from `bytes`, or if that is NULL from the start of `file`. */
int tar_add(struct tar *tar, const struct tar_entry *entry, const void *bytes, int file,
            struct error *error);

struct tar_sum {
    char hex[DIGEST_HEX_SIZE]; /* the SHA-256 of the uncompressed archive */
    uint64_t size;
};

/* Completes a written archive, or one for which tar_next() gave 0. `sum` may be NULL. */
int tar_finish(struct tar *tar, struct tar_sum *sum, struct error *error);
