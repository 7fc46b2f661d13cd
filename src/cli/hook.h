/*
 * sbx setup AGENT --hook: answers one event of a wired agent's hooks, from standard input. The
 * launcher calls it, with the variables that it gives sbx-sh.
 */
#pragma once

#include "setup/setup.h"

int hook_main(const struct setup *setup, struct error *error);
