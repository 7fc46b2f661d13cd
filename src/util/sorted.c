/* An empty list has no array, and neither qsort() nor bsearch() may be given NULL. */
#include "util/sorted.h"

#include <stdlib.h>
#include <string.h>

void array_sort(void *items, size_t count, size_t size, comparator *compare)
{
    if (count)
        qsort(items, count, size, compare);
}

void *array_search(const void *key, const void *items, size_t count, size_t size,
                   comparator *compare)
{
    return count ? bsearch(key, items, count, size, compare) : NULL;
}

size_t array_position(const void *key, const void *items, size_t count, size_t size,
                      comparator *compare)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare(key, (const char *)items + middle * size) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void strings_sort(string_list *strings)
{
    list_sort(strings, by_text);
}

void strings_sort_unique(string_list *strings)
{
    strings_sort(strings);
    list_keep(each, strings, each == strings->items || by_text(each - 1, each) != 0);
}

bool sorted_strings_have(const string_list *sorted, const char *string)
{
    return list_search(sorted, &string, by_text);
}

bool strings_have(const string_list *strings, const char *string)
{
    list_each (each, strings)
        if (strcmp(*each, string) == 0)
            return true;
    return false;
}
