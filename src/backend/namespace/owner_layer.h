/*
 * For separate users. All of an image's root belongs to the caller, who is root inside. This layer
 * lies on top of it, with a copy of each file that the image gives to another user or group. It is
 * made once for an image and a range of subordinate ids, and goes with the image.
 */
#pragma once

#include "plan/spec.h"

const char *owner_layer_path(const struct spec *spec);
/* Outside the sandbox. Makes the layer unless it is there. */
int owner_layer_prepare(const struct spec *spec, struct error *error);
