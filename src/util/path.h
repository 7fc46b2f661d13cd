/* Paths as text. Nothing here touches the disk. Results are in the arena. */
#pragma once

#include "util/arena.h"

/* `name` if it is absolute, else `folder/name`. */
char *path_join(const char *folder, const char *name);
/* Of an absolute path. The parent of "/" is "/". */
char *path_parent(const char *path);
const char *path_name(const char *path);
/* Drops ".", doubled and final slashes, and takes ".." as a step up. For absolute paths. */
char *path_clean(const char *path);

/* Whether a folder of this name holds other people's code, as node_modules does, or git's data. */
bool path_is_dependency_folder(const char *name);

/* For clean absolute paths: the rest of `path` under `folder`, "" if equal, NULL if outside. */
const char *path_under(const char *path, const char *folder);
bool path_under_any(const char *path, const string_list *folders);
/* An order in which a folder is followed at once by all that lies beneath it. */
int path_compare(const char *a, const char *b);
