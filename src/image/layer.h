/*
 * An unpacked layer: a folder with `blob`, the tar as it came; `blob.json`, which describes that;
 * `entries`, a record for each of its entries; and files/N, the content of record N. No name from
 * the tar is used on disk, so no entry can lead anywhere else.
 */
#pragma once

#include "image/image.h"

enum {
    MOST_TABLE_BYTES = 1 << 30, /* in the `entries` of all of an image's layers */
};

/* A record is this, then the path and the link's text, each with a NUL. */
struct layer_record {
    uint64_t size;
    int64_t seconds;
    uint32_t nanoseconds, mode, uid, gid, is_hard_link, names_size;
};

/* What an image may still unpack to. */
struct allowance {
    uint64_t bytes, entries;
};

/* For an image that came in `size` bytes. */
struct allowance allowance_for(uint64_t size);
int fail_for_bytes(struct error *error);
int fail_for_entries(struct error *error);

/* The digest of a whole file, or NULL and errno. */
const char *digest_of_file(int fd);

/*
 * Fills a folder that holds only `blob`, whose digest is `digest`. Uncompressed, its digest must be
 * `layer`. `label` is for the progress line.
 */
int layer_unpack(int folder, const char *digest, const char *layer, const char *label,
                 struct allowance *left, struct error *error);
