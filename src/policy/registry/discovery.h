/*
 * What it takes to discover the registries that one package manager uses: the user's files and
 * variables, and the tool itself. A file that the step can write is never read, nor a tool run
 * from there, since the step would then choose the hosts that it may reach.
 */
#pragma once

#include "policy.h"
#include "policy/registry/formats.h"
#include "util/confined.h"

struct discovery {
    struct policy *policy;
    struct origin origin;
    string_list unsafe; /* what this step can write, and so has no say */
    struct error *error;
    bool read_written; /* it has read a file that an earlier step could write */
    bool has_failed;   /* `error` holds the first failure, so that a caller checks once */
};

/* Whether this step can write a path, or a link on the way to it. */
bool discovery_is_writable(const struct discovery *discovery, const char *path);
/* "" if it is missing or the step's. */
const char *discovery_read(struct discovery *discovery, const char *path);
/*
 * Runs a parser that answers with pack_string(), in a confined child once `read_written` is set.
 * Returns the strings.
 */
string_list discovery_parse(struct discovery *discovery, struct confined_file file);
/* settings_read() by that means. */
void discovery_settings(struct discovery *discovery, tool_settings *settings,
                        enum tool_syntax syntax, const char *text);
/* NULL if it is unset or empty. */
const char *discovery_variable(const char *name);
/* Fills in npm's ${NAME} or Maven's ${env.NAME}. One that is unset or looks secret stays. */
const char *discovery_expand(const char *text, const char *opening);

/* The first of some programs that PATH has, or NULL. */
const char *discovery_find_tool(const char *names);
/*
 * Runs `TOOL ARGUMENTS` on the host, unless it was run before with the same program and the same
 * `basis`: all else on which its answer depends. Returns the output less logins, or NULL.
 */
const char *discovery_ask(const struct discovery *discovery, const char *tool,
                          const char *arguments, const char *basis, struct error *error);

/* Allows the host of a URL, if it has one, and returns the URL as a step may see it. */
const char *discovery_allow(struct discovery *discovery, const char *url);
/* The same for each of a list. Returns them with spaces between. */
const char *discovery_allow_all(struct discovery *discovery, const char *urls);
/* Gives the step a file. A relative path starts at its home folder. */
void discovery_provide(struct discovery *discovery, const char *path, const char *text);

/* safety.c. Once, after the registries, whose files it adds to. */
int safety_settings_carry(struct policy *policy, const string_list *unsafe, struct error *error);
