/* Git's index, versions 2 to 4, as far as sbx needs it. Bytes in, entries out. No I/O. */
#pragma once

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
