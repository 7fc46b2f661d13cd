#include "undo/hidden.h"

#include "guard/survey.h"

/* The plan knows only the host's files. A grant at or beneath what a rule hides beats the rule. */
bool plan_hides(const struct plan *plan, const struct policy *policy, const char *path, bool exists)
{
    if (!plan_shows(plan, path))
        return true;
    if (exists)
        return false;
    const char *grant = plan_find(plan, path)->path;
    list_each (rule, &policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK) &&
            survey_rule_covers(rule, path) && !survey_rule_covers(rule, grant) &&
            !policy_unhides(policy, rule, path))
            return true;
    return false;
}
