/*
 * What a merge needs of a layer's notes, in a form that names no machine. Each thing is a claim
 * about the workspace that `apply` tests before it acts: that a path had some content, or a ref
 * some value. Inodes, times and the marks of an apply cannot be tested, and are not carried.
 *
 *   bases            "FLAGS MODE DIGEST PATH" and a NUL for each path, from the workspace
 *   refs/N           a git folder's path and format; then each ref's name, value and packed value,
 * the keys of its log, and an empty field. Each field ends with a NUL. originals/DIGEST as in
 * stage/originals.h
 */
#pragma once

#include "box/export/tree.h"

/* Once the files of the stack `layers` are written. `layer` is its top one, with the `bases`. */
int notes_export(const struct tree_export *tree, const char *prefix, const char *workspace,
                 const char *layer, const string_list *layers, struct error *error);
int notes_export_originals(const struct tree_export *tree, const char *prefix,
                           const char *workspace, const char *layer, struct error *error);

/* Checks one of those files, and stores it in the top layer of `box`. */
int notes_import(const struct box *box, const char *name, const struct buffer *content,
                 struct error *error);

/* Whether it is relative, and no name in it is empty, "." or "..". */
bool is_plain_path(const char *path);
