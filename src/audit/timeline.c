#include "audit/timeline.h"

#include "audit/chain.h"
#include "audit/log.h"
#include "audit/phrases.h"
#include "util/arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MOST_ROWS = 256,
    KNOWN_STEPS = 256,
    FAMILY_ROWS = 2, /* of one program, or one folder, before the rest is summed up */
    BRIEF = 100,     /* bytes of a routine row */
    AMPLE = 400,
    WHOLE = 8 * CHAIN_LONGEST_LINE,
};

enum family {
    FAMILY_NONE,
    FAMILY_PROGRAM,
    FAMILY_FOLDER,
};

/* Each event has rows of its own, so that no flood of one hides another. The last is any other. */
static const struct style {
    const char *event;
    size_t rows, width;
    enum family family;
} styles[] = {
    {"exec", 8, BRIEF, FAMILY_PROGRAM},     {"read", 8, BRIEF, FAMILY_FOLDER},
    {"write", 8, BRIEF, FAMILY_FOLDER},     {"connect", 12, AMPLE, FAMILY_NONE},
    {"unreachable", 4, AMPLE, FAMILY_NONE}, {"denied", 12, AMPLE, FAMILY_NONE},
    {"held", 12, AMPLE, FAMILY_NONE},       {"alarm", 12, AMPLE, FAMILY_NONE},
    {"request", 12, AMPLE, FAMILY_NONE},    {"start", 1, BRIEF + BRIEF, FAMILY_NONE},
    {NULL, 8, AMPLE, FAMILY_NONE},
};

enum row_kind {
    ROW_EVENT,  /* one event, and its repeats */
    ROW_FAMILY, /* the further ones of a program or a folder */
    ROW_REST,   /* all further ones of an event */
};

struct row {
    enum row_kind kind;
    json_t *event; /* the first */
    char *key, *family;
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
    struct timeline *timeline = calloc(1, sizeof *timeline);

    if (timeline) {
        timeline->print = print;
        timeline->full = full;
    }
    return timeline;
}

static void clear_rows(struct timeline *timeline)
{
    while (timeline->row_count) {
        struct row *row = &timeline->rows[--timeline->row_count];
        json_decref(row->event);
        free(row->key);
        free(row->family);
    }
}

void timeline_free(struct timeline **timeline)
{
    if (!*timeline)
        return;
    clear_rows(*timeline);
    for (size_t i = 0; i < KNOWN_STEPS; i++)
        json_decref((*timeline)->starts[i]);
    json_decref((*timeline)->start);
    free(*timeline);
    *timeline = NULL;
}

void timeline_introduce(struct timeline *timeline, json_t *start)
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

static void print_heading(struct timeline *timeline, const json_t *first)
{
    const json_t *start = timeline->start;
    BUFFER(line, WHOLE);
    BUFFER(command, WHOLE);

    if (timeline->has_printed)
        timeline->print("");
    buffer_format(&line, "step %.8s, ", timeline->step);
    add_local_time(&line, first, true);
    if (*event_text(start, "workspace"))
        buffer_format(&line, ", in %s", event_text(start, "workspace"));
    if (*event_text(start, "box"))
        buffer_format(&line, ", box %s", event_text(start, "box"));
    if (start && start != first) {
        buffer_add_string(&line, ": ");
        phrase_words(&command, json_object_get(start, "command"));
        add_cut(timeline, &line, &command, BRIEF / 2);
    }
    timeline->print(buffer_string(&line));
    timeline->has_heading = timeline->has_printed = true;
}

static void print_rules(const struct timeline *timeline, const json_t *rules)
{
    BUFFER(text, WHOLE);
    BUFFER(line, WHOLE);

    for (size_t i = 0; i < json_array_size(rules); i++)
        buffer_format(&text, "%s%s", i ? "; " : "",
                      json_string_value(json_array_get(rules, i)) ?: "");
    buffer_format(&line, "%8s  %-7s  ", "", "rules");
    add_cut(timeline, &line, &text, BRIEF + BRIEF);
    if (text.length)
        timeline->print(buffer_string(&line));
}

static void print_row(const struct timeline *timeline, const struct row *row)
{
    const char *name = event_text(row->event, "event");
    const struct style *style = style_of(name);
    BUFFER(line, WHOLE);
    BUFFER(text, WHOLE);

    add_local_time(&line, row->event, false);
    buffer_format(&line, "  %-7.40s  ", name);
    if (row->kind == ROW_EVENT || row->count == 1) {
        phrase_event(&text, row->event, event_text(timeline->start, "workspace"));
        add_cut(timeline, &line, &text, style->width);
        if (row->count > 1)
            buffer_format(&line, ", %" PRIu64 " times", row->count);
    } else if (row->kind == ROW_FAMILY) {
        buffer_format(&line, "... %" PRIu64 " more %s %.200s", row->count,
                      style->family == FAMILY_FOLDER ? "in" : "of", row->family);
    } else {
        buffer_format(&line, "... %" PRIu64 " others (--full lists them)", row->count);
    }
    if (row->has_traffic)
        phrase_traffic(&line, row->uploaded, row->downloaded);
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

static void turn_to(struct timeline *timeline, const char *step)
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
 * A file's family is its top folder, in the workspace or of the system. A dot name in the workspace
 * or in a home, where hooks and keys are, is not lumped with its neighbours.
 */
static void add_folder(struct buffer *out, const char *path)
{
    int depth = path[0] != '/'                    ? 1
                : strncmp(path, "/home/", 6) == 0 ? 3
                : strncmp(path, "/root/", 6) == 0 ? 2
                                                  : 1;
    const char *dot = path[0] == '/' ? strstr(path, "/.") : path[0] == '.' ? path : NULL;
    const char *end = path;

    if (dot && (path[0] != '/' || depth > 1 || strncmp(path, "/usr/", 5) != 0)) {
        end = strchrnul(dot + 1, '/');
    } else {
        for (const char *next; depth-- && *end && (next = strchr(end + 1, '/'));)
            end = next;
    }
    buffer_format(out, "%.*s", end == path ? 1 : (int)(end - path),
                  end != path || path[0] == '/' ? path : ".");
}

static struct row *new_row(struct timeline *timeline, enum row_kind kind, json_t *event,
                           const char *key, const char *family)
{
    if (timeline->row_count == MOST_ROWS)
        timeline_flush(timeline);
    struct row *row = &timeline->rows[timeline->row_count++];

    *row = (struct row){
        .kind = kind, .event = json_incref(event), .key = strdup(key), .family = strdup(family)};
    /* With no memory to fold by, it is printed at once. */
    if (!row->key || !row->family) {
        row->kind = ROW_EVENT;
        timeline_flush(timeline);
        return NULL;
    }
    return row;
}

static struct row *row_for(struct timeline *timeline, json_t *event, const char *key,
                           const char *family)
{
    const char *name = event_text(event, "event");
    struct row *kin = NULL, *rest = NULL;
    size_t shown = 0, siblings = 0;

    for (struct row *row = timeline->rows; row < timeline->rows + timeline->row_count; row++) {
        /* Each kind of denial has its own rows. */
        if (strcmp(event_text(row->event, "event"), name) != 0 ||
            strcmp(event_text(row->event, "kind"), event_text(event, "kind")) != 0)
            continue;
        if (row->kind == ROW_EVENT && strcmp(row->key, key) == 0)
            return row;
        bool is_kin = *family && strcmp(row->family, family) == 0;
        kin = is_kin && row->kind == ROW_FAMILY ? row : kin;
        rest = row->kind == ROW_REST ? row : rest;
        siblings += is_kin;
        shown++;
    }
    size_t room = style_of(name)->rows;
    /* When the rows run short, a newcomer is worth more than a second of its kind. */
    if (siblings && (siblings >= FAMILY_ROWS || shown >= room / 2))
        return kin ?: new_row(timeline, ROW_FAMILY, event, "", family);
    if (shown >= (*family ? 2 * room : room))
        return rest ?: new_row(timeline, ROW_REST, event, "", "");
    return new_row(timeline, ROW_EVENT, event, key, family);
}

/* Adds a connection's bytes to the row that counted it, if that is not printed yet. */
static bool fold_close(struct timeline *timeline, const json_t *event)
{
    for (struct row *row = timeline->rows; row < timeline->rows + timeline->row_count; row++) {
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
    BUFFER(key, WHOLE);
    BUFFER(family, WHOLE);

    if (strcmp(step, timeline->step) != 0)
        turn_to(timeline, step);
    if (strcmp(name, "close") == 0 && fold_close(timeline, event))
        return;

    const char *workspace = event_text(timeline->start, "workspace");
    const char *path = phrase_path(event_text(event, "path"), workspace);
    if (strcmp(name, "connect") == 0)
        buffer_add_string(&key, event_text(event, "target"));
    else
        phrase_event(&key, event, workspace);
    if (style_of(name)->family == FAMILY_PROGRAM)
        buffer_add_string(&family, path);
    if (style_of(name)->family == FAMILY_FOLDER)
        add_folder(&family, path);

    struct row *row = row_for(timeline, event, buffer_string(&key), buffer_string(&family));
    if (row)
        row->count++;
    if (timeline->full)
        timeline_flush(timeline);
}
