#include "util/title.h"

#include <stdio.h>
#include <string.h>

static char *start, *middle, *end;

/* The kernel lays out the arguments and then the environment in one run of strings. */
__attribute__((constructor)) static void measure(int argc, char **argv, char **envp)
{
    char *last = argc > 0 ? argv[argc - 1] : NULL;

    start = argv[0];
    middle = end = last ? last + strlen(last) + 1 : start;
    for (; *envp; envp++)
        if (*envp >= end)
            end = *envp + strlen(*envp) + 1;
}

static void overwrite(const char *stop, const char *title)
{
    if (!start)
        return;
    memset(start, 0, stop - start);
    snprintf(start, stop - start, "%s", title);
}

void title_wipe(const char *title)
{
    overwrite(end, title);
}

void title_set(const char *title)
{
    overwrite(middle, title);
}
