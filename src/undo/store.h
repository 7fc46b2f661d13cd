/*
 * Where journals and earlier versions are kept: undo/1/SHA-256-OF-THE-WORKSPACE/STEP/ in the state
 * folder, which no step sees. The 1 is the version. A step that still runs has its journal locked.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In the arena. */
const char *undo_store_path(const char *workspace);
/* Makes a step's folder, and opens it. Returns -1 and errno. */
int undo_store_add_step(const char *workspace, const char *id);
bool undo_store_step_is_running(int journal);

/* Notes that a step has begun whose writes are not recorded. One system call. */
void undo_store_note_unchecked(const char *workspace);
/* When the latest such step began, or 0. */
int64_t undo_store_last_unchecked(const char *workspace);

/* The most bytes that the store may hold, for all workspaces. `folder` is any in it. */
uint64_t undo_store_limit(int folder);
/* Whether a build or an install could make this file again. `path` starts at the workspace. */
bool undo_store_is_build_output(const char *path);

/* Brings the store within its age and size. */
void undo_store_prune(void);
/* The same, if enough bytes or time have come together since the last time. */
void undo_store_grew(uint64_t bytes);
