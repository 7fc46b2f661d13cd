/*
 * Memory that is freed all at once, for paths, lists and other small values. What is taken outside
 * any ARENA_SCOPE lasts as long as the process: the policy, the spec and their strings. A process
 * that lives long opens a scope for each request or event, so that it does not grow.
 *
 * These calls do not fail. When memory runs out, the process says so and exits with 125, which also
 * ends its step.
 */
#pragma once

#include "util/error.h"

#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OWNER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

__attribute__((returns_nonnull)) void *arena_alloc(size_t size); /* zeroed */
__attribute__((returns_nonnull)) char *arena_string(const char *text);
__attribute__((returns_nonnull)) char *arena_slice(const char *text, size_t length);
__attribute__((returns_nonnull)) PRINTF_LIKE(1) char *arena_format(const char *format, ...);
/* Gets the pages for the next `size` bytes in one call, which is cheaper than a fault for each. */
void arena_reserve(size_t size);
/* All that is allocated from here to the end of the block is freed there. Scopes may nest. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration. */
#define ARENA_SCOPE \
    __attribute__((cleanup(arena_end_scope), unused)) void *arena_scope = arena_begin_scope()
/* NOLINTEND(bugprone-macro-parentheses) */
void *arena_begin_scope(void); /* only for that macro */
void arena_end_scope(void **mark);
/* Frees everything. For tests and fuzzers. */
void arena_release(void);

/* A growing array in the arena. A zeroed one is empty. A push may move the items. */
#define LIST(type)              \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

#define list_push(list, ...)                                                            \
    do {                                                                                \
        __typeof__(*(list)->items) pushed = __VA_ARGS__;                                \
        (list)->items =                                                                 \
            arena_grow((list)->items, (list)->count, &(list)->capacity, sizeof pushed); \
        (list)->items[(list)->count++] = pushed;                                        \
    } while (0)

/* NOLINTBEGIN(bugprone-macro-parentheses): item is a name being declared. */
#define list_each(item, list)                              \
    for (__typeof__(*(list)->items) *item = (list)->items; \
         (list)->count && item < (list)->items + (list)->count; item++)

#define list_append(list, more)         \
    do {                                \
        list_each (appended, more)      \
            list_push(list, *appended); \
    } while (0)

#define array_each(item, array, count) \
    for (__typeof__(*(array)) *item = (array); item < (array) + (count); item++)

/* Drops the items for which `condition` is false. */
#define list_keep(item, list, condition)             \
    do {                                             \
        size_t kept_count = 0;                       \
        list_each (item, list)                       \
            if (condition)                           \
                (list)->items[kept_count++] = *item; \
        (list)->count = kept_count;                  \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef LIST(const char *) string_list;

__attribute__((returns_nonnull)) void *arena_grow(void *items, size_t count, size_t *capacity,
                                                  size_t item_size);
