/*
 * A step's own pseudo-terminal. A step never gets the caller's terminal, into which it could type.
 * The supervisor relays between the two (supervisor/terminal/terminal.h).
 */
#pragma once

#include "executor/exec_spec.h"

/* Neither blocks. */
enum pty_end {
    PTY_MASTER,
    PTY_SLAVE, /* an open file of its own, by which the relay watches the step's side */
    PTY_ENDS,
};

/*
 * Makes one with the modes and the size of `options`. With `is_packet` each read of the master
 * starts with a byte of status (TIOCPKT). Returns a third descriptor, of the slave, or -1.
 */
int pty_open(const struct exec_options *options, bool is_packet, int ends[PTY_ENDS],
             struct error *error);
