/* The chosen changes on standard output, for a person or a program. No byte can steer a terminal.
 */
#pragma once

#include "box/content.h"

/* In git's format. What `git apply` could not take, such as the commits, is in comment lines. */
int patch_print(const struct changes *changes, struct error *error);
int patch_print_stat(const struct changes *changes, struct error *error);
int patch_print_json(const struct changes *changes, struct error *error);
/* One path's part of such a patch. The modes are of one type, or 0. */
void patch_print_file(const char *name, mode_t old, mode_t new, const struct content *content,
                      bool is_comment);
