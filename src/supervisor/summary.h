/*
 * Writes the JSON file that $SBX_POLICY names inside a sandbox, from which a coding agent learns
 * what it may do, and which flag to ask its user for.
 */
#pragma once

#include "plan/spec.h"
#include "util/buffer.h"

struct summary {
    const struct spec *spec;
    const struct policy *network; /* whose [network] part is in force */
    const struct limit *limits;   /* LIMIT_KINDS of them */
    const char *workspace;
    const char *box; /* or NULL */
    bool asks;
};

enum {
    SUMMARY_MAX = 64 << 20,
};

/* Appends one JSON object. It names no variable, upstream proxy, profile or tripwire. */
void summary_write(const struct summary *summary, struct buffer *out);
