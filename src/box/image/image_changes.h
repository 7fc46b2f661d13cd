/*
 * What a box's steps have changed in its image: the `system/` layers, read beside the image's root
 * as a stage is beside the host. The list is for diff and discard, and never reaches apply. In it
 * "host" means the image, and each path is the one that a step sees. Only changed folders are read,
 * and no link is followed. Every call takes a locked box.
 */
#pragma once

#include "box/apply/changes.h"

/* The parts of a box that a command is about. An empty list of paths means all of its part. */
struct box_parts {
    bool has_stage, has_image;
    string_list staged, in_image;
};

/* Fails for a box with neither a stage nor an image. */
int box_check_layered(struct box *box, struct error *error);
/*
 * Sorts the paths that a user typed (`words`), and the same as paths of the host. One that is
 * absolute and lies outside the stage is the image's. With none, it is all that the box has.
 */
int box_parts_choose(struct box *box, const string_list *words, const string_list *paths,
                     struct box_parts *parts, struct error *error);

/* Finds and chooses those at or beneath `paths`, or all. A path that names nothing is an error. */
int image_changes_find(struct box *box, const string_list *paths, struct changes *changes,
                       struct error *error);
/* Stops the box, and gives it the image's version of those paths, or of all. */
int image_changes_discard(struct box *box, const string_list *paths, bool force,
                          struct error *error);
