/* sbx doctor: what works on this host, what the rest costs, and the cures. */
#include "cli/verbs.h"

#include "backend/backend.h"
#include "backend/features.h"
#include "doctor/isolation.h"
#include "doctor/probes.h"
#include "setup/setup.h"
#include "util/confined.h"
#include "util/escape.h"
#include "util/words.h"

#include <string.h>

static const char *const status_names[] = {
    [FOUND_WORKING] = "ok",
    [FOUND_MISSING] = "missing",
    [FOUND_UNTRIED] = "untried",
};

/* What all the findings come to. */
struct conclusion {
    bool can_run;        /* a step with the user's own settings */
    bool needs_landlock; /* that back end works, and namespaces do not */
    const char *offer;   /* of it, if the user has not chosen it; or NULL */
};

static struct conclusion judge(const finding_list *findings)
{
    struct conclusion verdict = {.can_run =
                                     findings->items[findings->count - 1].status == FOUND_WORKING};
    bool has_landlock = false, lacks_namespaces = false;
    struct policy policy;

    list_each (finding, findings) {
        const struct probe *probe = finding->probe;
        has_landlock |= strcmp(probe->name, "landlock") == 0 && finding->status == FOUND_WORKING;
        lacks_namespaces |= !probe->cost && probe->namespaces && finding->status == FOUND_MISSING;
    }
    verdict.needs_landlock = has_landlock && lacks_namespaces;
    if (verdict.needs_landlock && !verdict.can_run &&
        profile_load(&(struct profile_stack){0}, &(struct profile_places){"/", "/", false}, &policy,
                     &(struct error){0}) == 0)
        verdict.offer = isolation_offer(&policy);
    return verdict;
}

static const char *verdict_text(const struct conclusion *verdict)
{
    if (!verdict->needs_landlock)
        return verdict->can_run ? "sbx can run steps here." : "sbx cannot run steps here.";
    if (verdict->can_run)
        return "sbx can run steps here. They have no namespaces: only isolation = landlock works.";
    return arena_format("sbx cannot run steps here as it is set, and can with isolation = "
                        "landlock.%s",
                        verdict->offer ? arena_format("\n%s.", verdict->offer) : "");
}

static const char *cost_of(const struct probe *probe, const struct conclusion *verdict)
{
    if (probe->cost)
        return probe->cost;
    if (!verdict->needs_landlock)
        return "No step can run";
    return probe->namespaces ? "No step can run in namespaces" : "No step can run as sbx is set";
}

/* A failed step's error ends with the cure of an earlier row, which is printed once. */
static int length_before_cure(const char *error, const finding_list *findings)
{
    list_each (finding, findings) {
        const char *cause = finding->cure.cause ? strstr(error, finding->cure.cause) : NULL;
        cause = strstr(error, ISOLATION_OFFER_START) ?: cause;
        if (cause && cause - error > 2)
            return (int)(cause - error - 2);
    }
    return (int)strlen(error);
}

static wiring_states find_wiring(const struct options *options)
{
    struct workspace workspace;
    struct error error;

    if (workspace_find(options->workspace, &workspace, &error) < 0 || workspace.refused)
        return (wiring_states){0};
    /* A step may have written the settings. Where this fails, the seccomp probe has said why. */
    return confine_self(NULL, &error) < 0 ? (wiring_states){0} : setup_inspect(workspace.path);
}

static void print_wiring(const wiring_states *wiring)
{
    list_each (state, wiring) {
        verb_print("%-8s The wiring of %s is %s", state->problem ? "broken" : "ok", state->agent,
                   state->problem ? "not live" : "live");
        if (state->problem)
            verb_print("         cause: %s", state->problem);
    }
}

static const char *setting_of(const struct backend_feature *feature)
{
    return feature->value ? arena_format("%s = %s", feature->key, feature->value) : feature->key;
}

static void print_refused_features(void)
{
    for (enum isolation isolation = 0; isolation < ISOLATIONS; isolation++) {
        const char *list = NULL;
        for (const struct backend_feature *feature = backend_features; feature->key; feature++)
            if (feature->why_not[isolation])
                list =
                    list ? arena_format("%s, %s", list, setting_of(feature)) : setting_of(feature);
        if (list)
            verb_print("%-8s isolation = %s refuses: %s", "note", backends[isolation]->name, list);
    }
}

static json_t *refused_features_json(void)
{
    json_t *all = json_object();

    for (enum isolation isolation = 0; isolation < ISOLATIONS; isolation++) {
        if (!backends[isolation])
            continue;
        json_t *refused = json_array();
        for (const struct backend_feature *feature = backend_features; feature->key; feature++)
            if (feature->why_not[isolation])
                json_array_append_new(refused, json_pack("{ss ss}", "setting", setting_of(feature),
                                                         "why", feature->why_not[isolation]));
        json_object_set_new(all, backends[isolation]->name, refused);
    }
    return all;
}

static void print_text(const finding_list *findings, const wiring_states *wiring,
                       const struct conclusion *verdict)
{
    list_each (finding, findings) {
        const struct cure *cure = &finding->cure;
        verb_print("%-8s %s", status_names[finding->status], finding->probe->title);
        if (finding->status != FOUND_MISSING)
            continue;
        verb_print("         error: %.*s", length_before_cure(finding->error, findings),
                   finding->error);
        verb_print("         cost:  %s", cost_of(finding->probe, verdict));
        if (!cure->id)
            continue;
        verb_print("         cause: %s", cure->cause);
        verb_print("         cure:  %s%s", cure->advice, cure->command ? ":" : "");
        if (cure->command)
            verb_print("                %s", cure->command);
    }
    print_refused_features();
    print_wiring(wiring);
    putchar('\n');
    each_word (line, verdict_text(verdict), "\n")
        verb_print("%s", line);
}

static json_t *finding_json(const struct finding *finding, const struct conclusion *verdict)
{
    const struct probe *probe = finding->probe;
    const struct cure *cure = &finding->cure;

    return json_pack("{ss ss ss sb ss so ss? so so so}", "name", probe->name, "title", probe->title,
                     "status", status_names[finding->status], "required", !probe->cost, "cost",
                     cost_of(probe, verdict), "error", escape_json(finding->error), "reason",
                     cure->id, "cause", escape_json(cure->cause), "cure",
                     escape_json(cure_text(cure)), "command", escape_json(cure->command));
}

static int print_json(const finding_list *findings, const wiring_states *wiring,
                      const struct conclusion *verdict, struct error *error)
{
    json_t *checks = json_array(), *agent_rows = json_array();
    int result = 0;

    list_each (finding, findings)
        result |= json_array_append_new(checks, finding_json(finding, verdict));
    list_each (state, wiring)
        result |= json_array_append_new(agent_rows, json_pack("{ss sb so}", "agent", state->agent,
                                                              "live", !state->problem, "problem",
                                                              escape_json(state->problem)));
    return verb_print_json(
        result < 0 ? NULL
                   : json_pack("{si sb sb so so so so}", "version", 1, "can_run", verdict->can_run,
                               "needs_landlock", verdict->needs_landlock, "offer",
                               escape_json(verdict->offer), "checks", checks, "wiring", agent_rows,
                               "refused", refused_features_json()),
        error);
}

static int doctor_main(const struct options *options, struct error *error)
{
    finding_list findings = probes_run();
    const struct conclusion verdict = judge(&findings);
    wiring_states wiring = find_wiring(options);

    if (!options->json)
        print_text(&findings, &wiring, &verdict);
    else if (print_json(&findings, &wiring, &verdict, error) < 0)
        return -1;
    return verdict.can_run ? 0 : EXIT_NO;
}

const struct verb verb_doctor = {
    "doctor",
    doctor_main,
    OPTIONS_JSON,
    .operands = "[--json]",
    .usage = "sbx doctor [--json]\n",
    .about = "Tries each kernel feature that sbx uses, and then a step. For one that is\n"
             "missing, it says what that costs you and how to cure it. In a project\n"
             "that `sbx setup` has wired, it says whether the wiring is live.\n",
    .notes = "Exit status: 0 if a step can run; 1 if not; 125 on error.\n",
};
