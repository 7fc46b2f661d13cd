/*
 * The overlayfs mounts that keep a step's writes from the host: one for each staged folder, and one
 * over an image. Each is mounted once, in the private tmpfs, and copied to wherever the step sees
 * it. An image and the layers are a stranger's work, so no link in them is followed out of them.
 */
#pragma once

#include "backend/namespace/root.h"

/* Where init attaches the private tmpfs, as older kernels need. No rule can name this folder. */
#define TMPFS_PATH "/proc"
/* In that tmpfs: the layer that takes the writes to an image, outside a box. */
#define IMAGE_UPPER "image-upper"

/* Frozen layers beneath one overlay: lookups slow down past this, and an option holds 255 bytes. */
enum {
    STAGE_MOST_FROZEN = 10,
};

int overlays_mount(const struct spec *spec, int tmpfs, struct error *error);
/* A detached mount of what the stage has at a host path. Returns -1 and errno. */
int overlay_copy(int tmpfs, const struct stage *stage, const char *path, uint64_t attributes);

/* A detached overlay of the spec's image, with the step's account in it; or -1. */
int image_mount(const struct root_layout *layout, struct error *error);
/* Adds sbx's CA to the image's bundles. Before anything else is mounted on `root`. */
int image_add_authority(const struct spec *spec, int tmpfs, int root, struct error *error);

/*
 * Makes a running step's stages forget what they have cached of the host, so that they show its
 * edits. Called outside, with the step's root and mount namespace. Free if nothing is staged.
 */
int overlays_refresh(const struct spec *spec, int root, int namespace, struct error *error);

/*
 * A guard's mount keeps a file in view that the host has replaced. The second call takes such
 * mounts away, while the box's processes are stopped. After a refresh, live_mounts_restore() guards
 * the new files.
 */
string_list overlays_stale_guards(const struct spec *spec, int root);
int overlays_unmount(const string_list *paths, int namespace, struct error *error);
