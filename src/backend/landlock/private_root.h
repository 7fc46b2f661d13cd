/*
 * The folder that holds what the namespace back end keeps in a tmpfs: the step's private folders,
 * and its scratch folders (plan/real_paths.h). It lies in the state
 * folder, which no other step sees. Only sbx writes there, since the broker makes the step's
 * writes.
 */
#pragma once

#include "backend/backend.h"
#include "guard/leftovers.h"

/*
 * Moves the private root to the name that the workspace's earlier steps had, unless one that still
 * runs has it. Paths that they saved then stay true, and build tools find their work up to date.
 */
void private_root_claim(struct spec *spec, const char *workspace);
/* Undoes that, if no sandbox was made. */
void private_root_give_up(const struct spec *spec);

/* It sets HANDLE_PRIVATE_TMPFS. Once no process has that open, a later start removes the root. */
int private_root_make(struct sandbox *sandbox, struct error *error);
/* Returns a descriptor, or -1 and errno. While that is open, a removal waits. */
int private_root_hold(const struct spec *spec);
void private_root_remove(const struct spec *spec);
/* In the executor: takes the caller's umask back, if that would have spoiled the root. */
void private_root_restore_umask(void);

/* Makes a folder that only leads to mounts, such as "/", with their entries if it is to be listed.
 */
int private_root_add_folder(const struct spec *spec, const char *inside, bool with_entries);

/* Whether it is a private folder that few steps use, which is missing until a lookup adds it. */
bool private_root_makes_on_use(const struct spec *spec, const struct mount *mount);

/* Once the step's processes are dead: what they left. `folder` is HANDLE_PRIVATE_TMPFS. */
struct leftovers private_root_leftovers(const struct spec *spec, int folder);
