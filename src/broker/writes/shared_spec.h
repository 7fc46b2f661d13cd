/*
 * Each step of a box has a write broker of its own, but only the box daemon has built the spec. So
 * it sends a step what its broker and guards need of that: the mounts, the writable folders, the
 * baseline and the lists of programs.
 */
#pragma once

#include "plan/spec.h"

/* Returns a pack's descriptor, or -1 and errno. */
int shared_spec_pack(const struct spec *spec, const program_rule_list *programs);
/* Adds those parts to `spec`. Returns -1 and errno. */
int shared_spec_unpack(int fd, struct spec *spec, program_rule_list *programs);
