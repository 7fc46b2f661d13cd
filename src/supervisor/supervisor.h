/* The supervisor's loop: it follows the leader, passes signals on, and stops the step. */
#pragma once

#include "supervisor/enforcement.h"
#include "supervisor/step.h"
#include "supervisor/venue.h"

/*
 * Runs the venue's job to its end, and fills in the venue's outcome. Returns -1 if the command
 * never started, or if sbx lost hold of it.
 */
int supervise(const struct step_request *request, struct venue *venue,
              const struct enforcement *enforcement, struct error *error);
