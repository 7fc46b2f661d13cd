#include "util/title.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

void title_wipe_variables(bool (*keeps)(const char *entry))
{
    char **kept = environ;

    for (char **entry = environ; entry && *entry; entry++) {
        if (keeps && keeps(*entry))
            *kept++ = *entry;
        else
            explicit_bzero(*entry, strlen(*entry));
    }
    if (kept)
        *kept = NULL;
    /* A variable that has been set again or unset still has its first value here. */
    for (char *entry = middle; entry < end; entry++) {
        const size_t length = strnlen(entry, end - entry);
        if (length && !(keeps && keeps(entry)))
            explicit_bzero(entry, length);
        entry += length;
    }
}
