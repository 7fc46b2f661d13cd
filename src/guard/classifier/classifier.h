/*
 * The one answer to "may this change be live on the host?", for the scan, the broker and apply.
 * A change is judged by its path, the folders above it and its content. Nothing here models which
 * repositories git can reach: every folder that git could take for its own is treated as one.
 *
 * Paths are the host's: absolute and clean, with no link before the last name. Only making a
 * classifier and adding rules take arena memory that must last. Not thread-safe.
 */
#pragma once

#include "git/merge.h"
#include "guard/baseline.h"
#include "guard/classifier/tree_view.h"

struct classifier;

/* From a spec's baseline or a journal's. It reads no file until it is asked something. */
struct classifier *classifier_from_baseline(const struct baseline *baseline);
/* With no rule yet. `roots` are the folders that steps could write, the workspace among them. */
struct classifier *classifier_new(const char *workspace, const string_list *roots);
/* Frees what it has cached. The rest is in the arena. */
void classifier_close(struct classifier *classifier);

/* The letters are stored in boxes. */
enum rule_kind {
    RULE_GUARD = 'g',
    RULE_UNGUARD = 'u',
    RULE_NAME = 'n',    /* a guard at any depth beneath its path, outside dependency folders */
    RULE_PROTECT = 'p', /* a guard that no content passes */
};

/*
 * A set is one step's rules, of which the last to cover a path decides. A path is guarded if any
 * set guards it, and unguarded if all unguard it.
 */
void classifier_begin_rules(struct classifier *classifier);
/* Of `path`, or of what `glob` matches beneath it unless that is "", and of all beneath those. */
void classifier_add_rule(struct classifier *classifier, enum rule_kind kind, const char *path,
                         const char *glob);
/* Whether a rule guards a path, whatever git makes of it. */
bool classifier_has_guard(const struct classifier *classifier, const char *path);

enum sensitivity {
    SENSITIVITY_ORDINARY,
    SENSITIVITY_DEFERRED,  /* may be live while the step runs, and is judged when it ends */
    SENSITIVITY_IMMEDIATE, /* a running tool may obey it at once: a work tree's root, git's files */
    SENSITIVITY_PROTECTED, /* sbx's own files; a repository's existing config and hooks */
};

/*
 * Whether a change needs judging, by name and surroundings alone: two lstat calls for each folder
 * above the path. `type` is what will be there: S_IFREG, S_IFDIR, S_IFLNK, or 0 for a removal. A
 * folder that is moved always needs judging, for what it holds.
 */
enum sensitivity classifier_sensitivity(struct classifier *classifier, const struct tree_view *view,
                                        const char *path, mode_t type);

struct proposed_change {
    const char *path;
    mode_t mode;           /* the type and permissions that it will have, or 0 for a removal */
    int content;           /* of a regular file: open for reading. Its offset is not kept */
    const char *link_text; /* of a link */
    /* Of a folder that brings its content along: where that is in the view, which may be `path`. */
    const char *from;
    /* Of a git configuration that was replaced unseen: its text before, whose keys may stay. */
    const char *earlier_settings;
};

enum change_verdict {
    CHANGE_INERT,
    CHANGE_TRUSTED,
    CHANGE_HELD,
};

struct judgement {
    enum change_verdict verdict;
    const char *reason;     /* why it is held. It may quote the step's text */
    const char *inert_part; /* of a git configuration that is held: what may stay, or NULL */
    /*
     * The change makes this folder a repository or a work tree, or NULL. Files in it that are still
     * open for writing were opened as ordinary ones, and must be judged again.
     */
    const char *new_repository;
};

/* A new, empty folder is inert at nearly any name: what is put in it is judged in its turn. */
struct judgement classifier_judge(struct classifier *classifier, const struct tree_view *view,
                                  const struct proposed_change *change);
/* The same of what the view shows at a path. A folder is judged without its content. */
struct judgement classifier_judge_path(struct classifier *classifier, const struct tree_view *view,
                                       const char *path);

/*
 * Runs git_merge() on a step's copy of the configuration in the git folder `folder`. The caller
 * gives `base`, `step` and `host`. Returns false if one is NULL, or the step's is too large.
 */
bool classifier_merge_config(struct classifier *classifier, const struct tree_view *view,
                             const char *folder, struct merge *merge);
