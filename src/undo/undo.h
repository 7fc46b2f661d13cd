/* The verbs of `sbx undo`, for the command line and for MCP: undo, diff, list and forget. */
#pragma once

#include "plan/spec.h"
#include "undo/history.h"

#include <jansson.h>

struct undo_request {
    const struct policy *policy; /* for its guards, and for what it hides */
    const struct workspace *workspace;
    struct undo_choice choice;
    string_list paths; /* absolute and clean */
    char *const *argv;
    bool force;
};

/*
 * These return an exit code, or -1. They fill `*report` with what --json prints; the caller frees
 * it. A choice with an `owner` touches and names no file that the policy hides.
 */
int undo_run(const struct undo_request *request, json_t **report, struct error *error);
/* Writes nothing. With `prints`, the patch goes to standard output, and else into the report. */
int undo_diff(const struct undo_request *request, bool prints, json_t **report,
              struct error *error);
/* The latest step first. */
int undo_list(const struct undo_request *request, json_t **report, struct error *error);
/* With no id and no time, erases all of the workspace's steps. */
int undo_forget(const struct undo_request *request, json_t **report, struct error *error);

/* Whether a resolved path is hidden or masked from steps, or would be once it `exists`. */
bool spec_hides(const struct spec *spec, const struct policy *policy, const char *path,
                bool exists);
