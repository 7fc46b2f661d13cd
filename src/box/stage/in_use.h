/*
 * The paths that a live box keeps in use, as they are named inside. The kernel keeps a name cached,
 * with each folder above, while it is open, mapped, a current folder or a mount point. All of these
 * show in /proc. At such a path, overlayfs may miss the host's edits.
 */
#pragma once

#include "util/process_list.h"

struct in_use {
    string_list paths;   /* in the order of path_compare() */
    string_list written; /* those that are open for writing, in the same order */
    bool is_partial;     /* a process could not be inspected */
};

/* `proc` is the box's /proc. With `has_own_kernel` it shows gVisor's processes, not the steps'. */
struct in_use in_use_find(int proc, bool has_own_kernel);
/* The same without the mount points, for steps on the host's kernel. */
struct in_use in_use_by_steps(int proc);
/* The same for a box with no /proc of its own: of these processes, by the host's paths. */
struct in_use in_use_by_processes(int proc, const struct process_list *processes);
/* The names directly in a folder that are in use, or lead to something that is. */
string_list in_use_names(const struct in_use *in_use, const char *folder);
bool in_use_is_open(const struct in_use *in_use, const char *path);
/* Whether it is open, or a folder above something that is. */
bool in_use_is_beneath(const struct in_use *in_use, const char *path);
bool in_use_is_written(const struct in_use *in_use, const char *path);
