#include "util/folders.h"

#include "util/account.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

const char *folder_home(void)
{
    const char *home = getenv("HOME");
    struct account account;

    if (!home || home[0] != '/')
        home = account_find(getuid(), &account) && account.home[0] == '/' ? account.home
                                                                          : "/nonexistent";
    return path_clean(home);
}

const char *folder_from(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);

    return value && value[0] == '/' ? path_clean(value) : path_join(folder_home(), fallback);
}

const char *folder_expand_home(const char *path)
{
    return path[0] == '~' && path[1] == '/' ? arena_format("%s%s", folder_home(), path + 1) : path;
}

const char *folder_config(void)
{
    return path_join(folder_from("XDG_CONFIG_HOME", ".config"), "sbx");
}

static bool uses_spare;

const char *folder_state(void)
{
    return uses_spare ? folder_spare()
                      : path_join(folder_from("XDG_STATE_HOME", ".local/state"), "sbx");
}

const char *folder_spare(void)
{
    return arena_format(SPARE_PARENT "/sbx-%u", geteuid());
}

bool folder_spare_is_own(void)
{
    struct stat status;

    if (lstat(folder_spare(), &status) < 0)
        return false;
    errno = EEXIST;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

bool folder_state_is_impossible(void)
{
    const char *path = folder_state();
    struct stat status;

    if (uses_spare || *(getenv("XDG_STATE_HOME") ?: "") == '/' || stat(path, &status) == 0)
        return false;
    do
        path = path_parent(path);
    while (stat(path, &status) < 0 && path[1]);
    /* As in folder_make(). */
    return (geteuid() == 0 && status.st_uid != 0) || access(path, W_OK | X_OK) < 0;
}

bool folder_state_fall_back(bool may_make)
{
    if (!folder_state_is_impossible())
        return uses_spare;
    if (may_make)
        mkdir(folder_spare(), 0700);
    return uses_spare = folder_spare_is_own();
}

int folder_make(const char *path)
{
    const char *parent = path_parent(path);
    struct stat status;

    if (stat(path, &status) == 0)
        return 0;
    if (errno != ENOENT || folder_make(parent) < 0 || stat(parent, &status) < 0)
        return -1;
    /* Under `sudo -E`, a folder of root's would lock the user out of their own ~/.local. */
    if (geteuid() == 0 && status.st_uid != 0 && setfsuid((uid_t)-1) == 0) {
        errno = EPERM;
        return -1;
    }
    mode_t mask = umask(077);
    int made = mkdir(path, 0700);
    umask(mask);
    return made == 0 || errno == EEXIST ? 0 : -1;
}

int folder_make_in_spare(const char *path)
{
    if (folder_make(folder_spare()) < 0 || !folder_spare_is_own() || folder_make(path) < 0)
        return -1;
    for (const char *top = resolve_loosely(folder_spare()); path_under(path, top);
         path = path_parent(path))
        if (chmod(path, 0711) < 0)
            return -1;
    return 0;
}

int folder_open(const char *path)
{
    return folder_make(path) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool folder_is_local(const char *path)
{
    static const uint32_t types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,      0x2fc12fc1,      OVERLAYFS_SUPER_MAGIC, /* the number is ZFS's */
    };
    struct statfs system = {0};

    statfs(path, &system);
    for (size_t i = 0; i < COUNT(types); i++)
        if ((uint32_t)system.f_type == types[i])
            return true;
    return false;
}

int state_file_open(const char *path, int flags)
{
    const int fd = open(path, flags | O_CLOEXEC, 0600);

    if (fd >= 0 || errno != ENOENT || !(flags & O_CREAT))
        return fd;
    if (access(folder_state(), F_OK) < 0 || folder_make(path_parent(path)) < 0)
        return -1;
    return open(path, flags | O_CLOEXEC, 0600);
}

int state_file_put(const char *path, const void *bytes, size_t length)
{
    OWNED_FD folder = folder_open(path_parent(path));
    REPLACEMENT(file);

    if (replacement_begin(&file, folder, 0600) < 0 || fd_write_all(file.fd, bytes, length) < 0)
        return -1;
    return replacement_put(&file, path_name(path));
}
