/*
 * Matches paths against guard rules. A file system may ignore case, Unicode form or final dots, so
 * a guard matches every spelling that could name the same file. No I/O.
 */
#pragma once

#include "guard/classifier/classifier.h"

/*
 * A path as a file system that ignores case, Unicode form, final dots or short names might read it.
 * It has as many slashes as the path.
 */
const char *name_fold(const char *path);

struct name_rule {
    enum rule_kind kind;
    const char *path, *glob; /* as given */
    const char *base;        /* the folder, folded, in which `parts` start */
    string_list parts;       /* folded */
    string_list exempt;      /* folders beneath `path` that it does not cover */
};

typedef LIST(struct name_rule) name_rule_list;
typedef LIST(name_rule_list) name_rule_sets;

void name_rules_add(name_rule_list *rules, enum rule_kind kind, const char *path, const char *glob);

struct name_match {
    bool is_guarded, is_protected, is_unguarded;
    bool leads_to_guard; /* a link here would put other files at a guarded name */
    /* Only a RULE_NAME covers it, in a folder this many levels above the path. Otherwise 0. */
    size_t levels_up;
};

struct name_match name_rules_match(const name_rule_sets *sets, const char *path);
