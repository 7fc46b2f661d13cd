/* A staged box's copies of git's configuration. layers.h says how apply finds them. */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* In a layer. Each has a file for each repository, named by the hash of its git folder's path. */
#define CONFIGS_GIVEN "given" /* that path, a NUL, and the text without the step's changes */
#define CONFIGS_EDITED "git"  /* what steps see and write */

/* The host's file, if this is the copy of a log (git/logs.h); else NULL. */
const char *configs_log_path(const char *folder);

/* Brings the copies up to date with the host, keeping what steps have changed. */
int configs_prepare_mounts(const struct box *box, struct spec *spec, struct error *error);
/* The same between the steps of a live box. A copy that git has locked is left for the next. */
int configs_refresh(const struct box *box, const struct spec *spec, struct error *error);
/* From one layer to a new one. Returns -1 and errno. */
int configs_carry(const char *from, const char *to);
