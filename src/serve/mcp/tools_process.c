/* Steps that outlast the call that starts them. */
#include "serve/mcp/tools_run.h"

#include <stdlib.h>
#include <string.h>

#define PROCESS_ARGUMENT                                                   \
    "process", FIELD_INTEGER, "The number that `start_process` returned.", \
        .is_required = true, .least = 1, .most = 1LL << 52
#define WAIT_ARGUMENT                                                                         \
    "wait_ms", FIELD_INTEGER,                                                                 \
        "Wait up to this long for output. The call returns sooner when the process ends, or " \
        "prints and then pauses.",                                                            \
        .most = 600000, .usual = 1000
#define UNTIL_ARGUMENT           \
    "until_exit", FIELD_BOOLEAN, \
        .description = "Wait through pauses, for the end or for all of `wait_ms`. Default: false."

enum {
    MOST_PROCESSES = 32,
    PAUSE_MS = 100,
    MOST_LISTED_COMMAND = 200,
};

static struct process {
    json_int_t number; /* 0 for a free place */
    const char *box;
    json_t *command;
    struct job *job;
    struct call *reader; /* the call that waits for its output */
    struct timer timer;
    uint64_t due_ms;
    bool awaits_end;
} processes[MOST_PROCESSES];

static json_int_t last_number;

static const struct field process_results[] = {
    {"process", FIELD_INTEGER, "Its number, which is no PID.", .is_required = true},
    {"running", FIELD_BOOLEAN, "Once this is false, the result also says how it ended.",
     .is_required = true},
    {"output", FIELD_TEXT,
     "What it printed on either stream since the last call, with \\xNN for bytes that are not "
     "text.",
     .is_required = true},
    {OMITTED_RESULT},
    {.more = ending_results},
};

static void forget_reader(struct process *process)
{
    process->reader = NULL;
    loop_cancel(&process->timer);
}

static void answer(struct process *process)
{
    struct call *call = process->reader;
    struct job *job = process->job;
    json_t *result = json_pack("{sI sb}", "process", process->number, "running", job->pid);
    bool ran = job->pid || run_add_ending(job, result);
    size_t most = (size_t)call_number(call, "max_output_bytes");
    uint64_t omitted = 0;

    forget_reader(process);
    json_object_set_new(result, "messages", call_take_messages(job));
    json_object_set_new(result, "output",
                        capture_take(&job->streams[JOB_STDOUT].capture, most, job->pid, &omitted));
    json_object_set_new(result, "omitted_bytes", json_integer((json_int_t)omitted));
    /* An end that the model asked for is no failure. */
    call_return(call, result, !ran && job->tether >= 0);
}

static void waited(struct timer *timer)
{
    ARENA_SCOPE;

    answer(OWNER_OF(timer, struct process, timer));
}

static void look(struct process *process)
{
    const struct job *job = process->job;
    uint64_t now = clock_ms(), left_ms = process->due_ms > now ? process->due_ms - now : 0;
    bool has_news =
        job->streams[JOB_STDOUT].capture.length || job->streams[JOB_MESSAGES].capture.length;

    if (!job->pid)
        answer(process);
    else
        loop_after(jobs_loop(), &process->timer,
                   has_news && !process->awaits_end && left_ms > PAUSE_MS ? PAUSE_MS : left_ms);
}

static void job_changed(struct job *job)
{
    struct process *process = job->owner;

    if (process->reader)
        look(process);
}

static void abandon(struct call *call)
{
    array_each (process, processes, MOST_PROCESSES) {
        if (process->reader != call)
            continue;
        forget_reader(process);
        /* Nobody has learnt its number. */
        if (call_text(call, "command"))
            job_stop(process->job);
    }
}

/* An earlier call that still waits gets what there is so far. */
static int await(struct process *process, struct call *call, uint64_t wait_ms, bool awaits_end)
{
    if (process->reader)
        answer(process);
    process->reader = call;
    process->due_ms = clock_ms() + wait_ms;
    process->awaits_end = awaits_end;
    call->abandon = abandon;
    look(process);
    return 0;
}

static int await_as_asked(struct process *process, struct call *call)
{
    return await(process, call, (uint64_t)call_number(call, "wait_ms"),
                 call_flag(call, "until_exit"));
}

static struct process *find(const struct call *call, struct error *error)
{
    json_int_t number = call_number(call, "process");

    array_each (process, processes, MOST_PROCESSES)
        if (process->number == number)
            return process;
    error_set(error, "there is no process %lld (`list_processes` has them)", number);
    return NULL;
}

/* A free place, or else that of the oldest that has ended. */
static struct process *find_place(void)
{
    struct process *best = NULL;

    array_each (process, processes, MOST_PROCESSES)
        if (!(process->job && process->job->pid) && (!best || process->number < best->number))
            best = process;
    return best;
}

static int start_process(struct call *call, struct error *error)
{
    struct process *process = find_place();
    struct job_options streams = {.joins_output = true};
    const char *command = call_text(call, "command");

    if (!process)
        return fail(error, "%d processes are running: end one with `stop_process`", MOST_PROCESSES);
    if (call_flag(call, "terminal")) {
        streams.columns = (unsigned short)call_number(call, "columns") ?: 120;
        streams.rows = (unsigned short)call_number(call, "rows") ?: 40;
    } else if (call_number(call, "columns") || call_number(call, "rows")) {
        return fail(error, "`columns` and `rows` need `terminal`");
    }
    struct job *job = run_start_command(call, 0, &streams, error);
    if (!job)
        return -1;
    if (process->job)
        job_free(process->job);
    json_decref(process->command);
    *process = (struct process){
        .number = ++last_number,
        .box = call->box,
        .command = json_stringn(
            command, capture_whole_characters(command, strnlen(command, MOST_LISTED_COMMAND))),
        .job = job,
        .timer.expired = waited,
    };
    job->owner = process;
    job->changed = job_changed;
    return await_as_asked(process, call);
}

const struct tool tool_start_process = {
    "start_process",
    "Start a background process",
    "Starts a shell command in the sandbox and leaves it running: a server, a long build, or with "
    "`terminal` a REPL or debugger. Returns its number and its first output. Other commands in the "
    "box reach its ports on localhost. Do not end the command with `&`.",
    TOOL_DESTROYS | TOOL_REACHES_OUT,
    (const struct field[]){
        {COMMAND_ARGUMENT},
        {CWD_ARGUMENT},
        {ENV_ARGUMENT},
        {"terminal", FIELD_BOOLEAN,
         .description =
             "Give it a pseudo-terminal, with TERM=dumb, in place of pipes. Use it for a "
             "program that prompts, or that holds its output back. Default: false."},
        {"columns", FIELD_INTEGER, "Of the terminal. Default: 120.", .least = 1, .most = 1000},
        {"rows", FIELD_INTEGER, "Of the terminal. Default: 40.", .least = 1, .most = 1000},
        {"timeout_seconds", FIELD_INTEGER,
         "Stop it after this long. Default: the user's time limit, if there is one.", .least = 1,
         .most = 86400},
        {WAIT_ARGUMENT},
        {OUTPUT_ARGUMENT},
        {BOX_ARGUMENT},
        {0},
    },
    process_results,
    start_process,
};

static int read_process(struct call *call, struct error *error)
{
    struct process *process = find(call, error);

    return process ? await_as_asked(process, call) : -1;
}

const struct tool tool_read_process = {
    "read_process",
    "Read a process's output",
    "Returns what a background process has printed since the last call about it, and whether it "
    "still runs. To wait for a build to finish, set `until_exit` and a long `wait_ms`.",
    TOOL_READS_ONLY,
    (const struct field[]){
        {PROCESS_ARGUMENT}, {WAIT_ARGUMENT}, {UNTIL_ARGUMENT}, {OUTPUT_ARGUMENT}, {0}},
    process_results,
    read_process,
};

static int write_process(struct call *call, struct error *error)
{
    const json_t *input = json_object_get(call->arguments, "input");
    struct process *process = find(call, error);

    if (!process)
        return -1;
    if (job_send(process->job, json_string_value(input), json_string_length(input),
                 call_flag(call, "end_input"), error) < 0)
        return fail_within(error, "process %lld takes no input: ", process->number);
    return await_as_asked(process, call);
}

const struct tool tool_write_process = {
    "write_process",
    "Send input to a process",
    "Sends input to a background process, and returns its new output as `read_process` does. End a "
    "line with \\n. On a terminal the input is typed, so it is echoed, and \\u0003 is Ctrl-C.",
    TOOL_DESTROYS | TOOL_REACHES_OUT,
    (const struct field[]){
        {PROCESS_ARGUMENT},
        {"input", FIELD_DATA, "Exactly what to send: no newline is added.", .is_required = true},
        {"end_input", FIELD_BOOLEAN,
         .description = "Then close its input; on a terminal, type Ctrl-D. Default: false."},
        {WAIT_ARGUMENT},
        {UNTIL_ARGUMENT},
        {OUTPUT_ARGUMENT},
        {0},
    },
    process_results,
    write_process,
};

static int stop_process(struct call *call, struct error *error)
{
    struct process *process = find(call, error);

    if (!process)
        return -1;
    job_stop(process->job);
    return await(process, call, 60000, true);
}

const struct tool tool_stop_process = {
    "stop_process",
    "Stop a process",
    "Ends a background process and everything that it started: SIGTERM (SIGHUP on a terminal), and "
    "SIGKILL 1.5 seconds later. Returns its last output and how it ended.",
    TOOL_DESTROYS | TOOL_IS_IDEMPOTENT,
    (const struct field[]){{PROCESS_ARGUMENT}, {OUTPUT_ARGUMENT}, {0}},
    process_results,
    stop_process,
};

static int by_number(const void *a, const void *b)
{
    return ((const struct process *)a)->number < ((const struct process *)b)->number ? -1 : 1;
}

static int list_processes(struct call *call, struct error *error)
{
    struct process sorted[MOST_PROCESSES];
    json_t *list = json_array();

    (void)error;
    qsort(memcpy(sorted, processes, sizeof sorted), MOST_PROCESSES, sizeof *sorted, by_number);
    array_each (each, sorted, MOST_PROCESSES)
        if (each->number)
            json_array_append_new(
                list, json_pack("{sI sO ss sb sb sI}", "process", each->number, "command",
                                each->command, "box", each->box, "terminal", each->job->on_terminal,
                                "running", each->job->pid, "unread_bytes",
                                (json_int_t)each->job->streams[JOB_STDOUT].capture.length));
    call_return(call, json_pack("{so}", "processes", list), false);
    return 0;
}

const struct tool tool_list_processes = {
    "list_processes",
    "List background processes",
    "Lists the processes that `start_process` started, in every box, with those that ended lately.",
    TOOL_READS_ONLY,
    (const struct field[]){{0}},
    (const struct field[]){
        {"processes", FIELD_OBJECTS,
         "Each has `process`, the start of its `command`, `box`, `terminal`, `running` and "
         "`unread_bytes`.",
         .is_required = true},
        {0},
    },
    list_processes,
};
