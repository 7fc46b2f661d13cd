#include "util/arena.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
#define BLOCK_SIZE 0 /* a block for each object, so that the sanitizer sees its bounds */
#else
#define BLOCK_SIZE 16384
#endif

struct block {
    struct block *next;
    size_t room, left;
    max_align_t data[];
};

static struct block *blocks;

static void add_block(size_t room)
{
    struct block *block = malloc(sizeof *block + room);

    if (!block) {
        fputs("sbx: out of memory\n", stderr);
        _exit(EXIT_ERROR);
    }
    *block = (struct block){blocks, room, room};
    blocks = block;
}

void arena_reserve(size_t size)
{
    if (!BLOCK_SIZE)
        return;
    add_block(size);
    size_t into_page = (uintptr_t)blocks % (size_t)getpagesize();
    /* If the kernel declines, the pages come one at a time. */
    madvise((char *)blocks - into_page, into_page + size, MADV_POPULATE_WRITE);
}

void *arena_alloc(size_t size)
{
    const size_t unit = BLOCK_SIZE ? _Alignof(max_align_t) : 1;

    size = (size + unit - 1) / unit * unit;
    if (!blocks || blocks->left < size)
        add_block(size > BLOCK_SIZE / 4 ? size : BLOCK_SIZE);
    blocks->left -= size;
    return memset((char *)blocks->data + blocks->left, 0, size);
}

char *arena_slice(const char *text, size_t length)
{
    return memcpy(arena_alloc(length + 1), text, length);
}

char *arena_string(const char *text)
{
    return arena_slice(text, strlen(text));
}

char *arena_format(const char *format, ...)
{
    char small[256];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);
    if (length < (int)sizeof small)
        return arena_slice(small, length < 0 ? 0 : length);

    char *text = arena_alloc((size_t)length + 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (items && count < *capacity)
        return items;
    *capacity = count ? 2 * count : 16;
    void *larger = arena_alloc(*capacity * item_size);
    return items ? memcpy(larger, items, count * item_size) : larger;
}

void *arena_begin_scope(void)
{
    return blocks ? (char *)blocks->data + blocks->left : NULL;
}

static void free_since(void *mark)
{
    while (blocks) {
        size_t left = (uintptr_t)mark - (uintptr_t)blocks->data;
        if (left <= blocks->room) {
            blocks->left = left;
            return;
        }
        struct block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

void arena_release(void)
{
    free_since(NULL);
}

void arena_end_scope(void **mark)
{
    const int kept = errno;

    free_since(*mark);
    errno = kept;
}
