#include "broker/writes/write_lock.h"

#include "broker/writes/write.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OFFSET_DIGITS = 12,
    PAUSE_US = 20,
    YIELD_US = 1000,
    OVERDUE_MS = 5,
    PATIENCE_MS = 50, /* of each period. For the rest, a write gets a single try at a time. */
    PERIOD_MS = 250,
    SILENCE_MS = 5000,
};

/* Beyond the bytes of folders. */
static struct flock spare_byte(off_t number, short type)
{
    return (struct flock){
        .l_type = type, .l_start = (1LL << 4 * OFFSET_DIGITS) + number, .l_len = 1};
}

static const char *lock_path(void)
{
    return path_join(folder_state(), "writes.lock");
}

/* A byte that is wanted both ways is locked exclusively. */
static void add_byte(struct write_lock *lock, const char *path, short type)
{
    const char *digits = arena_slice(digest_string(path), OFFSET_DIGITS);
    const struct flock byte = {.l_type = type, .l_start = strtoll(digits, NULL, 16), .l_len = 1};

    list_each (known, &lock->bytes)
        if (known->l_start == byte.l_start) {
            if (type == F_WRLCK)
                known->l_type = type;
            return;
        }
    list_push(&lock->bytes, byte);
}

int write_lock_open(struct write_lock *lock, const struct spec *spec, struct error *error)
{
    const int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    const struct flock trial = spare_byte(0, F_RDLCK);
    OWNED_FD file = open(lock_path(), flags, 0600);
    string_list trees = {0};

    if (file < 0 && errno == ENOENT && folder_make(folder_state()) == 0)
        file = open(lock_path(), flags, 0600);
    if (file < 0 || fcntl(file, F_SETLK, &trial) < 0)
        return fail(error,
                    "steps take turns by %s, which cannot be locked: %s (remove it, or set "
                    "XDG_STATE_HOME to a local folder that you can write)",
                    lock_path(), strerror(errno));
    *lock = (struct write_lock){.file = fd_take(&file)};
    list_each (mount, &spec->mounts) {
        if (!mount_writes_host(mount) || path_under_any(mount->source, &trees))
            continue;
        list_push(&trees, mount->source);
        add_byte(lock, mount->source, F_WRLCK);
        for (const char *above = mount->source; above[1];)
            add_byte(lock, above = path_parent(above), F_RDLCK);
    }
    return 0;
}

/* Locks all or none, so that two steps never wait for each other. Returns the byte that failed. */
static const struct flock *try_locking(const struct write_lock *lock)
{
    list_each (byte, &lock->bytes)
        if (fcntl(lock->file, F_SETLK, byte) < 0) {
            const int problem = errno;
            write_lock_release(lock);
            errno = problem;
            return byte;
        }
    return NULL;
}

static void name_holder(struct write_lock *lock, struct flock byte)
{
    if (lock->has_named_holder || fcntl(lock->file, F_GETLK, &byte) < 0 || byte.l_type == F_UNLCK)
        return;
    lock->has_named_holder = true;
    say("the step's writes wait for process %d, which is in the middle of one in the same folders "
        "(if it is stopped, continue or end it)",
        byte.l_pid);
}

static int report_failure(struct write_lock *lock, int problem)
{
    if (!lock->has_reported_failure)
        say_error(
            "a write of the step failed, since %s cannot be locked: %s (set XDG_STATE_HOME to "
            "a local folder)",
            lock_path(), strerror(problem));
    lock->has_reported_failure = true;
    return problem;
}

/*
 * Busy steps in several subfolders would never all let go of their parent at once. So a step that
 * has waited long locks a byte to say so, and the others then pause before each write.
 */
int write_lock_take(struct write_lock *lock)
{
    const struct flock overdue = spare_byte(1, F_RDLCK);
    struct flock other = spare_byte(1, F_WRLCK);

    if (!lock->busy_since_ms && fcntl(lock->file, F_GETLK, &other) == 0 && other.l_type != F_UNLCK)
        usleep(YIELD_US);
    for (const struct flock *failed; (failed = try_locking(lock)); usleep(PAUSE_US)) {
        if (errno != EAGAIN && errno != EACCES)
            return report_failure(lock, errno);
        if (!lock->busy_since_ms)
            lock->busy_since_ms = clock_ms();
        uint64_t waited_ms = clock_ms() - lock->busy_since_ms;
        if (waited_ms >= SILENCE_MS)
            name_holder(lock, *failed);
        if (waited_ms % PERIOD_MS >= PATIENCE_MS)
            return WRITE_LOCKED_OUT;
        if (waited_ms >= OVERDUE_MS)
            fcntl(lock->file, F_SETLK, &overdue);
    }
    lock->busy_since_ms = 0;
    return 0;
}

void write_lock_release(const struct write_lock *lock)
{
    fcntl(lock->file, F_SETLK, &(struct flock){.l_type = F_UNLCK});
}
