/* A step's first and last lines in the audit log. */
#pragma once

#include "supervisor/outcome.h"
#include "supervisor/step.h"

/*
 * Before the spec is built: readies the log, and adds its files to `hidden`. `unsafe` is folders
 * that the step can write. A log that was asked for by name must work; the default one gives way.
 */
int record_open(const struct policy *policy, const string_list *unsafe, const char *id,
                string_list *hidden, struct error *error);
/* Once, and best while the sandbox is being built. The request's policy may be NULL. */
int record_start(const struct step_request *request, struct error *error);
/* Fails if a log that was asked for by name has lost anything. */
int record_end(const struct step_request *request, const struct outcome *outcome,
               struct error *error);
