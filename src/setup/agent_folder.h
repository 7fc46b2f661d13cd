/* An agent's settings folder, such as .claude, in a workspace and in the work trees inside it. */
#pragma once

#include "policy.h"

/* Makes the folder `name` in one place, unless it is there. */
int agent_folder_make(const char *place, const char *name, struct error *error);
/* The same in a workspace, and in each work tree inside it. */
int agent_folders_make(const char *workspace, const char *name, struct error *error);

/* Makes that folder read-only, unless it is missing or unguarded. Returns whether it did. */
bool agent_folder_guard(const char *place, const char *name, struct policy *policy);
/*
 * The same in a workspace, and in each work tree inside it. The work trees that the agent has made
 * in its folder stay writable, with the guards of a workspace.
 */
void agent_folders_guard(const char *workspace, const char *name, struct policy *policy);
