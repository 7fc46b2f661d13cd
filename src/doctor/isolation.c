#include "doctor/isolation.h"

#include "backend/ruleset.h"
#include "doctor/probes.h"
#include "seccomp/traps.h"

#include <errno.h>
#include <unistd.h>

/*
 * What forbids namespaces, or NULL. A step can use up namespaces, processes or memory, so ENOSPC,
 * EAGAIN and the like do not count. It cannot change a sysctl, a filter or a security module.
 * A trial is slow beside a start, so with `needs_sign` there is none where nothing hints at a ban.
 */
static const char *find_ban(bool needs_sign)
{
    const string_list zero_limits = host_zero_limits();
    struct error error;

    if (zero_limits.count)
        return arena_format("the sysctl user.max_%s_namespaces is 0", zero_limits.items[0]);
    if ((needs_sign && !host_may_forbid_namespaces()) || probes_try_namespaces(&error) == 0)
        return NULL;
    const int code = error.code;
    return code == EPERM || code == EACCES || code == ENOSYS || code == EINVAL
               ? arena_string(error.text)
               : NULL;
}

/* Its broker works through /proc. */
static bool has_landlock(void)
{
    return landlock_version() >= 2 && access("/proc/self/fd", F_OK) == 0;
}

void isolation_choose(struct policy *policy)
{
    if (policy->isolation != ISOLATION_AUTO)
        return;
    const char *ban = find_ban(true);
    policy->why_no_namespaces = ban && has_landlock() ? ban : NULL;
    policy->isolation = policy->why_no_namespaces ? ISOLATION_LANDLOCK : ISOLATION_NAMESPACE;
    policy->isolation_is_auto = true;
}

const char *isolation_offer(const struct policy *policy)
{
    const struct origin *origin = &policy->isolation_origin;

    if (policy->isolation != ISOLATION_NAMESPACE || !has_landlock() || !find_ban(false))
        return NULL;
    if (probes_try_tracing(&(struct error){0}) < 0 || !traps_are_available())
        return NULL;
    /* `auto` does not notice a ban that leaves no sign, such as SELinux's. */
    const char *value = find_ban(true) ? "auto" : "landlock";
    if (!origin->is_default && !policy->isolation_is_auto)
        return arena_format(ISOLATION_OFFER_START ", which is weaker, add --isolation %s (%s asks "
                                                  "for them)",
                            value, origin_text(origin));
    return arena_format(ISOLATION_OFFER_START ", which is weaker, run `sbx policy isolation %s` "
                                              "once, or add --isolation %s",
                        value, value);
}
