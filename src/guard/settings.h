/* Git's configuration files on the host, changed under git's own lock. */
#pragma once

#include "git/repository.h"
#include "guard/hold.h"

/* Of a file that the step could write: holds it, and leaves its inert entries in its place. */
void settings_sanitize(struct sweep *sweep, const struct git_folder *folder, const char *name);
/* A step's copy of the host's file. What sbx had added to the old one, for hidden files, stays. */
const char *settings_copy_anew(const struct git_config *host, const struct git_config *old,
                               bool has_safeguards);
