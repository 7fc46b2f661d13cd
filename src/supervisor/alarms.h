/* What looks wrong about a step, though no rule forbade it. */
#pragma once

#include "supervisor/outcome.h"

/* Says each alarm, logs it, and keeps it for --result. `deleted` is from deletions_find(). */
void alarms_sum_up(struct outcome *outcome, const char *deleted);
