/*
 * The step's side of --ask. It takes the gate's questions (net/dial/approval.h), puts them on the
 * terminal and on the desk, keeps their time, and logs and saves the answers.
 */
#pragma once

#include "supervisor/step.h"
#include "supervisor/terminal/terminal.h"
#include "supervisor/venue.h"

struct asking;

/* Before the command starts, and only if the policy asks. Returns NULL on failure. */
struct asking *asking_start(struct venue *venue, const struct step_request *request,
                            struct terminal *terminal, struct error *error);
/* What is still open is refused. `self` may be NULL. */
void asking_stop(struct asking *self);
