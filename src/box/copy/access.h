/*
 * Copies what a file loses when a rename replaces it, though an edit in place would keep it: its
 * group, its POSIX ACL and its extended attributes. The source may be open with O_PATH. Calls
 * return -1 and errno.
 */
#pragma once

#include <stdbool.h>

/* Whether access_copy() has anything to do. */
bool access_differs(int old, int new);
/*
 * Copies the ACL or the lack of one, and the group if the caller may. Set the mode afterwards. In a
 * user namespace, an ACL that names someone who is not mapped fails with EOVERFLOW.
 */
int access_copy(int old, int new);
/* The `user.` attributes, as far as they can be read and stored. */
void access_copy_attributes(int old, int new);
/* The readable attributes whose names match an extended glob. It goes on after a failure. */
int attributes_copy(int from, int to, const char *pattern);
