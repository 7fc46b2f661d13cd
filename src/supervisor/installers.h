/*
 * Recognises the commands that change guarded files in their everyday work: git, and the package
 * managers when they install or scaffold. `checked = auto` gives them checked writes. A wrong yes
 * costs only time, so any word of a script counts, wherever it stands. No I/O.
 */
#pragma once

#include <stdbool.h>

/* `argv` ends with NULL. An argument may be a shell's script. */
bool runs_git_or_installer(char *const *argv);
