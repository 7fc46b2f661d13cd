/* The sub-verbs of `sbx audit` that answer the questions of --ask. */
#pragma once

#include "cli/options.h"

int audit_pending(const struct options *options, struct error *error);
/* Whether the first word has the form of a question's id. The two calls below need that. */
bool audit_names_question(const struct options *options);
int audit_approve_question(const struct options *options, struct error *error);
int audit_reject_question(const struct options *options, struct error *error);
