/*
 * Carries files between the host and the state folders: seeds go in, and logins go both ways.
 * Steps that share a state folder may run meanwhile, and may have left anything in it.
 */
#pragma once

#include "plan/spec.h"

enum {
    SEEDING_PERIOD_S = 1,
};

/* Before a sandbox starts, and once its state folders exist. */
int seeding_begin(const struct spec *spec, struct error *error);
bool seeding_has_logins(const struct spec *spec);
/* While it runs, since a refresh spends the token that the host holds. Never waits or speaks. */
void seeding_carry_logins(const struct spec *spec);
/* When it has ended. Says what was not written back. */
void seeding_end(const struct spec *spec);
