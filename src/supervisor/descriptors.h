/*
 * The caller's descriptors that a step inherits. One that is open on a host file leads to that file
 * on the host's own, writable mount, so its owner could chmod it or open it again for writing. Here
 * it is opened anew through a read-only mount. A file that is open for writing cannot be, and
 * broker/permissions.c protects that.
 */
#pragma once

#include "broker/listener.h"

struct reopened_file {
    int original, copy;
    off_t start;
};

typedef LIST(struct reopened_file) reopened_file_list;

/* Adds one of this process's descriptors to the command's. A closed standard stream is left out. */
int descriptors_add(struct exec_spec *exec, const struct spec *spec, int fd, struct error *error);
/* Replaces what it can of them, in this process. */
int descriptors_reopen(const struct exec_spec *exec, const struct spec *spec,
                       reopened_file_list *files, struct error *error);
/* Those that are left, whose files' modes the broker must protect. */
descriptor_list descriptors_exposed(const struct exec_spec *exec, const struct spec *spec,
                                    const struct policy *policy, bool in_box);
/* So that a pipe's other end sees the step close it. Only stderr stays. */
void descriptors_let_go(const struct exec_spec *exec);
/* Once the step has ended: moves the caller's offsets to where the step has read. */
void descriptors_return_offsets(const reopened_file_list *files);
