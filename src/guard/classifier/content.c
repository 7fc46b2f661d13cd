/* What the classifier needs to know from the content of git's small files. */
#include "guard/classifier/state.h"

#include "git/files.h"
#include "util/confined.h"
#include "util/path.h"
#include "util/words.h"

#include <unistd.h>

enum {
    MOST_TODO_BYTES = 16 << 20,
};

/* A list may have `exec` lines, or `x` for short. No other command starts so. */
static bool accept_todo(const void *text, struct buffer *out)
{
    (void)out;
    for (const char *line = text; *line; line += strcspn(line, "\n")) {
        line += strspn(line, " \t\r\n");
        if (line[0] == 'x' || after_prefix(line, "ex"))
            return false;
    }
    return true;
}

bool content_lists_commands(int fd)
{
    ARENA_SCOPE;
    const char *text = git_file_text(fd, MOST_TODO_BYTES);
    BUFFER(answer, 0);

    if (!text || !text[0])
        return !text;
    return confined_run(&(struct confined){.work = accept_todo, .input = text}, &answer) < 0;
}

const char *content_plain_path(const char *folder, const char *text)
{
    const char *rest = text;

    while (after_prefix(rest, "../") && rest[3])
        rest += 3;
    if (strcmp(rest, "..") == 0 || strcmp(rest, "../") == 0)
        rest = "";
    if (!text[0] || strstr(arena_format("/%s/", rest), "/../"))
        return NULL;
    return path_clean(path_join(folder, text));
}

const char *content_pointer(int fd, const char *folder, const char *prefix)
{
    const char *text = lseek(fd, 0, SEEK_SET) == 0 ? git_pointer_read(fd, prefix) : NULL;

    return text ? content_plain_path(folder, text) : NULL;
}
