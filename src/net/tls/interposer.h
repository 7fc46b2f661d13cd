/*
 * The supervisor's side of the TLS worker. It puts the worker between the proxy and each server
 * that is to be inspected, so the proxy never holds such a server's socket, and records what the
 * worker reports.
 */
#pragma once

#include "net/dial/egress.h"

/* If inspection_begin() started a worker, makes it the network's inspector. */
int interposer_open(struct egress *egress, struct loop *loop, struct denials *denials,
                    struct error *error);
