/*
 * Builds the step's root from a spec, in init's new mount namespace, and leaves the host's behind
 * with pivot_root(2). Every mount is made detached, given its attributes, and only then attached.
 */
#pragma once

#include "backend/backend.h"
#include "guard/leftovers.h"

/* What this back end works out from a spec, outside, before init is cloned. */
struct root_layout {
    const struct sandbox *sandbox;
    const struct spec *spec;
    string_list pins; /* see root_pins() */
    const char *image_user,
        *image_group; /* lines that an image's passwd and group must have, or NULL */
    /* Detached mounts of system folders (system_folders.h) or the image. Init must keep them open.
     */
    LIST(struct idmapped_folder {
        const struct mount *mount;
        int fd;
    })
    idmapped;

    /* From root_build(). No step may have any of them. */
    int root;       /* open only while that runs */
    int tmpfs;      /* the file system of all private folders */
    int own_folder; /* in a box: a way to write in SANDBOX_OWN_FOLDER; else -1 */
};

/* Fills in the account's lines. Outside, since no directory service answers in the sandbox. */
void root_look_up_account(struct root_layout *layout);
struct root_layout root_prepare(const struct sandbox *sandbox);
/* Closes the layout's descriptors: outside once init has them. root_build() does so in init. */
void root_release(struct root_layout *layout);

/*
 * The writable host folders that must keep their names, because a mount lies beneath. The mount
 * would move with a renamed folder, and the step could then make a new file at the protected path.
 */
string_list root_pins(const struct spec *spec);

/* Calls `before_sysfs` first, since sysfs shows the network namespace of whoever mounts it. */
int root_build(struct root_layout *layout, int (*before_sysfs)(struct error *),
               struct error *error);

/* Outside, once the sandbox's processes are dead: what they left in its private folders. */
struct leftovers root_leftovers(const struct spec *spec, int private_tmpfs);
