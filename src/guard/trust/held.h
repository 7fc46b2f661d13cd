/*
 * Holds what a step wrote at a guarded path, until the user approves or rejects it. It waits in the
 * state folder. If there is no room, it waits in the workspace's .sbx-held/, under a name that no
 * tool obeys and that git ignores, so nothing is ever lost. No link is followed, and no call here
 * grows the arena.
 */
#pragma once

#include "guard/trust/content.h"

/* A folder of this name has been dealt with: what is in it needs no holding. */
#define HELD_OVERFLOW_FOLDER ".sbx-held"

struct hold_request {
    const char *path;      /* absolute, and resolved up to its last name */
    const char *workspace; /* messages give paths from it, and `sbx audit held` lists by it */
    const char *why;
    /*
     * For a file of git's settings: the text from which the held one differs by just the held keys,
     * such as its inert part. Approving merges that difference into the host's file. Else NULL.
     */
    const char *git_settings_base;
};

/*
 * Both tell the user, log the event `held`, and return 1 if the caller should list the path in
 * --result. They return 0 if there was nothing to hold, and -1 once they have said why they failed.
 */

/*
 * For content that never was on the host. Call it when the host's path is as it will stay: approval
 * replaces only that. It takes the place of what the same step had held there before.
 */
int held_keep_content(const struct hold_request *request, const struct guarded_content *content);
/*
 * Moves a file, a link or a whole folder out of the host's tree. `replacement`, unless it is NULL,
 * takes its place: the user's earlier content, or the inert part of git's settings.
 */
int held_take(const struct hold_request *request, const struct guarded_content *replacement);

/*
 * Keeps `git commit -a` from recording that a held file is missing or has its old content. It needs
 * git's lock, which a checkout has while its files are held. So call it at the end of a step that
 * held something, and after such a step's git has replaced an index.
 */
void held_update_indexes(const char *workspace);
/* The same while this process's step runs, and has what it wrote in place of the host's files. */
void held_update_indexes_during_step(const char *workspace);
