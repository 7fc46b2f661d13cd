/*
 * A Model Context Protocol server on the standard streams (docs/mcp.md). It is one process with an
 * event loop, and forks a job for each call that does work. It lives long, so each message and each
 * event of a job has an ARENA_SCOPE, and what outlasts one is owned by its call or its job.
 */
#pragma once

#include "serve/mcp/scope.h"

/* Returns once the client has closed either stream, and every call has ended. */
int mcp_serve(const struct scope *given, struct error *error);
/* Answers a request, and takes over `result`. */
void mcp_send_result(json_t *id, json_t *result);
