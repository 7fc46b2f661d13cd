/*
 * The records are links. "id-KIND-ID" holds the object's key on the host and its maker's pid, and
 * "key-KIND-KEY" holds the id for a key of the step's. A record can outlive its object, and the
 * machine's uptime too, so each use compares it with the object that has that id now.
 */
#include "backend/landlock/ipc_objects.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

#define RECORDS "ipc"

enum {
    MOST_OBJECTS = 1024, /* the host has room for 4096 segments, among all its users */
    OWNER_ONLY = 0600,
};

union status {
    struct ipc_perm common; /* how each of the others begins */
    struct shmid_ds memory;
    struct semid_ds semaphores;
    struct msqid_ds queue;
};

static int control(enum ipc_kind kind, int id, int command, union status *status)
{
    if (kind == IPC_MEMORY)
        return shmctl(id, command, &status->memory);
    return kind == IPC_QUEUE ? msgctl(id, command, &status->queue)
                             : semctl(id, 0, command, &status->semaphores);
}

static int get(enum ipc_kind kind, key_t key, size_t size, int flags)
{
    if (kind == IPC_MEMORY)
        return shmget(key, size, flags);
    return kind == IPC_QUEUE ? msgget(key, flags) : semget(key, (int)size, flags);
}

static const char *id_record(enum ipc_kind kind, int id)
{
    return arena_format(RECORDS "/id-%d-%d", kind, id);
}

/* A segment that is removed loses its key, and can be attached until its last user lets go. */
static bool find(int base, enum ipc_kind kind, int id, union status *status)
{
    const char *text = link_read(base, id_record(kind, id));
    char *rest;

    if (!text || control(kind, id, IPC_STAT, status) < 0)
        return false;
    if (status->common.__key == strtol(text, &rest, 10))
        return true;
    return kind == IPC_MEMORY && status->common.mode & SHM_DEST &&
           status->memory.shm_cpid == strtol(rest, NULL, 10);
}

bool ipc_objects_have(int base, enum ipc_kind kind, int id)
{
    ARENA_SCOPE;

    return find(base, kind, id, &(union status){0});
}

/* Drops the records of objects that are gone. Returns how many are left. */
static int sweep(int base, struct dir *records, bool removes)
{
    int count = 0;

    dir_each (entry, records) {
        ARENA_SCOPE;
        const char *numbers = after_prefix(entry->d_name, "id-");
        union status status;
        char *rest;
        if (!numbers)
            continue;
        const enum ipc_kind kind = (enum ipc_kind)strtol(numbers, &rest, 10);
        const int id = (int)-strtol(rest, NULL, 10);
        if (!find(base, kind, id, &status))
            unlinkat(records->fd, entry->d_name, 0);
        else if (!removes || control(kind, id, IPC_RMID, &status) < 0)
            count++;
    }
    return count;
}

static int replace_record(int base, const char *name, const char *text)
{
    unlinkat(base, name, 0);
    return symlinkat(text, base, name);
}

static int give(enum ipc_kind kind, int id, uid_t owner)
{
    union status status;

    if (owner == geteuid())
        return 0;
    if (control(kind, id, IPC_STAT, &status) < 0)
        return -1;
    status.common.uid = owner;
    return control(kind, id, IPC_SET, &status);
}

/* Other users get no right to it, whatever the step asks. `key_record` may be NULL. */
static int make(int base, uid_t owner, enum ipc_kind kind, size_t size, const char *key_record)
{
    key_t key = IPC_PRIVATE;
    int id = -1;

    while (id < 0) {
        if (getrandom(&key, sizeof key, 0) < 0)
            return -1;
        if (key != IPC_PRIVATE &&
            (id = get(kind, key, size, IPC_CREAT | IPC_EXCL | OWNER_ONLY)) < 0 && errno != EEXIST)
            return -1;
    }
    if (give(kind, id, owner) == 0 &&
        replace_record(base, id_record(kind, id), arena_format("%d %d", key, getpid())) == 0 &&
        (!key_record || replace_record(base, key_record, arena_format("%d", id)) == 0))
        return id;
    control(kind, id, IPC_RMID, &(union status){0});
    errno = ENOSPC;
    return -1;
}

int ipc_objects_get(int base, uid_t owner, enum ipc_kind kind, key_t key, size_t size, int flags)
{
    const char *name = key == IPC_PRIVATE ? NULL : arena_format(RECORDS "/key-%d-%d", kind, key);
    union status status;

    mkdirat(base, RECORDS, 0700);
    OWNED_DIR records = dir_open_no_links(base, RECORDS);
    /* Each step of a box has a broker of its own. */
    if (!records || flock(records->fd, LOCK_EX) < 0)
        return -1;
    const char *id = name ? link_read(base, name) : NULL;
    if (id && find(base, kind, (int)strtol(id, NULL, 10), &status) &&
        status.common.__key != IPC_PRIVATE) {
        errno = EEXIST;
        return flags & IPC_CREAT && flags & IPC_EXCL ? -1 : get(kind, status.common.__key, size, 0);
    }
    errno = ENOENT;
    if (name && !(flags & IPC_CREAT))
        return -1;
    if (sweep(base, records, false) < MOST_OBJECTS)
        return make(base, owner, kind, size, name);
    errno = ENOSPC;
    return -1;
}

void ipc_objects_remove(const char *path)
{
    OWNED_DIR records = dir_open(arena_format("%s/" RECORDS, path));
    OWNED_FD base = records ? open_as_folder(AT_FDCWD, path) : -1;

    sweep(base, records, true);
}
