/* What stood where when a step began: all that a sweep needs, even in a later process. */
#pragma once

#include "git/repository.h"
#include "policy.h"

/* The letters are stored in journals. */
enum survey_kind {
    SURVEY_WORKSPACE = 'W', /* `detail` is when the step began, as SECONDS.NANOSECONDS */
    SURVEY_WRITABLE = 'w',
    SURVEY_PRESENT = 'p', /* guarded, and there before the step */
    SURVEY_ABSENT = 'a',  /* guarded, and missing */
    SURVEY_GLOB = 'g',    /* a guard of `detail` beneath `path` */
    SURVEY_LIFT = 'l', /* an unguard, of `detail` if it is not ""; it lifts the globs before it */
    SURVEY_POINTER = 'o', /* a .git file or link; `detail` is where it led, or "" */
};

struct survey_item {
    enum survey_kind kind;
    const char *path, *detail;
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
/* The first item of a kind with this path, or with any if `path` is NULL. */
const struct survey_item *survey_find(const struct survey *survey, enum survey_kind kind,
                                      const char *path);
string_list survey_paths(const struct survey *survey, enum survey_kind kind);

/* Whether an unguard of `base` and `pattern` ("" for none) covers a path or a folder above it. */
bool survey_lift_covers(const char *base, const char *pattern, const char *path);
/* The same of any rule, with the links in its path followed. */
bool survey_rule_covers(const struct path_rule *rule, const char *path);
/* Whether an unguard that comes after item `from`, or any if it is NULL, covers a path. */
bool survey_is_lifted(const struct survey *survey, const struct survey_item *from,
                      const char *path);
