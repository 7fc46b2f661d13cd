/*
 * The store of OCI images, in images/1/ of the state folder. Each layer is unpacked once. An
 * image's root is one folder of hard links to its layers' files, so the rest of sbx sees an
 * ordinary `rootfs`. All files belong to the user, and none is setuid, setgid or a device.
 *
 * Strings are in the arena. Those that an image's author chose are hostile: escape them.
 */
#pragma once

#include "util/arena.h"

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

struct image {
    const char *id;   /* the digest of its configuration: sha256:HEX */
    const char *name; /* as the caller gave it; from image_open(), as it was first given */
    const char *root;
    const char *folder;             /* holds `root`; whatever else is put there goes with it */
    const char *config_file;        /* the bytes of which `id` is the digest */
    string_list environment;        /* each is NAME=VALUE */
    string_list layers;             /* the digests of the uncompressed layers, lowest first */
    const char *working_dir, *user; /* NULL if it names none. The first is absolute and clean. */
    json_t *config;                 /* all of the configuration */
    uint64_t size;                  /* bytes in the files of `root` */
    time_t added;
    int lock; /* close-on-exec. While it or a copy is open, image_remove() refuses. */
};

/*
 * Fetches or unpacks the image if the store lacks it. One that it has costs no process and no
 * library. A tag is not looked up again; a local file is read again once it has changed.
 * See image/reference.h for what a reference is. No link is followed, and no skopeo is run, that
 * lies in `workspace`, which may be NULL, or wherever a step could write.
 */
int image_find(const char *reference, const char *workspace, struct image *image,
               struct error *error);
/* The same, but it always asks the registry or reads the file. */
int image_refresh(const char *reference, struct image *image, struct error *error);
/* Reads a local layout or archive, and records no reference to it. `name` is only for show. */
int image_import(const char *path, const char *name, struct image *image, struct error *error);
/* The error's code is ENOENT if the store lacks it. */
int image_open(const char *id, struct image *image, struct error *error);
/* Closes `lock` and frees `config`. The strings stay. */
void image_close(struct image *image);

/* The ids of all images, sorted. */
string_list image_all(void);
/* The references that lead to an image now, sorted. */
string_list image_references(const char *id);
/*
 * Also removes its references, then calls image_collect(). The code is EBUSY if it is open, or if
 * `is_needed` says so, which is asked once nobody can open it.
 */
int image_remove(const char *id, bool (*is_needed)(const char *id), struct error *error);
/* The folders that would go with the images among `ids`, and those that image_collect() removes. */
string_list image_unneeded(const string_list *ids);
/* Removes the layers of no image, and what killed pulls left. It waits for running ones. */
int image_collect(struct error *error);

/* A layer's tar as it came, perhaps compressed. */
struct image_blob {
    const char *path, *digest, *media_type;
    uint64_t size;
};

/* `layer` is one of the `layers` of an open image. */
int image_blob(const char *layer, struct image_blob *blob, struct error *error);

/* What the layers say of a path that is not root's, or that is setuid or setgid. */
struct image_owner {
    const char *path; /* from the root, with no leading slash and through no link */
    uint32_t uid, gid;
    mode_t mode; /* with the type and the special bits */
};
typedef LIST(struct image_owner) image_owner_list;

/* A folder comes before what it holds. */
int image_owners(const struct image *image, image_owner_list *owners, struct error *error);
