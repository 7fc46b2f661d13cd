/*
 * A step gets private copies of git's configuration and of reflogs that hold a login. This merges
 * its harmless changes into the host's files, under git's own lock.
 */
#pragma once

#include "guard/baseline.h"

/* Merges the step's copies of git's configuration, which lie in the folder `copies`. */
void settings_merge_copies(const struct baseline *baseline, int copies);
/* The same between the steps of a box, whose copies then also take the host's changes. */
void settings_refresh_copies(const struct baseline *baseline, int copies);
/* A step's copy of the host's file. What sbx had added to the old one, for hidden files, stays. */
const char *settings_copy_anew(const struct git_config *host, const struct git_config *old,
                               bool has_safeguards);
