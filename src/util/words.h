/* Strings, and lists that are written as one, such as PATH or "bin lib". No word is empty. */
#pragma once

#include "util/arena.h"

#include <string.h>

/* `list` may be NULL, for both of these. The words are in the arena. */
#define each_word(word, list, separator)                             \
    for (char *rest_of_##word = arena_string((list) ?: ""), *(word); \
         ((word) = strsep(&rest_of_##word, separator));)             \
        if (*(word))
string_list words_of(const char *list, const char *separators);

/* Of a list with single spaces. */
bool word_is_among(const char *word, const char *list);
/* Whether one of such a list of patterns matches, by fnmatch(3) with these flags. */
bool word_matches(const char *word, const char *patterns, int flags);

/* Appends strings, up to a NULL. */
void strings_add(string_list *strings, const char *const *more);
#define strings_push(strings, ...) strings_add(strings, (const char *[]){__VA_ARGS__, NULL})

/* With a backslash before each of the `special` bytes. */
const char *with_backslashes(const char *text, const char *special);
/* One word for a shell. Letters, digits and `plain` need no quotes. `apostrophe` spells one. */
const char *with_quotes(const char *word, const char *plain, const char *apostrophe);
bool is_all_ascii(const char *text);

/* Unlike strchr(), false for the NUL that ends a text. */
static inline bool is_in(char c, const char *set)
{
    return c && strchr(set, c);
}

/* Either may be NULL. */
static inline bool strings_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The rest of a text that starts with `prefix`, or NULL. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static inline const char *after_blanks(const char *at)
{
    return at + strspn(at, " \t");
}
