#include "backend/features.h"

#include "backend/gvisor/gvisor.h"
#include "backend/landlock/landlock.h"
#include "backend/namespace/namespace.h"
#include "policy/describe.h"
#include "util/words.h"

#include <string.h>

const struct backend *const backends[ISOLATIONS] = {
    [ISOLATION_NAMESPACE] = &namespace_backend,
    [ISOLATION_GVISOR] = &gvisor_backend,
    [ISOLATION_LANDLOCK] = &landlock_backend,
};

#define UNSEEN_CALLS "sbx does not see the calls that gVisor answers"
#define NO_MOUNTS "it takes a mount"

const struct backend_feature backend_features[] = {
    {"checked", "yes", .why_not[ISOLATION_GVISOR] = UNSEEN_CALLS},
    {"watch", NULL, .why_not[ISOLATION_GVISOR] = UNSEEN_CALLS},
    {"explain", "yes", .why_not[ISOLATION_GVISOR] = UNSEEN_CALLS},
    {"device", NULL, .why_not[ISOLATION_GVISOR] = "gVisor passes no device through"},
    {"socket", NULL,
     .why_not[ISOLATION_GVISOR] = "gVisor would open every socket in the granted folders"},
    {"nested", "yes", .why_not[ISOLATION_GVISOR] = "gVisor lacks the mounts that a sandbox needs",
     .why_not[ISOLATION_LANDLOCK] = "Landlock forbids every mount"},
    {"exec", NULL, .why_not[ISOLATION_GVISOR] = "gVisor has no Landlock"},
    {"tripwire", NULL,
     .why_not[ISOLATION_GVISOR] = "gVisor opens a file to list it, which sets the tripwire off"},
    {"checked", "no", .why_not[ISOLATION_LANDLOCK] = "only the broker can keep a guard there"},
    {"workspace", "stage", .why_not[ISOLATION_LANDLOCK] = NO_MOUNTS},
    {"bind", NULL, .why_not[ISOLATION_LANDLOCK] = NO_MOUNTS},
    {"bind-write", NULL, .why_not[ISOLATION_LANDLOCK] = NO_MOUNTS},
    {"image", NULL, .why_not[ISOLATION_LANDLOCK] = NO_MOUNTS},
    {"rootfs", NULL, .why_not[ISOLATION_LANDLOCK] = NO_MOUNTS},
    {"user", "root", .why_not[ISOLATION_LANDLOCK] = "it takes a user namespace"},
    {"separate-users", "yes", .why_not[ISOLATION_GVISOR] = "its file server has only one user",
     .why_not[ISOLATION_LANDLOCK] = "it takes a user namespace"},
    {"display", NULL, .why_not[ISOLATION_LANDLOCK] = "the X server needs a /tmp of its own"},
    {0},
};

/* The keys that work on every back end. */
_Static_assert(ISOLATIONS == 4, "decide for the new back end on each key in this file");
static const char common_keys[] =
    /* Settled before there is a sandbox. */
    "include reset version isolation pass set drop log on-deny enforce "
    /* In the spec. */
    "read write scratch hide unhide mask unmask "
    "mask-depth guard unguard cache toolchains state seed login "
    "refresh "
    /* The proxy's. */
    "allow deny mute registry request ask ask-time upstream publish "
    "rate upload download from host expires "
    /* Watched by the supervisor. */
    "time cpu memory cores disk tmp output lifetime "
    /* In the exec spec. */
    "cwd processes open-files file-size deny-syscall allow-syscall";

static const struct backend_feature *feature_of(const struct key *key)
{
    for (const struct backend_feature *feature = backend_features; feature->key; feature++)
        if (strcmp(feature->key, key->name) == 0)
            return feature;
    return NULL;
}

bool features_know_key(const struct key *key)
{
    return word_is_among(key->name, common_keys) || feature_of(key);
}

const char *features_why_not(const char *key, const char *value, enum isolation isolation)
{
    for (const struct backend_feature *feature = backend_features; feature->key; feature++)
        if (strcmp(feature->key, key) == 0 && strcmp(value, "none") != 0 &&
            (!feature->value || strcmp(feature->value, value) == 0))
            return feature->why_not[isolation];
    return NULL;
}

static const char *objection_to(const struct description *setting, enum isolation isolation)
{
    if (!features_know_key(setting->key))
        return "this back end does not know the key";
    return features_why_not(setting->key->name, setting->value, isolation);
}

/* Whoever has landlock may be on a host where no other back end runs. */
static const char *cure_of(const struct description *setting, const struct policy *policy)
{
    static const struct {
        const char *key, *instead;
    } substitutes[] = {
        {"workspace", "take a step back with `sbx undo`"},
        {"bind", "use `read`"},
        {"bind-write", "use `write`"},
    };

    if (policy->isolation != ISOLATION_LANDLOCK)
        return "use --isolation namespace";
    const char *cure = policy->why_no_namespaces
                           ? "allow namespaces on this host: `sbx doctor` says how"
                           : "use --isolation namespace, if `sbx doctor` finds that it works here";
    array_each (substitute, substitutes, COUNT(substitutes))
        if (strcmp(substitute->key, setting->key->name) == 0)
            return arena_format("%s, or %s", substitute->instead, cure);
    return cure;
}

int features_check(const struct policy *policy, enum isolation isolation, struct error *error)
{
    /* It has every feature, so the usual start is spared the work. */
    if (isolation == ISOLATION_NAMESPACE || isolation == ISOLATION_AUTO)
        return 0;
    const descriptions settings = describe_policy(policy);
    const bool is_own_choice = isolation == policy->isolation;

    list_each (setting, &settings) {
        const char *why = objection_to(setting, isolation);
        if (why)
            return fail(error,
                        "%s: `%s = %s` does not work with isolation = %s (%s): %s (drop it, or %s)",
                        origin_text(&setting->origin), setting->key->name, setting->value,
                        backends[isolation]->name,
                        is_own_choice ? origin_text(&policy->isolation_origin) : "the live box's",
                        why, is_own_choice ? cure_of(setting, policy) : "stop the box");
    }
    return 0;
}
