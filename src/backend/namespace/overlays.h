/* The overlays of a spec's stages. Each is mounted once, in the store, and copied from there. */
#pragma once

#include "plan/spec.h"

/* Older kernels mount only on attached trees. No rule can name /proc, so it is free to use. */
#define STORE "/proc"

/* Frozen layers beneath one overlay: lookups slow down past this, and an option holds 255 bytes. */
enum {
    STAGE_MOST_FROZEN = 10,
};

int overlay_mount(const struct stage *stage, int store, struct error *error);
int overlays_mount(const struct spec *spec, int store, struct error *error);
/* A detached mount of what the stage has at a host path. Returns -1 and errno. */
int overlay_copy(int store, const struct stage *stage, const char *path, uint64_t attributes);

/*
 * Makes a running step's stages forget what they have cached of the host, so that they show its
 * edits. Called outside, with the step's root and mount namespace. Free if nothing is staged.
 */
int overlays_refresh(const struct spec *spec, int root, int namespace, struct error *error);

/*
 * A guard's mount keeps a file in view that the host has replaced. The second call takes such
 * mounts away, while the box's processes are stopped. After a refresh, remount_all() guards the new
 * files.
 */
string_list overlays_stale_guards(const struct spec *spec, int root);
int overlays_unmount(const string_list *paths, int namespace, struct error *error);
