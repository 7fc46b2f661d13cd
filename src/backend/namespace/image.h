/*
 * `rootfs`: an unpacked image as the step's root, under an overlay. The image and the overlay's
 * layers are a stranger's work, so no link in them is followed but within the image itself.
 */
#pragma once

#include "plan/spec.h"

/* In the private tmpfs: the layer that takes the writes, outside a box. */
#define IMAGE_UPPER "image-upper"

/* The image's bash, or else /bin/sh. */
const char *image_shell(const char *image);

/* In init. A detached overlay of the spec's first mount, with the step's account in it; or -1. */
int image_mount(const struct spec *spec, int store, struct error *error);
/* Adds sbx's authority to the image's bundles. Before anything else is mounted on `root`. */
int image_trust(const struct spec *spec, int store, int root, struct error *error);
/* Makes a mount's point or link in the overlay. Returns -1 and errno. */
int image_make(const struct spec *spec, int root, const struct mount *mount, mode_t mode);
