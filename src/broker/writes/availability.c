#include "broker/writes/availability.h"

#include "executor/landlock.h"
#include "executor/notify.h"
#include "util/fd.h"

static bool forbids_reading_memory(void)
{
    BUFFER(scope, 16);

    return file_read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", &scope) == 0 &&
           buffer_string(&scope)[0] == '3';
}

const char *broker_why_unavailable(const struct policy *policy)
{
    if (policy->isolation_origin.file && policy->isolation == ISOLATION_GVISOR)
        return "sbx does not see the calls that gVisor answers (use --isolation namespace)";
    if (policy->nested)
        return "they need Landlock, which would forbid the mounts of a nested sandbox (use "
               "--nested=no)";
    if (policy->as_root)
        return "sbx cannot write with the rights that user = root gives (use --user caller)";
    if (landlock_version() < 2)
        return "they need Landlock, of Linux 5.19 or later (`sbx doctor` says more)";
    if (forbids_reading_memory())
        return "kernel.yama.ptrace_scope is 3, so sbx cannot read the paths that a step names (set "
               "it to 2 or less at boot)";
    if (!notify_is_available())
        return "something around sbx, such as another sandbox or WSL's mirrored networking, holds "
               "the one seccomp listener (run sbx outside it)";
    return NULL;
}

int broker_check_policy(const struct policy *policy, struct error *error)
{
    if (policy->checked != CHECKED_YES || !policy->checked_origin.file)
        return 0;
    const char *why = broker_why_unavailable(policy);
    if (!why)
        return 0;
    return fail(error, "%s: writes cannot be checked here: %s; --checked=no runs without",
                origin_text(&policy->checked_origin), why);
}
