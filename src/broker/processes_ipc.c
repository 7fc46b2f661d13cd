/*
 * System V IPC with no IPC namespace. The broker makes the objects, and a call that names one of
 * them by its id goes on. The kernel gives an id out again only after millions of others.
 */
#include "backend/landlock/ipc_objects.h"
#include "backend/namespace/identity.h"
#include "broker/processes.h"

#include <errno.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>

static enum ipc_kind kind_of(int number)
{
    if (number == SYS_shmget || number == SYS_shmat || number == SYS_shmctl)
        return IPC_MEMORY;
    if (number == SYS_semget || number == SYS_semop || number == SYS_semtimedop ||
        number == SYS_semctl)
        return IPC_SEMAPHORES;
    return IPC_QUEUE;
}

void ipc_serve_get(const struct call *call)
{
    const enum ipc_kind kind = kind_of(call->number);
    const int flags = (int)call->arguments[kind == IPC_QUEUE ? 1 : 2];
    const struct spec *spec = call->listener->spec;
    AS_OWNER(spec);

    /* As for a user who has no right to huge pages. Programs then do without. */
    if (kind == IPC_MEMORY && flags & SHM_HUGETLB) {
        call_finish(call, EPERM);
        return;
    }
    const int id = ipc_objects_get(call->listener->handles[HANDLE_PRIVATE_TMPFS], spec->uid, kind,
                                   (key_t)call->arguments[0], call->arguments[1], flags);
    if (id < 0)
        call_finish(call, errno);
    else
        call_succeed(call, id);
}

void ipc_serve_use(const struct call *call)
{
    if (ipc_objects_have(call->listener->handles[HANDLE_PRIVATE_TMPFS], kind_of(call->number),
                         (int)call->arguments[0]))
        call_leave_to_kernel(call);
    else
        call_finish(call, EINVAL);
}

/* Others take an index into the host's table in place of an id, or would share the object. */
static bool stays_with_object(enum ipc_kind kind, int command)
{
    if (command == IPC_STAT || command == IPC_RMID)
        return true;
    if (kind == IPC_MEMORY)
        return command == SHM_LOCK || command == SHM_UNLOCK;
    return kind == IPC_SEMAPHORES && command >= GETPID && command <= SETALL;
}

void ipc_serve_control(const struct call *call)
{
    const enum ipc_kind kind = kind_of(call->number);
    const int command = (int)call->arguments[kind == IPC_SEMAPHORES ? 2 : 1];

    if (command == IPC_INFO)
        call_leave_to_kernel(call);
    else if (stays_with_object(kind, command))
        ipc_serve_use(call);
    else
        call_finish(call, command == IPC_SET ? EPERM : EINVAL);
}
