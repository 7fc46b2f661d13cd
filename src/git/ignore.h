/* The patterns of gitignore(5). Bytes in, rules out, in the arena. No I/O. */
#pragma once

#include "util/arena.h"

struct ignore_rule {
    const char *pattern;
    bool is_negated, is_for_folders, is_anchored;
};

typedef LIST(struct ignore_rule) ignore_rules;

/* Adds the rules of one file. Of those that match a path, the last counts. */
void git_ignore_parse(const char *text, ignore_rules *rules);
/* That rule, or NULL. `path` starts at the rules' folder. The folders above it are not judged. */
const struct ignore_rule *git_ignore_match(const ignore_rules *rules, const char *path,
                                           bool is_folder);
