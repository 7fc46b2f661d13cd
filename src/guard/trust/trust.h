/*
 * Whether some bytes at a guarded path are the user's own: the user had them there in the work tree
 * or in history that no step wrote, or has accepted them. A commit as such is never trusted, since
 * one step could commit what the next checks out. Paths are absolute and resolved up to their last
 * name. No call here grows the arena.
 */
#pragma once

#include "guard/trust/content.h"

/* A file that the user had without the executable bit is not trusted with it. */
bool trust_has_content(const char *path, const struct guarded_content *content);
/* The same, with no search of history. */
bool trust_remembers_content(const char *path, const struct guarded_content *content);

/* The user had this content at the path, or has accepted it. Never call these for a step's. */
void trust_remember(const char *path, const struct guarded_content *content);
void trust_remember_present(const char *path);
void trust_remember_loaded(const char *path, const struct loaded_content *loaded);
