/*
 * What `sbx policy allow` has granted a box without --always. BOX/grants is a profile, with that
 * format's version line, which each step of the box stacks last. Its first line is a comment that
 * names the sessions (box/session.h) that have had it, and it lapses when they have all
 * ended, upon which a live box drops it (supervisor/box/daemon_grants.c). One that names none is
 * taken over by the next session, or ends at `sbx box stop`.
 */
#pragma once

#include "box/store.h"
#include "policy/keys.h"

/* How a live box takes a key, and gives it up: with its mounts, with its network, or not at all. */
bool grant_is_path(const struct key *key);
bool grant_is_network(const struct key *key);
bool grant_is_fixed(const struct key *key);

struct stored_grants {
    const char *text; /* after the first line; "" if there is no file */
    const char *owners;
    const char *living; /* an owner, or NULL */
    bool has_owner, has_lapsed;
};

/* Needs no lock. */
int box_grants_examine(const char *folder, struct stored_grants *stored, struct error *error);
/* The profile's text, "" if there is none or it has lapsed, or NULL on failure. Needs no lock. */
const char *box_grants_read(const char *folder, struct error *error);

/* The rest take a locked box. */

/*
 * The same, but grants that have lapsed are removed, and a box that cannot drop them is stopped.
 * `session` is that of the step that is starting, or NULL.
 */
const char *box_grants_settle(const struct box *box, const char *session, struct error *error);
/* The stored text always differs from the last, by which a step that is starting notices. */
int box_grants_write(const struct box *box, const char *text, struct error *error);
/* For a box that the user has stopped: removes grants that belong to no session. */
int box_grants_end(const struct box *box, struct error *error);
