/*
 * Reads and writes the small files of a git folder. Git itself is never run there, since a step may
 * have configured it. No link is followed.
 */
#pragma once

#include "git/config.h"
#include "util/confined.h"

/* These append what a regular file holds, or return -1 and errno. `fd` may be -1. */
int git_file_read(int fd, struct buffer *content);
int git_file_load(int dir, const char *path, struct buffer *content);

/* All of a regular file, or NULL if it is too long or has a NUL. */
const char *git_file_text(int fd, size_t most);

/* Git's lock on a file, NAME.lock. It is removed at the end of its scope, unless `fd` is -1. */
struct lock_file {
    int dir, fd;
    const char *name;
};

#define LOCK_FILE(variable, dir, file, wait_ms)                             \
    __attribute__((cleanup(lock_file_release))) struct lock_file variable = \
        lock_file_take(dir, file, wait_ms)

/* If it fails, `fd` is -1, and errno is EEXIST if git has kept the lock too long. */
struct lock_file lock_file_take(int dir, const char *file, int wait_ms);
void lock_file_release(struct lock_file *lock);

/* The text of a configuration file, or NULL. */
const char *git_config_text(int dir, const char *path);
/*
 * Parses a file in this process, so it is only for one that the host's git already obeys: the user
 * wrote it, or the guard has passed it. Returns false, leaving `config` empty, if it is unreadable.
 */
bool git_config_read(int dir, const char *path, struct git_config *config);
/* As confined_run(). A child that fails is noted for strict_check(), so as not to pass for none. */
int git_parse_confined(confined_work *work, const void *input, struct buffer *answer);
/*
 * For text that a step may have written, or NULL. Gives only the keys and values; or NULL and
 * errno, which is EBADMSG if the text is at fault.
 */
const struct git_config *git_config_parse_confined(const char *text);
/* The same of a common git folder's file, but empty if that is unreadable or sets no such `name`.
 */
const struct git_config *git_config_for_key(const char *common, const char *name);
/*
 * Gives a file in a git folder a new text, whole or not at all. In place, because a rename would
 * detach the mount that guards it in every running step. The caller holds git's lock.
 */
int git_config_overwrite(int dir, const char *name, const char *text);

/* What a one-line file such as .git or commondir holds after `prefix`, or NULL. */
const char *git_pointer_read(int fd, const char *prefix);

/* The size of a repository's object ids: 20 for SHA-1, or 32 for SHA-256. */
size_t git_hash_size(const struct git_config *config);
/* The same from a common git folder, whose configuration a step may have written. */
size_t git_hash_size_in(const char *common);
/* The id of an object of this type, or with no type the plain hash of the bytes. */
void git_hash(const char *type, const void *bytes, size_t length, size_t id_size,
              unsigned char *id);
/* Reads `size` bytes from hexadecimal text. */
bool git_id_parse(const char *hex, size_t size, unsigned char *id);
