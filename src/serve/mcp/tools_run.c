#include "serve/mcp/tools_run.h"

#include "policy/quantity.h"
#include "util/words.h"

#include <sys/wait.h>

enum {
    RUN_MS = 120000,
    MOST_LISTED = 100,
};

const struct field ending_results[] = {
    {"exit", FIELD_INTEGER, "The exit status; null if there is none.", .may_be_null = true},
    {"signal", FIELD_INTEGER, "The signal that killed it, or null.", .may_be_null = true},
    {"stopped", FIELD_TEXT, "The limit that stopped it, such as `time`, or null.",
     .may_be_null = true},
    {"error", FIELD_TEXT,
     "How the sandbox itself failed, or null. The command may have run all the same.",
     .may_be_null = true},
    {"wall_ms", FIELD_INTEGER, .description = "How long it ran."},
    {"denials", FIELD_OBJECTS,
     .description = "What was refused: `kind`, `target`, `count`, and `fix`, the option that the "
                    "user would have to add to `sbx mcp`."},
    {"held", FIELD_TEXTS,
     .description = "Files that it made and that were set aside, since the host would run them."},
    {"kept", FIELD_OBJECT,
     "What it left in private folders and may have moved there, or null: `count`, the first "
     "`paths`, and the `folder` in which the user finds them.",
     .may_be_null = true},
    {"discarded", FIELD_OBJECT,
     "What it left in private folders and is gone, or null: `count`, `bytes` and the first "
     "`paths`.",
     .may_be_null = true},
    {"omitted_entries", FIELD_INTEGER,
     .description = "How many of `denials` and `held` were cut, if they were very long."},
    {MESSAGES_RESULT},
    {0},
};

size_t run_shorten(json_t *list, size_t most)
{
    size_t length = json_array_size(list);

    while (json_array_size(list) > most)
        json_array_remove(list, json_array_size(list) - 1);
    return length - json_array_size(list);
}

static json_t *read_outcome(const struct job *job)
{
    const struct buffer *text = &job->streams[JOB_RESULT].capture.head;
    json_t *outcome = json_loadb(buffer_string(text), text->length, 0, NULL);

    if (!outcome)
        return json_pack(
            "{sn so sn ss s[] s[]}", "exit", "signal",
            WIFSIGNALED(job->status) ? json_integer(WTERMSIG(job->status)) : json_null(), "stopped",
            "error", "the step was ended before it could report", "denials", "held");
    if (text->length > CAPTURE_MAX) {
        size_t cut = run_shorten(json_object_get(outcome, "denials"), MOST_LISTED) +
                     run_shorten(json_object_get(outcome, "held"), MOST_LISTED);
        json_object_set_new(outcome, "omitted_entries", json_integer((json_int_t)cut));
    }
    return outcome;
}

bool run_add_ending(struct job *job, json_t *result)
{
    json_auto_t *outcome = read_outcome(job);
    int status = job->status;

    for (const struct field *field = ending_results; field->name; field++)
        if (json_object_get(outcome, field->name))
            json_object_set(result, field->name, json_object_get(outcome, field->name));
    /* `on-deny = fail` shows only in the status of sbx itself. */
    if (WIFEXITED(status) && status && json_is_integer(json_object_get(outcome, "exit")) &&
        !json_integer_value(json_object_get(outcome, "exit")))
        return false;
    return json_is_null(json_object_get(outcome, "error")) &&
           json_is_null(json_object_get(outcome, "stopped"));
}

/* The folder and the variables are set inside, so sbx itself never acts on either. */
static const char *const *command_words(const struct call *call)
{
    /* It expands a leading ~, and keeps a relative path from being an option. */
    static const char enter[] =
        "case $1 in '~' | '~/'*) p=$HOME${1#?};; /*) p=$1;; *) p=./$1;; esac; "
        "cd \"$p\" || exit; shift; exec \"$@\"";
    static const char export[] =
        "while [ \"$1\" != -- ]; do export \"$1\" || exit; shift; done; shift; exec \"$@\"";
    const char *cwd = call_text(call, "cwd"), *shell = scope()->shell, *name;
    json_t *variables = json_object_get(call->arguments, "env"), *value;
    string_list words = {0};

    if (cwd)
        strings_push(&words, "/bin/sh", "-c", enter, "cwd", cwd);
    if (json_object_size(variables)) {
        strings_push(&words, shell, "-c", export, "env");
        json_object_foreach(variables, name, value)
        {
            list_push(&words, arena_format("%s=%s", name, json_string_value(value)));
        }
        list_push(&words, "--");
    }
    strings_push(&words, shell, "-c", "--", call_text(call, "command"));
    list_push(&words, NULL);
    return words.items;
}

struct job *run_start_command(const struct call *call, uint64_t usual_ms,
                              const struct job_options *streams, struct error *error)
{
    uint64_t asked_ms = (uint64_t)call_number(call, "timeout_seconds") * 1000;
    uint64_t most_ms = scope()->policy->limits[LIMIT_TIME].value;

    if (most_ms && asked_ms > most_ms) {
        error_set(error,
                  "`timeout_seconds` is over the user's limit of %s (leave it out, or ask "
                  "the user to raise --time)",
                  quantity_format(QUANTITY_TIME, most_ms));
        return NULL;
    }
    return scope_start_step(&(struct step_options){call->box, command_words(call),
                                                   asked_ms ?: usual_ms, *streams, false},
                            error);
}

static void finish_run(struct call *call)
{
    struct job *job = call->job;
    size_t most = (size_t)call_number(call, "max_output_bytes");
    json_t *result = json_object();
    uint64_t omitted = 0;
    bool ran = run_add_ending(job, result);

    json_object_set_new(result, "messages", call_take_messages(job));
    json_object_set_new(result, "stdout",
                        capture_take(&job->streams[JOB_STDOUT].capture, most, false, &omitted));
    json_object_set_new(result, "stderr",
                        capture_take(&job->streams[JOB_STDERR].capture, most, false, &omitted));
    json_object_set_new(result, "omitted_bytes", json_integer((json_int_t)omitted));
    call_return(call, result, !ran);
}

static int start_run(struct call *call, struct error *error)
{
    return call_await(call, run_start_command(call, RUN_MS, &(struct job_options){0}, error),
                      json_object_get(call->arguments, "stdin"), finish_run);
}

const struct tool tool_run = {
    "run",
    "Run a command",
    "Runs a shell command in the sandbox and waits for it. Returns its exit status, its output and "
    "what the sandbox denied it. Each call is a new shell: files last, but `cd` and variables do "
    "not. For a server, a long build or an interactive program, use `start_process`.",
    TOOL_DESTROYS | TOOL_REACHES_OUT,
    (const struct field[]){
        {COMMAND_ARGUMENT},
        {CWD_ARGUMENT},
        {ENV_ARGUMENT},
        {"stdin", FIELD_DATA, .description = "The command's whole input. Default: none."},
        {"timeout_seconds", FIELD_INTEGER,
         "Stop it after this long. Default: 120, or the user's time limit if that is shorter.",
         .least = 1, .most = 86400},
        {OUTPUT_ARGUMENT},
        {BOX_ARGUMENT},
        {0},
    },
    (const struct field[]){
        {"stdout", FIELD_TEXT, "Its output, with \\xNN for bytes that are not text.",
         .is_required = true},
        {"stderr", FIELD_TEXT, "The same for its standard error.", .is_required = true},
        {OMITTED_RESULT},
        {.more = ending_results},
    },
    start_run,
};
