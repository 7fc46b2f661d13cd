/*
 * Implicit mounts: what a step is shown though no rule asked for it, such as toolchains, caches and
 * git's hooks. One yields to the workspace, to every rule and to every hide, goes through no link
 * that a step could have made, and is dropped in silence if it cannot be had.
 */
#pragma once

#include "plan/builder.h"
#include "util/words.h"

/* Whether the step sees the host's file at this clean path already. No system call. */
bool builder_shows(const struct builder *builder, const char *path);
/* Whether it does so only because of an implicit mount. */
bool implicit_shows(const struct builder *builder, const char *path);
/* Whether a path holds the home folder, a store of secrets or one of the private folders. */
bool implicit_is_too_wide(const struct builder *builder, const char *path);
/* Whether a step could have written the entries of this resolved folder. */
bool step_could_write(const struct builder *builder, const char *folder);
bool is_first_visit(struct builder *builder, const char *path);

/* Resolves a path, and makes its links exist inside. False if it is missing or not to be had. */
bool implicit_resolve(struct builder *builder, const char *path, struct resolved *found);
/* MOUNT_READ or MOUNT_SCRATCH. Returns whether the step now sees it so. */
bool implicit_mount(struct builder *builder, enum mount_kind kind, const char *path);
/* A file of sbx's making in a private folder. */
void implicit_text(struct builder *builder, const char *path, const char *text);
/*
 * Puts a MOUNT_EMPTY or MOUNT_PRIVATE folder at a resolved path, so that of the host's folder only
 * what is added afterwards shows, whatever the host adds to it later. False if it must yield.
 */
bool implicit_blank(struct builder *builder, enum mount_kind kind, const char *folder);
/* For the entries of a blank folder. It checks nothing, so hundreds are cheap. */
void implicit_add(struct builder *builder, enum mount_kind kind, const char *path,
                  const char *source, mode_t mode);
/* Hides a path if it exists. */
void hide_if_there(struct builder *builder, const char *path);

/* `part` under $variable if that is set, else under `fallback`, which starts at the home folder. */
struct place {
    const char *variable, *fallback, *part;
};

/* "" if it has no place. */
const char *place_path(const struct builder *builder, const struct place *place);
/* Its first path, if the step gets the variable too: otherwise its tools look elsewhere. */
const char *path_variable(const struct builder *builder, const char *name);
bool folder_holds(const char *folder, const char *name);
/* The paths that patterns, with spaces between, may name. A component may begin with a star. */
string_list expand_patterns(const char *folder, const char *patterns);

/* caches.c. Of a cache only `parts` show: patterns, "." for all, or "" for none. */
void add_cache(struct builder *builder, const char *root, const char *parts);
void add_caches(struct builder *builder);

/* tool_settings.c. Files that the step sees are masked if a tool needs them, and else hidden. */
void protect_tool_files(struct builder *builder, const char *root, const char *patterns);
void mask_system_settings(struct builder *builder);
/* Of files that it does not see it gets these TOML tables, or with NULL all but the secrets. */
void copy_tool_files(struct builder *builder, const char *root, const char *patterns,
                     const char *tables);
