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

/* The same of one name, but for the case of ASCII letters: `name` itself if nothing changes. */
const char *name_fold_lazily(const char *name);
/* Whether a name could be read as `word`. */
bool name_is(const char *name, const char *word);

/* A glob on its way down a path. Each name uses up the first part, if it matches. */
struct pattern {
    const char *rest;  /* "" once it has matched: all that lies beneath is covered */
    int kind;          /* the caller's */
    bool is_immediate; /* the caller's, but cleared where a "**" takes a name */
};

typedef LIST(struct pattern) pattern_list;

/* Adds to `next` what is left of a pattern beneath a name. */
void pattern_advance(struct pattern pattern, const char *name, pattern_list *next);
/* A quick test by the first two characters, for a name that needs no folding but of its case. */
bool pattern_may_match(const char *pattern, const char *name);

/* What git makes of a path. */
enum git_role {
    ROLE_LINK,         /* a link in a git folder */
    ROLE_HOOK,         /* in hooks/ */
    ROLE_REMOTE,       /* in remotes/ or branches/ */
    ROLE_TODO,         /* a rebase's list of commands */
    ROLE_STRATEGY,     /* names the merge strategy of a rebase or a cherry-pick that has stopped */
    ROLE_CONFIG,       /* config and config.worktree */
    ROLE_COMMONDIR,    /* names the git folder that has the settings and hooks */
    ROLE_GITDIR,       /* names a linked work tree */
    ROLE_MODULE,       /* a file where git may expect a submodule's folder */
    ROLE_INNER_MODULE, /* the same inside another's folder, since a name may have slashes */
    ROLE_POINTER,      /* a .git that is no folder */
    ROLE_OBEYED,       /* git's settings name it */
    ROLE_GIT_FOLDER,   /* it makes its folder one that git takes for its own */
    ROLE_WORK_TREE,    /* a new .git */
};

/* The files in a git folder that git runs or obeys. The list ends with a NULL path. */
extern const struct git_name {
    const char *path;
    enum git_role role;
} git_names[];

/* The step's own rebase needs its list, and its git writes a submodule's files all the time. */
static inline bool role_is_immediate(enum git_role role)
{
    return role != ROLE_TODO && role != ROLE_STRATEGY && role != ROLE_INNER_MODULE;
}

struct name_rule {
    enum rule_kind kind;
    const char *path, *glob;    /* as given */
    const char *base, *pattern; /* folded: a folder, and what the rule matches beneath it */
    string_list exempt;         /* folders beneath `path` that it does not cover */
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
