/* Builds the step's root from a spec, in init's mount namespace, and leaves the host's behind. */
#pragma once

#include "guard/leftovers.h"
#include "plan/spec.h"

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
int root_build(const struct spec *spec, const struct root_limits *limits,
               struct root_hook *before_sysfs, int *private_tmpfs, int *own_folder,
               struct error *error);

/* Outside, once the sandbox's processes are dead: what they left in its private folders. */
struct leftovers root_leftovers(const struct spec *spec, int private_tmpfs);
