/*
 * The tools that act on a box or the project as a whole. Each does in a job what the verb of its
 * name does.
 */
#include "box/diff/patch.h"
#include "box/image/image_changes.h"
#include "box/layers/snapshots.h"
#include "box/mounts.h"
#include "serve/mcp/tools_run.h"
#include "undo/undo.h"
#include "util/confined_json.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>

#define NAME_HELP "Letters, digits, '.', '_' and '-'."
#define STAGED_ONLY " It needs a staged box, or one with an image."

enum {
    MOST_FORKS = 16,
    MOST_LISTED = 200,
};

/* Forks that are being made count too. */
static size_t fork_count;

static const struct field verb_results[] = {
    {"box", FIELD_TEXT, "The box's name.", .is_required = true},
    {MESSAGES_RESULT},
    {0},
};

static int open_staged(const struct call *call, struct box *box, struct error *error)
{
    if (box_open(scope()->workspace.path, call->box, box, error) < 0 && error->code != ENOENT)
        return -1;
    if (box->staged || (box->record && box_check_layered(box, error) == 0))
        return 0;
    if (box->record || scope()->policy->workspace != WORKSPACE_STAGE)
        return fail(error,
                    "box %s is not staged, so its writes go straight to the project (use "
                    "git, or ask the user to start `sbx mcp --stage` with a new box)",
                    call->box);
    return fail(error, "box %s has been removed (any `run` makes it afresh)", call->box);
}

struct box_verb {
    const struct call *call;
    int (*work)(const struct call *call, struct box *box, struct error *error);
};

static int run_verb(const void *context, const struct job_ends *ends, struct error *error)
{
    const struct box_verb *verb = context;
    struct box box;

    (void)ends;
    return open_staged(verb->call, &box, error) < 0 ? -1 : verb->work(verb->call, &box, error);
}

/* `work` runs in the job, on the call's box. */
static int start_verb(struct call *call,
                      int (*work)(const struct call *, struct box *, struct error *),
                      void (*finish)(struct call *), struct error *error)
{
    const struct job_options options = {run_verb, .context = &(struct box_verb){call, work}};

    return call_await(call, job_start(&options, error), NULL, finish);
}

static void finish_verb(struct call *call)
{
    call_answer(call, json_pack("{ss}", "box", call->box));
}

/* A patch has both sides of each file, which the policy may keep from the model. */
static int leave_out_hidden(struct changes *changes, struct error *error)
{
    struct spec spec = {0};
    size_t hidden = 0;

    if (plan_build(scope()->policy, &scope()->workspace, NULL, &spec, error) < 0)
        return -1;
    list_each (change, &changes->files) {
        const char *path = change->entry->path;
        if (change->is_chosen &&
            spec_hides(&spec, scope()->policy, path, change->entry->host.st_mode)) {
            change->is_chosen = false;
            hidden++;
        }
    }
    if (hidden)
        say("changes to hidden files are left out: %zu", hidden);
    return 0;
}

static int print_diff(const struct call *call, struct box *box, struct error *error)
{
    CHANGES(changes);
    CHANGES(image);
    string_list words = call_texts(call, "paths"), paths = {0};
    struct box_parts parts;

    /* They are only compared with the box's paths, and never opened on the host. */
    list_each (word, &words)
        list_push(&paths, path_clean(path_join(box->workspace, *word)));
    if (box_parts_choose(box, &words, &paths, &parts, error) < 0)
        return -1;
    /* A patch is made with root's rights, which the model's steps may lack. */
    if (parts.has_image && box_has_separate_users(box) &&
        !word_is_among(scope()->policy->user ?: "", "root 0 0:0")) {
        if (!parts.has_stage || parts.in_image.count)
            return fail(error,
                        "box %s has separate users, so only a server with --user root shows the "
                        "changes to its image (use `run` with `git diff`)",
                        box->name);
        parts.has_image = false;
        say("changes to the image are left out, since the box has separate users");
    }
    entry_ignore_modes();
    if (parts.has_stage && (changes_find(box, &changes, error) < 0 ||
                            changes_choose(&changes, &parts.staged, error) < 0 ||
                            leave_out_hidden(&changes, error) < 0))
        return -1;
    if (parts.has_image && image_changes_find(box, &parts.in_image, &image, error) < 0)
        return -1;
    return patch_print(parts.has_stage ? &changes : NULL, parts.has_image ? &image : NULL,
                       call_flag(call, "stat") ? PATCH_STAT : PATCH_LINES, error);
}

static void finish_diff(struct call *call)
{
    uint64_t omitted = 0;
    json_t *diff = capture_take(&call->job->streams[JOB_STDOUT].capture,
                                (size_t)call_number(call, "max_output_bytes"), false, &omitted);

    call_answer(call, json_pack("{so sI}", "diff", diff, "omitted_bytes", (json_int_t)omitted));
}

static int start_diff(struct call *call, struct error *error)
{
    return start_verb(call, print_diff, finish_diff, error);
}

const struct tool tool_diff = {
    "diff",
    "Show staged changes",
    "Shows how the box's files differ from the user's project, as a git patch. Only the user can "
    "apply them, with `sbx box apply BOX`." STAGED_ONLY,
    TOOL_READS_ONLY,
    (const struct field[]){
        {PATHS_ARGUMENT},
        {"stat", FIELD_BOOLEAN, .description = "A line for each file, in place of the patch."},
        {OUTPUT_ARGUMENT},
        {BOX_ARGUMENT},
        {0},
    },
    (const struct field[]){
        {"diff", FIELD_TEXT, "Empty if nothing has changed.", .is_required = true},
        {OMITTED_RESULT},
        {MESSAGES_RESULT},
        {0},
    },
    start_diff,
};

static int take_snapshot(const struct call *call, struct box *box, struct error *error)
{
    return snapshots_take(box, call_text(call, "label"), error);
}

static int start_snapshot(struct call *call, struct error *error)
{
    return start_verb(call, take_snapshot, finish_verb, error);
}

const struct tool tool_snapshot = {
    "snapshot",
    "Take a snapshot",
    "Saves the box's project files and home folder under a label, for `rollback`. Take one before "
    "a risky change. It does not save processes or /tmp." STAGED_ONLY,
    0,
    (const struct field[]){
        {"label", FIELD_TEXT, "One that the box has not used. " NAME_HELP, .is_required = true},
        {BOX_ARGUMENT},
        {0},
    },
    verb_results,
    start_snapshot,
};

static int roll_back(const struct call *call, struct box *box, struct error *error)
{
    return snapshots_roll_back(box, call_text(call, "label"), false, error);
}

static int start_rollback(struct call *call, struct error *error)
{
    return start_verb(call, roll_back, finish_verb, error);
}

const struct tool tool_rollback = {
    "rollback",
    "Roll back to a snapshot",
    "Returns the box's project files and home folder to a snapshot. Changes that no snapshot holds "
    "are lost, and every process in the box is killed. All snapshots stay." STAGED_ONLY,
    TOOL_DESTROYS | TOOL_IS_IDEMPOTENT,
    (const struct field[]){
        {"label", FIELD_TEXT, "As it was given to `snapshot`.", .is_required = true},
        {BOX_ARGUMENT},
        {0},
    },
    verb_results,
    start_rollback,
};

/* After the main box's name, so that a model cannot plant a box that the user will use. */
static const char *fork_name(const struct call *call)
{
    return arena_format("%s.%s", scope()->box, call_text(call, "name"));
}

static int make_fork(const struct call *call, struct box *box, struct error *error)
{
    return snapshots_fork(box, fork_name(call), error);
}

static void finish_fork(struct call *call)
{
    if (job_succeeded(call->job))
        json_array_append_new(scope()->forks, json_string(fork_name(call)));
    else
        fork_count--;
    call_answer(call, json_pack("{ss}", "box", fork_name(call)));
}

static int start_fork(struct call *call, struct error *error)
{
    if (box_check_name("fork", call_text(call, "name"), error) < 0)
        return -1;
    if (fork_count == MOST_FORKS)
        return fail(error, "%d forks are the most: reuse one, with `snapshot` and `rollback`",
                    MOST_FORKS);
    if (start_verb(call, make_fork, finish_fork, error) < 0)
        return -1;
    fork_count++;
    return 0;
}

const struct tool tool_fork = {
    "fork",
    "Fork the box",
    "Copies the box's project files and home folder to a new box with the same policy, to try "
    "another approach side by side. Pass the `box` that it returns to other tools to work there. "
    "The fork starts with no process, no snapshot and an empty /tmp." STAGED_ONLY,
    0,
    (const struct field[]){
        {"name", FIELD_TEXT, "A short name for the attempt. " NAME_HELP, .is_required = true},
        {BOX_ARGUMENT},
        {0},
    },
    verb_results,
    start_fork,
};

static void finish_policy(struct call *call)
{
    const struct buffer *text = &call->job->streams[JOB_STDOUT].capture.head;
    /* A step printed it, and an earlier one may have replaced `cat`. */
    json_auto_t *policy = confined_json_load(buffer_string(text), text->length, &(json_error_t){0});
    bool is_staged = call->box != scope()->box || scope()->policy->workspace == WORKSPACE_STAGE;

    if (!job_succeeded(call->job))
        call_refuse_for_job(call);
    else if (!json_is_object(policy))
        call_refuse(call, "the policy is too long to return: read parts of $SBX_POLICY with `run`");
    else
        call_return(call,
                    json_pack("{ss sb sO sO}", "box", call->box, "staged", is_staged, "forks",
                              scope()->forks, "policy", policy),
                    false);
}

static int start_policy(struct call *call, struct error *error)
{
    /* With no time limit of its own, which it would report as the policy's. */
    const struct step_options order = {
        .box = call->box,
        .argv = (const char *[]){"/bin/sh", "-c", "exec cat \"$SBX_POLICY\"", NULL}};

    return call_await(call, scope_start_step(&order, error), NULL, finish_policy);
}

const struct tool tool_policy = {
    "policy",
    "Show the policy",
    "Shows what the sandbox permits: the project's path, the paths that can be read or written, "
    "the allowed hosts and the limits. Use it to understand a failure that may be a denial. Only "
    "the user can change the policy.",
    TOOL_READS_ONLY,
    (const struct field[]){{BOX_ARGUMENT}, {0}},
    (const struct field[]){
        {"box", FIELD_TEXT, "The box's name.", .is_required = true},
        {"staged", FIELD_BOOLEAN, "Whether writes to the project wait for the user to apply them.",
         .is_required = true},
        {"forks", FIELD_TEXTS, "The other boxes that you can use.", .is_required = true},
        {"policy", FIELD_OBJECT, "With `workspace`, `paths`, `allow`, `deny` and `limits`.",
         .is_required = true},
        {0},
    },
    start_policy,
};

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
    run_shorten(problems, MOST_LISTED);
    return problems;
}

/* It reaches only the steps that this server has run, and shows no content. */
static int undo_in_child(const void *context, const struct job_ends *ends, struct error *error)
{
    const struct call *call = context;
    const struct scope *given = scope();
    const char *step = call_text(call, "step");
    const char *const argv[] = {"undo", step, NULL};
    struct undo_request request = {given->policy, &given->workspace,
                                   .choice = {.id = step, .owner = given->owner},
                                   .paths = call_texts(call, "paths"), .argv = (char *const *)argv};
    json_auto_t *report = NULL;

    list_each (path, &request.paths) {
        if (!**path)
            return fail(error,
                        "an empty path names nothing (leave out `paths` to mean everything)");
        *path = path_clean(path_join(given->workspace.path, *path));
    }
    if ((call_flag(call, "list") ? undo_list : undo_run)(&request, &report, error) < 0)
        return -1;
    const json_t *paths = json_object_get(report, "paths");
    run_shorten(json_object_get(report, "steps"), MOST_LISTED);
    json_auto_t *result =
        json_pack("{sO so sI sb sb}", "steps", json_object_get(report, "steps"), "paths",
                  problems_first(paths), "path_count", (json_int_t)json_array_size(paths),
                  "written", json_is_true(json_object_get(report, "written")), "complete",
                  !json_is_false(json_object_get(report, "complete")));
    int written = json_dumpfd(result, ends->result, JSON_COMPACT);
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
        {PATHS_ARGUMENT},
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
        {MESSAGES_RESULT},
        {0},
    },
    start_undo,
};
