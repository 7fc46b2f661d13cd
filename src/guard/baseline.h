/*
 * The baseline records the state of the guarded paths when a step begins: which folders it can
 * write, which rules apply, and which guarded files exist. The scan and the classifier compare
 * against it. It is a flat list, so that a journal can store it and another process can finish the
 * scan.
 */
#pragma once

#include "git/repository.h"
#include "policy.h"

#include <time.h>

/* The letters are stored in journals. */
enum baseline_kind {
    BASELINE_WORKSPACE = 'W', /* `detail` is when the step began, as SECONDS.NANOSECONDS */
    BASELINE_WRITABLE = 'w',
    BASELINE_PRESENT = 'p', /* guarded, and there before the step */
    BASELINE_ABSENT = 'a',  /* guarded, and missing */
    BASELINE_GLOB = 'g',    /* a guard of `detail` beneath `path` */
    BASELINE_UNGUARD = 'l', /* of `detail` unless that is ""; it cancels earlier globs */
    BASELINE_POINTER = 'o', /* a .git file or link; `detail` is where it led, or "" */
    BASELINE_NAME = 'n', /* a default guard's name or glob, `detail`, at any depth beneath `path` */
    BASELINE_PROTECTED = 'P', /* guarded against any content */
    /* The rest is only for direct writes, which the scan checks afterwards. */
    BASELINE_MOUNTED = 'm', /* `detail` is its inventory_identity(), or "" if it is writable */
    BASELINE_SCANNED = 's', /* an item of the inventory; `detail` is SIGNATURE/DIGEST */
    BASELINE_CONFIG = 'c',  /* a git configuration; `detail` is its text */
    BASELINE_VERSION = 'v', /* of a journal, in `detail` */
};

struct baseline_item {
    enum baseline_kind kind;
    const char *path, *detail;
    char *replaced; /* holds `detail` after baseline_replace() */
};

/* A repository's configuration, or a log, that the step has a copy of. */
struct config_copy {
    const char *folder, *file;   /* a git folder, and a path in it */
    bool is_log, has_safeguards; /* see git/logs.h */
    const char *name;            /* in SANDBOX_GIT_COPIES */
    const char *text;            /* as the step got it */
    const char *host_text;
    char *renewed; /* holds both texts, once a live box has refreshed the copy */
};

struct baseline {
    LIST(struct baseline_item) items;
    /* Not in journals, since the copies die with the step. */
    LIST(struct config_copy) copies;
    struct git_config user;
    LIST(struct git_folder) racy_indexes; /* see git_refresh_racy_index() */
};

void baseline_add(struct baseline *baseline, enum baseline_kind kind, const char *path,
                  const char *detail);
/* A BASELINE_NAME, of a path from the workspace and a glob or NULL. Returns the two joined. */
const char *baseline_add_name(struct baseline *baseline, const char *workspace, const char *path,
                              const char *glob);
/* The first item of a kind with this path, or with any if `path` is NULL. */
const struct baseline_item *baseline_find(const struct baseline *baseline, enum baseline_kind kind,
                                          const char *path);
string_list baseline_paths(const struct baseline *baseline, enum baseline_kind kind);
/* Gives that item another detail, which outlasts the arena. Returns it, or NULL. */
const struct baseline_item *baseline_replace(struct baseline *baseline, enum baseline_kind kind,
                                             const char *path, const char *detail);
struct timespec baseline_began(const struct baseline *baseline);
/* A path as the user knows it: from the workspace, if it lies there. */
const char *baseline_shown(const struct baseline *baseline, const char *path);

/* Whether an unguard of `base` and `pattern` ("" for none) covers a path or a folder above it. */
bool baseline_glob_covers(const char *base, const char *pattern, const char *path);
/* The same of any rule, with the links in its path followed. */
bool baseline_rule_covers(const struct path_rule *rule, const char *path);
/* Whether an unguard that comes after item `from`, or any if it is NULL, covers a path. */
bool baseline_is_unguarded(const struct baseline *baseline, const struct baseline_item *from,
                           const char *path);
