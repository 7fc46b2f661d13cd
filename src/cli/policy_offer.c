/*
 * sbx policy allow with no rule offers a box's latest denials, and revoke lists its grants. A step
 * chooses what it is denied, so nothing here is granted without a person's answer.
 */
#include "cli/policy_allow.h"

#include "audit/reader.h"
#include "box/grants.h"
#include "learn/grants.h"
#include "plan/access.h"
#include "policy/edit.h"
#include "util/escape.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

enum {
    MOST_OFFERS = 10,
    MOST_KEPT = 100, /* of the latest denials, among which those to offer are chosen */
};

/* `latest` is an object from each fix to its event, oldest first. `steps` is a set of ids. */
static void note_line(const struct grantee *to, const struct log_lines *line, json_t *steps,
                      json_t *latest)
{
    const bool is_start = strcmp(line->event, "start") == 0;

    if (!is_start && (strcmp(line->event, "denied") != 0 || !json_object_get(steps, line->step)))
        return;
    json_auto_t *event = log_line_json(line);
    const char *fix = member_text(event, "fix");
    if (is_start && strings_equal(member_text(event, "box"), to->box) &&
        strings_equal(member_text(event, "workspace"), to->workspace.path))
        json_object_set_new_nocheck(steps, line->step, json_true());
    if (is_start || !fix || strings_equal(member_text(event, "why"), "muted"))
        return;
    json_object_del(latest, fix);
    json_object_set(latest, fix, event);
    if (json_object_size(latest) > MOST_KEPT)
        json_object_del(latest, json_object_iter_key(json_object_iter(latest)));
}

static int read_denials(const struct grantee *to, const char *path, json_t *latest,
                        struct error *error)
{
    json_auto_t *steps = json_object();
    LOG_FILES(log);

    if (path && !*path)
        return fail(error, "the audit log is off, so no denial is known (name the host or path)");
    if (log_files_open(path, &log, error) < 0)
        return error->code == ENOENT ? 0 : -1;
    array_each (file, log.files, log.count) {
        LOG_LINES(lines, file->fd);
        int got;
        while ((got = log_files_next(file, &lines, error)) > 0)
            note_line(to, &lines, steps, latest);
        if (got < 0)
            return -1;
    }
    return 0;
}

struct offer {
    struct description rule;
    const char *denial, *warning;
};

typedef LIST(struct offer) offer_list;

static offer_list choose_offers(const struct starting_point *start, json_t *latest)
{
    const descriptions had = describe_values(&start->policy);
    offer_list offers = {0};
    const char *fix;
    json_t *event;

    json_object_foreach(latest, fix, event)
    {
        const char *target = member_text(event, "target") ?: "", *time = member_text(event, "time");
        descriptions rules = {0};
        struct grant grant;
        if (!grant_from_denial(target, fix, &grant) ||
            rules_of_setting(&(struct setting){grant.key, grant.value, .origin.file = "a denial"},
                             start->workspace.path, &rules, &(struct error){0}) < 0)
            continue;
        list_each (rule, &had)
            list_keep(offered, &rules, !rules_are_same(offered, rule));
        const char *denial = arena_format("%.19sZ denied %s %s", time ?: "",
                                          member_text(event, "kind") ?: "", target);
        if (rules.count == 1)
            list_push(&offers,
                      (struct offer){rules.items[0], denial, grant_objection(start, &grant)});
    }
    return offers;
}

int offer_denials(const struct grantee *to, const struct options *options, struct error *error)
{
    const bool asks = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
    const char *grants = box_grants_read(box_folder(to->workspace.path, to->box), error);
    struct starting_point start = {.workspace = to->workspace};
    json_auto_t *latest = json_object();
    descriptions chosen = {0};

    if (!grants || grantee_load(to, grants, &start.policy, error) < 0 ||
        plan_build(&start.policy, &start.workspace, NULL, &start.spec, error) < 0)
        return -1;
    if (read_denials(to, start.policy.log, latest, error) < 0)
        return -1;
    const offer_list offers = choose_offers(&start, latest);
    if (!offers.count)
        verb_print("box %s has no recent denial that a grant would lift", to->box);
    for (size_t i = 1; i <= offers.count && i <= MOST_OFFERS; i++) {
        const struct offer *offer = &offers.items[offers.count - i];
        verb_print("%s", offer->denial);
        if (offer->warning)
            verb_print("  take care: %s", offer->warning);
        if (!asks)
            verb_print("  sbx policy allow%s%s %s", options->always ? " --always" : "",
                       options->box ? arena_format(" -b %s", to->box) : "",
                       rule_as_flag(&offer->rule));
        else if (verb_confirm(escape_text(arena_format("allow %s?", rule_as_flag(&offer->rule)))))
            list_push(&chosen, offer->rule);
    }
    return chosen.count ? grantee_change(to, &chosen, true, options->always, error) : 0;
}

int list_grants(const struct grantee *to, struct error *error)
{
    const char *grants = box_grants_read(box_folder(to->workspace.path, to->box), error);
    struct policy policy;

    if (!grants || grantee_load(to, grants, &policy, error) < 0)
        return -1;
    descriptions all = describe_values(&policy);
    list_keep(rule, &all,
              origin_is_granted(&rule->origin) ||
                  (to->profile && strings_equal(rule->origin.file, to->profile) &&
                   (rule->key == key_of(KEY_HOSTS, true) || rule->key->type == KEY_PATH)));
    if (!all.count)
        verb_print("box %s has no grants to revoke", to->box);
    list_each (rule, &all)
        verb_print("%-8s %s", origin_is_granted(&rule->origin) ? "session" : "always",
                   rule_as_flag(rule));
    return 0;
}
