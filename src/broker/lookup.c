#include "broker/lookup.h"

#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "broker/thread.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40, /* as in the kernel */
    PROC_ROOT_INODE = 1,
    MOST_NAMING_TRIES = 8,
    MOST_CLIMBED = 4096, /* folders beneath the deepest that the kernel can spell */
    SCOPED = RESOLVE_BENEATH | RESOLVE_IN_ROOT,
};

#define REMOVED_SUFFIX " (deleted)"

struct walk {
    const struct lookup *lookup;
    enum last_link last;
    int top;          /* where "/" leads and ".." stops */
    int at;           /* owned */
    const char *rest; /* of the path */
    int links;
};

static int refuse(int problem)
{
    errno = problem;
    return -1;
}

int lookup_status(int folder, const char *name, struct statx *status)
{
    return statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW,
                 STATX_BASIC_STATS | STATX_MNT_ID, status);
}

int lookup_open(int folder, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (unsigned)flags, .resolve = resolve};

    return (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
}

static bool is_same_place(const struct statx *one, const struct statx *other)
{
    return one->stx_mnt_id == other->stx_mnt_id && is_same_inode(one, other);
}

static int move_to(struct walk *walk, int fd)
{
    if (fd < 0)
        return -1;
    fd_close(&walk->at);
    walk->at = fd;
    return 0;
}

static int step_down(struct walk *walk, const char *name)
{
    return move_to(
        walk, lookup_open(walk->at, name, O_NOFOLLOW, walk->lookup->resolve & RESOLVE_NO_XDEV));
}

static int step_up(struct walk *walk)
{
    struct statx here, top;

    if (lookup_status(walk->at, "", &here) < 0 || lookup_status(walk->top, "", &top) < 0)
        return -1;
    if (!is_same_place(&here, &top))
        return step_down(walk, "..");
    return walk->lookup->resolve & RESOLVE_BENEATH ? refuse(EXDEV) : step_down(walk, ".");
}

/* Goes on with a link's text in place of its name. */
static int follow_text(struct walk *walk, const char *text)
{
    walk->rest = arena_format("%s%s", text, walk->rest);
    if (text[0] != '/')
        return 0;
    if (walk->lookup->resolve & (RESOLVE_BENEATH | RESOLVE_NO_XDEV))
        return refuse(EXDEV);
    return move_to(walk, fcntl(walk->top, F_DUPFD_CLOEXEC, 0));
}

/* A process may follow the links to its own descriptors even where no other could. */
static int follow_own_descriptor(struct walk *walk, int fd)
{
    identity_act_as_self();
    int moved = move_to(walk, thread_open_descriptor(walk->lookup->thread, fd));
    int problem = errno == EBADF ? ENOENT : errno;
    if (identity_act_as_step(walk->lookup->spec) < 0)
        return -1;
    return moved < 0 ? refuse(problem) : 0;
}

/* Takes "/fd/N" off the start of what is left. Returns N, or -1. */
static int take_descriptor_number(struct walk *walk)
{
    const char *digits = walk->rest + strlen("/fd/");
    char *end;

    if (!after_prefix(walk->rest, "/fd/") || *digits < '0' || *digits > '9')
        return -1;
    long number = strtol(digits, &end, 10);
    if (number > INT_MAX || (*end && *end != '/') || (*digits == '0' && end != digits + 1))
        return -1;
    /* The link itself is meant, or the rules of an openat2 apply to it. */
    if (walk->lookup->resolve || (!end[strspn(end, "/")] && walk->last != LAST_LINK_FOLLOWED))
        return -1;
    walk->rest = end;
    return (int)number;
}

static int follow_self(struct walk *walk, bool means_thread)
{
    char status[THREAD_STATUS_SIZE];
    int fd = take_descriptor_number(walk);

    if (fd >= 0)
        return follow_own_descriptor(walk, fd);
    if (thread_read_status(walk->lookup->thread, status) < 0)
        return -1;
    int process = (int)thread_status_field(status, "\nNStgid:", 10);
    int thread = (int)thread_status_field(status, "\nNSpid:", 10);
    return follow_text(walk, means_thread ? arena_format("%d/task/%d", process, thread)
                                          : arena_format("%d", process));
}

static int follow_link(struct walk *walk, const char *name)
{
    struct statfs system;
    struct statx folder;

    if (++walk->links > MOST_LINKS || walk->lookup->resolve & RESOLVE_NO_SYMLINKS)
        return refuse(ELOOP);
    if (fstatfs(walk->at, &system) < 0 || lookup_status(walk->at, "", &folder) < 0)
        return -1;
    bool is_in_proc = system.f_type == PROC_SUPER_MAGIC;
    if (is_in_proc && folder.stx_ino != PROC_ROOT_INODE) {
        /* It leads to a process's open file or folder, and has no text to go by. */
        return move_to(walk, lookup_open(walk->at, name, 0, walk->lookup->resolve));
    }
    if (is_in_proc && (strcmp(name, "self") == 0 || strcmp(name, "thread-self") == 0))
        return follow_self(walk, name[0] == 't');
    const char *text = link_read(walk->at, name);
    /* It has been replaced since, so look again. */
    if (!text && (errno == EINVAL || errno == ENOENT))
        text = name;
    return text ? follow_text(walk, text) : -1;
}

static int enter(struct walk *walk, const char *name)
{
    int folder = lookup_open(walk->at, name, O_DIRECTORY,
                             RESOLVE_NO_SYMLINKS | (walk->lookup->resolve & RESOLVE_NO_XDEV));

    return folder < 0 && errno == ELOOP ? follow_link(walk, name) : move_to(walk, folder);
}

/* Returns 1 if the walk ends at this name, and 0 if it goes on through a link. */
static int look_at_last(struct walk *walk, struct found *found)
{
    found->has_final_slash = *walk->rest;
    if (lookup_status(walk->at, found->name, &found->status) < 0) {
        found->status.stx_mode = 0;
        return errno == ENOENT ? 1 : -1;
    }
    bool follows = walk->last == LAST_LINK_FOLLOWED ||
                   (walk->last == LAST_LINK_KEPT_IF_BARE && found->has_final_slash);
    return S_ISLNK(found->status.stx_mode) && follows ? follow_link(walk, found->name) : 1;
}

static int walk_names(struct walk *walk, struct found *found)
{
    for (;;) {
        found->has_final_slash = *walk->rest == '/';
        walk->rest += strspn(walk->rest, "/");
        found->rest = walk->rest;
        size_t length = strcspn(walk->rest, "/");
        if (!length) {
            found->file = fd_take(&walk->at);
            return lookup_status(found->file, "", &found->status);
        }
        if (length > NAME_MAX)
            return refuse(ENAMETOOLONG);
        *(char *)mempcpy(found->name, walk->rest, length) = '\0';
        walk->rest += length;

        int result;
        if (strcmp(found->name, ".") == 0)
            result = step_down(walk, ".");
        else if (strcmp(found->name, "..") == 0)
            result = step_up(walk);
        else if (walk->rest[strspn(walk->rest, "/")])
            result = enter(walk, found->name);
        else
            result = look_at_last(walk, found);
        if (result)
            return result < 0 ? -1 : 0;
    }
}

/* Passes all but the last name at once, if no link lies on the way and it stays beneath `start`. */
static void skip_plain_folders(struct walk *walk, int start)
{
    const char *path = walk->rest + strspn(walk->rest, "/");
    size_t length = strlen(path);

    while (length && path[length - 1] == '/')
        length--;
    while (length && path[length - 1] != '/')
        length--;
    if (!length)
        return;
    walk->at = lookup_open(start, arena_slice(path, length), O_DIRECTORY,
                           RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS |
                               (walk->lookup->resolve & RESOLVE_NO_XDEV));
    if (walk->at >= 0)
        walk->rest = path + length;
}

enum last_link last_link_of_open(int flags, const char *path)
{
    /* No file can be made there, whatever the name leads to. */
    if (flags & O_CREAT && *path && path[strlen(path) - 1] == '/')
        return LAST_LINK_KEPT;
    if (flags & O_NOFOLLOW || (flags & O_CREAT && flags & O_EXCL))
        return LAST_LINK_KEPT_IF_BARE;
    return LAST_LINK_FOLLOWED;
}

int lookup_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                struct found *found)
{
    const bool is_scoped = lookup->resolve & SCOPED;

    if (lookup->translator)
        return translate_path(lookup, from, path, last, found);
    if (!path[0])
        return refuse(ENOENT);
    if (path[0] == '/' && lookup->resolve & RESOLVE_BENEATH)
        return refuse(EXDEV);
    const bool starts_at_root = path[0] == '/' && !is_scoped;
    OWNED_FD given = starts_at_root ? -1 : thread_open_descriptor(lookup->thread, from);
    const int start = starts_at_root ? lookup->root : given;
    if (start < 0 || identity_act_as_step(lookup->spec) < 0)
        return -1;

    struct walk walk = {lookup, last, is_scoped ? start : lookup->root, -1, path, 0};
    skip_plain_folders(&walk, start);
    if (walk.at < 0)
        walk.at = start == walk.top ? fcntl(start, F_DUPFD_CLOEXEC, 0) : fd_take(&given);
    int result = walk.at < 0 ? -1 : walk_names(&walk, found);
    found->folder = walk.at;
    identity_act_as_self();
    return result;
}

int lookup_descriptor(const struct lookup *lookup, int fd, struct found *found)
{
    if (lookup->translator)
        return translate_descriptor(lookup, fd, found);
    found->file = thread_open_descriptor(lookup->thread, fd);
    return found->file < 0 ? -1 : lookup_status(found->file, "", &found->status);
}

int found_open(const struct lookup *lookup, struct found *found)
{
    if (found->file < 0) {
        if (identity_act_as_step(lookup->spec) < 0)
            return -1;
        found->file = lookup_open(found->folder, found->name, O_NOFOLLOW, 0);
        identity_act_as_self();
        if (found->file < 0 || lookup_status(found->file, "", &found->status) < 0)
            return -1;
    }
    return found->has_final_slash && !S_ISDIR(found->status.stx_mode) ? refuse(ENOTDIR) : 0;
}

void found_close(struct found *found)
{
    fd_close(&found->folder);
    fd_close(&found->file);
}

/* The kernel spells it from the root of the mount namespace that it lies in. */
static const char *spelled_path(int fd)
{
    return link_read(AT_FDCWD, fd_path(fd).text);
}

static const char *name_in(int parent, int folder)
{
    OWNED_DIR dir = dir_open_no_links(parent, ".");
    struct statx wanted, status;

    if (!dir || lookup_status(folder, "", &wanted) < 0)
        return NULL;
    dir_each (entry, dir)
        if (lookup_status(parent, entry->d_name, &status) == 0 && is_same_place(&status, &wanted))
            return arena_string(entry->d_name);
    errno = ENOENT;
    return NULL;
}

const char *lookup_path_of(int fd)
{
    const char *path = spelled_path(fd);

    if (path || errno != ENAMETOOLONG)
        return path;
    OWNED_FD folder = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    string_list names = {0};
    while (!path) {
        OWNED_FD below = fd_take(&folder);
        folder = names.count < MOST_CLIMBED ? lookup_open(below, "..", 0, 0) : -1;
        const char *name = folder < 0 ? NULL : name_in(folder, below);
        if (!name)
            return NULL;
        list_push(&names, name);
        path = spelled_path(folder);
    }
    char *whole = arena_alloc(PATH_MAX + names.count * (NAME_MAX + 1)), *end = stpcpy(whole, path);
    while (names.count)
        end = stpcpy(stpcpy(end, "/"), names.items[--names.count]);
    return whole;
}

int lookup_open_exactly(int root, const char *path)
{
    if (path[0] != '/')
        return refuse(EXDEV);
    if (strlen(path) < PATH_MAX)
        return lookup_open(root, path[1] ? path + 1 : ".", O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
    const char *slash = memrchr(path, '/', PATH_MAX - 1);
    OWNED_FD folder = lookup_open_exactly(root, arena_slice(path, (size_t)(slash - path)));
    return folder < 0 ? -1 : lookup_open_exactly(folder, slash);
}

static bool ends_as_removed(const char *path)
{
    size_t length = strlen(path), suffix = strlen(REMOVED_SUFFIX);

    return length > suffix && strcmp(path + length - suffix, REMOVED_SUFFIX) == 0;
}

static int try_naming(const struct lookup *lookup, struct found *found)
{
    const char *path = lookup_path_of(found->file);
    struct statx named;

    if (!path)
        return -1;
    if (path[0] != '/')
        return refuse(ENOENT);
    const char *name = path[1] ? path_name(path) : ".";
    OWNED_FD folder = lookup_open_exactly(lookup->root, path_parent(path));
    if (folder < 0 || lookup_status(folder, name, &named) < 0 ||
        !is_same_place(&named, &found->status))
        return refuse(ends_as_removed(path) ? ENOENT : EAGAIN);
    snprintf(found->name, sizeof found->name, "%s", name);
    found->folder = fd_take(&folder);
    return 0;
}

int found_name(const struct lookup *lookup, struct found *found)
{
    /* Another process may be renaming it. */
    for (int tries = 0; found->folder < 0 && tries < MOST_NAMING_TRIES; tries++)
        if (try_naming(lookup, found) < 0 && errno != EAGAIN)
            return -1;
    return found->folder < 0 ? refuse(EACCES) : 0;
}
