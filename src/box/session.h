/*
 * A session is the life of a wired agent's own process. A box records each session whose commands
 * have used it, as an empty file BOX/sessions/1/NAME, where 1 is the layout's version. NAME is
 * BOOT-NAMESPACE-PID-START: the start of the boot's id, the inode of the PID namespace, and the
 * process's pid and start time. So a later process is never taken for an earlier one, and nothing
 * has to be removed when an agent is killed. None of these calls needs the box's lock.
 */
#pragma once

#include "box/store.h"

/*
 * The name of the session that ran this process, or NULL if its agent has gone. The agent is the
 * nearest ancestor that does not have `launcher` in its command line, as a shell in between has.
 */
const char *session_of_caller(const char *launcher);

/* Also forgets the sessions that have ended. */
int session_record(const struct box *box, const char *name, struct error *error);

/* The names of the box's sessions that still live. Only `box->folder` is read. */
string_list sessions_alive(const struct box *box);

/* The pid that the name holds, or 0 if it is of another boot or PID namespace. */
int session_pid(const char *name);
/* A pidfd of the agent, which is readable once it has ended. -1 and errno, ESRCH if it has. */
int session_pidfd(const char *name);
