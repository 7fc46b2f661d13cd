/*
 * The DNS stub. It forwards nothing: every name gets an address that exists only in the step's
 * namespace, and a connection to that address gives the name back.
 */
#pragma once

#include "net/parse/host.h"

/* Answers the queries that wait on the socket. */
void dns_stub_serve(int socket);
/* Turns a target whose address the stub gave out into its name. */
void dns_stub_restore_name(struct target *target);
