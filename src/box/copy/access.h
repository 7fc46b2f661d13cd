/* What a file that is replaced by a rename would lose, though an edit in place keeps it. */
#pragma once

#include <stdbool.h>

/* In each, `old` may be open with O_PATH. Those that fail return -1 and errno. */

/* Whether access_copy() has anything to do. */
bool access_differs(int old, int temp);
/*
 * Gives a draft the old file's ACL or lack of one, and its group if the caller may. The mode must
 * be set afterwards. In a user namespace, an ACL that names someone who is not mapped fails with
 * EOVERFLOW.
 */
int access_copy(int old, int temp);
/* The user's own attributes, as far as they can be read and stored. */
void access_copy_attributes(int old, int temp);
