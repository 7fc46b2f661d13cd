/*
 * The path resolver: finds what a path means to a step's thread, from outside the sandbox. Left to
 * itself, the kernel would start absolute links at the host's root, and take /proc/self for sbx. So
 * a path with no link in it takes one openat2(), and any other is walked a name at a time. The
 * result is a folder's descriptor and a name, which the step can no longer redirect.
 */
#pragma once

#include "plan/spec.h"

#include <limits.h>
#include <sys/stat.h>

struct lookup {
    const struct spec *spec;
    int root; /* the sandbox's */
    pid_t thread;
    uint64_t resolve;                    /* the RESOLVE_ flags of an openat2 */
    const struct translator *translator; /* if the sandbox has no mounts: see paths/paths.h */
};

struct found {
    /* O_PATH. It is -1 if the path ends in "." or "..", or in a link of /proc. */
    int folder;
    int file; /* O_PATH, where `folder` is -1 or found_open() was called; else -1 */
    char name[NAME_MAX + 1];
    const char *rest; /* the path from `name` on; after a failure, what was not found in `folder` */
    bool has_final_slash;
    struct statx status; /* stx_mode is 0 if the name is missing */

    /* Only from a translator, which gives a `folder` to all that has a name. */
    const struct mount *mount; /* NULL for an open file that no mount shows */
    const char *inside;        /* its path, or NULL */
    bool is_anonymous;         /* a pipe, a memfd or their like */
    bool ends_in_dots;
    bool is_in_place; /* from translate_path(): the kernel is known to find it by the same path */
};

#define FOUND(variable) \
    __attribute__((cleanup(found_close))) struct found variable = {.folder = -1, .file = -1}

enum last_link {
    LAST_LINK_KEPT,         /* as by unlink and mkdir */
    LAST_LINK_KEPT_IF_BARE, /* as under O_NOFOLLOW, where a final slash still follows it */
    LAST_LINK_FOLLOWED,
};

/* What an open with these flags does with a link at the end of its path. */
enum last_link last_link_of_open(int flags, const char *path);

/*
 * These return -1 and errno. They are called with sbx's own rights, and look with the step's.
 * `from` is a descriptor of the thread's, or AT_FDCWD.
 */
int lookup_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                struct found *found);
int lookup_descriptor(const struct lookup *lookup, int fd, struct found *found);
/* Gives what has only a `file` its folder and name. ENOENT says that this name was removed. */
int found_name(const struct lookup *lookup, struct found *found);
/* Gives it its `file`, and that file's status. */
int found_open(const struct lookup *lookup, struct found *found);
void found_close(struct found *found);

/* The path of a descriptor within the sandbox, in the arena. It may be longer than PATH_MAX. */
const char *lookup_path_of(int fd);
/* Opens such a path as O_PATH, if it holds no link. */
int lookup_open_exactly(int root, const char *path);
/* openat2() with O_PATH. */
int lookup_open(int folder, const char *path, int flags, uint64_t resolve);
/* statx() of a name itself, or of `folder` if the name is "". */
int lookup_status(int folder, const char *name, struct statx *status);

static inline bool is_same_device(const struct statx *one, const struct statx *other)
{
    return one->stx_dev_major == other->stx_dev_major && one->stx_dev_minor == other->stx_dev_minor;
}

static inline bool is_same_inode(const struct statx *one, const struct statx *other)
{
    return one->stx_ino == other->stx_ino && is_same_device(one, other);
}

static inline bool is_mount_point(const struct statx *status)
{
    return status->stx_mode && status->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}
