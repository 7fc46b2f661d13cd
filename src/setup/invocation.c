#include "setup/invocation.h"

#include "util/words.h"

#define LONG_OPTIONS "--login --noprofile --norc --posix"

/* Returns how many words after it are its values, or -1. */
static int read_letters(const char *word, struct invocation *invocation)
{
    int values = 0;

    if (!word[1] || word[1 + strspn(word + 1, "abcefhiklmnoprstuvxBCEHOPT")])
        return -1;
    for (const char *letter = word + 1; *letter; letter++) {
        invocation->has_string |= *letter == 'c';
        invocation->reads_input |= *letter == 's';
        values += *letter == 'o' || *letter == 'O';
    }
    return values;
}

int invocation_parse(char *const *words, struct invocation *invocation, struct error *error)
{
    *invocation = (struct invocation){0};
    while (*words && (**words == '-' || **words == '+')) {
        const char *word = *words++;
        if (strcmp(word, "--") == 0 || strcmp(word, "-") == 0)
            break;
        int values = word_is_among(word, LONG_OPTIONS) ? 0 : read_letters(word, invocation);
        if (values < 0)
            return fail(error,
                        "%.60s is no option of a shell (sbx-sh takes its policy from SBX_PROFILE, "
                        "SBX_BOX and SBX_WORKSPACE)",
                        word);
        list_push(&invocation->options, word);
        for (; values; values--) {
            if (!*words)
                return fail(error, "%.60s needs the name of a shell option", word);
            list_push(&invocation->options, *words++);
        }
    }
    strings_add(&invocation->operands, (const char *const *)words);
    if (invocation->has_string && !invocation->operands.count)
        return fail(error, "-c needs a value: -c STRING");
    return 0;
}

void invocation_to_argv(const struct invocation *invocation, string_list *argv)
{
    list_append(argv, &invocation->options);
    if (invocation->operands.count && strspn(invocation->operands.items[0], "-+"))
        list_push(argv, "--");
    list_append(argv, &invocation->operands);
}

const char *invocation_quote(const char *text)
{
    /* Not '\'', which Codex does not count as a plain word when it matches its rules. */
    return with_quotes(text, "_./-", "'\"'\"'");
}
