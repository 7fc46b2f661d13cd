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
    const size_t length = strlen(word);

    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return !strchr(word, ' ');
    return false;
}
