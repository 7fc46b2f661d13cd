/*
 * A masked file is hidden behind a stand-in that can be read: its "view". Under a `mask` rule the
 * view has the file's names and none of its values. Default masks need no rule: the view of a
 * project's dotenv file, .npmrc or the like lacks only the secret values. A file with no secret is
 * left alone, and so is a dotenv file that git tracks, since its edits must reach commits.
 *
 * A step may have written any of these files, so they are parsed in a confined child.
 */
#pragma once

#include "plan/spec.h"

enum {
    MASK_MOST_BYTES = 1 << 20,
};

struct masks {
    mount_list by_rule; /* given. Each gets the view of its `source`, or none if it is unreadable */
    masked_file_list by_default;
    string_list repositories; /* the folders beneath the workspace that were seen to hold a .git */
};

/*
 * Default masks are chosen among the files of `workspace`, which may be NULL, and those that were
 * masked before: a step can change what git tracks, and must not lift the next step's mask so.
 */
int masks_make(const struct policy *policy, const struct spec *spec, const char *workspace,
               struct masks *masks, struct error *error);
/* Renews the views of files that have changed, secret or not. Returns whether any has, or -1. */
int masks_refresh(const struct spec *spec, masked_file_list *files, struct error *error);
/* Whether a stage still has its copy of a file that the host has deleted. */
bool mask_is_left_in_stage(const struct spec *spec, const char *path);

/* Whether the user has yet to hear of this version of the file. It notes that they now have. */
bool default_mask_is_news(const char *workspace, const struct masked_file *file);

/* The whole text of an ignore or attributes file, with a line for each masked file. */
const char *git_patterns_text(const struct git_patterns *patterns, const masked_file_list *masked);
