#include "cli/grant_change.h"

#include "backend/features.h"
#include "plan/access.h"
#include "policy/edit.h"
#include "util/words.h"

static bool is_host(const struct description *rule)
{
    return rule->key == key_of(KEY_HOSTS, true);
}

static bool is_read_or_write(const struct description *rule)
{
    return rule->key == key_of(KEY_PATH, PATH_READ) || rule->key == key_of(KEY_PATH, PATH_WRITE);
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

static int check_reached(const struct grant_change *self, const struct spec *spec,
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
static int try_grants(struct grant_change *self, const char *grants, struct error *error)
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

int grant_plan_allow(struct grant_change *self, struct error *error)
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
        if ((is_read_or_write(rule) || rule->key == key_of(KEY_PATH, PATH_SOCKET)) &&
            !rule->path->optional)
            stored.typed = arena_format("?%s", rule->typed);
        if (self->is_always)
            self->profile.new = profile_with_rule(self->profile.new, base, rule);
        self->grants = self->is_always ? profile_without_rule(self->grants, base, rule)
                                       : profile_with_rule(self->grants, base, &stored);
    }
    return try_grants(self, tried, error);
}

/* ---- Revoking ---- */

static bool goes_with(const struct grant_change *self, const struct description *rule)
{
    const bool is_edited = origin_is_granted(&rule->origin) ||
                           (self->is_always && strings_equal(rule->origin.file, self->to->profile));

    list_each (revoked, &self->rules)
        if (is_edited && rules_are_same(revoked, rule))
            return true;
    return false;
}

/* Whether a rule that stays opens the host too: a wildcard, a registry, or another profile's. */
static bool stays_open(const struct grant_change *self, const char *in_box,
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

static int check_no_other_rule(const struct grant_change *self, const struct description *revoked,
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
static int check_out_of_reach(const struct grant_change *self, struct error *error)
{
    struct policy policy = self->policy;
    struct path_access reach;
    struct spec spec;

    list_each (rule, &self->rules)
        if (is_read_or_write(rule))
            policy_drop_path(&policy, rule->path, NULL);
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

int grant_plan_revoke(struct grant_change *self, struct error *error)
{
    const char *base = self->to->workspace.path;
    struct box_note in_box = {0};
    const char **edited = self->is_always ? &self->profile.new : &self->grants;

    if (grantee_load(self->to, self->grants, &self->policy, error) < 0)
        return -1;
    if (self->is_live && !self->is_always &&
        grant_ask_box(&self->box, REQUEST_HOSTS, NULL, &in_box, error) < 0)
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
        if (is_host(rule) && stays_open(self, in_box.texts[0], rule))
            *edited = profile_with_rule(*edited, base, &denial);
        else if (grants == self->grants && profile == self->profile.new)
            return fail(error, "box %s has no grant %s (`sbx policy revoke` alone lists them)",
                        self->box.name, rule_as_flag(rule));
    }
    return check_out_of_reach(self, error);
}
