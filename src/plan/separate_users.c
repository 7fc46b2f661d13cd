/* What `separate-users` needs, and what it cannot go with. */
#include "plan/builder.h"

#include "util/words.h"

static const char *find_obstacle(const struct policy *policy, const struct spec *spec)
{
    if (!spec->image_id)
        return "needs an image (add --image)";
    if (!spec->account)
        return "has no user `caller`: root inside is you (use --user root)";
    if (spec->uid != spec->caller)
        return "cannot be had by root in another user's workspace (run sbx as that user)";
    /* Any user could make the server, which would be root, run a program. */
    if (policy->display.width)
        return "cannot go with a display (drop one of them)";
    for (enum registry_kind kind = 0; kind < REGISTRY_KINDS; kind++)
        if (policy->registries[kind].file)
            return "cannot go with `registry`, which fills only one home folder (use `allow`)";
    return NULL;
}

int plan_separate_users(struct builder *builder, struct error *error)
{
    const struct policy *policy = builder->policy;
    const char *origin = origin_text(&policy->separate_users_origin);
    const char *obstacle = find_obstacle(policy, builder->spec);

    if (obstacle)
        return fail(error, "%s: separate-users %s", origin, obstacle);
    if (subids_find(&builder->spec->subids, error) < 0)
        return fail_within(error, "%s: ", origin);
    return 0;
}

/* A folder of another user's would be closed to the guards, and to you. */
int plan_check_separate_mounts(const struct builder *builder, struct error *error)
{
    list_each (mount, &builder->spec->mounts)
        if (mount->kind == MOUNT_WRITE || mount->kind == MOUNT_CACHE)
            return fail(error,
                        "%s: with separate-users a step may write no folder of the host's, since "
                        "it could leave files that are not yours, and %s is one (%s, and take "
                        "results out with `sbx box cp`)",
                        origin_text(&builder->policy->separate_users_origin), mount->path,
                        strings_equal(mount->path, builder->workspace->path)
                            ? "add --no-workspace or --workspace-mode read"
                            : "use read or scratch");
    return 0;
}
