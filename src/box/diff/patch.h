/*
 * `sbx box diff`: prints the chosen changes for a person or a program. Every name and line is a
 * step's, so each passes the escaper, and none can steer a terminal.
 */
#pragma once

#include "box/apply/changes.h"
#include "box/diff/lines.h"

enum patch_form {
    PATCH_LINES,   /* git's format, with comment lines for what `git apply` could not take */
    PATCH_FOR_GIT, /* the same for a pipe, where an image's binary files are in it too */
    PATCH_STAT,
    PATCH_JSON,
};

/* One of the two may be NULL. It first confines this process for good: see confine_self(). */
int patch_print(const struct changes *staged, const struct changes *image, enum patch_form form,
                struct error *error);
/* For that call alone. */
int patch_print_json(const struct changes *staged, const struct changes *image,
                     struct error *error);

/* The two versions of a changed file or link, compared. */
struct content {
    struct buffer old, new;
    bool is_binary; /* or too large to compare */
    struct line_diff diff;
};

#define CONTENT(name) __attribute__((cleanup(content_free))) struct content name = {0}

/* The lines are in the arena. `blend` may be NULL. */
int content_compare(const struct entry *entry, const struct blend *blend, struct content *content,
                    struct error *error);
void content_free(struct content *content);
/* What the host's file will be like. */
const struct stat *content_new_status(const struct entry *entry, const struct blend *blend);
/* "added", "changed" or "deleted". */
const char *content_verb(bool has_old, bool has_new);
/* "file", "link", "folder" or "other"; NULL for the mode 0. */
const char *content_type(mode_t mode);
/* One path's part of a patch. The modes are of one type, or 0. */
void patch_print_file(const char *name, mode_t old, mode_t new, const struct content *content,
                      bool is_comment);
void patch_print_hunk(const struct line_diff *diff, const struct hunk *hunk);
