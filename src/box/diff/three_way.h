/*
 * Lays the host's and a box's edits of one text side by side. As in git, two edits that overlap or
 * touch are a conflict, unless they are the same. The texts are compared in a confined child.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

struct span {
    const char *bytes;
    size_t length;
};

/* Some whole lines, as each version has them. At most one side differs from the other two. */
struct piece {
    struct span base, host, box;
    bool is_offered; /* the box has changed it, and the host has not */
    bool is_left;    /* the caller sets this, to keep that edit from the host */
};

typedef LIST(struct piece) piece_list;

/* The pieces point into the texts. Returns false for a conflict, or if the child fails. */
bool three_way_split(const struct buffer *base, const struct buffer *host, const struct buffer *box,
                     piece_list *pieces);
/* The host's text with the box's edits, but for those that are left. In the arena. */
struct span three_way_result(const piece_list *pieces);
/* The base with the same edits: the merge base of what is left. */
struct span three_way_next_base(const piece_list *pieces);
