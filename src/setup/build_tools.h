/* The wiring of npm and of GitHub Actions, whose settings are not JSON. See `struct agent`. */
#pragma once

#include "setup/setup.h"

#define NPM_SETTINGS ".npmrc"

int wire_npm(struct setup *setup, struct error *error);
const char *obstacle_npm(const struct setup *setup);

int wire_github(struct setup *setup, struct error *error);
const char *obstacle_github(const struct setup *setup);
