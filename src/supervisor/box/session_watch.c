#include "supervisor/box/session_watch.h"

#include "box/session.h"

#include <errno.h>

static int watch_agent(struct session_watch *self, const char *name)
{
    self->agent.fd = session_pidfd(name);
    if (self->agent.fd >= 0 && loop_watch(self->loop, &self->agent, EPOLLIN) == 0)
        return 0;
    loop_close_watch(self->loop, &self->agent);
    return -1;
}

static void agent_ended(struct watch *watch, uint32_t events)
{
    struct session_watch *self = OWNER_OF(watch, struct session_watch, agent);
    ARENA_SCOPE;

    (void)events;
    /* The command has just ended too. If it left processes, their loop gets this event again. */
    if (self->loop->done)
        return;
    loop_close_watch(self->loop, watch);
    const string_list others = sessions_alive(self->box);
    list_each (name, &others)
        if (watch_agent(self, *name) == 0)
            return;
    self->ended(self);
}

int session_watch_begin(struct session_watch *self, const char *name, struct error *error)
{
    self->agent.ready = agent_ended;
    if (session_record(self->box, name, error) < 0)
        return -1;
    if (watch_agent(self, name) == 0)
        return 0;
    return errno == ESRCH ? fail(error, SESSION_ENDED)
                          : fail_errno(error, "cannot watch the agent's process");
}
