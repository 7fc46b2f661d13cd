/*
 * Changes of mode, group and ACL that the kernel alone would get wrong for a step. The supervisor
 * makes them in its place (broker/changes.h):
 *
 * - Root's step may make a setgid folder, but no setuid or setgid file. A filter cannot tell which.
 * - A file that the step has only as a descriptor keeps its permissions.
 * - Under checked writes the broker sees every change of mode, which Landlock does not cover.
 * - A copy keeps a group or an ACL that has no number inside (broker/unmapped.h).
 *
 * Only the calls that could be one of these are held.
 */
#pragma once

#include "broker/listener.h"

/* Whether the step can write the file by its path too, as with `>log` in the workspace. */
bool descriptor_is_granted(const struct spec *spec, int fd);
/* NULL if the step needs none of it. */
struct call_service *permissions_new(const struct listener *listener);
