/* Git's index, versions 2 to 4, as far as sbx needs it. Bytes in, entries out. No I/O. */
#pragma once

#include "git/repository.h"
#include "util/arena.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    INDEX_OVERLOOKED = 0x40008000, /* the flags assume-unchanged and skip-worktree */
};

struct index_entry {
    const char *path; /* "" in a split index, for an entry that replaces a shared one */
    uint32_t mode, size, inode, modified, modified_ns;
    uint32_t flags; /* the merge stage, assume-unchanged, skip-worktree and intent-to-add */
    const unsigned char *object; /* its hash */
};

typedef void index_visitor(void *context, const struct index_entry *entry);

/*
 * Visits every entry that git could read, some perhaps twice. `hash_size` is 20 or 32. Returns
 * false, perhaps after some visits, for bytes that are no index.
 */
bool index_parse(const unsigned char *bytes, size_t length, size_t hash_size, index_visitor *visit,
                 void *context);

static inline bool index_entry_is_gitlink(const struct index_entry *entry)
{
    return (entry->mode & 0170000) == 0160000;
}

/* In the arena. Of bytes that are no index, or only part of a split one, the plain digest. */
const char *git_staging_digest(const void *bytes, size_t length);
/* The same for a host file, remembered so that a start does not grow with it. NULL if unreadable.
 */
const char *git_staging_digest_of(const char *index);

enum tracking {
    UNTRACKED, /* or git was told to overlook its changes, so they are never committed */
    TRACKED,
    TRACKED_AS_IT_IS, /* the index holds these very bytes */
};

struct tracked_file {
    const char *path;    /* resolved */
    const char *content; /* NULL if it is not known */
    size_t size;
    enum tracking tracking;
};

typedef LIST(struct tracked_file) tracked_file_list;

/* Fills in each file's `tracking`. It reads each repository's index once. */
void git_find_tracking(tracked_file_list *files);

/*
 * Git does not trust the index's record of a file that is as new as the index, to the second, and
 * reads the file, which it cannot do with a hidden one. This waits for that second to end, makes
 * sure that no such file has changed unseen, and dates the index anew, as `git status` would.
 */
void git_refresh_racy_index(const struct git_folder *folder);
