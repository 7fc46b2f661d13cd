/* Reads git's files from disk. git itself is never run: a step may have configured it. */
#pragma once

#include "git/config.h"
#include "git/index.h"

#include <time.h>

/* Appends what an open regular file holds. Returns -1 and errno, also if `fd` is -1. */
int git_file_read(int fd, struct buffer *content);
/* Follows no link. Returns false, leaving it empty, if it is missing or cannot be read. */
bool git_config_read(int dir, const char *path, struct git_config *config);
/*
 * Gives a file in a git folder a new text, whole or not at all. In place, because a rename would
 * detach the guard of every step that runs here. The caller holds git's lock. Returns -1 and errno.
 */
int git_config_overwrite(int dir, const char *name, const char *text);

/* The path that a one-line file holds after `prefix`, made absolute; or NULL. */
const char *git_pointer_read(const char *file, const char *prefix);

/* 20 or 32. */
size_t git_hash_size(const struct git_config *config);

/*
 * Visits the index open on `fd`, and the shared part of a split one in `folder`. Returns how many
 * files that took, or 0 if one is no index.
 */
int git_index_read(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                   void *context);

/*
 * Adds the paths of a git folder's gitlinks. Returns false if its index is there and unreadable. An
 * index that has changed since `distrust_from`, unless that is NULL, is read even if it was before:
 * a process that has it mapped can change it further, and leave its times as they are.
 */
bool git_gitlinks(const char *folder, size_t hash_size, const struct timespec *distrust_from,
                  string_list *paths);
