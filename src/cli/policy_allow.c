/* sbx policy allow and revoke: finds whose grants are meant, and reads the rules that are named. */
#include "cli/policy_allow.h"

#include "audit/advice.h"
#include "box/created.h"
#include "box/session.h"
#include "doctor/isolation.h"
#include "policy/edit.h"
#include "setup/wiring.h"
#include "util/escape.h"
#include "util/words.h"

#include <unistd.h>

/* The keys that can give a step more than it has. */
#define GRANT_KEYS                                                                          \
    "allow request publish registry host read write bind bind-write unmask unhide unguard " \
    "scratch cache device socket pass set allow-syscall nested display time cpu processes " \
    "open-files file-size memory cores disk output tmp lifetime exec toolchains"

/* ---- Whose grants ---- */

/* NULL unless the agent is wired here. */
static const char *profile_of(const char *workspace, const struct agent *agent)
{
    const char *profile = agent->outside ? wiring_profile(workspace, agent->name) : NULL;

    if (profile && access(profile, F_OK) < 0)
        profile = wiring_inherited_profile(workspace, agent);
    return profile && access(profile, F_OK) == 0 ? profile : NULL;
}

const char *profile_of_box(const char *workspace, const char *box)
{
    array_each (agent, agents, agent_count)
        if (strcmp(agent->name, box) == 0)
            return profile_of(workspace, agent);
    return NULL;
}

static int find_grantee(const struct options *options, struct grantee *to, struct error *error)
{
    const char *names = NULL;
    string_list wired = {0}, running = {0};

    *to = (struct grantee){.box = options->box};
    if (workspace_find(options->workspace, &to->workspace, error) < 0)
        return -1;
    if (to->box && box_locate(to->box, &to->workspace, error) < 0)
        return -1;
    const char *workspace = to->workspace.path;
    array_each (agent, agents, agent_count) {
        if (options->box || !profile_of(workspace, agent))
            continue;
        list_push(&wired, agent->name);
        names = names ? arena_format("%s or -b %s", names, agent->name) : agent->name;
        if (sessions_alive(&(struct box){.folder = box_folder(workspace, agent->name)}).count)
            list_push(&running, agent->name);
    }
    if (wired.count == 1 || running.count == 1)
        to->box = (running.count ? running : wired).items[0];
    if (!to->box && names)
        return fail(error, "several agents are wired in %s (add -b %s)", workspace, names);
    if (!to->box)
        return fail(error, "no agent is wired in %s (go to its project, or name a box with -b)",
                    workspace);
    to->profile = profile_of_box(workspace, to->box);
    return box_check_name("box", to->box, error);
}

/* Of a box that is no agent's and was not created, only its steps know the profiles. */
int grantee_load(const struct grantee *to, const char *grants, struct policy *policy,
                 struct error *error)
{
    const struct workspace *workspace = &to->workspace;
    const struct profile_places places = options_places(workspace);
    struct record record;

    if (box_read_created(workspace->path, to->box, &record, error) < 0)
        return -1;
    struct profile_stack stack = {.no_project = !to->profile && !record.text,
                                  .record = record.text ? &record : NULL};
    if (to->profile)
        list_push(&stack.profiles, to->profile);
    if (profile_load(&stack, &places, policy, error) < 0 ||
        profile_add_granted(grants, workspace->path, policy, error) < 0)
        return -1;
    isolation_choose(policy);
    wiring_protect(workspace->path, workspace->path, policy);
    return registries_resolve(policy, workspace->refused ? NULL : workspace->path, error);
}

/* ---- The rules ---- */

const char *rule_as_flag(const struct description *rule)
{
    const struct key *key = rule->key->flag ? rule->key : key_named("pass");
    const char *value =
        rule->subject ? arena_format("%s@%s", rule->subject, rule->value) : rule->value;

    if (key->choices)
        return arena_format("--%s=%s", key->flag, value);
    if (key == key_of(KEY_HOSTS, true))
        return advice_quote(value);
    return arena_format("--%s %s", key->flag, advice_quote(value));
}

static int read_rules(const struct options *options, const char *cwd, descriptions *rules,
                      struct error *error)
{
    struct profile_stack given = options->stack;

    if (given.profiles.count || given.reset || given.no_project)
        return fail(error, "-p, --reset and --no-project are no grants (to add a profile, put "
                           "`include = NAME` at the top of the agent's)");
    for (char **word = options->words; *word; word++) {
        if (is_in(**word, "/~") || after_prefix(*word, "./") || after_prefix(*word, "../"))
            return fail(error, "%s is a path, not a host (put --read or --write before it)", *word);
        list_push(&given.flags,
                  (struct setting){key_of(KEY_HOSTS, true), *word, .origin.file = "--allow"});
    }
    list_each (flag, &given.flags) {
        if (!word_is_among(flag->key->name, GRANT_KEYS))
            return fail(error, "%s is no grant (set `%s` in the profile)", flag->origin.file,
                        flag->key->name);
        if (rules_of_setting(flag, cwd, rules, error) < 0)
            return fail_within(error, "%s: ", flag->origin.file);
    }
    /* Each must stay one line of a profile, and read there as what it is. */
    list_each (rule, rules)
        if (strcmp(escape_text(rule->typed), rule->typed) != 0)
            return fail(error, "%s has a control character or is not UTF-8 (grant its folder)",
                        rule->value);
    return 0;
}

static int run(const struct options *options, bool allows, struct error *error)
{
    const char *command = "sbx policy";
    descriptions rules = {0};
    struct grantee to;

    for (char **word = options->argv; *word; word++)
        command = arena_format("%s %s", command, advice_quote(*word));
    if (wiring_is_inside())
        return fail(
            error,
            "a command in the sandbox cannot change its grants (ask the user to run `%s` in "
            "a terminal of their own, in this project)",
            command);
    if (find_grantee(options, &to, error) < 0 ||
        read_rules(options, to.workspace.cwd, &rules, error) < 0)
        return -1;
    if (rules.count)
        return grantee_change(&to, &rules, allows, options->always, error);
    return allows ? offer_denials(&to, options, error) : list_grants(&to, error);
}

int policy_allow(const struct options *options, struct error *error)
{
    return run(options, true, error);
}

int policy_revoke(const struct options *options, struct error *error)
{
    return run(options, false, error);
}
