/* The daemon's part of `sbx box ps`. It passes the executor's list on without reading it. */
#include "supervisor/box/daemon_state.h"

#include "supervisor/box/protocol.h"

int daemon_list_processes(struct caller *asker, struct unpack payload, struct error *error)
{
    struct sandbox *sandbox = &box_daemon.services.sandbox;
    const char *name = box_daemon.box->name;
    listed_step_list steps = {0};
    struct unpack page;
    int32_t first;
    BUFFER(out, PACK_LIMIT);

    unpack_value(&payload, first);
    if (box_daemon.freezes && sandbox->backend->has_own_kernel)
        return fail(error,
                    "box %s is paused, and with it the kernel that knows its processes (run `sbx "
                    "box resume %s`)",
                    name, name);
    BUFFER(own, EXECUTOR_MOST_REPORT);
    if (daemon_steps_are_apart()) {
        apart_describe(first, &own);
        page = (struct unpack){own.data, own.length, false};
    } else if (client_list_processes(sandbox->executor, first, &page, error) < 0) {
        daemon_stop(SIGKILL);
        return fail_within(error, "box %s has ended: ", name);
    }
    each_caller (caller) {
        struct listed_step step = {caller->session, caller->role == CALLER_BACKGROUND, ""};
        memcpy(step.id, caller->step, sizeof step.id);
        if (caller->session)
            list_push(&steps, step);
    }
    pack_list(&out, &steps);
    buffer_add(&out, page.at, page.left);
    if (connection_send_pack(&asker->connection, NOTE_PROCESSES, &out, NULL) < 0)
        return fail_errno(error, "box %s cannot answer", name);
    return 0;
}
