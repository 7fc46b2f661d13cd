/* A Model Context Protocol server on the standard streams. docs/mcp.md describes it. */
#pragma once

#include "serve/mcp/scope.h"

/* Returns once the client has closed either stream, and every call has ended. */
int mcp_serve(const struct scope *given, struct error *error);
