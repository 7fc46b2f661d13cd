#include "audit/rotation.h"

#include "audit/chain.h"
#include "audit/lines.h"
#include "util/arena.h"
#include "util/fd.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int by_text(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* A step's start comes before its denials, so this takes two passes. */
static void collect(struct log_lines *lines, struct buffer *kept)
{
    void *steps = NULL;

    while (log_lines_next(lines) > 0) {
        char *step = log_line_is_denial(lines) ? strdup(lines->step) : NULL;
        char **found = step ? tsearch(step, &steps, by_text) : NULL;
        if (!found || *found != step)
            free(step);
    }
    log_lines_rewind(lines);
    while (log_lines_next(lines) > 0)
        if (log_line_is_denial(lines) ||
            (strcmp(lines->event, "start") == 0 && tfind(lines->step, &steps, by_text)))
            buffer_add(kept, lines->text, lines->length + 1);
    tdestroy(steps, free);
}

int rotation_keep_denials(int oldest, const char *path)
{
    const char *name = arena_format("%s" CHAIN_KEPT_SUFFIX, path);
    BUFFER(kept, (size_t)4 * CHAIN_ROTATE_BYTES);
    LOG_LINES(lines, oldest);
    struct stat status;

    collect(&lines, &kept);
    if (!kept.length)
        return 0;
    if (lstat(name, &status) == 0 && status.st_size >= CHAIN_ROTATE_BYTES &&
        rename(name, arena_format("%s.1", name)) < 0)
        return -1;
    OWNED_FD fd = open_no_links(AT_FDCWD, name, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status.st_mode) && status.st_nlink == 1
               ? fd_write_all(fd, kept.data, kept.length)
               : -1;
}

int rotation_room(const char *path)
{
    struct stat status;

    for (int age = 1; age <= CHAIN_OLDER_FILES; age++)
        if (lstat(arena_format("%s.%d", path, age), &status) < 0)
            return age;
    return 0;
}

int rotation_shift(const char *path, int last)
{
    for (int age = last; age > 0; age--)
        if (rename(age > 1 ? arena_format("%s.%d", path, age - 1) : path,
                   arena_format("%s.%d", path, age)) < 0)
            return -1;
    return 0;
}
