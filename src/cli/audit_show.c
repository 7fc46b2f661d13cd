/* sbx audit show: which events, and following the log. src/audit/timeline.c words them. */
#include "audit/phrases.h"
#include "audit/series.h"
#include "audit/timeline.h"
#include "cli/audit.h"
#include "cli/since.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <search.h>
#include <stdlib.h>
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
    char since[32];         /* as the log writes a time, so that text compares */
    void *box_steps;
    bool has_ended;
    uint64_t shown, unreadable;
};

static void viewer_free(struct viewer *viewer)
{
    timeline_free(&viewer->timeline);
    tdestroy(viewer->box_steps, free);
}

static void print_line(const char *line)
{
    verb_print("%s", line);
}

static int parse_since(const char *text, struct viewer *viewer, struct error *error)
{
    struct timespec moment;
    struct tm parts;

    if (since_parse(text, &moment, error) < 0)
        return -1;
    strftime(viewer->since, sizeof viewer->since, "%FT%T", gmtime_r(&moment.tv_sec, &parts));
    return 0;
}

static int by_id(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool is_chosen_step(struct viewer *viewer, const struct log_lines *line)
{
    const char *box = viewer->options->box;

    if (*viewer->step.id && strcmp(line->step, viewer->step.id) != 0)
        return false;
    if (!box || tfind(line->step, &viewer->box_steps, by_id))
        return true;
    char *id = strcmp(line->event, "start") == 0 && log_line_is_of_box(line, box)
                   ? strdup(line->step)
                   : NULL;
    return id && tsearch(id, &viewer->box_steps, by_id);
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
        timeline_introduce(viewer->timeline, event);
    if (event && is_chosen && strcmp(event_text(event, "time"), viewer->since) >= 0) {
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
        struct stat held = {0}, named;
        /* Asked first: once the name has moved on, the old file gets no more. */
        bool has_moved = lstat(path, &named) == 0 &&
                         (fstat(lines->fd, &held) < 0 || held.st_ino != named.st_ino);
        if (lines->fd >= 0 && drain(viewer, lines) < 0)
            return fail_errno(error, "cannot read the log %s", path);
        if (has_moved) {
            fd_close(&opened);
            if ((lines->fd = opened =
                     open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0)) < 0)
                return fail_errno(error, "cannot read the log %s", path);
            log_lines_rewind(lines);
        }
    }
    return 0;
}

static int read_series(struct viewer *viewer, const struct log_series *series, struct error *error)
{
    LOG_LINES(lines, -1);

    for (size_t i = viewer->step.part; i < series->count; i++) {
        int got;
        lines.fd = series->parts[i].fd;
        log_lines_rewind(&lines);
        while ((got = series_next(&series->parts[i], &lines, error)) > 0)
            view(viewer, &lines);
        if (got < 0)
            return -1;
    }
    return viewer->options->log.follow ? follow(viewer, series->path, &lines, error) : 0;
}

static int choose(struct viewer *viewer, struct log_series *series, struct error *error)
{
    const struct options *options = viewer->options;
    const struct log_options *asked = &options->log;

    if (asked->step && options->all)
        return fail(error, "--step and --all contradict each other (give one)");
    if (asked->since && parse_since(asked->since, viewer, error) < 0)
        return -1;
    if (series_open(options->words[0], series, error) == 0 &&
        ((!asked->step && (options->all || asked->since)) ||
         series_find_step(series, asked->step, options->box, &viewer->step, error) == 0))
        return 0;
    /* The first step may be yet to come. */
    viewer->step = (struct found_step){0};
    return asked->follow && !asked->step && error->code == ENOENT ? 0 : -1;
}

int audit_show(const struct options *options, struct error *error)
{
    __attribute__((cleanup(viewer_free))) struct viewer viewer = {
        .options = options, .timeline = timeline_new(print_line, options->log.full)};
    LOG_SERIES(series);

    if (!viewer.timeline)
        return fail_errno(error, "cannot show the log");
    if (choose(&viewer, &series, error) < 0)
        return -1;
    int result = read_series(&viewer, &series, error);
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
