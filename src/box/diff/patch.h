/* The two versions of a changed file or link, compared. */
#pragma once

#include "box/apply/changes.h"
#include "box/diff/lines.h"

struct content {
    struct buffer old, new;
    bool is_binary; /* or too large to compare */
    struct line_diff diff;
};

#define CONTENT(name) __attribute__((cleanup(content_free))) struct content name = {0}

/* The lines are in the arena. */
int content_compare(const struct entry *entry, struct content *content, struct error *error);
void content_free(struct content *content);

/* Whether a listing gives the change a line: what is in a folder speaks for it. */
bool content_is_listed(const struct changes *changes, const struct change *change);
/* "added", "changed" or "deleted" */
const char *content_verb(const struct entry *entry);
/* "file", "link", "folder" or "other"; NULL for the mode 0. */
const char *content_type(mode_t mode);

/* The chosen changes on standard output, for a person or a program. No byte can steer a terminal.
 */

/* In git's format. What `git apply` could not take, such as the commits, is in comment lines. */
int patch_print(const struct changes *changes, struct error *error);
int patch_print_stat(const struct changes *changes, struct error *error);
int patch_print_json(const struct changes *changes, struct error *error);
/* One path's part of such a patch. The modes are of one type, or 0. */
void patch_print_file(const char *name, mode_t old, mode_t new, const struct content *content,
                      bool is_comment);
