/* What `sbx policy show` prints: the merged policy, with origins, and the mount spec. */
#pragma once

#include "plan/spec.h"

/* The text is itself a profile, with the spec in comments. */
void show_text(const struct policy *policy, const struct workspace *workspace,
               const struct spec *spec);
int show_json(const struct policy *policy, const struct workspace *workspace,
              const struct spec *spec, struct error *error);
