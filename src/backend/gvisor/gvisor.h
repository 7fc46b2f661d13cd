/* gVisor as the second wall: the step's system calls go to runsc's kernel. */
#pragma once

#include "backend/wall.h"
#include "policy/keys.h"

extern const struct wall gvisor_wall;

int gvisor_admit(const struct policy *policy, bool in_box, struct error *error);
/* Whether it has been decided what a key means here. One that has not is refused. */
bool gvisor_knows_key(const struct key *key);
