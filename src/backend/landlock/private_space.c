#include "backend/landlock/private_space.h"

#include "backend/landlock/stand_ins.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/words.h"

#include <errno.h>
#include <sys/stat.h>

enum {
    DEEPEST = 4096,
    NEEDED_RIGHTS = S_IRUSR | S_IXUSR,
};

#define TOO_DEEP_BYTES (1ULL << 50)

/* It holds one folder open at any depth, and each above whose mode it must put back. */
struct walk {
    int at; /* -1 once the way back is lost */
    struct timespec began;
    struct private_space space;
};

/* Counts what lies in the walk's folder, and returns the folders among that. */
static string_list count_entries(struct walk *walk, bool is_top)
{
    OWNED_DIR dir = dir_open_no_links(walk->at, ".");
    string_list folders = {0};
    struct stat status;

    if (!dir && errno == EMFILE)
        walk->space.bytes = TOO_DEEP_BYTES;
    dir_each (entry, dir) {
        if (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        const bool is_stand_in = is_top && after_prefix(entry->d_name, STAND_IN_PREFIX);
        const bool is_steps = !is_stand_in && time_is_before(walk->began, status.st_ctim);
        walk->space.files += is_steps;
        if (S_ISDIR(status.st_mode))
            list_push(&folders, arena_string(entry->d_name));
        else if (is_steps)
            walk->space.bytes += (uint64_t)status.st_blocks * 512 / (status.st_nlink ?: 1);
    }
    return folders;
}

/* Another step of a box may have moved the folder, and ".." must not lead out of the tree. */
static int open_parent(int folder, const struct stat *expected)
{
    OWNED_FD parent = folder < 0 ? -1 : open_as_folder(folder, "..");
    struct stat status;

    if (parent < 0 || fstat(parent, &status) < 0 || status.st_ino != expected->st_ino ||
        status.st_dev != expected->st_dev)
        return -1;
    return fd_take(&parent);
}

/* Counts all beneath the walk's folder, and goes back to `parent` if there is one. */
static void count_tree(struct walk *walk, const struct stat *parent, int depth)
{
    struct stat own;
    ARENA_SCOPE;

    if (fstat(walk->at, &own) < 0 || depth > DEEPEST) {
        walk->space.bytes = TOO_DEEP_BYTES;
        fd_close(&walk->at);
        return;
    }
    /* Only another step of a box can see this, since the same thread answers this one's calls. */
    const bool is_closed = (own.st_mode & NEEDED_RIGHTS) != NEEDED_RIGHTS;
    OWNED_FD closed = is_closed ? fcntl(walk->at, F_DUPFD_CLOEXEC, 0) : -1;
    if (closed >= 0)
        chmod(fd_path(closed).text, own.st_mode | NEEDED_RIGHTS);
    const string_list folders = count_entries(walk, depth == 0);
    list_each (name, &folders) {
        const int below = walk->at < 0 ? -1 : open_as_folder(walk->at, *name);
        if (below < 0)
            continue;
        fd_close(&walk->at);
        walk->at = below;
        count_tree(walk, &own, depth + 1);
    }
    OWNED_FD left = walk->at;
    walk->at = parent ? open_parent(left, parent) : -1;
    if (closed >= 0)
        chmod(fd_path(closed).text, own.st_mode);
}

struct private_space private_space_measure(int base)
{
    struct walk walk = {.at = fcntl(base, F_DUPFD_CLOEXEC, 0)};
    struct stat marker;

    if (fstatat(base, BUILT_MARKER, &marker, AT_SYMLINK_NOFOLLOW) == 0)
        walk.began = marker.st_ctim;
    count_tree(&walk, NULL, 0);
    return walk.space;
}
