/* What finding one tool's registries takes: the user's files and variables, and the tool itself. */
#pragma once

#include "policy.h"
#include "policy/registry/formats.h"

struct inquiry {
    struct policy *policy;
    struct origin origin;
    string_list unsafe; /* what this step can write, and so has no say */
    struct error *error;
    bool has_failed; /* `error` holds the first failure, so that a caller checks once */
};

/* Whether this step can write a path, or a link on the way to it. */
bool inquiry_is_in_reach(const struct inquiry *inquiry, const char *path);
/* "" if it is missing or the step's. */
const char *inquiry_read(struct inquiry *inquiry, const char *path);
/* NULL if it is unset or empty. */
const char *inquiry_variable(const char *name);
/* Fills in npm's ${NAME} or Maven's ${env.NAME}. One that is unset or looks secret stays. */
const char *inquiry_expand(const char *text, const char *opening);

/* The first of some programs that PATH has, or NULL. */
const char *inquiry_find_tool(const char *names);
/*
 * Runs `TOOL ARGUMENTS` on the host, unless it was run before with the same program and the same
 * `basis`: all else on which its answer depends. Returns the output less logins, or NULL.
 */
const char *inquiry_ask(const struct inquiry *inquiry, const char *tool, const char *arguments,
                        const char *basis, struct error *error);

/* Allows the host of a URL, if it has one, and returns the URL as a step may see it. */
const char *inquiry_allow(struct inquiry *inquiry, const char *url);
/* The same for each of a list. Returns them with spaces between. */
const char *inquiry_allow_all(struct inquiry *inquiry, const char *urls);
/* Gives the step a file. A relative path starts at its home folder. */
void inquiry_provide(struct inquiry *inquiry, const char *path, const char *text);
