/* sbx box ps and sbx box logs. */
#include "box/created.h"
#include "box/live.h"
#include "box/output_log.h"
#include "box/session.h"
#include "cli/verbs.h"
#include "executor/protocol.h"
#include "supervisor/box/protocol.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

enum {
    MOST_PAGES = 4096, /* a sandbox in a step's hands could make up processes for ever */
    MOST_LOG_BYTES = 16 << 20,
    FOLLOW_PAUSE_MS = 100,
};

int box_find_named(const struct options *options, struct box *box, struct error *error)
{
    const char *name = options->words[0] ?: options->box;
    struct workspace workspace;

    if (workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    const box_list boxes = name ? (box_list){0} : box_all(workspace.path);
    const char *names = NULL;
    list_each (each, &boxes) {
        if (boxes.count == 1 || strcmp(each->name, BOX_DEFAULT) == 0)
            name = each->name;
        names = names ? arena_format("%s, %s", names, each->name) : each->name;
    }
    if (!name && names)
        return fail(error, "%s has several boxes (name one: %s)", workspace.path, names);
    if (!name)
        return fail(error, "%s has no box (`sbx -b NAME COMMAND` makes one)", workspace.path);
    if (box_locate(name, &workspace, error) < 0 || box_open(workspace.path, name, box, error) < 0)
        return -1;
    box_unlock(box);
    return 0;
}

/* ---- ps ---- */

struct row {
    struct listed_process process;
    const char *step; /* NULL for one of no step's, as a child of the X server */
    bool is_background;
    string_list command;
};

typedef LIST(struct row) row_list;

static string_list words_in(const char *bytes, size_t length)
{
    char *copy = arena_alloc(length + 1);
    string_list words = {0};

    if (length)
        memcpy(copy, bytes, length);
    /* A program that gives itself a title pads it with NULs. */
    while (length > 1 && !copy[length - 1] && !copy[length - 2])
        length--;
    for (size_t at = 0; at < length; at += strlen(copy + at) + 1)
        list_push(&words, copy + at);
    return words;
}

static bool parse_page(struct unpack in, row_list *rows)
{
    listed_step_list steps;

    unpack_list(&in, &steps);
    while (in.left && !in.is_short) {
        struct row row = {0};
        size_t length;
        unpack_value(&in, row.process);
        const char *command = unpack_bytes(&in, &length);
        if (in.is_short || row.process.pid <= 0 || row.process.pid == INT32_MAX)
            return false;
        row.command = words_in(command, length);
        list_each (step, &steps) {
            if (step->session != row.process.session)
                continue;
            row.step = arena_format("%.*s", (int)sizeof step->id, step->id);
            row.is_background = step->is_background;
        }
        list_push(rows, row);
    }
    return !in.is_short;
}

/* It fails with the code ESRCH if the box is not live. */
static int list_processes(const struct box *box, row_list *rows, struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection connection;

    if (box_connect(box, &connection, error) < 0)
        return -1;
    for (int page = 0; page < MOST_PAGES; page++) {
        const size_t before = rows->count;
        const int32_t first = before ? rows->items[before - 1].process.pid + 1 : 1;
        struct frame answer;
        BUFFER(request, sizeof first);

        pack_value(&request, first);
        if (box_ask(&connection, box, REQUEST_PROCESSES, &request, &answer, error) < 0)
            return -1;
        if (answer.header.type != NOTE_PROCESSES || !parse_page(answer.payload, rows))
            break;
        if (rows->count == before)
            return 0;
    }
    return fail(error, "cannot read the list of processes of box %s", box->name);
}

static json_t *row_json(const struct row *row)
{
    const struct listed_process *process = &row->process;

    return json_pack("{si si so sb sI sI so}", "pid", process->pid, "parent", process->parent,
                     "step", escape_json(row->step), "background", row->is_background, "cpu_ms",
                     (json_int_t)process->cpu_ms, "memory", (json_int_t)process->memory, "command",
                     escape_json_list(&row->command));
}

static void print_row(const struct row *row)
{
    BUFFER(command, EXECUTOR_MOST_REPORT);

    list_each (word, &row->command)
        buffer_format(&command, " %s", *word);
    verb_print("%7d  %-8.*s  %-10s  %7.1fs  %6.0fM %s", row->process.pid, SHORT_STEP_ID,
               row->step ?: "-", row->is_background ? "yes" : "no",
               (double)row->process.cpu_ms / 1000, (double)row->process.memory / (1 << 20),
               buffer_string(&command));
}

int box_ps(const struct options *options, struct error *error)
{
    row_list rows = {0};
    struct box box;

    if (box_find_named(options, &box, error) < 0)
        return -1;
    if (list_processes(&box, &rows, error) < 0) {
        if (error->code != ESRCH)
            return -1;
        rows.count = 0;
    }
    if (options->json) {
        json_t *list = json_array();
        list_each (row, &rows)
            json_array_append_new(list, row_json(row));
        return verb_print_json(
            json_pack("{si ss so}", "version", 1, "box", box.name, "processes", list), error);
    }
    if (rows.count)
        verb_print("    PID  STEP      BACKGROUND       CPU   MEMORY  COMMAND");
    list_each (row, &rows)
        print_row(row);
    return 0;
}

/* ---- logs ---- */

static void print_escaped(const char *text, size_t length)
{
    BUFFER(out, 4 * length);
    size_t start = 0;

    for (size_t at = 0; at < length; at++) {
        if (text[at] != '\n' && text[at] != '\t')
            continue;
        /* A step's terminal ends each line with a carriage return. */
        const bool has_return = text[at] == '\n' && at > start && text[at - 1] == '\r';
        escape_into(&out, text + start, at - start - has_return);
        buffer_add(&out, text + at, 1);
        start = at + 1;
    }
    escape_into(&out, text + start, length - start);
    fputs(buffer_string(&out), stdout);
}

/* While more may come at once, the end of a line waits, since it may be half of a character. */
static void print_log(struct buffer *text, bool is_growing)
{
    size_t length = text->length;

    if (!length)
        return;
    if (isatty(STDOUT_FILENO)) {
        const char *last = is_growing ? memrchr(text->data, '\n', length) : NULL;
        length = last ? (size_t)(last + 1 - text->data) : length;
        print_escaped(text->data, length);
    } else {
        fwrite(text->data, 1, length, stdout);
    }
    buffer_consume(text, length);
}

/* An agent's box is live only from time to time. */
static bool may_print_more(const struct box *box)
{
    ARENA_SCOPE;

    return box_is_live(box) || sessions_alive(box).count;
}

int box_logs(const struct options *options, struct error *error)
{
    BUFFER(text, MOST_LOG_BYTES);
    OWNED_FD file = -1;
    struct box box;

    if (box_find_named(options, &box, error) < 0)
        return -1;
    for (bool goes_on = true; goes_on;) {
        goes_on = options->log.follow && may_print_more(&box);
        if (output_log_read(box.folder, &file, &text) < 0)
            return fail_errno(error, "cannot read the output of box %s in %s", box.name,
                              box.folder);
        print_log(&text, goes_on);
        /* The pause ends early if the reader has gone. */
        if (fflush(stdout) != 0 || (goes_on && fd_is_ready(STDOUT_FILENO, 0, FOLLOW_PAUSE_MS)))
            break;
    }
    return 0;
}
