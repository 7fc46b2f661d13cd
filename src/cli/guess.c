/*
 * Any first word that is no verb is a program to run, so `sbx diff` runs diff(1). Once such a
 * command has failed, this says which verb may have been meant.
 */
#include "box/store.h"
#include "cli/verbs.h"
#include "util/say.h"
#include "util/words.h"

#include <unistd.h>

/* Also as the NAME of NAME:PATH. */
static bool names_box(const char *word, const char *workspace)
{
    const box_list boxes = access(word, F_OK) < 0 ? box_all(workspace) : (box_list){0};

    list_each (box, &boxes)
        if (strcmp(box->name, arena_slice(word, strcspn(word, ":"))) == 0)
            return true;
    return false;
}

/*
 * No exit code marks a usage error: diff ends with 2 for a missing file too. So the arguments must
 * suit the sub-verb, and either name a box or be too few for the program.
 */
static bool suits(const struct verb *sub, char **words, const char *workspace)
{
    struct options options;
    int argc = 0, count = 0;
    bool has_box = false;

    while (words[argc])
        argc++;
    if (options_parse(argc, words, sub->options | OPTIONS_ANYWHERE, &options, &(struct error){0}) <
        0)
        return false;
    for (; options.words[count]; count++)
        has_box |= names_box(options.words[count], workspace);
    int operands = count;
    for (char **path = options.tail; path && *path; path++)
        operands++;
    const int needed = strcmp(sub->name, "diff") == 0 ? 2 : 1;
    return count <= sub->most && (has_box || operands < needed);
}

void verb_guess(char **words, const char *workspace, int code)
{
    const bool is_missing = code == EXIT_NOT_FOUND;
    const char *meant = NULL;

    if (!is_missing && code >= EXIT_DENIED)
        return;
    if (is_missing && verb_named(words[0]))
        say("did you mean `sbx %s`? (a verb comes before any option)", words[0]);
    for (const struct verb *const *verb = verbs; *verb; verb++) {
        for (const struct verb *sub = (*verb)->sub_verbs; sub && sub->name; sub++) {
            if (strcmp(sub->name, words[0]) != 0 || !(is_missing || suits(sub, words, workspace)))
                continue;
            meant = arena_format("%s%s`sbx %s %s`", meant ?: "", meant ? " or " : "", (*verb)->name,
                                 sub->name);
        }
    }
    if (meant)
        say("did you mean %s?%s", meant,
            is_missing ? "" : arena_format(" (`sbx %s` runs the program %s)", words[0], words[0]));
}
