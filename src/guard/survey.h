/* What stood where when a step began: all that a scan needs, even in a later process. */
#pragma once

#include "git/repository.h"
#include "policy.h"

#include <time.h>

/* The letters are stored in journals. */
enum survey_kind {
    SURVEY_WORKSPACE = 'W', /* `detail` is when the step began, as SECONDS.NANOSECONDS */
    SURVEY_WRITABLE = 'w',
    SURVEY_PRESENT = 'p', /* guarded, and there before the step */
    SURVEY_ABSENT = 'a',  /* guarded, and missing */
    SURVEY_GLOB = 'g',    /* a guard of `detail` beneath `path` */
    SURVEY_LIFT = 'l', /* an unguard, of `detail` if it is not ""; it lifts the globs before it */
    SURVEY_POINTER = 'o', /* a .git file or link; `detail` is where it led, or "" */
    SURVEY_NAME = 'n', /* a default guard's name or glob, `detail`, at any depth beneath `path` */
    SURVEY_PROTECTED = 'P', /* guarded against any content */
    /* The rest is for direct writes. */
    SURVEY_MOUNTED = 'm',  /* `detail` is its inventory_identity(), or "" if a rule has opened it */
    SURVEY_SEEN = 's',     /* an item of the inventory; `detail` is STAMP/DIGEST */
    SURVEY_SETTINGS = 'c', /* a git configuration; `detail` is its text */
    SURVEY_VERSION = 'v',  /* of a journal, in `detail` */
};

struct survey_item {
    enum survey_kind kind;
    const char *path, *detail;
    char *replaced; /* holds `detail` after survey_replace() */
};

/* A repository's configuration, or a log, that the step has a copy of. */
struct config_copy {
    const char *folder, *file;   /* a git folder, and a path in it */
    bool is_log, has_safeguards; /* see git/logs.h */
    const char *name;            /* in PLAN_COPIES */
    const char *text;            /* as the step got it */
    const char *host_text;
    char *renewed; /* holds both texts, once a live box has refreshed the copy */
};

struct survey {
    LIST(struct survey_item) items;
    /* Not in journals, since the copies die with the step. */
    LIST(struct config_copy) copies;
    struct git_config user;
    LIST(struct git_folder) fresh_indexes; /* see git_settle_index() */
};

void survey_add(struct survey *survey, enum survey_kind kind, const char *path, const char *detail);
/* A SURVEY_NAME, of a path from the workspace and a glob or NULL. Returns the two joined. */
const char *survey_add_name(struct survey *survey, const char *workspace, const char *path,
                            const char *glob);
/* The first item of a kind with this path, or with any if `path` is NULL. */
const struct survey_item *survey_find(const struct survey *survey, enum survey_kind kind,
                                      const char *path);
string_list survey_paths(const struct survey *survey, enum survey_kind kind);
/* Gives that item another detail, which outlasts the arena. Returns it, or NULL. */
const struct survey_item *survey_replace(struct survey *survey, enum survey_kind kind,
                                         const char *path, const char *detail);
struct timespec survey_began(const struct survey *survey);
/* A path as the user knows it: from the workspace, if it lies there. */
const char *survey_shown(const struct survey *survey, const char *path);

/* Whether an unguard of `base` and `pattern` ("" for none) covers a path or a folder above it. */
bool survey_lift_covers(const char *base, const char *pattern, const char *path);
/* The same of any rule, with the links in its path followed. */
bool survey_rule_covers(const struct path_rule *rule, const char *path);
/* Whether an unguard that comes after item `from`, or any if it is NULL, covers a path. */
bool survey_is_lifted(const struct survey *survey, const struct survey_item *from,
                      const char *path);
