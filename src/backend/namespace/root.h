/*
 * Builds the step's root from a spec, in init's new mount namespace, and leaves the host's behind
 * with pivot_root(2). Every mount is made detached, given its attributes, and only then attached.
 */
#pragma once

#include "guard/leftovers.h"
#include "plan/spec.h"

/* What this back end works out from a spec, outside, before init is cloned. */
struct root_layout {
    const struct spec *spec;
    generated_file_list files;
    string_list pins;                     /* see root_pins() */
    const char *image_user, *image_group; /* lines that an image's passwd and group must have */
    /* Detached mounts of system folders (system_folders.h). Init must keep their descriptors. */
    LIST(struct idmapped_folder {
        const struct mount *mount;
        int fd;
    })
    idmapped;
};

struct root_layout root_prepare(const struct spec *spec, generated_file_list files);
/* Closes the layout's descriptors: outside once init has them. root_build() does so in init. */
void root_release(struct root_layout *layout);

/*
 * The writable host folders that must keep their names, because a mount lies beneath. The mount
 * would move with a renamed folder, and the step could then make a new file at the protected path.
 */
string_list root_pins(const struct spec *spec);

struct root_limits {
    uint64_t private_bytes; /* of all private folders together; 0: the kernel's half of RAM */
    uint64_t pids;          /* through the PID namespace's pid_max; 0: none */
};

/* Called before sysfs is mounted, which shows the network namespace of whoever mounts it. */
struct root_hook {
    int (*call)(struct root_hook *self, struct error *error);
};

/*
 * No step may have either descriptor. `*private_tmpfs` gets the file system of all private folders.
 * Unless it is NULL, `*own_folder` gets a way to write in SANDBOX_OWN_FOLDER.
 */
int root_build(struct root_layout *layout, const struct root_limits *limits,
               struct root_hook *before_sysfs, int *private_tmpfs, int *own_folder,
               struct error *error);

/* Outside, once the sandbox's processes are dead: what they left in its private folders. */
struct leftovers root_leftovers(const struct spec *spec, int private_tmpfs);
