/* Which of the host's paths a policy keeps from a step, for what sbx shows or does for a model. */
#pragma once

#include "plan/spec.h"

/* Whether a resolved path is hidden or masked, or would be once it `exists`. */
bool spec_hides(const struct spec *spec, const struct policy *policy, const char *path,
                bool exists);
