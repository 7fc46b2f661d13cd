/*
 * The listings of a host folder and of those beneath it, as far as anyone has asked for them. A
 * folder's ctime changes with its entries and no step can set it, so a listing is good for as long
 * as the folder has the same inode and ctime. A folder that has not changed thus costs one stat,
 * in this process and, through a cache in the state folder, in later ones.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

/* The first character of an entry, which its name follows. */
enum {
    ENTRY_FILE = 'f',     /* anything that is no folder and no link */
    ENTRY_LINK = 'l',     /* a symbolic one */
    ENTRY_SETTINGS = 'F', /* a file whose name says that it may hold credentials */
    ENTRY_SETTINGS_LINK = 'L',
};

struct tree_folder {
    char *name;
    char *entries; /* all but the folders. Each ends with a NUL, and an empty one ends them */
    struct tree_folder *folders; /* sorted by name */
    uint32_t folder_count;
    mode_t mode;
    /* The rest is the tree's own. */
    uint32_t pass;
    uint64_t inode;
    int64_t changed;  /* the ctime, in nanoseconds */
    bool is_reliable; /* no later change can leave the ctime as it is */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name being declared. */
#define tree_each_entry(entry, folder) \
    for (const char *entry = (folder)->entries; *(entry); (entry) += strlen(entry) + 1)

#define tree_each_folder(child, folder)                                                  \
    for (struct tree_folder *child = (folder)->folders;                                  \
         (folder)->folder_count && (child) < (folder)->folders + (folder)->folder_count; \
         (child)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool entry_is_link(const char *entry)
{
    return *entry == ENTRY_LINK || *entry == ENTRY_SETTINGS_LINK;
}

/* The ctime of a path in nanoseconds, or 0. */
int64_t path_changed_at(const char *path);
/* The top of a resolved path's tree. It lasts until folder_tree_expire(), outside the arena. */
struct tree_folder *folder_tree_of(const char *root);
/* Makes each folder be checked against the disk again, the next time that it is listed. */
void folder_tree_expire(void);
/*
 * Brings the entries of the folder at `path` up to date. That may move its `folders`. Returns -1
 * and errno, and notes a fault of the machine (util/strict_stat.h).
 */
int folder_tree_list(struct tree_folder *folder, const char *path);
/* Writes the cache, if enough has been listed since it was read. */
void folder_tree_save(const char *root);
