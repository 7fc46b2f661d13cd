/*
 * A host terminal that gVisor is handed is no terminal to it. So the step gets one of gVisor's, and
 * threads of the inmate copy between the two.
 */
#pragma once

#include "executor/pty.h"

enum {
    INMATE_TERMINAL_THREADS = 2,
};

/* Makes it this session's controlling terminal. Returns the slave, or -1. */
int inmate_terminal_open(const struct pty_request *request, int host, int sizes,
                         struct error *error);
/* Once the step is gone: waits until what it wrote has left. */
void inmate_terminal_drain(void);
