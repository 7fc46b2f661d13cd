/*
 * The caller's descriptors that a step inherits. One that is open on a host file leads to that file
 * on the host's own, writable mount, so its owner could chmod it or open it again for writing. Here
 * it is opened anew through a read-only mount. A file that is open for writing cannot be, and
 * broker/permissions.c protects that.
 */
#pragma once

#include "broker/listener.h"
#include "executor/command.h"

struct reopened_file {
    int original, copy;
    off_t start;
};

typedef LIST(struct reopened_file) reopened_file_list;

/* Those that lead to a file whose mode the step could change, for the listener to protect. */
descriptor_list descriptors_exposed(const struct command *command, const struct policy *policy,
                                    bool in_box);
/* Replaces what it can of the command's descriptors, in this process. */
int descriptors_reopen(const struct command *command, reopened_file_list *files,
                       struct error *error);
/* Once the step has ended: moves the caller's offsets to where the step has read. */
void descriptors_return_offsets(const reopened_file_list *files);
