#include "git/index.h"

#include "git/files.h"
#include "util/fd.h"
#include "util/path.h"

#include <sys/stat.h>
#include <time.h>

struct check {
    int work_tree;
    time_t second;
    bool missed_change;
};

static void check_entry(void *context, const struct index_entry *entry)
{
    struct check *check = context;
    struct stat status;

    if (entry->modified >= check->second && !index_entry_is_gitlink(entry) &&
        fstatat(check->work_tree, entry->path, &status, AT_SYMLINK_NOFOLLOW) == 0)
        check->missed_change |= status.st_mtime == entry->modified &&
                                (uint32_t)status.st_size == entry->size &&
                                status.st_mtim.tv_nsec != entry->modified_ns;
}

void git_refresh_racy_index(const struct git_folder *folder)
{
    OWNED_FD index =
        open_no_links(AT_FDCWD, path_join(folder->path, "index"), O_RDONLY | O_NONBLOCK, 0);
    OWNED_FD work_tree = open_no_links(AT_FDCWD, folder->work_tree, O_PATH, 0);
    struct stat status;

    if (index < 0 || work_tree < 0 || fstat(index, &status) < 0 || status.st_mtime > time(NULL) + 1)
        return;
    /* File times come from a clock that may lag by a tick. */
    clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME,
                    &(struct timespec){status.st_mtime + 1, 12000000}, NULL);

    struct check check = {work_tree, status.st_mtime, false};
    if (git_index_read(index, folder->path, git_hash_size(&folder->config), check_entry, &check) &&
        !check.missed_change)
        futimens(index, NULL);
}
