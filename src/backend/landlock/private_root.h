/*
 * The folder that holds what the namespace back end keeps in a tmpfs: the step's private folders,
 * and the stand-ins for hidden and generated files (plan/real_paths.h). It lies in the state
 * folder, which no other step sees. Only sbx writes there, since the broker makes the step's
 * writes.
 */
#pragma once

#include "backend/backend.h"
#include "guard/leftovers.h"

int private_root_make(const struct sandbox *sandbox, struct error *error);
void private_root_remove(const struct spec *spec);

/* These two make on demand what few steps need. They return NULL or -1, and errno. */

/* The real path of the stand-in for a hidden file, a generated one, or a link of sbx's. */
const char *private_root_stand_in(const struct spec *spec, const struct mount *mount);
/* A folder that only leads to mounts, such as "/", with an entry for each if it is to be listed. */
int private_root_add_folder(const struct spec *spec, const char *inside, bool with_entries);

/* Once the step's processes are dead: what they left. `base` is HANDLE_PRIVATE_TMPFS. */
struct leftovers private_root_leftovers(const struct spec *spec, int base);
