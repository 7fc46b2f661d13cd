/* Finds out whether some content first appeared at its path in history that no step wrote. */
#pragma once

#include "guard/trust/content.h"

/* It forks and runs git, so ask only about a guarded file that has changed. */
bool history_has_content(const char *path, const struct loaded_content *content);
