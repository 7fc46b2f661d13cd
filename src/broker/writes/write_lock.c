#include "broker/writes/write_lock.h"

#include "util/digest.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OFFSET_DIGITS = 12,
    PAUSE_US = 20,
    PATIENCE_MS = 50,
    SILENCE_MS = 5000,
};

struct write_lock write_lock_open(const char *workspace)
{
    const char *digits = arena_slice(digest_hex(workspace, strlen(workspace)), OFFSET_DIGITS);
    const char *path = path_join(folder_state(), "writes.lock");

    return (struct write_lock){.file =
                                   open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                               .byte = strtoll(digits, NULL, 16)};
}

static struct flock range_of(const struct write_lock *lock, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = lock->byte, .l_len = 1};
}

/* Returns false if another process holds it. */
static bool set_lock(const struct write_lock *lock, short type)
{
    struct flock range = range_of(lock, type);

    return lock->file < 0 || fcntl(lock->file, F_SETLK, &range) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static void name_holder(struct write_lock *lock)
{
    struct flock range = range_of(lock, F_WRLCK);

    if (lock->has_named_holder || fcntl(lock->file, F_GETLK, &range) < 0 || range.l_type == F_UNLCK)
        return;
    lock->has_named_holder = true;
    say("the step's writes wait for process %d, which is in the middle of one in this workspace "
        "(if it is stopped, continue or end it)",
        range.l_pid);
}

bool write_lock_take(struct write_lock *lock)
{
    while (!set_lock(lock, F_WRLCK)) {
        if (!lock->busy_since_ms)
            lock->busy_since_ms = clock_ms();
        uint64_t waited_ms = clock_ms() - lock->busy_since_ms;
        if (waited_ms >= SILENCE_MS)
            name_holder(lock);
        if (waited_ms >= PATIENCE_MS)
            return false;
        usleep(PAUSE_US);
    }
    lock->busy_since_ms = 0;
    return true;
}

void write_lock_release(const struct write_lock *lock)
{
    set_lock(lock, F_UNLCK);
}
