/*
 * The audit log on disk: a hash chain. Each line has the SHA-256 of the line before, so an edit
 * shows. The chain's head is kept apart, in the state folder, so a cut tail shows too. sbx(1) gives
 * the format of a line. Calls return -1 and errno.
 *
 * The head, audit/heads/1/LOG-ID, has four numbers of 20 digits (the file's first and last seq, its
 * size, and the size that a writer has reserved), and the hash of its last line. Beside it, at-HASH
 * is named by the SHA-256 of a log's path, and has the id of the file last begun there.
 *
 * Writers take turns by flock(2). Each reserves the new size in the head, appends its lines, and
 * updates the head. The reservation lets the next writer tell a crash from tampering.
 */
#pragma once

#include "util/buffer.h"
#include "util/digest.h"

#include <stdint.h>

enum {
    CHAIN_ID_SIZE = 17,
    CHAIN_LONGEST_LINE = 1 << 18,
    CHAIN_ROTATE_BYTES = 16 << 20,
    CHAIN_OLDER_FILES = 3, /* PATH.1 is the newest of them */
};

/* Takes the denials, and the start of their steps, out of each file that rotation deletes. */
#define CHAIN_KEPT_SUFFIX ".denials"

/* How every line begins. */
struct chain_link {
    char id[CHAIN_ID_SIZE]; /* of its file */
    uint64_t seq;
    char previous[DIGEST_HEX_SIZE];
    size_t length; /* of that beginning; the event's own members follow */
};

struct chain_head {
    uint64_t first, last; /* seq */
    uint64_t size;        /* of the file, to the end of the last line */
    uint64_t reserved;    /* a greater size while a writer is at work, or if it died there */
    char hash[DIGEST_HEX_SIZE];
};

/* No I/O. A line is hashed and read without its newline. */
bool chain_link_parse(const char *line, size_t length, struct chain_link *link);
int chain_head_read(const char *id, struct chain_head *head);
bool chain_first_link(int file, struct chain_link *link);
/* Whether a later version of sbx began the file. Writing to such a log fails with EPROTO. */
bool chain_is_newer(int file);
/* The id of the file that was last begun under this name. False if none was. */
bool chain_id_at(const char *path, char id[CHAIN_ID_SIZE]);

/* PATH for age 0, then PATH.1 and so on, and beyond CHAIN_OLDER_FILES the two of kept denials. */
const char *chain_older_path(const char *path, int age);

/* Makes the file if need be, and rotates a full one. EINVAL: it is something else than a log. */
int chain_prepare(const char *path);
/*
 * Appends events, all or none. Each is a line of `events`: an object's members and closing brace. A
 * torn line that a crash left is cut off first.
 */
int chain_append(const char *path, const struct buffer *events);
/* The lock of the file that has this name now. Closing the descriptor lets it go. */
int chain_lock(const char *path, int flags);
