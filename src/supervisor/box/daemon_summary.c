/* $SBX_POLICY in a box: a file for each step, since limits are a step's own. */
#include "supervisor/box/daemon_state.h"

#include "supervisor/summary.h"
#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int put(const struct caller *caller, const struct buffer *text)
{
    static const char draft[] = ".policy";
    int folder = box_daemon.own_folder;

    unlinkat(folder, draft, 0);
    OWNED_FD file = open_no_links(folder, draft, O_WRONLY | O_CREAT | O_EXCL, 0444);
    return file < 0 || text->full || fchmod(file, 0444) < 0 ||
                   fd_write_all(file, text->data, text->length) < 0
               ? -1
               : renameat(folder, draft, folder, caller->summary);
}

static void write_for(struct caller *caller)
{
    const struct venue *venue = &box_daemon.sandbox->venue;
    struct policy network = *egress_policy(venue->egress);
    const struct summary summary = {venue->job->command.spec, &network,
                                    caller->limits,           box_daemon.box->workspace,
                                    box_daemon.box->name,     caller->asks};
    BUFFER(text, SUMMARY_MAX);
    void *mark = arena_mark();

    network.secrets = venue->job->policy->secrets;
    caller->limits[LIMIT_TMP] = venue->job->policy->limits[LIMIT_TMP];
    caller->limits[LIMIT_LIFETIME].value = box_daemon.lifetime_ms;
    summary_write(&summary, &text);
    arena_rewind(mark);
    /* A step may have filled /dev/shm, and the next must be able to empty it. None beats stale. */
    if (put(caller, &text) < 0) {
        say("cannot write $SBX_POLICY in box %s: %s", box_daemon.box->name, strerror(errno));
        unlinkat(box_daemon.own_folder, caller->summary, 0);
    }
}

const char *daemon_summary_add(struct caller *caller)
{
    static uint64_t steps;

    snprintf(caller->summary, sizeof caller->summary, "policy-%ju.json", (uintmax_t)++steps);
    write_for(caller);
    return caller->summary;
}

void daemon_summary_renew(void)
{
    for (struct caller *caller = LIST_FIRST(&box_daemon.callers); caller;
         caller = LIST_NEXT(caller, link))
        if (*caller->summary)
            write_for(caller);
}

void daemon_summary_remove(struct caller *caller)
{
    if (*caller->summary)
        unlinkat(box_daemon.own_folder, caller->summary, 0);
}
