/* The sub-verbs of `sbx audit` that show and settle held content. */
#pragma once

#include "cli/options.h"

int audit_held(const struct options *options, struct error *error);
int audit_approve_held(const struct options *options, struct error *error);
int audit_reject_held(const struct options *options, struct error *error);
