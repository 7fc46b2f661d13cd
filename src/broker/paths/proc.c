/* What a step sees of the host's /proc: its own processes, and the files of no process. */
#include "broker/paths/paths.h"
#include "util/path.h"
#include "util/words.h"

#include <stdlib.h>
#include <string.h>

/* The process whose folder a path lies in, or 0. */
static pid_t process_of(const char *inside)
{
    const char *rest = path_under(inside, "/proc");

    return *rest >= '0' && *rest <= '9' ? (pid_t)strtol(rest, NULL, 10) ?: -1 : 0;
}

bool proc_is_shown(const struct lookup *lookup, const char *inside)
{
    const pid_t process = process_of(inside);

    return !process || process == lookup->thread ||
           listener_has_process(lookup->translator->listener, process);
}

const char *proc_own_link(const struct lookup *lookup, const char *inside)
{
    const bool means_thread = strcmp(inside, "/proc/thread-self") == 0;
    char status[THREAD_STATUS_SIZE];

    if (!means_thread && strcmp(inside, "/proc/self") != 0)
        return NULL;
    /* No process has the number 0. */
    if (thread_read_status(lookup->thread, status) < 0)
        return "0";
    const int process = (int)thread_status_field(status, "\nTgid:", 10);
    return means_thread ? arena_format("%d/task/%d", process, lookup->thread)
                        : arena_format("%d", process);
}

bool proc_is_magic_link(const char *inside)
{
    return process_of(inside);
}
