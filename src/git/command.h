/* Which files a shell command in git's configuration starts, as far as its text tells. No I/O. */
#pragma once

#include "util/arena.h"

/*
 * Each program that is named by a path, and each script that follows an interpreter. Other
 * arguments are left out, since they may be keys. A relative path starts at `from`, and is left out
 * if that is NULL.
 */
string_list git_command_programs(const char *command, const char *from);
