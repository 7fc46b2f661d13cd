/*
 * The package managers' supply-chain settings, such as npm's ignore-scripts, come into every step.
 * Those from the user's files stay in files and those from variables stay variables, so that a
 * project's own settings override just what they override outside.
 */
#pragma once

#include "policy.h"

/* Once, after the registries, whose files it adds to. */
int safety_settings_carry(struct policy *policy, struct error *error);
