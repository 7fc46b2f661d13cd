/* What staging changes in a spec: where the mounts lead, and what is left for apply to guard. */
#include "plan/draft.h"

#include "util/fd.h"
#include "util/glob.h"
#include "util/path.h"

#include <string.h>

const struct stage *spec_stage_of(const struct spec *spec, const char *path)
{
    const struct stage *deepest = NULL;

    list_each (stage, &spec->stages)
        if (path_under(path, stage->path) && (!deepest || path_under(stage->path, deepest->path)))
            deepest = stage;
    return deepest;
}

void draft_stage(struct draft *draft, const char *path)
{
    list_each (stage, &draft->spec->stages)
        if (strcmp(stage->path, path) == 0)
            return;
    list_push(&draft->spec->stages, (struct stage){.path = path});
}

struct match {
    struct draft *draft;
    const struct stage *stage;
    const char *layer;
    void (*found)(struct draft *, const struct path_rule *, const char *path, mode_t mode);
};

static void note_match(void *context, const void *rule, const char *path)
{
    const struct match *match = context;
    const char *rest = path_under(path_clean(path), match->layer);
    OWNED_FD file = open_no_links(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0);
    struct stat status;

    if (rest && file >= 0 && fstat(file, &status) == 0 && !S_ISCHR(status.st_mode))
        match->found(match->draft, rule, path_join(match->stage->path, rest), status.st_mode);
}

int draft_match_staged(struct draft *draft, const struct path_rule *rule,
                       void (*found)(struct draft *, const struct path_rule *, const char *path,
                                     mode_t mode),
                       struct error *error)
{
    if (!draft->spec->stages.count || rule->origin.is_default)
        return 0;
    const char *path = resolve_loosely(rule->path);
    struct match match = {draft, spec_stage_of(draft->spec, path), NULL, found};

    for (size_t i = 0; match.stage && i < match.stage->layers.count; i++) {
        match.layer = match.stage->layers.items[i];
        struct glob glob =
            path_rule_glob(rule, path_join(match.layer, path_under(path, match.stage->path)));
        if (!rule->glob)
            note_match(&match, rule, glob.base);
        else if (strcmp(resolve_loosely(glob.base), glob.base) == 0 &&
                 glob_walk(&glob, 1, note_match, &match, error) < 0)
            return -1;
    }
    return 0;
}

static bool shows_files(enum mount_kind kind)
{
    return kind == MOUNT_READ || kind == MOUNT_GUARD || kind == MOUNT_WRITE ||
           kind == MOUNT_SCRATCH;
}

void draft_stages(struct draft *draft)
{
    static const enum mount_kind kinds[] = {MOUNT_READ, MOUNT_GUARD, MOUNT_WRITE};
    struct spec *spec = draft->spec;
    struct mount mount = {.mode = S_IFDIR, .origin = draft->policy->workspace_origin};
    size_t kept = 0;

    if (!spec->stages.count)
        return;
    /* A grant of a folder above would otherwise show the host's own. */
    list_each (stage, &spec->stages) {
        mount.source = stage->path;
        for (size_t i = 0; i < COUNT(kinds) && !resolve_is_missing(stage->path); i++) {
            mount.kind = kinds[i];
            draft_add_everywhere(draft, (struct wish){.mount = mount, .stages = true});
        }
    }
    draft_add(draft, (struct mount){.kind = MOUNT_PERSISTENT,
                                    .path = SANDBOX_STAGED_GIT_COPIES,
                                    .mode = S_IFDIR | 0700});
    list_each (wish, &draft->wishes)
        if (shows_files(wish->mount.kind))
            wish->mount.stage = spec_stage_of(spec, wish->mount.source);

    list_each (folder, &spec->writable)
        if (!spec_stage_of(spec, *folder))
            spec->writable.items[kept++] = *folder;
    spec->writable.count = kept;
}

void draft_finish_stages(struct draft *draft)
{
    struct spec *spec = draft->spec;
    struct baseline *baseline = spec->baseline;
    size_t kept = 0;

    if (!spec->stages.count)
        return;
    list_each (rule, &draft->guarded)
        list_push(&spec->guards, *rule);

    /* With a writable folder above a stage there is a sweep, and it must leave the project be. */
    list_each (item, &baseline->items)
        if (item->kind != BASELINE_ABSENT || !spec_stage_of(spec, item->path))
            baseline->items.items[kept++] = *item;
    baseline->items.count = kept;
    list_each (stage, &spec->stages)
        baseline_add(baseline, BASELINE_UNGUARD, stage->path, NULL);

    kept = 0;
    list_each (folder, &baseline->racy_indexes)
        if (!spec_stage_of(spec, folder->path))
            baseline->racy_indexes.items[kept++] = *folder;
    baseline->racy_indexes.count = kept;
}
