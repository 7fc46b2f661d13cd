/*
 * The files that a step gets in place of hidden and generated ones. They lie beside the private
 * root, where Landlock lets no step read, and most are made only when a step first names them.
 */
#pragma once

#include "plan/spec.h"

/* Of their names, in the folder above the private root. */
#define STAND_IN_PREFIX "stand-in-"

/* The real path of a stand-in, or of what `inside` names beneath it. NULL and errno. */
const char *stand_in_path(const struct spec *spec, const struct mount *mount, const char *inside);
/* Such a one lies in the private root, at its own path, for the kernel to run. */
bool stand_in_is_program(const struct mount *mount);
/* Makes the tripwires' decoys, and has an inotify descriptor watch them. */
int stand_ins_arm(const struct spec *spec, int tripwires, struct error *error);
/* Has a default mask show a new view. Returns -1 and errno. */
int stand_in_set_view(const struct spec *spec, const char *inside, const char *view);
