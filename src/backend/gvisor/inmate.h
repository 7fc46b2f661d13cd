/*
 * The inmate is sbx as the first process inside gVisor: the step's leader there. It takes a warrant
 * and orders from init, over its standard input, and sends reports back. It is inside the wall, so
 * init believes nothing of those but how the command ended.
 */
#pragma once

#include "backend/namespace/init.h"

/* The argv[0] by which main() knows the role. */
#define INMATE_PROGRAM "/dev/.sbx-inmate"

/* What ORDER_GO carries, ahead of the warrant's own descriptors. */
enum inmate_handle {
    INMATE_WARRANT,
    INMATE_TERMINAL, /* only with a PTY: the host's, in raw mode, */
    INMATE_SIZES,    /* and a pipe that brings a struct winsize whenever it changes */
};

int inmate_main(void);
