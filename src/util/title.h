/*
 * Changes what /proc/PID/cmdline and environ show, by overwriting the strings that execve(2) put on
 * the stack. A forked process thus gets a name of its own, and stops showing the user's secrets.
 */
#pragma once

#include <stdbool.h>

/* Overwrites both. Every pointer into the original arguments or environment goes stale. */
void title_wipe(const char *title);
/* Overwrites the command line alone. */
void title_set(const char *title);
/* Overwrites and unsets every variable but those whose NAME=VALUE passes `keeps`, if not NULL. */
void title_wipe_variables(bool (*keeps)(const char *entry));
