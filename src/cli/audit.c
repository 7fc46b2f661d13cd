/*
 * sbx audit: reading and verifying the log, and answering the questions of --ask. The table of
 * sub-verbs is at the end; those for held content are in audit_held.c.
 */
#include "audit/attest.h"
#include "audit/reader.h"
#include "audit/timeline.h"
#include "audit/verify.h"
#include "cli/verbs.h"
#include "supervisor/asking.h"
#include "util/date.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FOLLOW_MS = 200,
};

struct viewer {
    const struct options *options;
    struct timeline *timeline;
    struct found_step step; /* no id: any */
    struct date since;      /* as the log writes a time, so that text compares */
    json_t *box_steps;      /* a set of ids */
    bool has_ended;
    uint64_t shown, unreadable;
};

static void viewer_free(struct viewer *viewer)
{
    timeline_free(viewer->timeline);
    json_decref(viewer->box_steps);
}

static void print_line(const char *line)
{
    verb_print("%s", line);
}

static bool is_chosen_step(struct viewer *viewer, const struct log_lines *line)
{
    const char *box = viewer->options->box;

    if (*viewer->step.id && strcmp(line->step, viewer->step.id) != 0)
        return false;
    if (box && strcmp(line->event, "start") == 0 && log_line_is_of_box(line, box))
        json_object_set_new_nocheck(viewer->box_steps, line->step, json_true());
    return !box || json_object_get(viewer->box_steps, line->step);
}

static bool is_chosen_event(const struct options *options, const struct log_lines *line)
{
    list_each (name, &options->log.events)
        if (strcmp(*name, line->event) == 0 ||
            /* The timeline gives a connection with its bytes. */
            (!options->json && strcmp(*name, "connect") == 0 && strcmp(line->event, "close") == 0))
            return true;
    return options->log.denials ? log_line_is_denial(line) : !options->log.events.count;
}

static void view(struct viewer *viewer, const struct log_lines *line)
{
    bool is_start = strcmp(line->event, "start") == 0;

    viewer->unreadable += !line->is_link;
    if (!line->is_link || !is_chosen_step(viewer, line))
        return;
    viewer->has_ended |= viewer->options->log.step && strcmp(line->event, "end") == 0;
    bool is_chosen = is_chosen_event(viewer->options, line);
    if (!is_chosen && !is_start)
        return;
    json_t *event = log_line_json(line);
    viewer->unreadable += !event;
    if (event && is_start)
        timeline_note_start(viewer->timeline, event);
    const char *time = member_text(event, "time") ?: "";
    if (event && is_chosen && strcmp(time, viewer->since.text) >= 0) {
        viewer->shown++;
        /* Written anew, since a line that was edited could hold anything. */
        if (viewer->options->json &&
            json_dumpf(event, stdout, JSON_COMPACT | JSON_ENSURE_ASCII) == 0)
            putchar('\n');
        else if (!viewer->options->json)
            timeline_add(viewer->timeline, event);
    }
    json_decref(event);
}

/* Returns false once nobody reads the output. */
static bool pause_for_more(struct viewer *viewer)
{
    struct pollfd output = {.fd = STDOUT_FILENO};

    timeline_flush(viewer->timeline);
    return fflush(stdout) == 0 && poll(&output, 1, FOLLOW_MS) <= 0;
}

static int drain(struct viewer *viewer, struct log_lines *lines)
{
    int got;

    while ((got = log_lines_next(lines)) > 0)
        view(viewer, lines);
    return got;
}

/* `lines` has read the newest file so far, or has no descriptor. */
static int follow(struct viewer *viewer, const char *path, struct log_lines *lines,
                  struct error *error)
{
    OWNED_FD opened = -1;

    /* What starts from now on is shown too. */
    if (!viewer->options->log.step)
        viewer->step.id[0] = '\0';
    while (!viewer->has_ended && pause_for_more(viewer)) {
        struct stat ours = {0}, named;
        /* Asked first: once the name has moved on, the old file gets no more. */
        bool has_moved = lstat(path, &named) == 0 &&
                         (fstat(lines->fd, &ours) < 0 || ours.st_ino != named.st_ino);
        if (lines->fd >= 0 && drain(viewer, lines) < 0)
            return fail_errno(error, "cannot read the log %s", path);
        if (has_moved) {
            fd_close(&opened);
            if ((lines->fd = opened = open_to_read(AT_FDCWD, path)) < 0)
                return fail_errno(error, "cannot read the log %s", path);
            log_lines_rewind(lines);
        }
    }
    return 0;
}

static int read_log(struct viewer *viewer, const struct log_files *log, struct error *error)
{
    LOG_LINES(lines, -1);

    for (size_t i = viewer->step.file; i < log->count; i++) {
        int got;
        lines.fd = log->files[i].fd;
        log_lines_rewind(&lines);
        while ((got = log_files_next(&log->files[i], &lines, error)) > 0)
            view(viewer, &lines);
        if (got < 0)
            return -1;
    }
    return viewer->options->log.follow ? follow(viewer, log->path, &lines, error) : 0;
}

static int choose(struct viewer *viewer, struct log_files *log, struct error *error)
{
    const struct options *options = viewer->options;
    const struct log_options *asked = &options->log;
    struct timespec since;

    if (asked->step && options->all)
        return fail(error, "--step and --all contradict each other (give one)");
    if (asked->since && options_parse_since(asked->since, &since, error) < 0)
        return -1;
    if (asked->since)
        viewer->since = date_in_utc(since.tv_sec);
    if (log_files_open(options->words[0], log, error) == 0 &&
        ((!asked->step && (options->all || asked->since)) ||
         log_files_find_step(log, asked->step, options->box, &viewer->step, error) == 0))
        return 0;
    /* The first step may be yet to come. */
    viewer->step = (struct found_step){0};
    return asked->follow && !asked->step && error->code == ENOENT ? 0 : -1;
}

static int do_show(const struct options *options, struct error *error)
{
    __attribute__((cleanup(viewer_free))) struct viewer viewer = {
        .options = options,
        .box_steps = json_object(),
        .timeline = timeline_new(print_line, options->log.full)};
    LOG_FILES(log);

    if (choose(&viewer, &log, error) < 0)
        return -1;
    int result = read_log(&viewer, &log, error);
    timeline_flush(viewer.timeline);
    fflush(stdout);
    if (viewer.unreadable)
        say("lines that are no events were left out: %" PRIu64
            " (`sbx audit verify` finds the first)",
            viewer.unreadable);
    if (!viewer.shown && result == 0)
        say("no event matches%s", *viewer.step.id && !options->log.step
                                      ? " in the last step (--all looks at every step)"
                                      : "");
    return result;
}

static int do_verify(const struct options *options, struct error *error)
{
    struct chain_walk walk = {0};
    LOG_FILES(log);

    if (log_files_open(options->words[0], &log, error) < 0)
        return -1;
    int fault = verify_log(&log, &walk, error);
    if (fault == EXIT_NO)
        verb_print("broken: %s", error->text);
    else if (!fault && !walk.last)
        verb_print("whole: no events");
    else if (!fault)
        verb_print("whole: events %" PRIu64 " to %" PRIu64 " in %zu file%s, head %s", walk.first,
                   walk.last, walk.files, walk.files == 1 ? "" : "s", walk.hash);
    return fault;
}

static int do_attest(const struct options *options, struct error *error)
{
    struct found_step step;
    json_t *envelope = NULL;
    LOG_FILES(log);

    if (log_files_open(options->words[0], &log, error) < 0 ||
        log_files_find_step(&log, options->log.step, NULL, &step, error) < 0)
        return -1;
    int fault = attest_step(&log, step.id, &envelope, error);
    if (fault == EXIT_NO)
        say_error("nothing is signed, since the log is broken: %s", error->text);
    return fault ?: verb_print_json(envelope, error);
}

static int do_key(const struct options *options, struct error *error)
{
    const char *key = attest_public_key(error);

    (void)options;
    if (!key)
        return -1;
    fputs(key, stdout);
    return 0;
}

static json_t *question_json(const struct pending_reply *step, const struct open_question *question)
{
    uint64_t now = clock_ms();
    json_int_t left_ms = question->due_ms > now ? (json_int_t)(question->due_ms - now) : 0;

    return json_pack("{ss so so ss so so so}", "id", question->id, "target",
                     escape_json(question->request.target), "rule",
                     escape_json(question->request.rule), "step", step->step, "command",
                     escape_json(step->command), "workspace", escape_json(step->workspace),
                     "left_ms", question->due_ms ? json_integer(left_ms) : json_null());
}

static int do_pending(const struct options *options, struct error *error)
{
    pending_replies steps = {0};

    if (approval_sockets_ask(&(struct pending_request){0}, &steps, error) < 0)
        return -1;

    json_t *list = options->json ? json_array() : NULL;
    list_each (step, &steps) {
        array_each (each, step->questions, step->count) {
            if (options->json)
                json_array_append_new(list, question_json(step, each));
            else
                verb_print("%s  %s  in %s: %s", each->id, each->request.target, step->workspace,
                           step->command);
        }
    }
    return options->json
               ? verb_print_json(json_pack("{si so}", "version", 1, "pending", list), error)
               : 0;
}

/* `approve` and `reject` take a question's id, or else name held content. */
static bool names_question(const struct options *options)
{
    const char *id = options->words[0];

    if (options->all || !id)
        return false;
    return strlen(id) == QUESTION_ID_SIZE - 1 && !id[strspn(id, "0123456789abcdef")];
}

static int answer(const char *id, enum decision decision, struct error *error)
{
    struct pending_request request = {.decision = decision};
    pending_replies steps = {0};

    memcpy(request.id, id, sizeof request.id);
    if (approval_sockets_ask(&request, &steps, error) < 0)
        return -1;
    list_each (step, &steps)
        if (step->result != PENDING_LISTED)
            return step->result == PENDING_FAILED ? fail(error, "%s", step->error.text) : 0;
    say_error("no question %s is open (`sbx audit pending` lists those that are)", id);
    return EXIT_NO;
}

static int do_approve(const struct options *options, struct error *error)
{
    static const char *const spans[] = {
        [DECISION_ONCE] = "once", [DECISION_STEP] = "step", [DECISION_ALWAYS] = "always"};

    if (!names_question(options))
        return audit_settle_held(options, true, error);
    const char *span = options->words[1] ?: "once";
    for (enum decision decision = DECISION_ONCE; decision <= DECISION_ALWAYS; decision++)
        if (strcmp(span, spans[decision]) == 0)
            return answer(options->words[0], decision, error);
    return fail(error, "approve once, step or always, and not '%.60s'", span);
}

static int do_reject(const struct options *options, struct error *error)
{
    if (!names_question(options))
        return audit_settle_held(options, false, error);
    return answer(options->words[0], DECISION_NO, error);
}

static const struct verb sub_verbs[] = {
    {"show", do_show, OPTIONS_LOG_STEP | OPTIONS_LOG_FILTERS | OPTIONS_JSON, 0, 1, "[FILE]",
     .usage = "sbx audit show [FILE] [OPTION...]     what the last step did\n"},
    {"verify", do_verify, 0, 0, 1, "[FILE]",
     .usage = "sbx audit verify [FILE]               check that no line was changed\n"},
    {"attest", do_attest, OPTIONS_LOG_STEP, 0, 1, "[FILE]",
     .usage = "sbx audit attest [FILE] [--step ID]   sign a statement of a step\n"},
    {"key", do_key, 0, 0, 0, "",
     .usage = "sbx audit key                         the public key, to check one with\n"},
    {"held", audit_held, OPTIONS_WORKSPACE | OPTIONS_JSON, 0, 1, "[PATH]",
     .usage = "sbx audit held [PATH] [--json]        the changes that guards held\n"
              "sbx audit approve PATH|ID|--all       put them in place\n"
              "sbx audit reject PATH|ID|--all        drop them\n"},
    {"pending", do_pending, OPTIONS_JSON, 0, 0, "[--json]",
     .usage = "sbx audit pending [--json]            the open questions of --ask\n"
              "sbx audit approve ID [once|step|always]\n"
              "sbx audit reject ID                   answer one\n"},
    {"approve", do_approve, OPTIONS_WORKSPACE | OPTIONS_ALL, 0, 2,
     .operands = "PATH [once|step|always]"},
    {"reject", do_reject, OPTIONS_WORKSPACE | OPTIONS_ALL, 0, 1, .operands = "PATH"},
    {0},
};

const struct verb verb_audit = {
    "audit",
    .options = OPTIONS_LOG_STEP | OPTIONS_LOG_FILTERS | OPTIONS_JSON,
    .sub_verbs = sub_verbs,
    .notes = "Exit status: 0; 1 for a broken log, a conflict or a question that is not open;\n"
             "125 on error.\n",
};
