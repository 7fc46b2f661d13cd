/* Many small files, for both blocks and inodes. They are numbered from 0, and boxes share them. */
#include "box/reserve.h"

#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    FILES = 64,
    MOST_FILE_BYTES = 256 << 10,
    SHARE_OF_DISK = 32, /* a small disk gives up one part in so many */
};

static const char *reserve_folder(void)
{
    return path_join(folder_state(), "reserve/1");
}

static const char *file(int number)
{
    return arena_format("%s/%d", reserve_folder(), number);
}

static int count_files(void)
{
    int count = 0;

    while (count < FILES && access(file(count), F_OK) == 0)
        count++;
    return count;
}

void reserve_fill(void)
{
    ARENA_SCOPE;
    struct statvfs disk;

    if (access(file(FILES - 1), F_OK) == 0 || folder_make(reserve_folder()) < 0)
        return;
    OWNED_FD folder = folder_lock(reserve_folder(), LOCK_EX);
    if (folder < 0 || fstatvfs(folder, &disk) < 0)
        return;
    off_t share = (off_t)(disk.f_blocks * disk.f_frsize / SHARE_OF_DISK / FILES);
    off_t size = share && share < MOST_FILE_BYTES ? share : MOST_FILE_BYTES;

    for (int number = count_files(); number < FILES; number++) {
        OWNED_FD fd = open(file(number), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || posix_fallocate(fd, 0, size) != 0) {
            unlink(file(number));
            return;
        }
    }
}

void reserve_spend(void)
{
    OWNED_FD folder = folder_lock(reserve_folder(), LOCK_EX);
    int count = folder < 0 ? 0 : count_files();

    for (int number = count - 1; number >= count / 2; number--)
        unlink(file(number));
}
