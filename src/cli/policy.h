/* The sub-verbs of `sbx policy` that have a file of their own. */
#pragma once

#include "cli/verbs.h"

int policy_verb_why(const struct options *options, struct error *error);
int policy_verb_learn(const struct options *options, struct error *error);

/* Asks on standard error, and reads standard input. Anything but a yes is a no. */
bool policy_user_agrees(const char *question);
