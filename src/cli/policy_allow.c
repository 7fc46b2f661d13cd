/*
 * sbx policy allow and revoke: change a box's grants for the session, or its agent's profile, and
 * bring a live box into line. The box is locked meanwhile. What fails is taken back whole.
 */
#include "cli/policy_allow.h"

#include "audit/advice.h"
#include "backend/features.h"
#include "box/grants.h"
#include "box/live.h"
#include "box/session.h"
#include "net/rules.h"
#include "plan/access.h"
#include "policy/edit.h"
#include "setup/wiring.h"
#include "supervisor/box/protocol.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

/* The keys that can give a step more than it has. */
#define GRANT_KEYS                                                                          \
    "allow request publish registry host read write bind bind-write unmask unhide unguard " \
    "scratch cache device socket pass set allow-syscall nested display time cpu processes " \
    "open-files file-size memory cores disk output tmp lifetime exec toolchains"

struct change {
    const struct grantee *to;
    bool allows, is_always, is_live;
    descriptions rules;
    struct box box;
    const char *old_grants, *grants;
    struct edit profile; /* with --always */
    struct policy policy;
};

/* ---- Whose grants ---- */

/* NULL unless the agent is wired here. */
static const char *profile_of(const char *workspace, const struct agent *agent)
{
    const char *profile = agent->outside ? wiring_profile(workspace, agent->name) : NULL;

    if (profile && access(profile, F_OK) < 0)
        profile = wiring_inherited_profile(workspace, agent);
    return profile && access(profile, F_OK) == 0 ? profile : NULL;
}

static const char *profile_of_box(const char *workspace, const char *box)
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

/* Of a box that is no agent's, only its steps know the profiles. */
int grantee_load(const struct grantee *to, const char *grants, struct policy *policy,
                 struct error *error)
{
    const struct workspace *workspace = &to->workspace;
    const struct profile_places places = {workspace->path, workspace->cwd, !workspace->refused};
    struct profile_stack stack = {.no_project = !to->profile};

    if (to->profile)
        list_push(&stack.profiles, to->profile);
    if (profile_load(&stack, &places, policy, error) < 0 ||
        profile_add_granted(grants, workspace->path, policy, error) < 0)
        return -1;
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

static bool is_host(const struct description *rule)
{
    return rule->key == key_of(KEY_HOSTS, true);
}

static bool is_read_or_write(const struct description *rule)
{
    return rule->key == key_of(KEY_PATH, PATH_READ) || rule->key == key_of(KEY_PATH, PATH_WRITE);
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

static struct description denial_of(const struct description *host)
{
    struct description denial = *host;

    denial.key = key_of(KEY_HOSTS, false);
    return denial;
}

static struct host_pattern pattern_of(const char *text)
{
    struct host_pattern pattern = {0};

    host_pattern_parse(text, strlen(text), &pattern, &(struct error){0});
    return pattern;
}

static bool includes_hosts(const struct host_pattern *outer, const struct host_pattern *inner)
{
    return host_pattern_includes(outer, inner) ||
           (outer->kind == HOSTS_PUBLIC && !host_pattern_is_localhost(inner));
}

/* Whether two `allow` rules have a host and a port in common. */
static bool overlap(const struct host_pattern *one, const struct host_pattern *other)
{
    if (!includes_hosts(one, other) && !includes_hosts(other, one))
        return false;
    if (one->ports == PORTS_ONE)
        return host_pattern_names_port(other, one->port);
    return other->ports != PORTS_ONE || host_pattern_names_port(one, other->port);
}

/* ---- Allowing ---- */

static int check_not_denied(const struct policy *policy, const struct description *host,
                            struct error *error)
{
    const struct host_pattern wanted = pattern_of(host->value);

    list_each (rule, &policy->hosts) {
        const struct host_pattern *denied = &rule->pattern;
        if (rule->allow || !includes_hosts(denied, &wanted) ||
            (denied->ports == PORTS_ONE &&
             (wanted.ports != PORTS_ONE || wanted.port != denied->port)))
            continue;
        if (origin_is_granted(&rule->origin))
            return fail(error, "%s is revoked for this session (allow that first)",
                        host_pattern_text(denied));
        return fail(error, "%s denies %s, and no grant lifts that (take that rule out first)",
                    origin_text(&rule->origin), host_pattern_text(denied));
    }
    return 0;
}

static int check_reached(const struct change *self, const struct spec *spec,
                         const struct description *rule, struct error *error)
{
    struct path_access reach;

    if (path_access_of(&self->policy, &self->to->workspace, spec, rule->path->path, &reach, error) <
        0)
        return -1;
    const struct access *access = rule->path->kind == PATH_READ ? &reach.read : &reach.write;
    if (access->allowed)
        return 0;
    return fail(error, "%s would have no effect: %s%s", rule_as_flag(rule),
                access->why ?: "another rule covers it",
                access->advice.flag ? arena_format(" (try %s)", access->advice.flag) : "");
}

/* A grant that a step's start would refuse would make every later command fail. */
static int try_grants(struct change *self, const char *grants, struct error *error)
{
    struct policy *policy = &self->policy;
    struct spec spec;

    if (grantee_load(self->to, grants, policy, error) < 0 ||
        features_check(policy, policy->isolation, error) < 0 ||
        plan_build(policy, &self->to->workspace, NULL, &spec, error) < 0)
        return -1;
    list_each (rule, &self->rules) {
        if (rule->key->type == KEY_PROGRAM && origin_is_granted(&policy->programs.items[0].origin))
            return fail(error, "--exec would refuse every other program, since no rule lists any");
        if (is_host(rule) && check_not_denied(policy, rule, error) < 0)
            return -1;
        if (is_read_or_write(rule) && check_reached(self, &spec, rule, error) < 0)
            return -1;
    }
    return 0;
}

static int plan_allow(struct change *self, struct error *error)
{
    const char *base = self->to->workspace.path, *tried;

    list_each (rule, &self->rules) {
        const struct description denial = denial_of(rule);
        if (is_host(rule))
            self->grants = profile_without_rule(self->grants, base, &denial);
    }
    tried = self->grants;
    list_each (rule, &self->rules) {
        struct description stored = *rule;
        tried = profile_with_rule(tried, base, rule);
        /* Commands must go on if the path is removed in the course of the session. */
        if (is_read_or_write(rule) && !rule->path->optional)
            stored.typed = arena_format("?%s", rule->typed);
        if (self->is_always)
            self->profile.new = profile_with_rule(self->profile.new, base, rule);
        self->grants = self->is_always ? profile_without_rule(self->grants, base, rule)
                                       : profile_with_rule(self->grants, base, &stored);
    }
    return try_grants(self, tried, error);
}

/* ---- Revoking ---- */

static int ask_box(const struct box *box, enum box_frame type, const struct buffer *payload,
                   const char **text, struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection daemon;
    struct frame answer;
    struct box_note note;

    /* A box that has just ended has nothing to change. */
    if (box_connect(box, &daemon, error) < 0 ||
        box_ask(&daemon, box, type, payload, &answer, error) < 0)
        return error->code == ESRCH ? 0 : -1;
    if (text && box_note_parse(&answer, &note))
        *text = arena_string(note.texts[0]);
    return 0;
}

static bool goes_with(const struct change *self, const struct description *rule)
{
    const bool is_edited = origin_is_granted(&rule->origin) ||
                           (self->is_always && strings_equal(rule->origin.file, self->to->profile));

    list_each (revoked, &self->rules)
        if (is_edited && rules_are_same(revoked, rule))
            return true;
    return false;
}

/* Whether a rule that stays opens the host too: a wildcard, a registry, or another profile's. */
static bool stays_open(const struct change *self, const char *in_box,
                       const struct description *host)
{
    const struct host_pattern revoked = pattern_of(host->value);

    list_each (rule, &self->policy.hosts) {
        const struct description as_written = {host->key, host_pattern_text(&rule->pattern),
                                               .origin = rule->origin};
        if (rule->allow && overlap(&rule->pattern, &revoked) &&
            (rule->is_implied || !goes_with(self, &as_written)))
            return true;
    }
    each_word (word, in_box, " ") {
        const struct host_pattern pattern = pattern_of(word);
        if (overlap(&pattern, &revoked))
            return true;
    }
    return false;
}

static int check_no_other_rule(const struct change *self, const struct description *revoked,
                               struct error *error)
{
    const descriptions all = describe_values(&self->policy);

    list_each (rule, &all) {
        if (!rules_are_same(rule, revoked) || goes_with(self, rule))
            continue;
        return fail(error, "%s comes from %s (%s)", rule_as_flag(rule), origin_text(&rule->origin),
                    strings_equal(rule->origin.file, self->to->profile) ? "add --always"
                                                                        : "take it out there");
    }
    return 0;
}

/* A wider grant may show the path still. What every step sees is no reason to keep a rule. */
static int check_out_of_reach(const struct change *self, struct error *error)
{
    struct policy policy = self->policy;
    struct path_access reach;
    struct spec spec;

    list_each (rule, &self->rules)
        if (is_read_or_write(rule))
            policy_drop_path(&policy, rule->path);
    if (policy.paths.count == self->policy.paths.count ||
        plan_build(&policy, &self->to->workspace, NULL, &spec, &(struct error){0}) < 0)
        return 0;
    list_each (rule, &self->rules) {
        if (!is_read_or_write(rule))
            continue;
        if (path_access_of(&policy, &self->to->workspace, &spec, rule->path->path, &reach, error) <
            0)
            return -1;
        const struct access *access = rule->path->kind == PATH_READ ? &reach.read : &reach.write;
        const struct mount *mount = spec_find(&spec, reach.path);
        if (access->allowed && mount_is_by_rule(mount))
            return fail(error, "%s would stay in reach, since %s grants %s (revoke that too)",
                        rule->value, origin_text(&mount->origin), mount->path);
    }
    return 0;
}

static int plan_revoke(struct change *self, struct error *error)
{
    const char *base = self->to->workspace.path, *in_box = NULL;
    const char **edited = self->is_always ? &self->profile.new : &self->grants;

    if (grantee_load(self->to, self->grants, &self->policy, error) < 0)
        return -1;
    if (self->is_live && !self->is_always &&
        ask_box(&self->box, REQUEST_HOSTS, NULL, &in_box, error) < 0)
        return -1;
    list_each (rule, &self->rules) {
        const char *grants = self->grants, *profile = self->profile.new;
        const struct description denial = denial_of(rule);
        /* A secret's hosts do not record which profile named them. */
        if (!is_host(rule) && !rule->subject && check_no_other_rule(self, rule, error) < 0)
            return -1;
        self->grants = profile_without_rule(grants, base, rule);
        if (self->is_always)
            self->profile.new = profile_without_rule(profile, base, rule);
        if (is_host(rule) && stays_open(self, in_box, rule))
            *edited = profile_with_rule(*edited, base, &denial);
        else if (grants == self->grants && profile == self->profile.new)
            return fail(error, "box %s has no grant %s (`sbx policy revoke` alone lists them)",
                        self->box.name, rule_as_flag(rule));
    }
    return check_out_of_reach(self, error);
}

/* ---- Making the change ---- */

static bool is_network(const struct description *rule)
{
    return strcmp(rule->key->section, "network") == 0 && rule->key->type != KEY_REGISTRY;
}

static bool is_live_path(const struct description *rule)
{
    return is_read_or_write(rule) || rule->key == key_of(KEY_GLOB, PATH_UNMASK);
}

static int check_live(const struct change *self, struct error *error)
{
    list_each (rule, &self->rules)
        if (self->is_live && !is_network(rule) && !is_live_path(rule) &&
            (!word_is_among(rule->key->section, "env limits") ||
             rule->key == key_of(KEY_SIZE, LIMIT_TMP)))
            return fail(error,
                        "box %s is live, and %s cannot change while it is (run `sbx box stop %s`, "
                        "which ends its processes, and then this command again)",
                        self->box.name, rule_as_flag(rule), self->box.name);
    return 0;
}

static int save(const struct change *self, bool is_undo, struct error *error)
{
    struct edit edit = self->profile;

    if (is_undo) {
        edit.old = self->profile.new;
        edit.new = self->profile.old;
    }
    /* In the reverse of the order in which a step reads them, so that it notices either. */
    if (!strings_equal(edit.old, edit.new) && edit_apply(&edit, folder_config(), error) < 0)
        return -1;
    return box_grants_write(&self->box, is_undo ? self->old_grants : self->grants, error);
}

static int change_paths(struct change *self, bool is_undo, struct error *error)
{
    struct path_request request = {.allows = self->allows != is_undo};
    BUFFER(packed, PACK_LIMIT);

    list_each (rule, &self->rules)
        if (is_live_path(rule))
            list_push(&request.rules, *rule->path);
    if (!self->is_live || !request.rules.count)
        return 0;
    path_request_pack(&request, &packed);
    return ask_box(&self->box, REQUEST_PATHS, &packed, NULL, error);
}

static int change_network(struct change *self, bool is_undo, struct error *error)
{
    struct policy *policy = &self->policy;
    BUFFER(packed, NETWORK_RULES_MAX);
    bool is_needed = false;

    list_each (rule, &self->rules)
        is_needed |= is_network(rule);
    if (!self->is_live || !is_needed)
        return 0;
    if (is_undo && grantee_load(self->to, self->old_grants, policy, error) < 0)
        return -1;
    policy->names_network = self->is_always;
    policy->names_upload = policy->names_download = false;
    network_rules_pack(policy, &packed);
    return ask_box(&self->box, REQUEST_NETWORK, &packed, NULL, error);
}

static int make_change(struct change *self, struct error *error)
{
    struct error later;

    if (!(self->old_grants = self->grants = box_grants_settle(&self->box, NULL, error)))
        return -1;
    self->is_live = box_is_live(&self->box);
    if (self->is_always && edit_open(resolve_loosely(self->to->profile), &self->profile, error) < 0)
        return -1;
    if ((self->allows ? plan_allow : plan_revoke)(self, error) < 0 || check_live(self, error) < 0)
        return -1;
    /* What cannot be taken back comes last: a path that is shown, or a connection that is reset. */
    int (*const first)(struct change *, bool, struct error *) =
        self->allows ? change_network : change_paths;
    const bool has_begun = save(self, false, error) == 0 &&
                           grantee_load(self->to, self->grants, &self->policy, error) == 0 &&
                           first(self, false, error) == 0;
    if (has_begun && (self->allows ? change_paths : change_network)(self, false, error) == 0)
        return 0;
    if (save(self, true, &later) < 0 || (has_begun && first(self, true, &later) < 0))
        error_append(error, "; and a part could not be taken back: %s", later.text);
    return -1;
}

/* Takes what `done` has revoked in a profile from a live box of another workspace that uses it. */
static int revoke_elsewhere(const struct change *done, const char *workspace, struct error *error)
{
    struct grantee to = *done->to;
    struct change self = {&to, .is_always = true};

    if (workspace_find(workspace, &to.workspace, error) < 0 ||
        box_open(workspace, to.box, &self.box, error) < 0)
        return -1;
    self.grants = box_grants_settle(&self.box, NULL, error);
    self.is_live = box_is_live(&self.box);
    int result = self.grants ? grantee_load(&to, self.grants, &self.policy, error) : -1;
    if (result == 0) {
        const descriptions kept = describe_values(&self.policy);
        list_append(&self.rules, &done->rules);
        list_each (own, &kept)
            list_keep(rule, &self.rules, is_network(rule) || !rules_are_same(rule, own));
    }
    if (result < 0 || check_live(&self, error) < 0 || change_paths(&self, false, error) < 0 ||
        change_network(&self, false, error) < 0) {
        say("stopping box %s of %s, which cannot give this up while it is live", to.box, workspace);
        result = box_stop(&self.box, error);
    }
    box_unlock(&self.box);
    return result;
}

static const char *duration(const struct change *self)
{
    const char *name = self->box.name;

    if (self->is_always)
        return arena_format("for %s from now on%s, in %s", name,
                            strings_equal(self->to->profile, wiring_profile(NULL, name))
                                ? " and in every project"
                                : "",
                            self->to->profile);
    if (!self->allows && !self->to->profile)
        return arena_format("in box %s", name);
    if (sessions_alive(&self->box).count)
        return arena_format("for this session of %s", name);
    return self->to->profile ? arena_format("for the next session of %s", name)
                             : arena_format("in box %s, until `sbx box stop %s`", name, name);
}

int grantee_change(const struct grantee *to, const descriptions *rules, bool allows, bool is_always,
                   struct error *error)
{
    struct change self = {to, allows, is_always, .rules = *rules};

    if (is_always && !to->profile)
        return fail(error,
                    "--always edits a wired agent's profile, and box %s is no such agent's (leave "
                    "it out, or put the rule in a profile of your own)",
                    to->box);
    if ((to->profile ? box_open_or_begin : box_open)(to->workspace.path, to->box, &self.box,
                                                     error) < 0)
        return -1;
    const int result = make_change(&self, error);
    box_unlock(&self.box);
    if (result < 0)
        return -1;
    list_each (rule, rules)
        verb_print("%s %s %s", allows ? "allowed" : "revoked", rule_as_flag(rule), duration(&self));
    const box_list boxes = is_always && !allows ? box_all(NULL) : (box_list){0};
    list_each (box, &boxes)
        if (strcmp(box->name, to->box) == 0 && strcmp(box->folder, self.box.folder) != 0 &&
            box_is_live(box) &&
            strings_equal(profile_of_box(box->workspace, box->name), to->profile) &&
            revoke_elsewhere(&self, box->workspace, error) < 0)
            return fail_within(error, "box %s of %s may still have it: ", box->name,
                               box->workspace);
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
