/*
 * The file sync keeps each copy (backend/namespace/copies.h) and the host's file alike, in both
 * directions. It is a process with a session of its own, so the step's last save arrives even if
 * sbx is killed.
 */
#pragma once

#include "backend/namespace/init.h"

/*
 * Returns its pid, or 0 if the spec has no copy. It ends by itself, soon after init, with 1 if it
 * could not save a change.
 */
pid_t file_sync_start(const struct spec *spec, pid_t init, const int handles[HANDLES],
                      struct error *error);
