/*
 * When the host renames a file over a guarded or hidden one, as editors and `git config` do, the
 * kernel detaches the mount that protected it. This puts such mounts back.
 */
#pragma once

#include "plan/spec.h"

/* `root` and `namespace` are the step's. Fails if a path is exposed and stays so. */
int remount_all(const struct spec *spec, int root, int namespace, struct error *error);
/* Mounts a mask's view over whatever is at its path, an older view too. */
int remount_cover(const struct mount *mask, int root, int namespace, struct error *error);
/* Takes every mount off a file inside. */
int remount_uncover(const char *path, int root, int namespace, struct error *error);
/* Makes folders inside keep their names. One that is gone is passed over. */
int remount_pin(const string_list *folders, int root, int namespace, struct error *error);
