/*
 * The content at a guarded path, or proposed for one: a mode, and a file's bytes or a link's text.
 */
#pragma once

#include "util/buffer.h"

#include <sys/stat.h>

enum {
    GUARDED_MOST_BYTES = 64 << 20,
    /* Of a socket that stands at a missing name while a checked step has a private file there. */
    PLACEHOLDER_MODE = S_IFSOCK,
};

struct guarded_content {
    mode_t mode;      /* with its type: a file, a link or an empty folder. 0 for nothing */
    const char *text; /* a link's text, or a file's bytes if they have no NUL. NULL to read `fd` */
    int fd;           /* open for reading. Its offset stays as it is */
};

/* The same, in memory. */
struct loaded_content {
    mode_t mode;
    struct buffer bytes;
};

#define LOADED_CONTENT(name)                                                     \
    __attribute__((cleanup(loaded_content_free))) struct loaded_content name = { \
        .bytes.limit = GUARDED_MOST_BYTES}

void loaded_content_free(struct loaded_content *loaded);

/* These return -1 and errno. */
int guarded_content_load(const struct guarded_content *content, struct loaded_content *loaded);
/* Follows no link. What is missing has the mode 0, and only files and links have bytes. */
int guarded_content_load_at(int dir, const char *path, struct loaded_content *loaded);
/* Makes a file, a link or a folder under a new name. Root gives it to the folder's owner. */
int loaded_content_create(const struct loaded_content *loaded, int dir, const char *name);

/*
 * Keeps the permissions in `kept` and adds others, since a step may have taken the owner's away.
 * Unless it keeps none, a folder also becomes searchable. Returns the old mode, or -1 if it stays.
 */
int file_change_mode(int dir, const char *path, mode_t kept, mode_t added);

/* Of the type, the bytes and whether a file is executable. In the arena. */
const char *loaded_content_digest(const struct loaded_content *loaded);

/* The objects that git could check out as some content: unchanged, or with CRLF for each LF. */
struct blob_ids {
    unsigned char ids[2][32];
    size_t count, id_size;
};

struct blob_ids loaded_content_blob_ids(const struct loaded_content *loaded, size_t id_size);
bool blob_ids_have(const struct blob_ids *blobs, const unsigned char *id);

/* The root of the work tree that holds a path, whose folders need not exist; or NULL. */
const char *work_tree_of(const char *path);
