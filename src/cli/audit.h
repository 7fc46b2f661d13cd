/* The sub-verbs of `sbx audit` that read the log. */
#pragma once

#include "cli/verbs.h"

int audit_show(const struct options *options, struct error *error);
int audit_verify(const struct options *options, struct error *error);
int audit_attest(const struct options *options, struct error *error);
int audit_key(const struct options *options, struct error *error);
