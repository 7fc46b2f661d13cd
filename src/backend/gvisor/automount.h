/*
 * The gVisor of Debian 12 fails a stat that has the flag AT_NO_AUTOMOUNT, which ls, stat and many
 * others always set. Where that is so, a tracer inside takes the flag off: it means nothing there.
 */
#pragma once

#include "util/error.h"

/*
 * For the next child of this process, and all that descends from it. Needs CAP_SYS_PTRACE. Returns
 * how many processes it started, which is none on a gVisor without the fault; or -1.
 */
int automount_forgive(struct error *error);
