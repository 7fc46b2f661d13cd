/* The words of sbx-sh's command line, which also serve as variables and as MAKEFLAGS. */
#include "setup/callers.h"
#include "setup/invocation.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *rest = arena_slice((const char *)data, size);
    LIST(char *) words = {0};
    string_list spelled = {0};
    struct invocation first, second;
    struct policy policy = {0};
    struct error error;

    for (char *word; (word = strsep(&rest, "\n"));) {
        const char *clean = caller_clean_make_flags(word, NULL);
        if (strlen(clean) > strlen(word) || !*invocation_quote(word))
            abort();
        list_push(&words, word);
    }
    list_push(&words, NULL);
    caller_pass_variables(words.items, &policy);
    /* What the real shell is given must mean what sbx-sh took it to mean. */
    if (invocation_parse(words.items, &first, &error) == 0) {
        invocation_to_argv(&first, &spelled);
        list_push(&spelled, NULL);
        if (invocation_parse((char *const *)spelled.items, &second, &error) < 0 ||
            first.has_string != second.has_string || first.operands.count != second.operands.count)
            abort();
    }
    arena_release();
    return 0;
}
