/*
 * Grants that no rule asked for. One yields to the workspace, to every rule and to every hide, goes
 * through no link that a step could have made, and is dropped in silence if it cannot be had.
 */
#pragma once

#include "plan/draft.h"

struct offers {
    struct draft *draft;
    const char *home;    /* resolved */
    string_list unsafe;  /* folders that this step, or a stranger, may have written */
    string_list visited; /* by offer_first_time() */
};

/* Whether the step sees the host's file at this clean path already. No system call. */
bool offer_is_shown(const struct offers *offers, const char *path);
/* Whether it does so only because of an offer. */
bool offer_is_offered(const struct offers *offers, const char *path);
/* Whether a path holds the home folder, a store of secrets or one of the private folders. */
bool offer_is_too_wide(const struct offers *offers, const char *path);
/* Whether a step could have written the entries of this resolved folder. */
bool offer_is_doubted(const struct offers *offers, const char *folder);
bool offer_first_time(struct offers *offers, const char *path);

/* Resolves a path, and makes its links exist inside. False if it is missing or not to be had. */
bool offer_reach(struct offers *offers, const char *path, struct resolved *found);
/* MOUNT_READ or MOUNT_SCRATCH. Returns whether the step now sees it because of an offer. */
bool offer(struct offers *offers, enum mount_kind kind, const char *path);
/* A file of sbx's making in a private folder. */
void offer_text(struct offers *offers, const char *path, const char *text);
/*
 * Puts a MOUNT_EMPTY or MOUNT_PRIVATE folder at a resolved path, so that of the host's folder only
 * what is offered afterwards shows, whatever the host adds to it later. False if it must yield.
 */
bool offer_blank(struct offers *offers, enum mount_kind kind, const char *folder);
/* A file, or a link with this text, in a blank folder. It checks nothing, so hundreds are cheap. */
void offer_entry(struct offers *offers, const char *path, mode_t mode, const char *link);
/* If a tool's settings file holds a secret, the step sees a copy with that masked. */
void offer_masked(struct offers *offers, const char *path);
/* Hides a path if it exists. */
void offer_withhold(struct offers *offers, const char *path);

/* The paths that a pattern may name beneath a folder. A component may begin with a star. */
string_list offer_expand(const char *folder, const char *pattern);
