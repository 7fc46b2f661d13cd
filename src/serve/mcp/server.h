/*
 * A Model Context Protocol server on the standard streams (docs/mcp.md). It is one process with an
 * event loop, and forks a job for each call that does work. It lives long, so each message and each
 * event of a job has an ARENA_SCOPE, and what outlasts one is owned by its call or its job.
 */
#pragma once

#include "serve/mcp/message.h"
#include "serve/mcp/scope.h"

/* Returns once the client has closed either stream, and every call has ended. */
int mcp_serve(const struct scope *given, struct error *error);
/* Whether a request is of version 2026-07-28, whose results have further members. */
bool mcp_is_stateless(const struct message *request);
/* Answers a request, and takes over `result`. */
void mcp_send_result(json_t *id, json_t *result, bool is_stateless);
/* Takes over `params`. */
void mcp_notify(const char *method, json_t *params);
