#include "doctor/isolation.h"

#include "backend/ruleset.h"
#include "doctor/probes.h"
#include "seccomp/traps.h"

#include <errno.h>

/* Where none of these is so, a start is spared the trial, which costs a fifth as much as itself. */
static bool may_forbid_namespaces(const struct host_info *host)
{
    return host->under_seccomp || host->zero_limits.count || host->userns_clone_off ||
           (host->apparmor_restricts && !host->apparmor_exempts) || host->apparmor_profile ||
           host->proc_mask || host->in_chroot || host->lacks_userns ||
           (host->is_root && host->lacks_setfcap);
}

/*
 * What forbids namespaces, or NULL. A step can use up namespaces, processes or memory, so ENOSPC,
 * EAGAIN and the like do not count. It cannot change a sysctl, a filter or a security module.
 */
static const char *find_ban(const struct host_info *host)
{
    struct error error;

    if (host->zero_limits.count)
        return arena_format("the sysctl user.max_%s_namespaces is 0", host->zero_limits.items[0]);
    if (probes_try_namespaces(&error) == 0)
        return NULL;
    const int code = error.code;
    return code == EPERM || code == EACCES || code == ENOSYS || code == EINVAL
               ? arena_string(error.text)
               : NULL;
}

static bool has_landlock(const struct host_info *host)
{
    return !host->lacks_proc && landlock_version() >= 2;
}

void isolation_choose(struct policy *policy)
{
    struct host_info host;

    if (policy->isolation != ISOLATION_AUTO)
        return;
    host_info_read(&host);
    const char *ban = may_forbid_namespaces(&host) && has_landlock(&host) ? find_ban(&host) : NULL;
    policy->isolation = ban ? ISOLATION_LANDLOCK : ISOLATION_NAMESPACE;
    policy->isolation_is_auto = true;
    policy->why_no_namespaces = ban;
}

const char *isolation_offer(const struct policy *policy)
{
    struct host_info host;

    if (policy->isolation != ISOLATION_NAMESPACE)
        return NULL;
    host_info_read(&host);
    if (!has_landlock(&host) || !find_ban(&host) || probes_try_tracing(&(struct error){0}) < 0 ||
        !traps_are_available())
        return NULL;
    /* `auto` would not notice a ban that leaves no sign, such as SELinux's. */
    const char *value = may_forbid_namespaces(&host) ? "auto" : "landlock";
    const struct origin *origin = &policy->isolation_origin;
    if (!origin->is_default)
        return arena_format(ISOLATION_OFFER_START ", which is weaker, add --isolation %s (%s asks "
                                                  "for them)",
                            value, origin_text(origin));
    return arena_format(ISOLATION_OFFER_START ", which is weaker, run `sbx policy isolation %s` "
                                              "once",
                        value);
}
