#include "serve/mcp/clip.h"

#include "util/escape.h"

#include <inttypes.h>
#include <string.h>

enum {
    LONGEST_CHARACTER = 4,
};

void clip_add(struct clip *clip, const char *bytes, size_t length)
{
    size_t room = CLIP_MAX + clip->extra - clip->head.length, first = length < room ? length : room;

    clip->head.limit = clip->tail.limit = SIZE_MAX / 2;
    clip->length += length;
    buffer_add(&clip->head, bytes, first);
    if (first < length)
        buffer_add(&clip->tail, bytes + first, length - first);
    if (clip->tail.length > (size_t)2 * CLIP_MAX)
        buffer_consume(&clip->tail, clip->tail.length - CLIP_MAX);
}

void clip_free(struct clip *clip)
{
    buffer_free(&clip->head);
    buffer_free(&clip->tail);
    clip->length = 0;
}

static bool continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t clip_whole_characters(const char *bytes, size_t length)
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

static json_t *take(struct clip *clip, size_t most, bool more, bool by_lines, uint64_t *omitted)
{
    size_t (*whole)(const char *, size_t) = by_lines ? whole_lines : clip_whole_characters;
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(rest, SIZE_MAX / 2);

    /* If there is a gap between the two, more than `most` lies on each side of it. */
    buffer_add(&clip->head, buffer_string(&clip->tail), clip->tail.length);
    const char *bytes = buffer_string(&clip->head);
    size_t kept = clip->head.length, end = more ? whole(bytes, kept) : kept;

    if (end <= most) {
        add_text(&text, bytes, end);
    } else {
        size_t head = clip_whole_characters(bytes, most / 2), tail = end - (most - head);
        for (int i = 1; i < LONGEST_CHARACTER && tail < end && continues(bytes[tail]); i++)
            tail++;
        while (by_lines && tail < end && bytes[tail - 1] != '\n')
            tail++;
        uint64_t missing = clip->length - kept + tail - head;
        add_text(&text, bytes, head);
        buffer_format(&text, "\n[... %" PRIu64 " bytes omitted ...]\n", missing);
        add_text(&text, bytes + tail, end - tail);
        *omitted += missing;
    }
    buffer_add(&rest, bytes + end, kept - end);
    clip_free(clip);
    clip_add(clip, buffer_string(&rest), rest.length);
    return escape_json(buffer_string(&text));
}

json_t *clip_take(struct clip *clip, size_t most, bool more, uint64_t *omitted)
{
    return take(clip, most, more, false, omitted);
}

json_t *clip_take_lines(struct clip *clip, size_t most, bool more)
{
    return take(clip, most, more, true, &(uint64_t){0});
}
