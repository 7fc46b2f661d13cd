/*
 * What sbx has noted of one repository, in the state folder: each tip (an object that a ref names),
 * in the order in which they were first seen, and what steps left staged. The files are named after
 * the git folder's inode and birth time, so they follow a repository that is moved, and never pass
 * to another that takes its place.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"
#include "util/digest.h"

#include <time.h>

/* The letters are stored. */
enum tip_kind {
    TIP_USER = 'u',
    TIP_STEP = 's',
    TIP_LOST = 'l', /* at this point, the history of a step's tip was first found incomplete */
};

struct tip {
    unsigned char kind;
    unsigned char id[32]; /* a shorter one ends in zeros */
};

struct history_header {
    int64_t seconds, nanoseconds;        /* all that the repository had at this time is noted */
    char signature[DIGEST_HEX_SIZE + 7]; /* ref_files_signature() at that time, or "" */
};

struct history_log {
    int fd;
    const char *path;
    struct history_header header;
    bool is_new;
    LIST(struct tip) tips; /* once they are read */
};

#define HISTORY_LOG(name) \
    __attribute__((cleanup(history_log_close))) struct history_log name = {.fd = -1}

/*
 * These return -1 and errno. The first takes the path of the common git folder. It locks the log,
 * which all writing needs, and reads the header.
 */
int history_log_open(struct history_log *log, const char *git, bool creates);
void history_log_close(struct history_log *log);
int history_log_write_header(const struct history_log *log);
int history_log_read_tips(struct history_log *log);
int history_log_append(struct history_log *log, const struct tip *tips, size_t count);
/* Once there are many, removes the logs of the repositories that no step has used for months. */
void history_logs_drop_unused(const struct history_log *own);

/* How many of the first tips are from before any step. */
size_t history_log_first_tips(const struct history_log *log);
/* A log that has passed its bounds keeps only those. Returns 1 if so, or 0, or -1 and errno. */
int history_log_trim(struct history_log *log);

/* Of an entry of git's index. Two that collide can only cause a hold. */
uint64_t staged_fingerprint(const char *path, uint32_t mode, const unsigned char *id,
                            size_t id_size);
/* Notes those that are new. It sorts them. */
int history_log_add_staged(const struct history_log *log, uint64_t *fingerprints, size_t count);
/* How many tips there were when a step first left one of these staged: SIZE_MAX if none has. */
size_t history_log_first_staged(const struct history_log *log, const uint64_t *fingerprints,
                                size_t count);

/* When steps could write to a folder. This holds across overlapping steps and killed ones. */

/* Returns a descriptor to keep open while the step runs, or -1. */
int writers_enter(const char *folder);
void writers_leave(int fd);
/* Whether a step could write to this folder, or to one above it, at any moment from `since` on. */
bool writers_seen_since(const char *folder, struct timespec since);
