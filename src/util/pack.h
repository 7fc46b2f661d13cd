/* Data of any length on its way between two processes of one sbx, in a file in memory. */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

enum {
    PACK_LIMIT = 64 << 20,
};

#define pack_value(out, value) buffer_add(out, &(value), sizeof(value))
/* It may be NULL. */
void pack_string(struct buffer *out, const char *text);
/* Up to a NULL, as argv is. */
void pack_words(struct buffer *out, char *const *words);
/* Of items that hold no pointer. */
#define pack_list(out, list) pack_bytes(out, (list)->items, (list)->count * sizeof *(list)->items)
void pack_bytes(struct buffer *out, const void *bytes, size_t length);
/* Returns a descriptor, or -1 and errno. */
int pack_seal(const struct buffer *out);

/* Reading past the end gives zeros and sets `is_short`, so a reader checks once, at the end. */
struct unpack {
    const char *at;
    size_t left;
    bool is_short;
};

/* Reads a sealed pack into `storage`. Returns -1 and errno. */
int unpack_open(int fd, struct buffer *storage, struct unpack *in);
#define unpack_value(in, value) unpack_into(in, &(value), sizeof(value))
void unpack_into(struct unpack *in, void *value, size_t size);
/* These point into the pack, with no alignment. */
const char *unpack_string(struct unpack *in);
const void *unpack_bytes(struct unpack *in, size_t *length);
/* These copy to the arena. */
char **unpack_words(struct unpack *in);
#define unpack_list(in, list)                                                    \
    do {                                                                         \
        (list)->items = unpack_array(in, sizeof *(list)->items, &(list)->count); \
        (list)->capacity = (list)->count;                                        \
    } while (0)
void *unpack_array(struct unpack *in, size_t item_size, size_t *count);
