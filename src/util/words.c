#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>

string_list words_of(const char *list, const char *separators)
{
    string_list words = {0};

    each_word (word, list, separators)
        list_push(&words, word);
    return words;
}

bool word_is_among(const char *word, const char *list)
{
    const size_t length = strlen(word);

    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return !strchr(word, ' ');
    return false;
}

bool word_matches(const char *word, const char *patterns, int flags)
{
    ARENA_SCOPE;

    each_word (pattern, patterns, " ")
        if (fnmatch(pattern, word, flags) == 0)
            return true;
    return false;
}

void strings_add(string_list *strings, const char *const *more)
{
    while (*more)
        list_push(strings, *more++);
}

const char *with_backslashes(const char *text, const char *special)
{
    char *escaped = arena_alloc(2 * strlen(text) + 1), *end = escaped;

    for (; *text; *end++ = *text++)
        if (strchr(special, *text))
            *end++ = '\\';
    return escaped;
}

const char *with_quotes(const char *word, const char *plain, const char *apostrophe)
{
    const char *at = word;

    while (isalnum((unsigned char)*at) || is_in(*at, plain))
        at++;
    if (*word && !*at)
        return word;
    char *quoted = arena_alloc(strlen(word) * strlen(apostrophe) + 3), *end = quoted;
    for (*end++ = '\''; *word; word++)
        end = *word == '\'' ? stpcpy(end, apostrophe) : mempcpy(end, word, 1);
    *end = '\'';
    return quoted;
}

bool is_all_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}
