/*
 * A byte buffer that grows up to a limit. A write that would pass the limit, or finds no memory,
 * adds nothing and sets `full`, so a writer checks once, at the end. A NUL always follows the data.
 */
#pragma once

#include "util/error.h"

#include <string.h>

struct buffer {
    char *data; /* NULL until the first write */
    size_t length, capacity, limit;
    bool full;
};

/* Declares a buffer that is freed at the end of its scope. */
#define BUFFER(name, most) \
    __attribute__((cleanup(buffer_free))) struct buffer name = {.limit = (most)}

#define buffer_each_field(field, buffer)              \
    for (const char *(field) = buffer_string(buffer); \
         (field) < buffer_string(buffer) + (buffer)->length; (field) += strlen(field) + 1)

void buffer_add(struct buffer *buffer, const void *bytes, size_t length);
void buffer_add_string(struct buffer *buffer, const char *text);
/* With its NUL, so that buffer_each_field() finds it again. */
void buffer_add_field(struct buffer *buffer, const char *text);
PRINTF_LIKE(2) void buffer_format(struct buffer *buffer, const char *format, ...);
/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t length);
/* The content as a string, "" when empty. */
const char *buffer_string(const struct buffer *buffer);
/* A copy of that in the arena, or NULL if the content has a NUL. */
const char *buffer_text(const struct buffer *buffer);
/* A copy of that in the arena. */
char *buffer_keep(const struct buffer *buffer);
/* Appends all that is left to read. Returns -1 and errno, EFBIG past the limit. */
int buffer_read(struct buffer *buffer, int fd);
/* The same for a regular file of `size` bytes, which takes one call unless that size is wrong. */
int buffer_read_file(struct buffer *buffer, int fd, size_t size);
/* Empties it and keeps the limit. */
void buffer_free(struct buffer *buffer);
