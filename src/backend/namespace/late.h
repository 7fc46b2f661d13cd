/*
 * Protection that is added to a running sandbox: hides and guards for files that came after a box
 * went live, and pins in place of those that the host has undone. It may last for days, so none of
 * it is in the arena.
 */
#pragma once

#include "plan/spec.h"

struct late {
    struct spec added; /* only its mounts, whose parents are the sandbox's spec's */
    LIST(struct late_pin {
        char *path;   /* inside */
        ino_t pinned; /* the folder that had the name then, or 0 */
    })
    pins;
    string_list first_pins;
    ino_t *spec_pins; /* the same for the spec's own; NULL once they are all among `pins` */
};

/* While the sandbox is built. */
void late_start(struct late *late, const struct spec *spec);
/* Of a resolved host path, wherever the box shows it. `kind` is MOUNT_HIDDEN, MOUNT_GUARD, or
 * MOUNT_WRITE to pin the folders above it and no more. */
int late_add(struct late *late, const struct spec *spec, enum mount_kind kind, const char *path);
/* Each `path` inside at which the spec shows a resolved host path, with its `parent`. */
mount_list late_places(const struct spec *spec, const char *path);
/* Whether a hide or mask that was added covers a resolved host path. */
bool late_hides(const struct late *late, const char *path);
/* Of whatever the policy's own `hide` and `mask` rules match now. */
int late_hide(struct late *late, const struct spec *spec, const struct policy *policy,
              struct error *error);
/* Drops the guards of files that the host has removed, so that a step may use their names. */
void late_forget_removed(struct late *late);
/* Mounts what is missing. It leaves nothing in the arena that must last. */
int late_remount(struct late *late, const struct spec *spec, int root, int namespace,
                 struct error *error);
