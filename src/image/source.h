/* The files of an OCI layout, or of an OCI or Docker archive, and the image that they describe. */
#pragma once

#include "image/manifest.h"
#include "util/buffer.h"

struct source {
    int folder;
    /* Of an archive: for each path, the number of its file in `folder`, or a link's target. */
    json_t *members;
    bool is_own;           /* `folder` is in the store, so its files cannot change */
    uint64_t archive_size; /* or 0 */
};

#define SOURCE(name) __attribute__((cleanup(source_close))) struct source name = {.folder = -1}
void source_close(struct source *source);

/* `path` crosses no link. An archive's files are written to a new folder in `work`. */
int source_open(struct source *source, const char *path, int work, struct error *error);
/* Opens a file, through no link that leads out, and checks its size. */
int source_file(const struct source *source, const struct descriptor *descriptor,
                struct error *error);
/* Reads, verifies and parses a file. Returns NULL on failure. */
json_t *source_json(const struct source *source, const struct descriptor *descriptor,
                    struct buffer *text, struct error *error);
/* `name` is as for index_choose(). */
int source_manifest(const struct source *source, const char *name, struct manifest *manifest,
                    struct error *error);
int check_digest(const struct descriptor *descriptor, const char *actual, struct error *error);
