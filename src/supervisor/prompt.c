#include "supervisor/prompt.h"

#include "util/path.h"
#include "util/words.h"

char *const *prompt_mark(char *const *argv, const char *box, string_list *variables)
{
    const char *shell = path_name(argv[0]);

    if (!word_is_among(shell, "bash sh dash ash ksh mksh zsh fish"))
        return argv;
    for (char *const *word = argv + 1; *word; word++)
        if (!word_is_among(*word, "-i -l -il -li --login --norc --noprofile"))
            return argv;
    /* A box's name has no character that a shell would expand. */
    const char *mark = box ? arena_format("(sbx:%s) ", box) : "(sbx) ";
    if (strcmp(shell, "fish") == 0) {
        string_list words = {0};
        strings_add(&words, (const char *const *)argv);
        strings_push(&words, "-C",
                     arena_format("functions -c fish_prompt sbx_prompt; function fish_prompt; "
                                  "printf %%s '%s' (sbx_prompt | string collect); end",
                                  mark));
        list_push(&words, NULL);
        return (char *const *)words.items;
    }
    /* The system's bashrc sets PS1 anew. sh may be bash too. */
    list_push(variables,
              arena_format("PROMPT_COMMAND=[[ $PS1 = *'%s'* ]] || PS1='%s'$PS1", mark, mark));
    if (strcmp(shell, "bash") != 0)
        list_push(variables,
                  arena_format("PS1=%s%s ", mark, strcmp(shell, "zsh") == 0 ? "%~%#" : "$PWD$"));
    return argv;
}
