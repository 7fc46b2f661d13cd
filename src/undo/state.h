/*
 * The state of a path: those parts of lstat()'s answer by which undo tells one version of a file
 * from another. Nothing here follows a link, since a step may have put one anywhere.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Part of the stored format. */
struct path_state {
    uint32_t mode; /* 0 if nothing is there */
    uint32_t uid, gid, links;
    uint64_t inode, size;
    int64_t modified; /* in nanoseconds, as all times here */
    uint64_t digest;  /* of a link's text, or of what a git index stages; else 0 */
};

/* Looks at many paths, and keeps the last one's folder open. */
struct path_reader {
    int folder;
    char path[PATH_MAX];
};

#define PATH_READER(name) \
    __attribute__((cleanup(path_reader_close))) struct path_reader name = {.folder = -1}

void path_reader_close(struct path_reader *reader);
/* The folder that holds an absolute path, which the reader owns. Returns -1 and errno. */
int path_reader_folder(struct path_reader *reader, const char *path);
/* Nothing is at a path that leads through a link. Returns -1 and errno. */
int path_reader_state(struct path_reader *reader, const char *path, struct path_state *state);

struct path_state state_from(const struct stat *status);
/* Returns -1 and errno. */
int state_at(int folder, const char *name, struct path_state *state);

/* An inode's number does not count, since a version that undo has put back has another. */
bool state_same_content(const struct path_state *a, const struct path_state *b);
bool state_same(const struct path_state *a, const struct path_state *b);
/* The same, but of files that have no digest it does. */
bool state_same_version(const struct path_state *a, const struct path_state *b);
bool state_same_inode(const struct path_state *a, const struct path_state *b);

bool path_is_git_index(const char *path);
/* The `digest` of an index, or 0 if it cannot be read. */
uint64_t state_index_digest(int folder, const char *name);
