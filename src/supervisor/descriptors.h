/*
 * The caller's descriptors that a step inherits. One that is open on a host file leads to that file
 * on the host's own, writable mount, so its owner could chmod it or open it again for writing. Here
 * it is opened anew through a read-only mount. A file that is open for writing cannot be, and
 * broker/permissions.h protects that.
 */
#pragma once

#include "executor/command.h"

struct reopened_file {
    int original, copy;
    off_t start;
};

typedef LIST(struct reopened_file) reopened_file_list;

/* Whether a descriptor is open on a file that has a name, on a mount that can be written. */
bool descriptor_exposes_file(int fd, const struct stat *status);
/* Whether the step can write that file by its path too, as with `>log` in the workspace. */
bool descriptor_is_granted(const struct spec *spec, int fd);
/* The file's path on the host, or NULL if it has been removed or is private to the step. */
const char *descriptor_host_path(const struct spec *spec, int file);
/* Replaces what it can of the command's descriptors, in this process. */
int descriptors_reopen(const struct command *command, reopened_file_list *files,
                       struct error *error);
/* Once the step has ended: moves the caller's offsets to where the step has read. */
void descriptors_return_offsets(const reopened_file_list *files);
