/* The few lines that tell a wired agent's model, when its session starts, what commands may do. */
#pragma once

#include "plan/spec.h"

/*
 * It names masked files and secrets, and holds none of their values. `question_tool` is that of
 * setup/grant_question.h, or NULL.
 */
const char *briefing_text(const struct policy *policy, const struct spec *spec,
                          const char *workspace, const char *question_tool);
