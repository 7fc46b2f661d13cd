/* An empty list has no array, and neither qsort() nor bsearch() may be given NULL. */
#include "util/sorted.h"

#include <stdlib.h>
#include <string.h>

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void strings_sort(string_list *strings)
{
    if (strings->count)
        qsort(strings->items, strings->count, sizeof *strings->items, by_text);
}

bool sorted_strings_have(const string_list *sorted, const char *string)
{
    return sorted->count && bsearch(&string, sorted->items, sorted->count, sizeof string, by_text);
}

bool strings_have(const string_list *strings, const char *string)
{
    list_each (each, strings)
        if (strcmp(*each, string) == 0)
            return true;
    return false;
}
