/*
 * Where the step's paths really lie, in a sandbox that cannot mount. A host's file stays where it
 * is. All else lies beneath `private_root`, at the path that it has inside. The step is told such
 * paths, in $HOME and $TMPDIR, so each means the same as the path inside. What lies
 * beneath one of the private root's links is stored on a further level, `private_root`/.sbx-N.
 * Nothing here does I/O.
 */
#pragma once

#include "plan/spec.h"

/* The deepest mount that holds a path, less the seeds, copies and links that are plain files of
 * another. */
const struct mount *real_mount(const struct spec *spec, const char *inside);
/* Whether such a mount lies at or beneath a path, which must then keep its name. */
bool real_mount_is_beneath(const struct spec *spec, const char *inside);

/* For a path beneath `mount`. NULL if the step gets a stand-in there, or a link of sbx's. */
const char *real_path(const struct spec *spec, const struct mount *mount, const char *inside);
/* The path inside that a clean, absolute path stands for: itself, unless it is in `private_root`.
 */
const char *real_to_inside(const struct spec *spec, const char *path);
/* A path that the kernel gave, moved into `private_root` if it is in a folder that sbx keeps. */
const char *real_to_step(const struct spec *spec, const char *path);
/* For a link that outlasts the private root: the host's own path, if `text` leads there through it.
 */
const char *real_text_to_keep(const struct spec *spec, const char *text);
/* Whether a clean path is on the way to `private_root`, or to a folder that sbx keeps. */
bool real_leads_to_own_folder(const struct spec *spec, const char *path);
/* What to tell the step for a path inside. It is that path if the sandbox has mounts. */
const char *real_path_for_step(const struct spec *spec, const char *inside);
