#include "broker/sight.h"

#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    /* Each costs a look-up from the root, and links can spell 80,000 in one path. */
    MOST_NAMES = 256,
    MOST_RETREATS = 4,
};

/* No link is ever left to the kernel, which would follow it from the host's root. */
static int open_inside(int root, const char *path)
{
    return open_no_links(root, path[1] ? path + 1 : ".", O_PATH | O_NOFOLLOW, 0);
}

static int describe(int root, int fd, struct sight *sight)
{
    struct statvfs system;
    struct statx extended;
    struct stat store;

    if (path_under(sight->reached, "/proc") || fstat(fd, &sight->status) < 0 ||
        fstatvfs(fd, &system) < 0 || fstatat(root, "dev", &store, AT_SYMLINK_NOFOLLOW) < 0 ||
        statx(fd, "", AT_EMPTY_PATH, 0, &extended) < 0)
        return -1;
    sight->is_read_only = system.f_flag & ST_RDONLY;
    sight->is_mount = extended.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    sight->is_in_store = sight->status.st_dev == store.st_dev;
    sight->is_stand_in =
        sight->is_in_store && sight->is_read_only && !(sight->status.st_mode & 0666);
    return sight->exists || S_ISDIR(sight->status.st_mode) ? 0 : -1;
}

static const char *link_text(int fd)
{
    char text[PATH_MAX];
    ssize_t length = readlinkat(fd, "", text, sizeof text);

    return length > 0 ? arena_slice(text, (size_t)length) : NULL;
}

static int walk(int root, const char *rest, bool follows, struct sight *sight)
{
    const char *at = "/";

    for (int links = 0, names = 0; *(rest += strspn(rest, "/"));) {
        if (++names > MOST_NAMES)
            return -1;
        size_t length = strcspn(rest, "/");
        const char *next = path_clean(path_join(at, arena_slice(rest, length)));
        OWNED_FD fd = open_inside(root, next);
        if (fd < 0 && errno != ENOENT && errno != EACCES)
            return -1;
        if (fd < 0)
            break;
        rest += length;
        const char *text = follows || *rest ? link_text(fd) : NULL;
        if (path_under(next, "/proc") ||
            (text && (++links > MAX_LINKS || strlen(text) + strlen(rest) >= PATH_MAX)))
            return -1;
        if (text)
            rest = arena_format("%s%s", text, rest);
        at = !text ? next : text[0] == '/' ? "/" : at;
    }
    *sight =
        (struct sight){.path = path_clean(path_join(at, rest)), .reached = at, .exists = !*rest};
    OWNED_FD reached = open_inside(root, at);
    return describe(root, reached, sight);
}

/* Fails at any link, so that where it succeeds `..` means what it does to path_clean(). */
static int open_plain(int root, const char *path, bool follows)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS};

    return (int)syscall(SYS_openat2, root, path[0] ? path : "/", &how, sizeof how);
}

/* Most paths have no link, and are there or lack only their last names: those need no walk. */
int sight_of(int root, const char *path, bool follows, struct sight *sight)
{
    const char *clean = path_clean(path);
    char *part = arena_string(strstr(path, "/..") ? path : clean), *slash;
    OWNED_FD fd = open_plain(root, part, follows);
    bool exists = fd >= 0;

    for (int i = 0; fd < 0 && errno == ENOENT && i < MOST_RETREATS && (slash = strrchr(part, '/'));
         i++) {
        *slash = '\0';
        fd = open_plain(root, part, true);
    }
    if (fd < 0)
        return walk(root, path, follows, sight);
    *sight = (struct sight){
        .path = clean, .reached = path_clean(part), .exists = exists, .is_direct = true};
    return describe(root, fd, sight);
}

bool sight_has_folder(const struct sight *sight)
{
    return sight->exists || strcmp(path_parent(sight->path), sight->reached) == 0;
}
