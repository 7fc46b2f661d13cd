#include "audit/lines.h"

#include "util/arena.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STORAGE = 2 * CHAIN_LONGEST_LINE,
    STAMP_BYTES = 128, /* the time, the step and the event, which sbx writes first */
};

static void take_member(const char *at, size_t length, const char *opening, char *out, size_t size)
{
    const char *found = memmem(at, length, opening, strlen(opening));
    const char *value = found ? found + strlen(opening) : NULL;
    const char *stop = value ? memchr(value, '"', at + length - value) : NULL;

    if (stop && (size_t)(stop - value) < size)
        *(char *)mempcpy(out, value, stop - value) = '\0';
}

static void read_stamp(struct log_lines *lines)
{
    lines->step[0] = lines->event[0] = '\0';
    lines->is_link = chain_link_parse(lines->text, lines->length, &lines->link);
    if (!lines->is_link)
        return;
    const char *at = lines->text + lines->link.length;
    size_t rest = lines->length - lines->link.length;
    rest = rest < STAMP_BYTES ? rest : STAMP_BYTES;
    take_member(at, rest, "\"step\":\"", lines->step, sizeof lines->step);
    take_member(at, rest, "\"event\":\"", lines->event, sizeof lines->event);
}

int log_lines_next(struct log_lines *lines)
{
    if (!lines->storage && !(lines->storage = malloc(STORAGE)))
        return -1;
    for (;;) {
        char *at = lines->storage + lines->start;
        size_t waiting = lines->end - lines->start;
        const char *stop = memchr(at, '\n', waiting);
        if (stop) {
            lines->text = at;
            lines->length = stop - at;
            lines->start += lines->length + 1;
            read_stamp(lines);
            return 1;
        }
        errno = EFBIG;
        if (waiting > CHAIN_LONGEST_LINE)
            return -1;
        /* Read again from the line's start: a writer may have cut off what was torn. */
        lines->offset -= (off_t)waiting;
        ssize_t got = pread(lines->fd, lines->storage, STORAGE, lines->offset);
        lines->start = 0;
        lines->end = got < 0 ? 0 : (size_t)got;
        lines->offset += (off_t)lines->end;
        if (got < 0 ||
            (lines->end <= CHAIN_LONGEST_LINE && !memchr(lines->storage, '\n', lines->end)))
            return got < 0 ? -1 : 0;
    }
}

uint64_t log_lines_position(const struct log_lines *lines)
{
    return (uint64_t)lines->offset - (lines->end - lines->start);
}

void log_lines_rewind(struct log_lines *lines)
{
    lines->start = lines->end = 0;
    lines->offset = 0;
}

void log_lines_free(struct log_lines *lines)
{
    free(lines->storage);
    lines->storage = NULL;
}

bool log_line_is_denial(const struct log_lines *lines)
{
    return strcmp(lines->event, "denied") == 0 || strcmp(lines->event, "alarm") == 0 ||
           strcmp(lines->event, "held") == 0;
}

bool log_line_is_of_box(const struct log_lines *lines, const char *box)
{
    json_t *start = log_line_json(lines);
    const char *name = json_string_value(json_object_get(start, "box"));
    bool is_same = name && strcmp(name, box) == 0;

    json_decref(start);
    return is_same;
}

json_t *log_line_json(const struct log_lines *lines)
{
    return lines->is_link ? json_loadb(lines->text, lines->length, 0, NULL) : NULL;
}

json_t *log_event_members(json_t *event)
{
    static const char *const common[] = {"version", "log", "seq", "prev", "time", "step", "event"};
    json_t *members = json_copy(event);

    for (size_t i = 0; i < COUNT(common); i++)
        json_object_del(members, common[i]);
    return members;
}
