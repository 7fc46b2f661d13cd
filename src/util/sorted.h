/* Sorts lists, and searches sorted ones. */
#pragma once

#include "util/arena.h"

typedef int comparator(const void *a, const void *b);

#define list_sort(list, compare) \
    array_sort((list)->items, (list)->count, sizeof *(list)->items, compare)
/* An item equal to `*key`, or NULL. */
#define list_search(list, key, compare) \
    array_search(key, (list)->items, (list)->count, sizeof *(list)->items, compare)
/* The position of the first item that does not sort before `*key`. */
#define list_position(list, key, compare) \
    array_position(key, (list)->items, (list)->count, sizeof *(list)->items, compare)

void array_sort(void *items, size_t count, size_t size, comparator *compare);
void *array_search(const void *key, const void *items, size_t count, size_t size,
                   comparator *compare);
size_t array_position(const void *key, const void *items, size_t count, size_t size,
                      comparator *compare);

/* By strcmp(). The second also drops repeats. */
void strings_sort(string_list *strings);
void strings_sort_unique(string_list *strings);
bool sorted_strings_have(const string_list *sorted, const char *string);
/* For a list in any order. */
bool strings_have(const string_list *strings, const char *string);
