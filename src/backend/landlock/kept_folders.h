/*
 * A box's home, /tmp and /var/tmp with no mounts. They stay in the box's folder, as under any back
 * end, and links in the private root lead there. A mount that lies in one of them is a link too, so
 * that the kernel finds a program by $HOME. What the box has under that name is set aside
 * meanwhile, since a mount would only cover it:
 *
 *   BOX/covered/1/DIGEST.path   a link whose text is the name's path in the box's folder
 *   BOX/covered/1/DIGEST        what had that name, if anything did
 *
 * `box` is the box's folder. No link that a step has made in it is followed.
 */
#pragma once

#include "plan/spec.h"

/* Before the private root is made: puts in place all that the spec has in those folders. */
int kept_folders_prepare(const char *box, const struct spec *spec, struct error *error);
/* These two do nothing for a mount that lies elsewhere. */
int kept_folders_add(const char *box, const struct spec *spec, const struct mount *mount,
                     struct error *error);
int kept_folders_remove(const char *box, const struct mount *mount, struct error *error);
/* Takes every link away, and brings back what it covered. Each back end begins with this. */
int kept_folders_restore(const char *box, struct error *error);
