/*
 * The children behind image/archive.h. Each copies a stream from one descriptor to another:
 *
 *   reading:  file -> decompress -> sum -> parse -> parent
 *   writing:  parent -> format -> sum -> compress -> file
 *
 * `sum` parses nothing. So a flaw in libarchive cannot give a hostile archive the digest of a layer
 * that other images share.
 */
#pragma once

#include "image/archive.h"

enum {
    TAR_CHUNK = 1 << 16,
};

/* Between parent and child: this, the path, the link, and `size` bytes. A mode of 0 ends all. */
struct tar_header {
    uint64_t size;
    int64_t seconds;
    uint32_t nanoseconds, mode, uid, gid, is_hard_link;
    uint16_t path_length, link_length;
};

struct tar_job {
    int in, out;
    uint64_t most_bytes;
    enum tar_compression compression;
};

struct tar_report {
    bool is_done;
    struct error error; /* EPIPE if another child's end is the cause */
    struct tar_sum sum;
};

typedef int tar_work(const struct tar_job *job, struct tar_report *report);
tar_work tar_decompress, tar_parse, tar_sum, tar_format, tar_compress;

int libarchive_load(struct error *error);

/* These return -1 and errno. A stream that ends early is EPIPE. */
int tar_receive(int fd, void *bytes, size_t size);
int tar_send_entry(int fd, const struct tar_entry *entry);
/* 1, or 0 at the end. The entry's strings are in `names`. */
int tar_receive_entry(int fd, struct tar_entry *entry, char names[2][TAR_NAME_SIZE]);
