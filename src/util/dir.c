#include "util/dir.h"

#include "util/fd.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(offsetof(struct dirent, d_name) == offsetof(struct dirent64, d_name),
               "entries are handed out as the kernel wrote them");

static struct dir *adopt(int opened)
{
    OWNED_FD fd = opened;
    struct dir *dir = fd < 0 ? NULL : malloc(sizeof *dir);

    if (!dir)
        return NULL;
    dir->fd = fd_take(&fd);
    dir->at = dir->end = 0;
    return dir;
}

struct dir *dir_open(const char *path)
{
    return dir_open_at(AT_FDCWD, path);
}

struct dir *dir_open_at(int parent, const char *path)
{
    return adopt(openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

struct dir *dir_open_no_links(int parent, const char *path)
{
    struct dir *dir = adopt(open_no_links(parent, path, O_RDONLY | O_DIRECTORY, 0));

    strict_result(dir ? 0 : -1, path);
    return dir;
}

void dir_close(struct dir **dir)
{
    int saved = errno;

    if (*dir)
        close((*dir)->fd);
    free(*dir);
    *dir = NULL;
    errno = saved;
}

static bool read_more(struct dir *dir)
{
    int saved = errno;
    long got = syscall(SYS_getdents64, dir->fd, dir->entries, sizeof dir->entries);

    /* A folder that has been removed is empty. */
    if (got < 0 && errno == ENOENT)
        errno = saved;
    else
        strict_result((int)got, "a folder's entries");
    dir->at = 0;
    dir->end = got < 0 ? 0 : got;
    return got > 0;
}

struct dirent *dir_next(struct dir *dir)
{
    while (dir->at < dir->end || read_more(dir)) {
        struct dirent *entry = (struct dirent *)(dir->entries + dir->at);
        dir->at += entry->d_reclen;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry;
    }
    return NULL;
}

int dir_names(struct dir *dir, string_list *names)
{
    for (const struct dirent *entry; dir && (errno = 0, entry = dir_next(dir));)
        list_push(names, arena_string(entry->d_name));
    return !dir || errno ? -1 : 0;
}

void dir_rewind(struct dir *dir)
{
    lseek(dir->fd, 0, SEEK_SET);
    dir->at = dir->end = 0;
}

int dir_entry_type(const struct dir *dir, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN ||
        fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->d_type;
    return (int)IFTODT(status.st_mode);
}
