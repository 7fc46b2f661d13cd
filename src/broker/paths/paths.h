/*
 * Path translation, for a sandbox that cannot mount. The step's filter traps each call that names a
 * file, and the broker finds what the spec's mounts would put at that path: a host's file, one in
 * the private root, or a stand-in (plan/real_paths.h). It then makes the call there.
 *
 * A path is resolved as text, a link at a time, and the result is opened by a path with no link in
 * it. So no descriptor or current folder that the step holds can lead past a mount. The step cannot
 * move a file into view meanwhile, since the same thread makes all of its writes.
 */
#pragma once

#include "broker/call.h"
#include "broker/lookup.h"

struct translator {
    const struct listener *listener;
    int host_root;
};

/* translate.c. These stand in for lookup_path() and lookup_descriptor(), and set `found->mount`. */
int translate_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                   struct found *found);
int translate_descriptor(const struct lookup *lookup, int fd, struct found *found);
/* Whether the step may change a file's mode, times or attributes. */
bool found_is_changeable(const struct found *found);

/* proc.c. `inside` lies in /proc. */
bool proc_is_shown(const struct lookup *lookup, const char *inside);
/* The text of /proc/self or /proc/thread-self for the lookup's thread, or NULL for any other. */
const char *proc_own_link(const struct lookup *lookup, const char *inside);
/* Whether it is a link that leads to a process's open file or folder, whatever its text. */
bool proc_is_magic_link(const char *inside);

/* opens.c. Answers an open that changes nothing in a writable tree. */
void opens_serve(const struct call *call);
/* Whether a step that runs as root must not read it: a private file of the system or the kernel. */
bool found_is_only_for_root(const struct spec *spec, const struct found *found);

/* The services, or NULL where the sandbox has mounts. */
struct service *opens_new(struct listener *listener);
struct service *status_new(struct listener *listener);
