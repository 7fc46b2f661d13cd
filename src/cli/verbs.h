/*
 * The verbs of the command line. One `struct verb` drives a verb's dispatch, its help and its
 * completion.
 *
 * To add a sub-verb, write its function and add a row to `sub_verbs` at the end of box.c, policy.c
 * or audit.c. The verbs themselves are listed in sbx.c. That list is closed, since a first word
 * that is no verb is a program to run. An option is a row in options.c.
 */
#pragma once

#include "cli/options.h"

#include <jansson.h>
#include <limits.h>

struct verb {
    const char *name;
    /* Returns its exit code, or -1 with an error. */
    int (*main)(const struct options *options, struct error *error);
    int options;          /* the groups that it takes; beside `sub_verbs`, those that help lists */
    int least, most;      /* how many operands */
    const char *operands; /* for usage errors. complete.c knows words in it, as NAME for a box. */
    /* For help: the usage, and the text before and after the options. A sub-verb has the first. */
    const char *usage, *about, *notes;
    /* Either of these may stand in place of `main`. */
    const struct verb *sub_verbs;           /* ends with {0} */
    int (*raw_main)(int argc, char **argv); /* parses its own options, and prints its own errors */
};

extern const struct verb verb_run, verb_policy, verb_box, verb_audit, verb_undo, verb_setup,
    verb_doctor, verb_mcp, verb_help;
extern const struct verb *const verbs[]; /* in sbx.c; ends with NULL */

/* NULL if the word is no verb. */
const struct verb *verb_named(const char *word);
/* argv[0] is the verb's name. These return sbx's exit code. */
int verb_call(const struct verb *verb, int argc, char **argv);
int verb_print_help(const struct verb *verb);

/* After the command `words` has failed with `code`: says which verb may have been meant. */
void verb_guess(char **words, const char *workspace, int code);

/* sbx-sh is a program of its own, with only a page of help here. */
extern const struct verb shell_help;
int shell_main(int argc, char **argv);
int complete_main(int count, char **words);

/* The sub-verbs that are long enough for a file of their own. */
int policy_why(const struct options *options, struct error *error);
int policy_allow(const struct options *options, struct error *error);
int policy_revoke(const struct options *options, struct error *error);
int policy_learn(const struct options *options, struct error *error);
int box_create(const struct options *options, struct error *error);
struct box;
/* The named box, `default` or the only one. Unlocked, since steps must not wait for a pager. */
int box_find_named(const struct options *options, struct box *box, struct error *error);
int box_ps(const struct options *options, struct error *error);
/* The record that `box create` makes of the options. It may leave the workspace. */
int box_make_record(const struct options *options, const char *name, struct workspace *workspace,
                    const char **text, struct error *error);
int box_import(const struct options *options, struct error *error);
int box_pull(const struct options *options, struct error *error);
int box_images(const struct options *options, struct error *error);
int box_rmi(const struct options *options, struct error *error);
int box_prune(const struct options *options, struct error *error);
int box_stats(const struct options *options, struct error *error);
int box_logs(const struct options *options, struct error *error);
int audit_held(const struct options *options, struct error *error);
int audit_settle_held(const struct options *options, bool approves, struct error *error);

/* For `policy show` and `why`: what a step with these options would get, in the box of any -b. */
int policy_load_shown(const struct options *options, struct workspace *workspace,
                      struct policy *policy, struct error *error);

/* Prints a line on standard output, through the escaper. */
PRINTF_LIKE(1) void verb_print(const char *format, ...);
/* Prints a document, and frees it. NULL is one that could not be built. */
int verb_print_json(json_t *document, struct error *error);
/* Asks on standard error, and reads standard input. Anything but a yes is a no. */
bool verb_confirm(const char *question);
/* Says why a verb failed, and returns 125. */
int verb_refuse(const struct error *error);
/* Returns `code`, or 125 if what the verb printed could not be written. */
int verb_finish(int code);
