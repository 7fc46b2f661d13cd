/* sbx undo: reads the options, and puts the report of undo/undo.h into words. */
#include "undo/undo.h"

#include "cli/verbs.h"
#include "undo/store.h"
#include "util/escape.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>

#define LATEST_SECOND (INT64_MAX / 1000000000 - 1)

enum {
    MOST_LINES = 20,
};

static long long number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool flag_of(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static void print_list(const json_t *report)
{
    const json_t *step;
    size_t i;

    json_array_foreach(json_object_get(report, "steps"), i, step)
    {
        struct tm parts = {0};
        char time_text[32];
        strptime(member_text(step, "time"), "%FT%T", &parts);
        time_t began = timegm(&parts);
        strftime(time_text, sizeof time_text, "%F %T", localtime_r(&began, &parts));
        verb_print("%.8s  %s  %lld new, %lld changed, %lld deleted%s%s%s  %s",
                   member_text(step, "id"), time_text, number_of(step, "created"),
                   number_of(step, "changed"), number_of(step, "deleted"),
                   flag_of(step, "running") ? ", still running" : "",
                   flag_of(step, "interrupted") ? ", interrupted" : "",
                   flag_of(step, "complete") ? "" : ", cannot be undone in full",
                   member_text(step, "command"));
    }
    if (!i)
        say("no checked step has changed this workspace (run steps with --checked)");
}

/* Says each path's `key`, if it has one. */
static void tell_paths(const json_t *report, const char *key, const char *lead)
{
    const json_t *path;
    size_t i, count = 0;

    json_array_foreach(json_object_get(report, "paths"), i, path)
    {
        if (member_text(path, key) && count++ < MOST_LINES)
            say_error("%s %s: %s", lead, member_text(path, "path"), member_text(path, key));
    }
    if (count > MOST_LINES)
        say_error("and %zu more (--json lists them all)", count - MOST_LINES);
}

static void tell_omissions(const json_t *report)
{
    tell_paths(report, "omitted", "cannot undo");
    if (flag_of(report, "unrecorded_writes"))
        say_error("some of the step's writes could not be recorded");
    if (!flag_of(report, "complete"))
        say_error("the step cannot be undone in full");
}

static void print_outcome(const json_t *report)
{
    const json_t *item;
    size_t i, restored = 0, removed = 0;

    if (!flag_of(report, "written")) {
        tell_paths(report, "conflict", "conflict in");
        say_error("nothing was written (name other paths after --, undo the later steps too with "
                  "--since, or overwrite with --force)");
        return;
    }
    json_array_foreach(json_object_get(report, "paths"), i, item)
    {
        if (member_text(item, "omitted"))
            continue;
        say_detail("%s %s", member_text(item, "action"), member_text(item, "path"));
        ++*(strcmp(member_text(item, "action"), "remove") == 0 ? &removed : &restored);
    }
    tell_omissions(report);
    if (!member_text(report, "id")) {
        if (flag_of(report, "complete"))
            say("there is nothing to do: all is as it was before the step");
        return;
    }
    json_array_foreach(json_object_get(report, "steps"), i, item)
        say("undid %.8s: %s", member_text(item, "id"), member_text(item, "command"));
    say("put back %zu %s and removed %zu (`sbx undo %.8s` reverses this)", restored,
        restored == 1 ? "path" : "paths", removed, member_text(report, "id"));
}

static void print_report(const struct options *options, const json_t *report)
{
    size_t steps = json_array_size(json_object_get(report, "steps"));

    if (options->list) {
        print_list(report);
    } else if (options->forget) {
        say("erased %zu %s", steps, steps == 1 ? "step" : "steps");
    } else if (options->diff) {
        fflush(stdout);
        tell_paths(report, "conflict", "conflict in");
        tell_omissions(report);
    } else {
        print_outcome(report);
    }
}

static int check_options(const struct options *options, struct error *error)
{
    int modes = options->list + options->diff + options->forget;

    if (modes > 1)
        return fail(error, "--list, --diff and --forget do different things (choose one)");
    if (modes && options->force)
        return fail(error, "--force is only for an undo that writes");
    if (options->words[0] && options->words[1])
        return fail(error, "`sbx undo` takes one step, not '%.60s' too (paths go after --)",
                    options->words[1]);
    if (options->words[0] && options->log.since)
        return fail(error, "a step and --since each choose what to undo (give one)");
    if (options->forget && options->tail)
        return fail(error, "--forget erases whole steps, and takes no path");
    return 0;
}

static int read_since(const char *text, int64_t *since, struct error *error)
{
    struct timespec moment;

    if (options_parse_since(text, &moment, error) < 0)
        return -1;
    if (moment.tv_sec > LATEST_SECOND)
        *since = INT64_MAX;
    else
        *since = moment.tv_sec > 0 ? moment.tv_sec * 1000000000LL + moment.tv_nsec : 1;
    return 0;
}

/* The step may have left a project's profile that does not load, which must not bar its undo. */
static int load_policy(const struct options *options, struct workspace *workspace,
                       struct policy *policy, struct error *error)
{
    struct options without_project = *options;

    if (options_load(options, workspace, policy, error) == 0)
        return 0;
    without_project.stack.no_project = true;
    return options_load(&without_project, workspace, policy, error);
}

static int act(const struct options *options, const struct undo_request *request, json_t **report,
               struct error *error)
{
    undo_store_prune();
    if (options->list)
        return undo_list(request, report, error);
    if (options->forget)
        return undo_forget(request, report, error);
    if (options->diff)
        return undo_diff(request, !options->json, report, error);
    return undo_run(request, report, error);
}

static int undo_main(const struct options *options, struct error *error)
{
    json_auto_t *report = NULL;
    struct workspace workspace;
    struct policy policy = {0};
    string_list words = {0};

    if (check_options(options, error) < 0)
        return -1;
    if (options->list || options->forget ? workspace_find(options->workspace, &workspace, error) < 0
                                         : load_policy(options, &workspace, &policy, error) < 0)
        return -1;
    list_push(&words, "sbx");
    strings_add(&words, (const char *const *)options->argv);
    list_push(&words, NULL);
    struct undo_request request = {&policy, &workspace, .choice.id = options->words[0],
                                   .argv = (char *const *)words.items, .force = options->force};
    if (options->log.since && read_since(options->log.since, &request.choice.since, error) < 0)
        return -1;
    if (options_paths(options, workspace.path, &request.paths, error) < 0)
        return -1;

    int code = act(options, &request, &report, error);
    if (code < 0 && error->code != ENOENT)
        return -1;
    if (code < 0) {
        say_error("%s", error->text);
        if (!report)
            report = json_pack("{si s[] s[] sb ss}", "version", 1, "steps", "paths", "written",
                               false, "error", error->text);
        code = EXIT_NO;
    } else if (!options->json) {
        print_report(options, report);
    }
    return options->json && verb_print_json(json_incref(report), error) < 0 ? -1 : code;
}

const struct verb verb_undo = {
    "undo",
    undo_main,
    OPTIONS_UNDO | OPTIONS_WORKSPACE | OPTIONS_JSON | OPTIONS_FORCE | OPTIONS_ANYWHERE |
        OPTIONS_TAIL,
    .most = INT_MAX,
    .operands = "[--list|--diff|--forget] [STEP] [-- PATH...]",
    .usage = "sbx undo [STEP|--since TIME] [--force] [-- PATH...]\n"
             "sbx undo --diff [STEP|--since TIME] [-- PATH...]\n"
             "sbx undo --list [--since TIME] [-- PATH...]\n"
             "sbx undo --forget [STEP|--since TIME]\n",
    .about = "Puts back what the last checked step changed in the workspace: deleted,\n"
             "overwritten, renamed and new files, modes, and git's refs and index. An undo\n"
             "is a step too, so a second `sbx undo` reverses the first.\n",
    .notes = "Exit status: 0; 1 for a conflict, with nothing written, if there is no step to\n"
             "undo, or if it could not be undone in full; 125 on error.\n",
};
