/* The verbs. Each takes its own name as argv[0] and returns sbx's exit code. */
#pragma once

#include "cli/options.h"

#include <jansson.h>

int verb_run(int argc, char **argv);
int verb_policy(int argc, char **argv);
int verb_doctor(int argc, char **argv);
int verb_box(int argc, char **argv);
int verb_audit(int argc, char **argv);
int verb_setup(int argc, char **argv);
int verb_undo(int argc, char **argv);
int verb_help(int argc, char **argv);
int verb_mcp(int argc, char **argv);

/* The shell that -c runs. */
const char *verb_script_shell(const struct policy *policy); /* NULL: the host's */

/* sbx-sh */
int shell_main(int argc, char **argv);

struct sub_verb {
    const char *name;
    /* Returns its exit code, or -1 with an error. */
    int (*main)(const struct options *options, struct error *error);
    int scope;
    int least, most; /* words that are no option */
    const char *usage;
};

/* For completion. */
extern const struct sub_verbs {
    const struct sub_verb *rows;
    size_t count;
} policy_verbs, box_verbs, audit_verbs;

/* Runs the sub-verb that argv[1] names. Its options may stand before, among and after its words. */
int verb_dispatch(const struct sub_verb *verbs, size_t count, int argc, char **argv);

/* Prints the help of a verb, or of sbx itself for "run", and returns the exit code. */
int help_print(const char *verb);
/* The subjects of the help in turn, and then NULL. */
const char *help_verb(size_t index);
/* The word that follows a verb in its usage. */
const char *help_operand(const char *verb);
/* The options that a verb takes, or -1 if the word is no verb. */
int help_scope(const char *verb);

/* Prints a line on standard output, through the escaper. */
PRINTF_LIKE(1) void verb_print(const char *format, ...);
/* Prints a document, and frees it. NULL is one that could not be built. */
int verb_print_json(json_t *document, struct error *error);
/* Says why a verb failed, and returns 125. */
int verb_refuse(const struct error *error);
/* Returns `code`, or 125 if what the verb printed could not be written. */
int verb_finish(int code);
