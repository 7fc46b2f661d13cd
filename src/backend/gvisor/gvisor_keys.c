/* Every key of a profile, and whether it holds under gVisor. */
#include "backend/gvisor/gvisor.h"

#include "policy/describe.h"

#include <string.h>

static const char *const honoured[] = {
    /* Settled before there is a sandbox. */
    "include", "reset", "version", "isolation", "pass", "set", "drop", "log", "on-deny", "enforce",
    /* Mounts, which runsc's file server is held to. */
    "read", "write", "bind", "bind-write", "hide", "unhide", "mask", "unmask", "mask-depth",
    "guard", "unguard", "scratch", "cache", "toolchains", "state", "seed", "login", "tmp",
    /* The proxy's, in the same network namespace. */
    "allow", "deny", "mute", "registry", "request", "ask", "ask-time", "upstream", "publish",
    "rate", "upload", "download", "from", "host", "expires",
    /* Held from outside, with runsc's own use counted in. Only a box has a lifetime. */
    "time", "cpu", "memory", "cores", "disk", "output", "lifetime",
    /* Set inside, and held by gVisor's kernel. */
    "processes", "open-files", "file-size", "deny-syscall", "allow-syscall"};

#define UNSEEN_CALLS "sbx does not see the calls that gVisor answers"

static const struct refusal {
    const char *key;
    const char *value; /* the one that is refused; NULL for all but "none" */
    const char *why;
} refusals[] = {
    {"workspace", "stage", "a stage needs a box"},
    {"checked", "yes", UNSEEN_CALLS},
    {"device", NULL, "gVisor passes no device through"},
    {"socket", NULL, "gVisor would open every socket in the granted folders, not that one alone"},
    {"nested", "yes", "gVisor lacks the mounts that a sandbox needs"},
    {"display", NULL, "the X server would run outside gVisor, with the step for its client"},
    {"exec", NULL, "gVisor has no Landlock"},
    {"rootfs", NULL, "sbx runs inside gVisor too, and needs the host's C library there"},
    {"user", "root", "it is meant for a rootfs"},
    {"tripwire", NULL, "gVisor opens a file to list it, which would set the tripwire off"},
    {"watch", NULL, UNSEEN_CALLS},
    {"explain", "yes", UNSEEN_CALLS},
};

static const struct refusal *refusal_of(const struct key *key)
{
    for (size_t i = 0; i < COUNT(refusals); i++)
        if (strcmp(refusals[i].key, key->name) == 0)
            return &refusals[i];
    return NULL;
}

bool gvisor_knows_key(const struct key *key)
{
    for (size_t i = 0; i < COUNT(honoured); i++)
        if (strcmp(honoured[i], key->name) == 0)
            return true;
    return refusal_of(key);
}

static const char *objection_to(const struct description *setting)
{
    const struct refusal *refusal = refusal_of(setting->key);

    if (!gvisor_knows_key(setting->key))
        return "this back end does not know the key";
    if (!refusal || strcmp(setting->value, "none") == 0)
        return NULL;
    return !refusal->value || strcmp(refusal->value, setting->value) == 0 ? refusal->why : NULL;
}

int gvisor_admit(const struct policy *policy, bool in_box, struct error *error)
{
    const char *chosen = origin_text(&policy->isolation_origin);
    descriptions settings = describe_policy(policy);

    list_each (setting, &settings) {
        const char *why = setting->origin.is_default ? NULL : objection_to(setting);
        if (why)
            return fail(error,
                        "%s: `%s = %s` does not work with isolation = gvisor (%s): %s (drop it, or "
                        "use --isolation namespace)",
                        origin_text(&setting->origin), setting->key->name, setting->value, chosen,
                        why);
    }
    if (in_box)
        return fail(error,
                    "a box does not work with isolation = gvisor (%s): run the step without --box "
                    "and --stage, or use --isolation namespace",
                    chosen);
    return 0;
}
