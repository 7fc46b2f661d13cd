/* A list of strings as a set: sorted once by strcmp(), for binary search. */
#pragma once

#include "util/arena.h"

#include <stdbool.h>

void strings_sort(string_list *strings);
bool sorted_strings_have(const string_list *sorted, const char *string);
/* For a list in any order. */
bool strings_have(const string_list *strings, const char *string);
