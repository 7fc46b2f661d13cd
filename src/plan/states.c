#include "plan/states.h"

#include "plan/draft.h"
#include "util/digest.h"
#include "util/path.h"

#include <string.h>

const char *state_inside(const struct path_rule *rule)
{
    return rule->target ?: path_clean(rule->path);
}

/* The 1 is the version of this layout. Each of the host's folders may hold another account. */
const char *state_store(const char *own_folder, const char *workspace, const struct path_rule *rule)
{
    const char *pair = arena_format("%s -> %s", rule->path, state_inside(rule));

    return arena_format("%s/agents/1/%s/%s", own_folder, digest_hex(workspace, strlen(workspace)),
                        digest_hex(pair, strlen(pair)));
}

/* The deepest, and of those the last. */
static const struct path_rule *state_above(const struct policy *policy, const char *inside)
{
    const struct path_rule *best = NULL;

    list_each (rule, &policy->paths)
        if (rule->kind == PATH_STATE && path_under(path_parent(inside), state_inside(rule)) &&
            (!best || path_under(state_inside(rule), state_inside(best))))
            best = rule;
    return best;
}

static void put(struct states *states, struct state_file file)
{
    list_each (earlier, &states->files) {
        if (strcmp(earlier->inside, file.inside) == 0) {
            *earlier = file;
            return;
        }
    }
    list_push(&states->files, file);
}

int draft_states(struct draft *draft, struct error *error)
{
    const struct workspace *workspace = draft->workspace;
    struct states *states = &draft->spec->states;

    *states = (struct states){.policy = draft->policy,
                              .workspace = workspace->refused ? NULL : workspace->path};
    list_each (rule, &draft->policy->paths) {
        if (rule->kind != PATH_SEED && rule->kind != PATH_LOGIN)
            continue;
        const char *inside = state_inside(rule);
        const struct path_rule *state = state_above(draft->policy, inside);
        if (!state)
            return fail(error, "%s: %s lies in no state folder (add `state = %s`)",
                        origin_text(&rule->origin), inside, path_parent(inside));
        const char *name = path_under(inside, state_inside(state));
        put(states,
            (struct state_file){rule, rule->target ? rule->path : path_join(state->path, name),
                                inside, state_store(draft->state, workspace->path, state), name});
    }
    return 0;
}
