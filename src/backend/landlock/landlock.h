/*
 * The back end for hosts with no user namespaces. The step stays in the host's namespaces, and
 * three things confine it:
 *
 * - Landlock lets it write nowhere, and read and run only what lies in the granted trees.
 * - Its seccomp filter refuses the calls that would reach another process, or the host's network.
 * - The broker makes every open and every write for it, as the spec's mounts say (broker/paths/).
 *
 * Landlock's rules cannot leave out a file of a granted tree. So hides and masks rest on the
 * broker, which never lets an open go on to the kernel.
 */
#pragma once

#include "backend/backend.h"

extern const struct backend landlock_backend;
