/*
 * Plans what git needs inside, and what must be kept from it.
 *
 * - repositories.c finds the git folders, and guards the files by which git would run a program.
 * - git_copies.c writes the copies of their settings that the step gets in place of the real ones.
 * - git_user.c brings the user's own settings inside, with the hooks and programs that they name.
 */
#pragma once

#include "git/repository.h"
#include "git/user.h"
#include "plan/builder.h"

/* Git dies on this file as a setting, and names it in its message. */
#define ABSENT_CHECKOUT SANDBOX_GIT_COPIES "/this-checkout-is-outside-the-workspace"

#define NEW_REPOSITORY_IGNORE SANDBOX_GIT_COPIES "/new.ignore"

/* A file of a git folder that the step gets as a link to a private copy. */
struct git_copy {
    struct git_folder folder;  /* its `config` is that of `file` */
    const char *log;           /* the view, if `file` is a log */
    const char *file;          /* in the git folder */
    const char *copy, *ignore; /* the seeds' paths; `ignore` only where something can be hidden */
    bool guarded_by_rule;
};

struct git_plan {
    LIST(struct git_copy) repositories;
    struct repositories found;
    LIST(struct git_folder) checkouts;     /* in whose work trees hidden files are kept from git */
    struct git_config preferences, safety; /* the user's */
    struct git_config filters;             /* the user's and the repositories' commands for them */
    string_list ignore_files;              /* that repositories name, and the step may not see */
};

/* Shows the hooks and programs that the user's settings name. */
void git_user_begin(struct builder *builder, const struct git_settings *settings);
/* Stands in for the files that a repository's own settings name, and the step cannot see. */
void git_user_add_repository(struct builder *builder, const struct git_folder *folder,
                             const struct git_settings *own);
/* After the last repository. `ignore`, unless NULL, takes the place of the user's ignore file. */
void git_user_write(struct builder *builder, const char *ignore);

/* These show nothing. They make git fail, unless the step sees the program or the hooks anyway. */
void git_need_program(struct builder *builder, const char *path);
void git_need_hooks(struct builder *builder, const char *hooks);
/* What git inside reads as core.excludesfile or core.attributesfile. `folder` NULL: the user's. */
const char *git_user_patterns(const struct builder *builder, const struct git_folder *folder,
                              const char *name);

/* An include's condition with no "~" in it, where $HOME is not the folder that holds the projects.
 */
const char *git_condition_inside(const struct builder *builder, const char *condition);

void git_setting_add(struct git_config *config, const char *section, const char *subsection,
                     const char *name, const char *value);
bool hides_something_in(const struct builder *builder, const char *work_tree);
bool has_copy_of_reflog(const struct builder *builder, const char *folder);
bool is_checkout_in_workspace(const struct builder *builder, const struct git_copy *repository,
                              const struct git_folder *folder);
