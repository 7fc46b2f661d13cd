/*
 * A blend is a text that an apply writes in place of the box's file: both sides' edits merged, or
 * the hunks that the user picked. The stage is not written. Instead the merge base takes in the
 * edits that were applied. If that is all of them, only the host has changed the file from then on,
 * and the box comes to show the host's version as it does for any such file.
 */
#pragma once

#include "box/apply/changes.h"
#include "box/diff/three_way.h"

struct blend {
    struct span text, next_base;
    struct stat status; /* that the host's file gets */
    mode_t next_base_mode;
    bool is_partial; /* some of the box's edits stay staged */
};

/* The three versions of a text file. */
struct versions {
    struct buffer base, host, box;
    piece_list pieces;
    mode_t base_mode;
    bool offers_mode, leaves_mode; /* as `is_offered` and `is_left` of a piece */
};

#define VERSIONS(name) __attribute__((cleanup(versions_free))) struct versions name = {0}

void versions_free(struct versions *versions);
/*
 * Returns false for a change that can only be applied whole: it is not of text on both sides, the
 * host would run or obey the file, the edits overlap, or what they started from is not known.
 */
bool versions_load(const struct changes *changes, const struct change *change,
                   struct versions *versions);
struct blend *blend_new(const struct change *change, const struct versions *versions);

/* Turns each conflict that can be merged into a change with a blend. */
void blend_conflicts(struct changes *changes);
/* For the journal of an apply: merge_base_expect_blend(), for a change that has one. */
void blend_expect(struct changes *changes, const struct change *change, struct merge_base *base);
