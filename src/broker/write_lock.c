#include "broker/write_lock.h"

#include "base/digest.h"
#include "base/folders.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OFFSET_DIGITS = 12,
};

struct write_lock write_lock_open(const char *workspace)
{
    const char *digits = arena_slice(digest_hex(workspace, strlen(workspace)), OFFSET_DIGITS);
    const char *path = path_join(folder_state(), "writes.lock");

    return (struct write_lock){open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                               strtoll(digits, NULL, 16)};
}

static void set_lock(const struct write_lock *lock, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock->byte, .l_len = 1};

    if (lock->file >= 0)
        TEMP_FAILURE_RETRY(fcntl(lock->file, F_SETLKW, &range));
}

void write_lock_take(const struct write_lock *lock)
{
    set_lock(lock, F_WRLCK);
}

void write_lock_release(const struct write_lock *lock)
{
    set_lock(lock, F_UNLCK);
}
