/* The keys of a [secret NAME] section, and --secret. */
#pragma once

#include "policy/setting.h"

/* As setting_apply(). A setting with no value is the section's first line. */
int secrets_apply(const struct setting *setting, const char *base, struct policy *policy,
                  struct error *error);

/* What only shows once every profile is read. On failure, `origin` is the place to name. */
int secrets_check(const struct policy *policy, struct origin *origin, struct error *error);
