/*
 * A pair is a file on the host, a step's copy of it, and the version on which the two last agreed.
 * Whichever side differs from that version has changed. There is one rule for conflicts: a step's
 * version takes the place of the host's only if the host's is still the agreed one.
 */
#pragma once

#include "net/dial/inspector.h"
#include "plan/spec.h"
#include "util/buffer.h"

struct version {
    enum {
        VERSION_UNREADABLE, /* or no plain file, or over the limit */
        VERSION_ABSENT,
        VERSION_PRESENT,
    } state;
    struct buffer content;
    struct stat status;
    const char *digest; /* in place of the rest, for a version that is known only from a record */
};

#define VERSION(name, most_bytes) \
    __attribute__((cleanup(version_free))) struct version name = {.content.limit = (most_bytes)}
void version_free(struct version *version);

/* Opens a plain file through no link, and fills in the status. Returns -1 and errno. */
int version_open(struct version *version, int dir, const char *path, int flags);
/* Fills in the content from that descriptor. Returns -1 and errno. */
int version_load(struct version *version, int fd);
/* Does both, and only the state tells how it went. */
void version_read(struct version *version, int dir, const char *path);
/* The SHA-256 of the content, or "absent" or "unreadable". */
const char *version_digest(const struct version *version);
bool version_equal(const struct version *one, const struct version *other);

enum pair_state {
    PAIR_ALIKE,
    PAIR_HOST_CHANGED,
    PAIR_STEP_CHANGED,
    PAIR_CONFLICT,
};

enum pair_state pair_compare(const struct version *host, const struct version *copy,
                             const struct version *agreed);
/*
 * Puts a file on the host by a rename, with the owner and mode of `like`, and the ACL and
 * attributes of `old` unless that is -1. Returns -1 and errno: ESTALE if `agreed` is given and no
 * longer there.
 */
int pair_replace_host(const char *path, const struct buffer *content, const struct stat *like,
                      int old, const struct version *agreed);

enum moment {
    BEFORE_STEP,
    DURING_STEP, /* when nothing waits for a lock or is said */
    AFTER_STEP,
};

/* Returns -1 and errno. */
int state_file_sync(const struct spec *spec, const struct state_file *file, enum moment moment);
/* Puts the new tokens into the host's login, if it is the one that was refreshed. -1 and errno. */
int state_file_refresh(const struct spec *spec, const struct state_file *file,
                       const struct refresh *refresh);
/* Syncs until the pidfd `init` can be read, and once more. Returns false if a change is lost. */
bool granted_files_sync(const struct spec *spec, int root, int init);
