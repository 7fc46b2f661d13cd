#include "serve/mcp/capture.h"

#include "util/escape.h"

#include <inttypes.h>
#include <string.h>

enum {
    LONGEST_CHARACTER = 4,
};

void capture_add(struct capture *capture, const char *bytes, size_t length)
{
    size_t room = CAPTURE_MAX + capture->extra - capture->head.length,
           first = length < room ? length : room;

    capture->head.limit = capture->tail.limit = SIZE_MAX / 2;
    capture->length += length;
    buffer_add(&capture->head, bytes, first);
    if (first < length)
        buffer_add(&capture->tail, bytes + first, length - first);
    if (capture->tail.length > (size_t)2 * CAPTURE_MAX)
        buffer_consume(&capture->tail, capture->tail.length - CAPTURE_MAX);
}

void capture_free(struct capture *capture)
{
    buffer_free(&capture->head);
    buffer_free(&capture->tail);
    capture->length = 0;
}

static bool continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t capture_whole_characters(const char *bytes, size_t length)
{
    for (size_t back = 1; back < LONGEST_CHARACTER && back <= length; back++) {
        unsigned char lead = bytes[length - back];
        size_t size = lead > 0xf4 ? 1 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc2 ? 2 : 1;
        if (!continues((char)lead))
            return size > back ? length - back : length;
    }
    return length;
}

static void add_text(struct buffer *text, const char *bytes, size_t length)
{
    for (const char *nul; (nul = memchr(bytes, 0, length)); bytes = nul + 1) {
        buffer_add(text, bytes, nul - bytes);
        buffer_add_string(text, "\\x00");
        length -= nul + 1 - bytes;
    }
    buffer_add(text, bytes, length);
}

static size_t whole_lines(const char *bytes, size_t length)
{
    const char *last = memrchr(bytes, '\n', length);

    return last ? last + 1 - bytes : 0;
}

static json_t *take(struct capture *capture, size_t most, bool more, bool by_lines,
                    uint64_t *omitted)
{
    size_t (*whole)(const char *, size_t) = by_lines ? whole_lines : capture_whole_characters;
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(rest, SIZE_MAX / 2);

    /* If there is a gap between the two, more than `most` lies on each side of it. */
    buffer_add(&capture->head, buffer_string(&capture->tail), capture->tail.length);
    const char *bytes = buffer_string(&capture->head);
    size_t kept = capture->head.length, end = more ? whole(bytes, kept) : kept;

    if (end <= most) {
        add_text(&text, bytes, end);
    } else {
        size_t head = capture_whole_characters(bytes, most / 2), tail = end - (most - head);
        for (int i = 1; i < LONGEST_CHARACTER && tail < end && continues(bytes[tail]); i++)
            tail++;
        while (by_lines && tail < end && bytes[tail - 1] != '\n')
            tail++;
        uint64_t missing = capture->length - kept + tail - head;
        add_text(&text, bytes, head);
        buffer_format(&text, "\n[... %" PRIu64 " bytes omitted ...]\n", missing);
        add_text(&text, bytes + tail, end - tail);
        *omitted += missing;
    }
    buffer_add(&rest, bytes + end, kept - end);
    capture_free(capture);
    capture_add(capture, buffer_string(&rest), rest.length);
    return escape_json(buffer_string(&text));
}

json_t *capture_take(struct capture *capture, size_t most, bool more, uint64_t *omitted)
{
    return take(capture, most, more, false, omitted);
}

json_t *capture_take_lines(struct capture *capture, size_t most, bool more)
{
    return take(capture, most, more, true, &(uint64_t){0});
}
