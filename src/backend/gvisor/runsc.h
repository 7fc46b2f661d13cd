/* Finding runsc, and starting it in a root of its own that holds the step's. */
#pragma once

#include "executor/command.h"

/* Its resolved path, in a system folder that no step could write; or NULL. */
const char *runsc_find(const string_list *writable, struct error *error);

struct runsc_parts {
    int program; /* a detached mount of runsc */
    int sbx;     /* open for reading */
};

/* While the host's files are in view. */
int runsc_gather(const char *path, struct runsc_parts *parts, struct error *error);
/*
 * From the step's root, with capabilities. gVisor's first process is the inmate, with `channel` for
 * its standard input. What goes wrong from here on is written to `log`. Returns a pid, or -1.
 */
pid_t runsc_start(const struct runsc_parts *parts, const struct command *command,
                  uint64_t host_tasks, int channel, int log, struct error *error);
