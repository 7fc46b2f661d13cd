/* A tripwire is a decoy: a hidden path whose stand-in can be read, and is watched with inotify. */
#pragma once

#include "plan/spec.h"

/* What a decoy holds: a token that is good nowhere. */
const char *tripwire_bait(void);
/* Whether it is a decoy in a read-only folder of the host's, which may have no such name. */
bool tripwire_may_need_cover(const struct mount *mount);
/* `*fd` is -1 if the spec has no decoy. */
int tripwires_open(const struct spec *spec, int *fd, struct error *error);
/* In init, once the root is built and before anything of the step's runs. It closes `fd`. */
int tripwires_arm(const struct spec *spec, int fd, struct error *error);
/* Never waits. Returns the path of one that was opened, or NULL. */
const char *tripwires_check(const struct spec *spec, int fd);
