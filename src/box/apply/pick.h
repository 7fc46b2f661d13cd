/*
 * `sbx box apply -p`: shows each change on standard output, and reads from standard input whether
 * to apply it. The box is neither locked nor paused while the user thinks, so a change that is no
 * longer what was shown stays staged.
 */
#pragma once

#include "box/apply/apply.h"
#include "box/apply/blend.h"

struct pick {
    const char *path;
    const char *seen;    /* the state in which it was shown */
    struct blend *blend; /* NULL for the whole change */
};

struct picks {
    LIST(struct pick) files; /* sorted */
    /* Git's own files, refs and settings only make sense together. This is their state, or NULL. */
    const char *git;
    bool is_short; /* something was not offered, or changed after it was picked */
};

/* Takes a locked box, and returns with it locked again. */
int picks_ask(struct box *box, const struct apply_request *request, struct picks *picks,
              struct error *error);
/* Of the chosen changes, leaves only the picked ones chosen. */
void picks_choose(struct picks *picks, struct changes *changes);
