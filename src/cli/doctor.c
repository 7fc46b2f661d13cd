/* sbx doctor: what works on this host, what the rest costs, and the cures. */
#include "cli/verbs.h"

#include "backend/backend.h"
#include "backend/features.h"
#include "doctor/probes.h"
#include "setup/setup.h"
#include "util/confined.h"
#include "util/escape.h"

#include <string.h>

static const char *const status_names[] = {
    [FOUND_WORKING] = "ok",
    [FOUND_MISSING] = "missing",
    [FOUND_UNTRIED] = "untried",
};

static const char *cost_of(const struct probe *probe)
{
    return probe->cost ? probe->cost : "No step can run";
}

/* A failed step's error ends with the cure of an earlier row, which is printed once. */
static int length_before_cure(const char *error, const finding_list *findings)
{
    list_each (finding, findings) {
        const char *cause = finding->cure.cause ? strstr(error, finding->cure.cause) : NULL;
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
        json_t *refused = json_array();
        for (const struct backend_feature *feature = backend_features; feature->key; feature++)
            if (feature->why_not[isolation])
                json_array_append_new(refused, json_pack("{ss ss}", "setting", setting_of(feature),
                                                         "why", feature->why_not[isolation]));
        json_object_set_new(all, backends[isolation]->name, refused);
    }
    return all;
}

static void print_text(const finding_list *findings, const wiring_states *wiring, bool can_run)
{
    list_each (finding, findings) {
        const struct cure *cure = &finding->cure;
        verb_print("%-8s %s", status_names[finding->status], finding->probe->title);
        if (finding->status != FOUND_MISSING)
            continue;
        verb_print("         error: %.*s", length_before_cure(finding->error, findings),
                   finding->error);
        verb_print("         cost:  %s", cost_of(finding->probe));
        if (!cure->id)
            continue;
        verb_print("         cause: %s", cure->cause);
        verb_print("         cure:  %s%s", cure->advice, cure->command ? ":" : "");
        if (cure->command)
            verb_print("                %s", cure->command);
    }
    print_refused_features();
    print_wiring(wiring);
    puts(can_run ? "\nsbx can run steps here." : "\nsbx cannot run steps here.");
}

static json_t *finding_json(const struct finding *finding)
{
    const struct probe *probe = finding->probe;
    const struct cure *cure = &finding->cure;

    return json_pack("{ss ss ss sb ss so ss? so so so}", "name", probe->name, "title", probe->title,
                     "status", status_names[finding->status], "required", !probe->cost, "cost",
                     cost_of(probe), "error", escape_json(finding->error), "reason", cure->id,
                     "cause", escape_json(cure->cause), "cure", escape_json(cure_text(cure)),
                     "command", escape_json(cure->command));
}

static int print_json(const finding_list *findings, const wiring_states *wiring, bool can_run,
                      struct error *error)
{
    json_t *checks = json_array(), *agent_rows = json_array();
    int result = 0;

    list_each (finding, findings)
        result |= json_array_append_new(checks, finding_json(finding));
    list_each (state, wiring)
        result |= json_array_append_new(agent_rows, json_pack("{ss sb so}", "agent", state->agent,
                                                              "live", !state->problem, "problem",
                                                              escape_json(state->problem)));
    return verb_print_json(result < 0 ? NULL
                                      : json_pack("{si sb so so so}", "version", 1, "can_run",
                                                  can_run, "checks", checks, "wiring", agent_rows,
                                                  "refused", refused_features_json()),
                           error);
}

static int doctor_main(const struct options *options, struct error *error)
{
    finding_list findings = probes_run();
    bool can_run = findings.items[findings.count - 1].status == FOUND_WORKING;
    wiring_states wiring = find_wiring(options);

    if (!options->json)
        print_text(&findings, &wiring, can_run);
    else if (print_json(&findings, &wiring, can_run, error) < 0)
        return -1;
    return can_run ? 0 : EXIT_NO;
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
