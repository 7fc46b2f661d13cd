#include "supervisor/installers.h"

#include <string.h>

#define WORD_ENDS " \t\r\n;&|()<>`\"'"

/* Lists of words, each between spaces. */
static const char always[] = " git npx pnpx bunx yarn ";
static const char managers[] = " npm pnpm bun deno pip pip3 uv poetry pdm pipenv composer bundle "
                               "mise pre-commit prek lefthook hk husky ";
static const char verbs[] = " install i ci add sync update up upgrade rebuild require "
                            "init create create-project dlx exec use prepare ";

static bool is_listed(const char *list, const char *word, size_t length)
{
    for (const char *at = list; length && (at = memmem(at, strlen(at), word, length)); at++)
        if (at > list && at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

bool runs_git_or_installer(char *const *argv)
{
    bool has_manager = false;

    for (; *argv; argv++) {
        for (const char *word = *argv; *(word += strspn(word, WORD_ENDS));) {
            const char *end = word + strcspn(word, WORD_ENDS);
            const char *slash = memrchr(word, '/', end - word), *name = slash ? slash + 1 : word;
            if (is_listed(always, name, end - name))
                return true;
            if (has_manager && is_listed(verbs, word, end - word))
                return true;
            has_manager |= is_listed(managers, name, end - name);
            word = end;
        }
    }
    return false;
}
