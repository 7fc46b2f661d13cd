#include "git/obeyed.h"

#include "git/user.h"
#include "util/path.h"

#include <fnmatch.h>
#include <string.h>

#define BLANKS " \t"
#define SEPARATORS ";&|()\n"

enum {
    MOST_COMMAND_BYTES = 4096,
};

enum expected {
    EXPECT_PROGRAM,
    EXPECT_SCRIPT,
    EXPECT_ARGUMENT,
};

/* Takes one word off the front, without its quotes. */
static const char *take_word(const char **text)
{
    char *word = arena_alloc(strlen(*text) + 1), *end = word, quote = 0;
    const char *at = *text;

    for (; *at && (quote || !strchr(BLANKS SEPARATORS, *at)); at++) {
        if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else if (*at == '\\' && quote != '\'' && at[1])
            *end++ = *++at;
        else
            *end++ = *at;
    }
    *text = at;
    return word;
}

static bool matches_any(const char *word, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, word, 0) == 0)
            return true;
    return false;
}

static void add_path(string_list *programs, const char *word, const char *from)
{
    if (fnmatch("$HOME/*", word, 0) == 0 || fnmatch("${HOME}/*", word, 0) == 0)
        word = arena_format("~%s", strchr(word, '/'));
    if (!word[0] || strpbrk(word, "$`*?<>") || strstr(word, "%f"))
        return;
    const char *path = git_expand_path(word, from ?: ".");
    if (path[0] == '/')
        list_push(programs, path);
}

string_list git_command_programs(const char *command, const char *from)
{
    static const char *const leading[] = {"[A-Za-z_]*=*", "exec", "env", "if", "then",
                                          "else",         "!",    "{",   NULL};
    static const char *const interpreters[] = {"sh",           "bash", "dash", "zsh",  "python",
                                               "python[0-9]*", "node", "perl", "ruby", NULL};
    enum expected expected = EXPECT_PROGRAM;
    string_list programs = {0};

    if (strlen(command) > MOST_COMMAND_BYTES)
        return programs;
    while (*(command += strspn(command, BLANKS))) {
        if (strchr(SEPARATORS, *command)) {
            /* What follows $(...) is the rest of a word. */
            expected = *command++ == ')' ? EXPECT_ARGUMENT : EXPECT_PROGRAM;
            continue;
        }
        const char *word = take_word(&command);
        if (expected == EXPECT_PROGRAM && matches_any(word, leading))
            continue;
        if (expected == EXPECT_PROGRAM ? strchr(word, '/') != NULL
                                       : expected == EXPECT_SCRIPT && word[0] != '-')
            add_path(&programs, word, from);
        bool is_interpreter =
            expected == EXPECT_PROGRAM && matches_any(path_name(word), interpreters);
        expected = is_interpreter ? EXPECT_SCRIPT : EXPECT_ARGUMENT;
    }
    return programs;
}
