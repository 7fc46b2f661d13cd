/*
 * Notices that a step has opened a tripwire: a hidden path whose stand-in is a readable decoy. An
 * inotify descriptor is made outside, init adds a watch on each decoy, and the supervisor reads it.
 */
#pragma once

#include "plan/spec.h"

/* `*fd` is -1 if the spec has no decoy. */
int tripwires_open(const struct spec *spec, int *fd, struct error *error);
/* In init, once the root is built and before anything of the step's runs. It closes `fd`. */
int tripwires_arm(const struct spec *spec, int fd, struct error *error);
/* Never waits. Returns the path of one that was opened, or NULL. */
const char *tripwires_check(const struct spec *spec, int fd);
