#include "util/words.h"

string_list words_of(const char *list, const char *separators)
{
    string_list words = {0};

    each_word (word, list, separators)
        list_push(&words, word);
    return words;
}

bool word_is_among(const char *word, const char *list)
{
    return strstr(arena_format(" %s ", list), arena_format(" %s ", word));
}
