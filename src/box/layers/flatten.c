#include "box/layers/flatten.h"

#include "box/copy/access.h"
#include "box/copy/tree_walk.h"
#include "box/stage/entry.h"
#include "util/subids.h"
#include "util/tree.h"

#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define OVERLAY_XATTR "user.overlay."
/* Not overlayfs's own, which describe the inodes that they are on. */
#define COPIED_ATTRIBUTES "@(user.!(overlay.*)|system.posix*)"

/* A level is marked if nothing below these layers shows in it, so that it needs no whiteouts. */
struct walk {
    struct tree_walk tree;
    enum flatten_method method;
    int link_folder; /* has a link to the copy of each file with several names, by inode number */
};

static bool is_opaque(int folder)
{
    char value;

    return fgetxattr(folder, OVERLAY_XATTR "opaque", &value, 1) == 1 && value == 'y';
}

static int copy_status(int folder, const char *name, const struct stat *status)
{
    const struct timespec times[] = {status->st_atim, status->st_mtim};

    if ((subids_are_mapped()
             ? fchownat(folder, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW)
             : file_copy_owner(folder, name, status)) < 0)
        return -1;
    if (!S_ISLNK(status->st_mode) && fchmodat(folder, name, status->st_mode & 07777, 0) < 0)
        return -1;
    return utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
}

static int copy_node(int source, int target, const char *name, const struct stat *status)
{
    if (S_ISLNK(status->st_mode)) {
        const char *text = link_read(source, name);
        return text ? symlinkat(text, target, name) : -1;
    }
    if (!S_ISREG(status->st_mode))
        return mknodat(target, name, status->st_mode & S_IFMT, 0);
    OWNED_FD from = open_to_read(source, name);
    OWNED_FD to = open_no_links(target, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (from < 0 || to < 0 || fd_copy_sparse(from, to, status->st_size) < 0)
        return -1;
    return attributes_copy(from, to, COPIED_ATTRIBUTES);
}

static int merge_file(const struct walk *walk, const char *name, const struct stat *status)
{
    ARENA_SCOPE;
    const int from = walk->tree.folders[TREE_FROM], to = walk->tree.folders[TREE_TO];
    const char *inode = arena_format("%ju", (uintmax_t)status->st_ino);
    bool is_whiteout = S_ISCHR(status->st_mode);
    bool has_links = status->st_nlink > 1 && S_ISREG(status->st_mode);

    if (tree_remove(to, name) < 0)
        return -1;
    if (is_whiteout && walk->tree.level->mark)
        return 0;
    /* Without this attribute, a folder that no other layer has would list its whiteouts. */
    if (is_whiteout && fsetxattr(to, OVERLAY_XATTR "origin", "", 0, 0) < 0)
        return -1;
    if (walk->method == FLATTEN_LINK && linkat(from, name, to, name, 0) == 0)
        return 0;
    /* All the names of one file stay links to one copy. */
    if (has_links && linkat(walk->link_folder, inode, to, name, 0) == 0)
        return 0;
    if (copy_node(from, to, name, status) < 0 || copy_status(to, name, status) < 0)
        return -1;
    return has_links && linkat(to, name, walk->link_folder, inode, 0) < 0 && errno != EEXIST ? -1
                                                                                             : 0;
}

static int enter(struct tree_walk *tree, const char *from, const char *to)
{
    OWNED_DIR dir = dir_open_no_links(tree->folders[TREE_FROM], from);
    const int parent = tree->folders[TREE_TO];
    struct stat below;

    if (!dir || tree_walk_enter_source(tree, from, dir) < 0)
        return -1;
    bool exists = fstatat(parent, to, &below, AT_SYMLINK_NOFOLLOW) == 0;
    bool covers = is_opaque(dir->fd) || (exists && !S_ISDIR(below.st_mode));
    if (covers && tree_remove(parent, to) < 0)
        return -1;
    if ((covers || !exists) && mkdirat(parent, to, 0700) < 0)
        return -1;
    int target = open_no_links(parent, to, O_RDONLY | O_DIRECTORY, 0);
    if (tree_walk_enter_target(tree, target) < 0)
        return -1;
    tree->level->mark =
        covers || is_opaque(target) || (tree->level->above && tree->level->above->mark);
    return covers ? fsetxattr(target, OVERLAY_XATTR "opaque", "y", 1, 0) : 0;
}

static int leave(struct tree_walk *tree)
{
    const int from = tree->folders[TREE_FROM], to = tree->folders[TREE_TO];

    if (attributes_copy(from, to, COPIED_ATTRIBUTES) < 0 ||
        copy_status(to, ".", &tree->level->status[TREE_FROM]) < 0)
        return -1;
    if (tree_walk_climb(tree, TREE_FROM) < 0 || tree_walk_climb(tree, TREE_TO) < 0)
        return -1;
    tree_walk_pop(tree);
    return 0;
}

static int advance(struct walk *walk)
{
    const char *name = tree_walk_next(&walk->tree);
    struct stat status;

    if (!name)
        return leave(&walk->tree);
    if (fstatat(walk->tree.folders[TREE_FROM], name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return S_ISDIR(status.st_mode) ? enter(&walk->tree, name, name)
                                   : merge_file(walk, name, &status);
}

static int merge_one(const struct layer_merge *merge, enum flatten_method method)
{
    const char *links = arena_format("%s.spares", merge->to);

    if (access(merge->from, F_OK) < 0)
        return errno == ENOENT ? 0 : -1;
    OWNED_FD link_folder = mkdir(links, 0700) < 0 ? -1 : open(links, O_PATH | O_CLOEXEC);
    struct walk walk = {{.folders = {AT_FDCWD, AT_FDCWD}}, method, link_folder};
    int result = link_folder < 0 ? -1 : enter(&walk.tree, merge->from, merge->to);
    while (result == 0 && walk.tree.level)
        result = advance(&walk);
    tree_walk_close(&walk.tree);
    return result < 0 ? -1 : tree_remove(AT_FDCWD, links);
}

/* In a child, since it enters a user namespace: no mode in a shared layer may be changed. */
static int merge_all(const layer_merge_list *merges, enum flatten_method method)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
        return -1;
    entry_ignore_modes();
    list_each (merge, merges)
        if (merge_one(merge, method) < 0)
            return -1;
    return 0;
}

int flatten_layers(const layer_merge_list *merges, enum flatten_method method, struct error *error)
{
    sighandler_t before = signal(SIGCHLD, SIG_DFL);
    int ended = 0;
    pid_t pid = fork();

    if (pid == 0)
        _exit(merge_all(merges, method) < 0 ? errno ?: EIO : 0);
    bool is_done = pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &ended, 0)) == pid && ended == 0;
    if (ended)
        errno = WIFEXITED(ended) ? WEXITSTATUS(ended) : EINTR;
    if (!is_done)
        error_set_errno(error, "cannot copy the box's files to %s", merges->items->to);
    signal(SIGCHLD, before);
    return is_done ? 0 : -1;
}
