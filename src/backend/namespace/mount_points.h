/*
 * Makes the files and folders that mounts are attached to, without ever making one on the host. All
 * that is not the host's lives in one private tmpfs, in which each such mount has an entry named by
 * its index in the spec. Mount points are made through that tmpfs, so every mount can be read-only
 * from the moment it exists. These run in init, and return -1 and errno.
 */
#pragma once

#include "plan/spec.h"

enum {
    SEED_TIME = 1, /* the modification time of a seed that no step has changed */
};

/* An empty folder in an empty folder needs no mount of its own. */
bool is_plain_folder(const struct mount *mount);
/* Where `path`, at or beneath this mount, lies in the private tmpfs. */
char *tmpfs_path(const struct spec *spec, const struct mount *mount, const char *path);
/* Makes a file, a folder or a link, and the folders above it. Only where no step has written. */
int make_node(int tmpfs, char *path, mode_t mode, const char *link);
/* Writes a text to a file that exists. `size` may be 0 if the text holds no NUL. */
int file_fill(int dir, const char *path, const char *text, size_t size);
/* Fills a file that holds a mask's view up to the size that git expects. */
int view_pad(int file, const char *view, off_t size);
/* Opens a path, and makes what is missing of it. It follows no link, which a step may have made. */
int open_making(int root, const char *path, mode_t mode);

/* Makes a mount's point, link or seed in a box's folder or an image, whatever a step left there. */
int persistent_make(int root, const struct mount *mount, mode_t mode);
/* Readies a box's folder, whose mount is `tree`, for a new start. */
int persistent_reset(const struct spec *spec, const struct mount *persistent, int tree);

/*
 * Lets a read-only folder take new names. A mirror, the new folder `name` of the tmpfs, is mounted
 * over it with these attributes, and each entry that it has now is mounted again in the mirror.
 */
int mirror_mount(const struct spec *spec, int root, const char *folder, int tmpfs, const char *name,
                 uint64_t attributes);
/* The name of the mirror around a mount's copy. NULL if it needs none, or an earlier one has it. */
const char *copies_mirror_name(const struct spec *spec, const struct mount *mount);
/* Writes each `struct copy`, once every mount is in place. */
int copies_place(const struct spec *spec, int root, int tmpfs, struct error *error);
