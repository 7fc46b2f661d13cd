/*
 * Folds the changes that git ignores, so that a review has one line for node_modules. The rules are
 * the host's: a .gitignore that is only staged hides nothing. No file is folded that the host's
 * index tracks, that the host would run or obey, or that has a conflict or a merge.
 */
#pragma once

#include "box/apply/changes.h"

/* Sets each change's `ignored`, except where one of `paths` names what is ignored or lies in it. */
void folds_find(struct changes *changes, const string_list *paths);

/* The positions in `changes->files` of the chosen changes that share a line. */
typedef LIST(size_t) fold;

/* The fold that starts at a change. It is empty if the change has a line of its own. */
fold fold_from(const struct changes *changes, const struct change *first);
/* Such as "dist/ | 12 added, 1 deleted". It is not escaped. */
const char *fold_describe(const struct changes *changes, const fold *members);
