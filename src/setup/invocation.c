#include "setup/invocation.h"

#include <string.h>

static bool is_long_option(const char *word)
{
    static const char *const known[] = {"--login", "--noprofile", "--norc", "--posix"};

    for (size_t i = 0; i < COUNT(known); i++)
        if (strcmp(word, known[i]) == 0)
            return true;
    return false;
}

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
        int values = is_long_option(word) ? 0 : read_letters(word, invocation);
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
    while (*words)
        list_push(&invocation->operands, *words++);
    if (invocation->has_string && !invocation->operands.count)
        return fail(error, "-c needs a value: -c STRING");
    return 0;
}

void invocation_to_argv(const struct invocation *invocation, string_list *argv)
{
    list_each (option, &invocation->options)
        list_push(argv, *option);
    if (invocation->operands.count && strspn(invocation->operands.items[0], "-+"))
        list_push(argv, "--");
    list_each (operand, &invocation->operands)
        list_push(argv, *operand);
}

const char *invocation_quote(const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-";
    /* Not '\'', which Codex does not count as a plain word when it matches its rules. */
    static const char apostrophe[] = "'\"'\"'";

    if (*text && !text[strspn(text, plain)])
        return text;
    char *quoted = arena_alloc(strlen(text) * strlen(apostrophe) + 3), *end = quoted;
    for (*end++ = '\''; *text; text++)
        end = *text == '\'' ? stpcpy(end, apostrophe) : mempcpy(end, text, 1);
    *end = '\'';
    return quoted;
}
