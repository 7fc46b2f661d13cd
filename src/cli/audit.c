/* sbx audit SUB-VERB. */
#include "cli/audit.h"
#include "cli/audit_ask.h"
#include "cli/audit_held.h"

/* Both verbs also answer the questions of --ask. */
static int audit_approve(const struct options *options, struct error *error)
{
    if (audit_names_question(options))
        return audit_approve_question(options, error);
    return audit_approve_held(options, error);
}

static int audit_reject(const struct options *options, struct error *error)
{
    if (audit_names_question(options))
        return audit_reject_question(options, error);
    return audit_reject_held(options, error);
}

static const struct sub_verb sub_verbs[] = {
    {"show", audit_show, OPTIONS_LOG_STEP | OPTIONS_LOG_FILTERS | OPTIONS_JSON, 0, 1, "[FILE]"},
    {"verify", audit_verify, 0, 0, 1, "[FILE]"},
    {"attest", audit_attest, OPTIONS_LOG_STEP, 0, 1, "[FILE]"},
    {"key", audit_key, 0, 0, 0, ""},
    {"pending", audit_pending, OPTIONS_JSON, 0, 0, "[--json]"},
    {"held", audit_held, OPTIONS_WORKSPACE | OPTIONS_JSON, 0, 1, "[PATH]"},
    {"approve", audit_approve, OPTIONS_WORKSPACE | OPTIONS_ALL, 0, 2, "PATH [once|step|always]"},
    {"reject", audit_reject, OPTIONS_WORKSPACE | OPTIONS_ALL, 0, 1, "PATH"},
};

const struct sub_verbs audit_verbs = {sub_verbs, COUNT(sub_verbs)};

int verb_audit(int argc, char **argv)
{
    return verb_dispatch(sub_verbs, COUNT(sub_verbs), argc, argv);
}
