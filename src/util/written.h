/*
 * Records which folders any step has ever been able to write. A symbolic link beneath one may have
 * been planted by a step, to point a later run's rule at a secret, so it must not be followed.
 */
#pragma once

#include "util/resolve.h"

/* Makes the state folder. Before the spec is built, since it can only hide what exists. */
void written_prepare(void);

/*
 * Remembers a resolved folder, and returns whether that is new. Where the state folder cannot be
 * written, only this run knows.
 */
bool written_record(const char *folder);

/* Remembers that a step could write a folder's .git with no guard, outside its own workspace. */
void written_record_git(const char *folder);
bool written_has_git(const char *folder);

/* Whether a resolved path lies beneath a remembered folder or one of `now`. */
bool written_covers(const char *path, const string_list *now);

/* The first link on the way that a step could have made, or NULL. */
const char *written_link(const struct resolved *resolved, const string_list *now);
