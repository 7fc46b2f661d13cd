/*
 * Tells the user of default masks, so that a build cannot embed a masked value unnoticed: once for
 * each version of a file, and whenever a step fails.
 */
#pragma once

#include "plan/spec.h"
#include "supervisor/outcome.h"

/* Lists the file in the outcome, and says what is masked in it if that is news. */
void mask_notice_add(struct outcome *outcome, const struct workspace *workspace,
                     const struct masked_file *file);
/* Names the masked files and the cure, if the command failed. */
void mask_notice_at_end(const struct outcome *outcome, const struct workspace *workspace,
                        bool in_box);
