/*
 * Hooks that a step installed, as husky does in a fresh clone, are held, and later steps do not see
 * them. Git passes over a missing hook in silence, so sbx tells of each commit that lacked them.
 */
#pragma once

#include <stdint.h>

/* At the end of a step that took `wall_ms`. */
void skipped_hooks_report(const char *workspace, int64_t wall_ms);
