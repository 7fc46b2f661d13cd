#include "undo/hidden.h"

#include "guard/baseline.h"

/* The spec knows only the host's files. A grant at or beneath what a rule hides beats the rule. */
bool spec_hides(const struct spec *spec, const struct policy *policy, const char *path, bool exists)
{
    if (!spec_shows(spec, path))
        return true;
    if (exists)
        return false;
    const char *grant = spec_find(spec, path)->path;
    list_each (rule, &policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK) &&
            baseline_rule_covers(rule, path) && !baseline_rule_covers(rule, grant) &&
            !policy_unhides(policy, rule, path))
            return true;
    return false;
}
