#include "util/buffer.h"

#include "util/arena.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool make_room(struct buffer *buffer, size_t more)
{
    if (more > buffer->limit - buffer->length) {
        buffer->full = true;
        return false;
    }
    size_t needed = buffer->length + more + 1;
    if (buffer->data && needed <= buffer->capacity)
        return true;

    size_t capacity = needed < 128 ? 256 : needed + needed / 2;
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->full = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t length)
{
    if (!make_room(buffer, length))
        return;
    if (length)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void buffer_add_string(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_field(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text) + 1);
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !make_room(buffer, length))
        return;
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->length += length;
}

void buffer_consume(struct buffer *buffer, size_t length)
{
    if (!buffer->data)
        return;
    if (length > buffer->length)
        length = buffer->length;
    buffer->length -= length;
    memmove(buffer->data, buffer->data + length, buffer->length + 1);
}

const char *buffer_string(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

const char *buffer_text(const struct buffer *buffer)
{
    const char *text = buffer_string(buffer);

    return strlen(text) == buffer->length ? arena_string(text) : NULL;
}

char *buffer_keep(const struct buffer *buffer)
{
    return arena_slice(buffer_string(buffer), buffer->length);
}

int buffer_read(struct buffer *buffer, int fd)
{
    char chunk[2048];

    for (;;) {
        /* Once the buffer is large, straight into it. */
        size_t spare = buffer->data ? buffer->capacity - buffer->length - 1 : 0;
        size_t allowed = buffer->limit - buffer->length, room = spare < allowed ? spare : allowed;
        bool is_direct = room > sizeof chunk && !buffer->full;
        ssize_t got = TEMP_FAILURE_RETRY(is_direct ? read(fd, buffer->data + buffer->length, room)
                                                   : read(fd, chunk, sizeof chunk));
        if (got <= 0)
            return (int)got;
        if (is_direct) {
            buffer->data[buffer->length += got] = '\0';
            continue;
        }
        bool fits = !buffer->full && (size_t)got <= buffer->limit - buffer->length;
        buffer_add(buffer, chunk, got);
        if (buffer->full) {
            errno = fits ? ENOMEM : EFBIG;
            return -1;
        }
    }
}

int buffer_read_file(struct buffer *buffer, int fd, size_t size)
{
    /* Files in /proc claim to be empty. */
    if (!size || buffer->full || size >= buffer->limit - buffer->length)
        return buffer_read(buffer, fd);
    /* One byte more shows whether the file has grown. */
    if (!make_room(buffer, size + 1)) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer->data + buffer->length, size + 1));
    buffer->length += got < 0 ? 0 : got;
    buffer->data[buffer->length] = '\0';
    if (got < 0)
        return -1;
    return (size_t)got == size ? 0 : buffer_read(buffer, fd);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){.limit = buffer->limit};
}
