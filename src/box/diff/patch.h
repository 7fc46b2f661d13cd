/*
 * `sbx box diff`: prints the chosen changes for a person or a program. Every name and line is a
 * step's, so each passes the escaper, and none can steer a terminal.
 */
#pragma once

#include "box/apply/changes.h"
#include "box/diff/lines.h"

enum patch_form {
    PATCH_LINES, /* git's format, with comment lines for what `git apply` could not take */
    PATCH_STAT,
    PATCH_JSON,
};

/* It first confines this process for good: see confine_self(). */
int patch_print(const struct changes *changes, enum patch_form form, struct error *error);

/* The two versions of a changed file or link, compared. */
struct content {
    struct buffer old, new;
    bool is_binary; /* or too large to compare */
    struct line_diff diff;
};

#define CONTENT(name) __attribute__((cleanup(content_free))) struct content name = {0}

void content_free(struct content *content);
/* "file", "link", "folder" or "other"; NULL for the mode 0. */
const char *content_type(mode_t mode);
/* One path's part of a patch. The modes are of one type, or 0. */
void patch_print_file(const char *name, mode_t old, mode_t new, const struct content *content,
                      bool is_comment);
void patch_print_hunk(const struct line_diff *diff, const struct hunk *hunk);
