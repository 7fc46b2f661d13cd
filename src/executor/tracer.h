/*
 * Makes up for two faults of older gVisors, such as Debian 12's, by tracing a command and all its
 * descendants (ptrace(2)). On any other kernel nothing is traced.
 *
 * - A stat with the flag AT_NO_AUTOMOUNT fails, and ls and many others always set it. A seccomp
 *   filter hands such calls to the executor, which takes the flag off: it means nothing there.
 * - There are no subreapers, so a step's orphans go to PID 1. Their tracer still hears of their
 *   end, and tells whose they are.
 */
#pragma once

#include "util/process_list.h"

#include <sys/types.h>

/* Looks for either fault. To trace, the executor needs CAP_SYS_PTRACE. */
bool tracer_is_needed(void);
/* In the command's process, before its execve. Returns -1 and errno. */
int tracer_prepare(void);
/* In the executor, after that execve. Returns -1 and errno. */
int tracer_attach(pid_t command);
/* For a stop that waitpid() reported. Returns the signal if job control has stopped it, or 0. */
int tracer_resume(pid_t pid, int status);
/* Gives each orphan its tracer for a parent, as if that were a subreaper. */
void tracer_adopt_orphans(int proc, struct process_list *processes);
