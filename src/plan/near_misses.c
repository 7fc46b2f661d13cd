/*
 * A `hide` or `mask` that is nearly right would leave its file exposed, in silence. So when a rule
 * names nothing, this looks for what its author may have meant, and refuses the step if that is in
 * view. It does not just hide that file: a step could then make the name that was typed, and so
 * expose the other to the next step.
 */
#include "plan/draft.h"

#include "util/glob.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Another way to read a rule. */
struct reading {
    const struct path_rule *rule;
    const char *difference;
};

struct search {
    const struct spec *spec;
    LIST(struct glob) globs;
    const struct reading *missed;
    const char *exposed;
};

static void add_reading(struct search *search, const struct path_rule *rule, const char *base,
                        const char *pattern, const char *difference)
{
    struct reading *reading = arena_alloc(sizeof *reading);

    *reading = (struct reading){rule, difference};
    if (rule->glob)
        pattern = arena_format("%s/%s", pattern, rule->glob);
    list_push(&search->globs,
              (struct glob){base, pattern, reading, GLOB_FOLDS | GLOB_SPARES_DEPENDENCIES});
}

static const char *with_slashes(const char *path)
{
    char *copy = arena_string(path);

    for (char *at = copy; (at = strchr(at, '\\'));)
        *at = '/';
    return copy;
}

static void add_readings(struct search *search, const struct path_rule *rule,
                         const struct workspace *workspace)
{
    struct resolved found;
    bool is_missing = resolve(rule->path, &found) < 0 && errno == ENOENT && found.reached;

    if (is_missing)
        add_reading(search, rule, found.reached,
                    glob_escape(with_slashes(path_under(found.path, found.reached))),
                    "it differs in letter case, Unicode form or slashes");
    if (workspace->refused)
        return;
    if (is_missing && rule->is_bare_name && !rule->glob)
        add_reading(search, rule, workspace->path,
                    arena_format("**/%s", glob_escape(path_name(rule->path))),
                    "a plain name stands for one file, and **/NAME for that name in any folder");
    if (!path_under(rule->path, workspace->path) &&
        (is_missing || spec_find(search->spec, found.path)->kind == MOUNT_EMPTY))
        add_reading(search, rule, workspace->path, glob_escape(rule->path),
                    "a leading / is the machine's root, not the project's");
}

static void note_match(void *context, const void *reading, const char *path)
{
    struct search *search = context;
    const char *real = resolve_loosely(path);

    /* The walk also reports a folder that it cannot list. */
    if (search->missed || strict_access(real, R_OK) < 0)
        return;
    if (spec_shows(search->spec, real) || spec_find(search->spec, real)->is_default_mask) {
        search->missed = reading;
        search->exposed = path;
    }
}

int draft_check_near_misses(const struct draft *draft, struct error *error)
{
    struct search search = {.spec = draft->spec};

    list_each (rule, &draft->policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK) && !rule->optional &&
            !rule->origin.is_default)
            add_readings(&search, rule, draft->workspace);
    if (glob_walk(search.globs.items, search.globs.count, note_match, &search, error) < 0)
        return -1;
    if (!search.missed)
        return 0;
    const struct path_rule *rule = search.missed->rule;
    return fail(error,
                "%s: %s does not cover %s: %s (name that file, or put ? before the path if you "
                "mean it as it is)",
                origin_text(&rule->origin),
                rule->glob ? path_join(rule->path, rule->glob) : rule->path, search.exposed,
                search.missed->difference);
}
