/* The tool `undo`. It reaches only the steps that this server has run, and shows no content. */
#include "serve/mcp/tools_run.h"

#include "undo/undo.h"
#include "util/path.h"

#include <string.h>

enum {
    MOST_LISTED = 200,
};

static void shorten(json_t *list)
{
    while (json_array_size(list) > MOST_LISTED)
        json_array_remove(list, json_array_size(list) - 1);
}

/* So that they are not cut off. */
static json_t *problems_first(const json_t *paths)
{
    json_t *problems = json_array(), *others = json_array(), *path;
    size_t i;

    json_array_foreach(paths, i, path)
    {
        bool is_problem = json_is_string(json_object_get(path, "conflict")) ||
                          json_is_string(json_object_get(path, "omitted"));
        json_array_append(is_problem ? problems : others, path);
    }
    json_array_extend(problems, others);
    json_decref(others);
    shorten(problems);
    return problems;
}

static int undo_in_child(const void *context, const struct job_ends *ends, struct error *error)
{
    const struct call *call = context;
    const struct scope *given = scope();
    const json_t *named = json_object_get(call->arguments, "paths");
    const char *step = call_text(call, "step");
    const char *const argv[] = {"undo", step, NULL};
    struct undo_request request = {given->policy, &given->workspace,
                                   .choice = {.id = step, .owner = given->owner},
                                   .argv = (char *const *)argv};
    json_t *report = NULL;

    for (size_t i = 0; i < json_array_size(named); i++) {
        const char *path = json_string_value(json_array_get(named, i));
        if (!path[0])
            return fail(error,
                        "an empty path names nothing (leave out `paths` to mean everything)");
        list_push(&request.paths, path_clean(path_join(given->workspace.path, path)));
    }
    if ((call_flag(call, "list") ? undo_list : undo_run)(&request, &report, error) < 0)
        return -1;
    const json_t *paths = json_object_get(report, "paths");
    shorten(json_object_get(report, "steps"));
    json_t *result =
        json_pack("{sO so sI sb sb}", "steps", json_object_get(report, "steps"), "paths",
                  problems_first(paths), "path_count", (json_int_t)json_array_size(paths),
                  "written", json_is_true(json_object_get(report, "written")), "complete",
                  !json_is_false(json_object_get(report, "complete")));
    int written = json_dumpfd(result, ends->result, JSON_COMPACT);
    json_decref(result);
    json_decref(report);
    return written < 0 ? fail_errno(error, "cannot write the result") : 0;
}

static void finish_undo(struct call *call)
{
    const struct buffer *text = &call->job->streams[JOB_RESULT].capture.head;
    json_t *result =
        job_succeeded(call->job) ? json_loadb(buffer_string(text), text->length, 0, NULL) : NULL;

    if (!result) {
        call_refuse_for_job(call);
        return;
    }
    bool is_done = json_is_true(json_object_get(result, "written")) &&
                   json_is_true(json_object_get(result, "complete"));
    json_object_set_new(result, "messages", call_take_messages(call->job));
    call_return(call, result, !is_done && !call_flag(call, "list"));
}

static int start_undo(struct call *call, struct error *error)
{
    const struct job_options order = {.work = undo_in_child, .context = call};

    return call_await(call, job_start(&order, error), NULL, finish_undo);
}

const struct tool tool_undo = {
    "undo",
    "Undo a step",
    "Puts back what one of your calls changed in the project: deleted, overwritten, renamed and "
    "new files, and git's refs and index. If a path has changed since, nothing is written. An "
    "undo is a step too, so a second bare one reverses the first; name a `step` to go further "
    "back. In a staged box, use `rollback`.",
    TOOL_DESTROYS,
    (const struct field[]){
        {"step", FIELD_TEXT,
         .description = "An id from `list`. Default: your latest that changed a file."},
        {"paths", FIELD_TEXTS,
         .description = "Only these files and folders, from the project's root. Default: all."},
        {"list", FIELD_BOOLEAN, .description = "Only list your steps, the latest first."},
        {0},
    },
    (const struct field[]){
        {"steps", FIELD_OBJECTS, "Each has an id, a time and a command.", .is_required = true},
        {"paths", FIELD_OBJECTS,
         "The first 200. Each has a path and an action, and may have a reason in `conflict` or "
         "`omitted`.",
         .is_required = true},
        {"path_count", FIELD_INTEGER, "How many there are.", .is_required = true},
        {"written", FIELD_BOOLEAN, "False after a conflict.", .is_required = true},
        {"complete", FIELD_BOOLEAN, "False if something could not be put back.",
         .is_required = true},
        MESSAGES_RESULT,
        {0},
    },
    start_undo,
};
