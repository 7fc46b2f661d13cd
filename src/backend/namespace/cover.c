#include "backend/namespace/cover.h"

#include "backend/namespace/mount_api.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 500,
    OPEN_TO_ALL = S_IROTH | S_IXOTH,
};

bool cover_is_possible(const struct spec *spec, const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    struct stat status;
    size_t count = 0;

    /* A root caller can enter more than its step may, and the cover would let the step in. */
    if (!dir || (spec->uid != geteuid() &&
                 (fstat(dir->fd, &status) < 0 ||
                  (status.st_uid != spec->uid && (status.st_mode & OPEN_TO_ALL) != OPEN_TO_ALL))))
        return false;
    for (const struct dirent *entry; (entry = dir_next(dir));)
        if (++count > MOST_ENTRIES ||
            (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT))
            return false;
    return true;
}

/* With its mounts and their attributes. `inside` is the cover's folder, where it can be written. */
static int carry_over(int from, int inside, int cover, const char *name)
{
    struct stat status;
    char text[PATH_MAX] = "";

    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISLNK(status.st_mode))
        return readlinkat(from, name, text, sizeof text - 1) < 0 ? -1
                                                                 : symlinkat(text, inside, name);
    if ((S_ISDIR(status.st_mode) ? mkdirat(inside, name, 0) : mknodat(inside, name, S_IFREG, 0)) <
        0)
        return -1;
    OWNED_FD tree = tree_copy(from, name, 0);
    return tree < 0 ? -1 : tree_attach(tree, cover, name);
}

int cover_lay(const struct spec *spec, int root, const char *folder, int store, const char *name,
              uint64_t attributes)
{
    OWNED_DIR covered = dir_open_no_links(root, folder + 1);
    OWNED_FD inside =
        covered && mkdirat(store, name, 0755) == 0 ? open_no_links(store, name, O_PATH, 0) : -1;
    OWNED_FD cover = inside < 0 ? -1 : tree_copy(inside, "", attributes);

    if (cover < 0 || tree_attach(cover, covered->fd, "") < 0)
        return -1;
    for (const struct dirent *entry; (entry = dir_next(covered));)
        if (!spec_find(spec, path_join(folder, entry->d_name))->copy &&
            carry_over(covered->fd, inside, cover, entry->d_name) < 0)
            return -1;
    return 0;
}
