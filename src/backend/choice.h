/* From `isolation` to the wall that it names. */
#pragma once

#include "backend/wall.h"

/* NULL where the namespaces are the only one. */
const struct wall *wall_of(const struct policy *policy);
