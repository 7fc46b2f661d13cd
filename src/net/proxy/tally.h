/*
 * The proxy's count of each connection's bytes. It lies in memory that the supervisor shares
 * (net/dial/traffic.h), so it costs no message, and outlasts a proxy that is killed.
 */
#pragma once

#include "net/proxy/budget.h"

/* Takes over the memory's descriptor. */
void tally_open(int memory);

/* A connection goes by its `outer` socket, the one that is not the step's. -1 ends it at once. */
void tally_begin(int outer, uint32_t slot);
void tally_move(int from, int outer);
void tally_add(int outer, enum direction direction, size_t bytes);
/* Before a socket is closed. Harmless on any other descriptor. */
void tally_end(int outer);
