#include "audit/timeline.h"

#include "audit/advice.h"
#include "audit/reader.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The log may have been edited, so any member may be missing or of any type. */
static const char *event_text(const json_t *event, const char *member)
{
    return member_text(event, member) ?: "";
}

static uint64_t event_number(const json_t *event, const char *member)
{
    json_int_t number = json_integer_value(json_object_get(event, member));

    return number < 0 ? 0 : (uint64_t)number;
}

static const char *relative_path(const char *path, const char *workspace)
{
    const char *rest = workspace[0] == '/' && path[0] == '/' ? path_under(path, workspace) : NULL;

    return !rest ? path : *rest ? rest : ".";
}

static void format_words(struct buffer *out, const json_t *words)
{
    ARENA_SCOPE;

    if (json_is_string(words))
        buffer_add_string(out, json_string_value(words));
    for (size_t i = 0; i < json_array_size(words); i++)
        buffer_format(out, "%s%s", i ? " " : "",
                      advice_quote(json_string_value(json_array_get(words, i)) ?: ""));
}

static void add_size(struct buffer *out, uint64_t bytes, const char *what)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 1024 && unit + 1 < COUNT(units); unit++)
        amount /= 1024;
    buffer_format(out, ", %.*f %s %s", unit > 0, amount, units[unit], what);
}

static void format_traffic(struct buffer *out, uint64_t uploaded, uint64_t downloaded)
{
    add_size(out, uploaded, "up");
    add_size(out, downloaded, "down");
}

static void add_if_any(struct buffer *out, const char *before, const char *text, const char *after)
{
    if (*text)
        buffer_format(out, "%s%s%s", before, text, after);
}

static void add_end(struct buffer *out, const json_t *event)
{
    uint64_t denials = event_number(event, "denials"), held = event_number(event, "held");
    uint64_t up = event_number(event, "uploaded"), down = event_number(event, "downloaded");

    if (*event_text(event, "stopped"))
        buffer_format(out, "stopped (%s)", event_text(event, "stopped"));
    else if (event_number(event, "signal"))
        buffer_format(out, "signal %" PRIu64, event_number(event, "signal"));
    else if (json_is_integer(json_object_get(event, "exit")))
        buffer_format(out, "exit %" PRIu64, event_number(event, "exit"));
    else
        buffer_add_string(out, "failed");
    buffer_format(out, " after %.2f s", (double)event_number(event, "wall_ms") / 1000);
    if (up || down)
        format_traffic(out, up, down);
    if (denials)
        buffer_format(out, ", %" PRIu64 " denied", denials);
    if (held)
        buffer_format(out, ", %" PRIu64 " held", held);
    add_if_any(out, ": ", event_text(event, "error"), "");
}

static void add_unknown(struct buffer *out, json_t *event)
{
    json_auto_t *members = log_event_members(event);
    json_t *value;
    const char *name, *gap = "";

    json_object_foreach(members, name, value)
    {
        char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        buffer_format(out, "%s%s=%s", gap, name, text ?: "");
        free(text);
        gap = " ";
    }
}

/* The text of a simple event: each piece whose member is present. */
static const struct form {
    const char *event;
    struct piece {
        const char *before, *member, *after;
    } pieces[4];
} forms[] = {
    {"connect", {{"", "target", ""}, {" (", "address", ")"}, {" via ", "upstream", ""}}},
    {"close", {{"", "target", ""}}},
    {"request", {{"", "method", " "}, {"", "target", ""}, {"", "path", ""}}},
    {"unreachable", {{"", "target", ""}, {": ", "why", ""}}},
    {"denied", {{"", "kind", " "}, {"", "target", ""}, {": ", "why", ""}, {" (add ", "fix", ")"}}},
    {"held", {{"", "path", ""}, {" as ", "as", ""}, {": ", "why", ""}}},
    {"limit", {{"", "text", ""}}},
    {"read", {{"", "path", ""}}},
    {"write", {{"", "path", ""}}},
    {"asked", {{"", "target", ""}, {": ", "answer", ""}}},
    {"alarm", {{"", "kind", ": "}, {"", "text", ""}}},
};

static bool add_form(struct buffer *out, const json_t *event, const char *workspace)
{
    array_each (form, forms, COUNT(forms)) {
        if (strcmp(form->event, event_text(event, "event")) != 0)
            continue;
        for (size_t i = 0; i < COUNT(form->pieces) && form->pieces[i].member; i++) {
            const struct piece *piece = &form->pieces[i];
            const char *text = event_text(event, piece->member);
            add_if_any(out, piece->before,
                       strcmp(piece->member, "path") == 0 ? relative_path(text, workspace) : text,
                       piece->after);
        }
        return true;
    }
    return false;
}

/* A program chooses its own first word, so the path stands in its place. */
static void add_exec(struct buffer *out, const json_t *event, const char *workspace)
{
    json_auto_t *rest = json_copy(json_object_get(event, "command"));
    const char *path = relative_path(event_text(event, "path"), workspace);

    if (*path)
        json_array_remove(rest, 0);
    buffer_format(out, "%s%s", path,
                  *path && (json_array_size(rest) || json_is_string(rest)) ? " " : "");
    format_words(out, rest);
}

static void add_request_outcome(struct buffer *out, const json_t *event)
{
    json_t *secrets = json_object_get(event, "secrets");

    if (event_number(event, "status"))
        buffer_format(out, ": %" PRIu64, event_number(event, "status"));
    if (json_array_size(secrets)) {
        buffer_add_string(out, ", with ");
        format_words(out, secrets);
    }
}

/* What follows the event's name. Paths are given from `workspace`, which may be "". */
static void format_event(struct buffer *out, json_t *event, const char *workspace)
{
    const char *name = event_text(event, "event");

    if (strcmp(name, "start") == 0)
        format_words(out, json_object_get(event, "command"));
    else if (strcmp(name, "exec") == 0)
        add_exec(out, event, workspace);
    else if (strcmp(name, "end") == 0)
        add_end(out, event);
    else if (strcmp(name, "dropped") == 0)
        buffer_format(out, "%" PRIu64 " events and %" PRIu64 " denials were over the log's budget",
                      event_number(event, "events"), event_number(event, "denials"));
    else if (!add_form(out, event, workspace))
        add_unknown(out, event);
    if (strcmp(name, "request") == 0)
        add_request_outcome(out, event);
    if (strcmp(name, "close") == 0)
        format_traffic(out, event_number(event, "uploaded"), event_number(event, "downloaded"));
    if (strcmp(name, "connect") == 0 && json_is_true(json_object_get(event, "published")))
        buffer_add_string(out, " (a client of the published port)");
}

enum {
    MOST_ROWS = 256,
    KNOWN_STEPS = 256,
    GROUP_ROWS = 2,  /* of one program, or one folder, before the rest is summed up */
    SHORT_ROW = 100, /* bytes of a routine row */
    LONG_ROW = 400,
    MOST_BYTES = 8 * CHAIN_LONGEST_LINE,
};

enum group {
    GROUP_NONE,
    GROUP_PROGRAM,
    GROUP_FOLDER,
};

/* Each event has rows of its own, so that no flood of one hides another. The last is any other. */
static const struct style {
    const char *event;
    size_t rows, width;
    enum group group;
} styles[] = {
    {"exec", 8, SHORT_ROW, GROUP_PROGRAM},    {"read", 8, SHORT_ROW, GROUP_FOLDER},
    {"write", 8, SHORT_ROW, GROUP_FOLDER},    {"connect", 12, LONG_ROW, GROUP_NONE},
    {"unreachable", 4, LONG_ROW, GROUP_NONE}, {"denied", 12, LONG_ROW, GROUP_NONE},
    {"held", 12, LONG_ROW, GROUP_NONE},       {"alarm", 12, LONG_ROW, GROUP_NONE},
    {"request", 12, LONG_ROW, GROUP_NONE},    {"start", 1, SHORT_ROW + SHORT_ROW, GROUP_NONE},
    {NULL, 8, LONG_ROW, GROUP_NONE},
};

enum row_kind {
    ROW_EVENT, /* one event, and its repeats */
    ROW_GROUP, /* the further ones of a program or a folder */
    ROW_REST,  /* all further ones of an event */
};

struct row {
    enum row_kind kind;
    json_t *event; /* the first */
    char *key, *group;
    uint64_t count, uploaded, downloaded;
    bool has_traffic;
};

struct timeline {
    void (*print)(const char *line);
    bool full, has_heading, has_printed;
    char step[STEP_ID_SIZE];
    json_t *starts[KNOWN_STEPS], *start;
    size_t start_count;
    struct row rows[MOST_ROWS];
    size_t row_count;
};

struct timeline *timeline_new(void (*print)(const char *line), bool full)
{
    struct timeline *timeline = arena_alloc(sizeof *timeline);

    timeline->print = print;
    timeline->full = full;
    return timeline;
}

static void clear_rows(struct timeline *timeline)
{
    while (timeline->row_count) {
        struct row *row = &timeline->rows[--timeline->row_count];
        json_decref(row->event);
        free(row->key);
        free(row->group);
    }
}

void timeline_free(struct timeline *timeline)
{
    clear_rows(timeline);
    for (size_t i = 0; i < KNOWN_STEPS; i++)
        json_decref(timeline->starts[i]);
    json_decref(timeline->start);
}

void timeline_note_start(struct timeline *timeline, json_t *start)
{
    json_t **place = &timeline->starts[timeline->start_count++ % KNOWN_STEPS];

    json_decref(*place);
    *place = json_incref(start);
}

static const struct style *style_of(const char *event)
{
    const struct style *style = styles;

    while (style->event && strcmp(style->event, event) != 0)
        style++;
    return style;
}

static void add_local_time(struct buffer *out, const json_t *event, bool with_date)
{
    struct tm parts = {0};
    char text[64] = "--:--:--";

    if (strptime(event_text(event, "time"), "%FT%T", &parts)) {
        time_t moment = timegm(&parts);
        if (localtime_r(&moment, &parts))
            strftime(text, sizeof text, with_date ? "%F" : "%T", &parts);
    }
    buffer_add_string(out, text);
}

/* Between characters, so that what is left is still UTF-8. */
static void add_cut(const struct timeline *timeline, struct buffer *out, const struct buffer *text,
                    size_t width)
{
    size_t length = timeline->full || text->length <= width ? text->length : width - 3;

    while (length && length < text->length && (text->data[length] & 0xc0) == 0x80)
        length--;
    buffer_add(out, buffer_string(text), length);
    if (length < text->length)
        buffer_add_string(out, "...");
}

/* Without an agent's preamble, unless all is asked for. */
static void format_command(const struct timeline *timeline, struct buffer *out, const json_t *start)
{
    const json_t *typed = timeline->full ? NULL : json_object_get(start, "typed");

    format_words(out, typed ?: json_object_get(start, "command"));
}

static void print_heading(struct timeline *timeline, const json_t *first)
{
    const json_t *start = timeline->start;
    BUFFER(line, MOST_BYTES);
    BUFFER(command, MOST_BYTES);

    if (timeline->has_printed)
        timeline->print("");
    buffer_format(&line, "step %.8s, ", timeline->step);
    add_local_time(&line, first, true);
    add_if_any(&line, ", in ", event_text(start, "workspace"), "");
    add_if_any(&line, ", box ", event_text(start, "box"), "");
    if (start && start != first) {
        buffer_add_string(&line, ": ");
        format_command(timeline, &command, start);
        add_cut(timeline, &line, &command, SHORT_ROW / 2);
    }
    timeline->print(buffer_string(&line));
    timeline->has_heading = timeline->has_printed = true;
}

static void print_rules(const struct timeline *timeline, const json_t *rules)
{
    BUFFER(text, MOST_BYTES);
    BUFFER(line, MOST_BYTES);

    for (size_t i = 0; i < json_array_size(rules); i++)
        buffer_format(&text, "%s%s", i ? "; " : "",
                      json_string_value(json_array_get(rules, i)) ?: "");
    buffer_format(&line, "%8s  %-7s  ", "", "rules");
    add_cut(timeline, &line, &text, SHORT_ROW + SHORT_ROW);
    if (text.length)
        timeline->print(buffer_string(&line));
}

static void print_row(const struct timeline *timeline, const struct row *row)
{
    const char *name = event_text(row->event, "event");
    const struct style *style = style_of(name);
    BUFFER(line, MOST_BYTES);
    BUFFER(text, MOST_BYTES);

    add_local_time(&line, row->event, false);
    buffer_format(&line, "  %-7.40s  ", name);
    if (row->kind == ROW_EVENT || row->count == 1) {
        if (strcmp(name, "start") == 0)
            format_command(timeline, &text, row->event);
        else
            format_event(&text, row->event, event_text(timeline->start, "workspace"));
        add_cut(timeline, &line, &text, style->width);
        if (row->count > 1)
            buffer_format(&line, ", %" PRIu64 " times", row->count);
    } else if (row->kind == ROW_GROUP) {
        buffer_format(&line, "... %" PRIu64 " more %s %.200s", row->count,
                      style->group == GROUP_FOLDER ? "in" : "of", row->group);
    } else {
        buffer_format(&line, "... %" PRIu64 " others (--full lists them)", row->count);
    }
    if (row->has_traffic)
        format_traffic(&line, row->uploaded, row->downloaded);
    timeline->print(buffer_string(&line));
    if (strcmp(name, "start") == 0)
        print_rules(timeline, json_object_get(row->event, "rules"));
}

void timeline_flush(struct timeline *timeline)
{
    if (timeline->row_count && !timeline->has_heading)
        print_heading(timeline, timeline->rows[0].event);
    for (size_t i = 0; i < timeline->row_count; i++)
        print_row(timeline, &timeline->rows[i]);
    clear_rows(timeline);
}

static void switch_step(struct timeline *timeline, const char *step)
{
    timeline_flush(timeline);
    snprintf(timeline->step, sizeof timeline->step, "%s", step);
    timeline->has_heading = false;
    json_decref(timeline->start);
    timeline->start = NULL;
    for (size_t i = 0; i < KNOWN_STEPS && !timeline->start; i++)
        if (strcmp(event_text(timeline->starts[i], "step"), step) == 0)
            timeline->start = json_incref(timeline->starts[i]);
}

/*
 * A file's group is its top folder, in the workspace or of the system. A dot name in the workspace
 * or in a home, where hooks and keys are, is not lumped with its neighbours.
 */
static void add_folder(struct buffer *out, const char *path)
{
    int depth = path[0] != '/'                 ? 1
                : after_prefix(path, "/home/") ? 3
                : after_prefix(path, "/root/") ? 2
                                               : 1;
    const char *dot = path[0] == '/' ? strstr(path, "/.") : path[0] == '.' ? path : NULL;
    const char *end = path;

    if (dot && (path[0] != '/' || depth > 1 || !after_prefix(path, "/usr/"))) {
        end = strchrnul(dot + 1, '/');
    } else {
        for (const char *next; depth-- && *end && (next = strchr(end + 1, '/'));)
            end = next;
    }
    buffer_format(out, "%.*s", end == path ? 1 : (int)(end - path),
                  end != path || path[0] == '/' ? path : ".");
}

static struct row *new_row(struct timeline *timeline, enum row_kind kind, json_t *event,
                           const char *key, const char *group)
{
    if (timeline->row_count == MOST_ROWS)
        timeline_flush(timeline);
    struct row *row = &timeline->rows[timeline->row_count++];

    *row = (struct row){
        .kind = kind, .event = json_incref(event), .key = strdup(key), .group = strdup(group)};
    /* With no memory to fold by, it is printed at once. */
    if (!row->key || !row->group) {
        row->kind = ROW_EVENT;
        timeline_flush(timeline);
        return NULL;
    }
    return row;
}

static struct row *row_for(struct timeline *timeline, json_t *event, const char *key,
                           const char *group)
{
    const char *name = event_text(event, "event");
    struct row *summary = NULL, *rest = NULL;
    size_t shown = 0, siblings = 0;

    array_each (row, timeline->rows, timeline->row_count) {
        /* Each kind of denial has its own rows. */
        if (strcmp(event_text(row->event, "event"), name) != 0 ||
            strcmp(event_text(row->event, "kind"), event_text(event, "kind")) != 0)
            continue;
        if (row->kind == ROW_EVENT && strcmp(row->key, key) == 0)
            return row;
        bool is_sibling = *group && strcmp(row->group, group) == 0;
        summary = is_sibling && row->kind == ROW_GROUP ? row : summary;
        rest = row->kind == ROW_REST ? row : rest;
        siblings += is_sibling;
        shown++;
    }
    size_t room = style_of(name)->rows;
    /* When the rows run short, a new group is worth more than a second row of one. */
    if (siblings && (siblings >= GROUP_ROWS || shown >= room / 2))
        return summary ?: new_row(timeline, ROW_GROUP, event, "", group);
    if (shown >= (*group ? 2 * room : room))
        return rest ?: new_row(timeline, ROW_REST, event, "", "");
    return new_row(timeline, ROW_EVENT, event, key, group);
}

/* Adds a connection's bytes to the row that counted it, if that is not printed yet. */
static bool fold_close(struct timeline *timeline, const json_t *event)
{
    array_each (row, timeline->rows, timeline->row_count) {
        if (strcmp(event_text(row->event, "event"), "connect") != 0 ||
            (row->kind == ROW_EVENT && strcmp(row->key, event_text(event, "target")) != 0))
            continue;
        row->uploaded += event_number(event, "uploaded");
        row->downloaded += event_number(event, "downloaded");
        return row->has_traffic = true;
    }
    return false;
}

void timeline_add(struct timeline *timeline, json_t *event)
{
    const char *name = event_text(event, "event"), *step = event_text(event, "step");
    BUFFER(key, MOST_BYTES);
    BUFFER(group, MOST_BYTES);

    if (strcmp(step, timeline->step) != 0)
        switch_step(timeline, step);
    if (strcmp(name, "close") == 0 && fold_close(timeline, event))
        return;

    const char *workspace = event_text(timeline->start, "workspace");
    const char *path = relative_path(event_text(event, "path"), workspace);
    if (strcmp(name, "connect") == 0)
        buffer_add_string(&key, event_text(event, "target"));
    else
        format_event(&key, event, workspace);
    if (style_of(name)->group == GROUP_PROGRAM)
        buffer_add_string(&group, path);
    if (style_of(name)->group == GROUP_FOLDER)
        add_folder(&group, path);

    struct row *row = row_for(timeline, event, buffer_string(&key), buffer_string(&group));
    if (row)
        row->count++;
    if (timeline->full)
        timeline_flush(timeline);
}
