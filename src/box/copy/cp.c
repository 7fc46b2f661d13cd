#include "box/copy/cp.h"

#include "box/copy/access.h"
#include "box/copy/tree_walk.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/say.h"
#include "util/written.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

struct copier {
    const struct copy_request *request;
    struct error *error;
    struct tree_walk walk; /* a level is marked if the copy made its folder */
    struct stat top;       /* of the destination */
    mode_t mask;
    /*
     * In a box with no mounts: the place of what is being copied. In a folder that is not plain,
     * each name is found anew. Such a level has its path as `inside`, and keeps its folder open,
     * since ".." may not lead back there.
     */
    struct box_place place;
    bool left_out, made_link, made_top;
};

static const int interruptions[] = {SIGINT, SIGTERM, SIGHUP};

static bool is_in_box(const struct copy_request *request, enum tree_side side)
{
    return request->inward == (side == TREE_TO);
}

static int use_capabilities(bool all)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(sets); i++)
        sets[i].effective = all ? sets[i].permitted : 0;
    return (int)syscall(SYS_capset, &header, sets);
}

static void act_as_caller(const struct copy_request *request)
{
    if (geteuid() != 0 && geteuid() == request->uid)
        return;
    use_capabilities(true);
    setfsuid(geteuid());
    setfsgid(getegid());
}

/* What follows is done as that side's user. In the box, root has no more rights than a step. */
static int act_on(const struct copier *self, enum tree_side side)
{
    const struct copy_request *request = self->request;

    act_as_caller(request);
    if (!is_in_box(request, side) || request->is_root_of_users ||
        (geteuid() != 0 && geteuid() == request->uid))
        return 0;
    /* Where the groups cannot be dropped, a step keeps them too. */
    if (setgroups(0, NULL) < 0 && request->uid != geteuid())
        return fail_errno(self->error, "cannot act as the box's user %u", request->uid);
    setfsgid(request->gid);
    setfsuid(request->uid);
    bool has_ids =
        (uid_t)setfsuid((uid_t)-1) == request->uid && (gid_t)setfsgid((gid_t)-1) == request->gid;
    if (!has_ids || use_capabilities(false) < 0)
        return fail(self->error, "cannot act as the box's user %u", request->uid);
    return 0;
}

static enum tree_side box_side(const struct copier *self)
{
    return self->request->inward ? TREE_TO : TREE_FROM;
}

static int find_place(struct copier *self, const char *path, bool follows)
{
    fd_close(&self->place.folder);
    return self->request->find(self->request->context, path, follows, &self->place);
}

/* Of a name in the current folder on the box's side. */
static int find_entry(struct copier *self, const char *name)
{
    const struct tree_level *level = self->walk.level;

    if (level->inside)
        return find_place(self, path_join(level->inside, name), false);
    fd_close(&self->place.folder);
    self->place = (struct box_place){-1, .is_writable = !level->is_read_only, .is_plain = true};
    return 0;
}

static int open_in_box(struct copier *self, const char *path, int flags)
{
    /* Another user's link could lead root to its own files. */
    if (self->request->is_root_of_users)
        return open_no_links(self->request->root, arena_format(".%s", path_clean(path)), flags, 0);
    if (!self->request->find)
        return open_in_root(self->request->root, path, flags);
    if (find_place(self, path, true) < 0)
        return -1;
    errno = EACCES;
    if (self->place.is_hidden && !(flags & O_PATH))
        return -1;
    return open_no_links(self->place.folder, self->place.name, flags, 0);
}

/* Follows links: in the box within its root, and on the host those that no step could have made. */
static int open_on(struct copier *self, enum tree_side side, const char *path, int flags)
{
    const struct copy_request *request = self->request;
    struct error *error = self->error;
    struct resolved resolved;

    if (act_on(self, side) < 0)
        return -1;
    if (is_in_box(request, side)) {
        int fd = open_in_box(self, path, flags);
        if (fd < 0 && errno == ELOOP && request->is_root_of_users)
            return fail_as(error, ELOOP,
                           "%s leads through a link, and with separate users a copy follows none "
                           "(give the real path)",
                           path);
        return fd < 0 ? fail_errno(error, "cannot open %s in the box", path) : fd;
    }
    int problem = resolve(path, &resolved) < 0 ? errno : 0;
    const char *link = written_link(&resolved, request->unsafe);
    if (link)
        return fail(error,
                    "%s is a link that a step could have made (if you mean %s, give that path)",
                    link, resolved.path);
    errno = problem;
    int fd = problem ? -1 : open_no_links(AT_FDCWD, resolved.path, flags, 0);
    return fd < 0 ? fail_errno(error, "cannot open %s", path) : fd;
}

static bool is_interrupted(void)
{
    sigset_t pending;
    bool found = false;

    sigpending(&pending);
    for (size_t i = 0; i < COUNT(interruptions); i++)
        found |= sigismember(&pending, interruptions[i]) == 1;
    if (found)
        errno = EINTR;
    return found;
}

/* For messages. It keeps errno. */
static const char *path_of(const struct copier *self, const char *name)
{
    const struct tree_level *level = self->walk.level;
    int problem = errno;

    if (!level)
        return self->request->from;
    for (; level->above && strlen(name) < NAME_MAX; level = level->above)
        name = path_join(level->name, name);
    name = path_join(level->above ? "..." : self->request->from, name);
    errno = problem;
    return name;
}

static int cannot_copy(const struct copier *self, const char *name)
{
    return fail_errno(self->error, "cannot copy %s", path_of(self, name));
}

static int cannot_replace(const struct copier *self, const char *name, const char *what)
{
    return fail(self->error, "cannot copy %s: the destination is %s (choose another)",
                path_of(self, name), what);
}

static int leave_out(struct copier *self, const char *name, const char *why)
{
    if (!self->walk.level)
        return fail(self->error, "cannot copy %s: %s", self->request->from, why);
    say_error("left out %s: %s", path_of(self, name), why);
    self->left_out = true;
    return 0;
}

static int leave_unread(struct copier *self, const char *name)
{
    return leave_out(self, name, errno == EACCES ? "it is hidden or unreadable" : strerror(errno));
}

static int fill_file(int to, int old, int from, off_t size, mode_t mode)
{
    if (fd_copy_unless(from, to, size, is_interrupted) < 0)
        return -1;
    if (old >= 0)
        access_copy_attributes(old, to);
    if ((old >= 0 && access_copy(old, to) < 0) || fchmod(to, mode) < 0)
        return -1;
    /* A network file system reports a full disk only at a close. */
    return close(dup(to));
}

/* What a file replaces takes its space until the copy is whole. */
static int take_room(const struct copier *self, const char *name, const struct stat *status)
{
    const uint64_t bytes = file_space(status);
    uint64_t *room = self->request->room;

    if (room && bytes > *room)
        return fail(self->error,
                    "cannot copy %s: the box would pass its disk limit (see `sbx box stats`, and "
                    "delete files in it)",
                    path_of(self, name));
    if (room)
        *room -= bytes;
    return 0;
}

/* Puts the file `from`, or else a link to `target`, in place: whole or not at all. */
static int put(struct copier *self, const char *name, int from, const struct stat *status,
               const char *target)
{
    int folder = self->walk.folders[TREE_TO];
    mode_t mode = status->st_mode & 0777 & ~self->mask;
    struct statx old = {0};
    REPLACEMENT(copy);

    if (take_room(self, name, status) < 0 || act_on(self, TREE_TO) < 0)
        return -1;
    if (self->request->inward && self->place.is_mount_point)
        return cannot_replace(self, name, "guarded, hidden or mounted there");
    errno = EROFS;
    if (self->request->inward && !self->place.is_writable)
        return cannot_copy(self, name);
    if (statx(folder, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_MODE, &old) < 0 &&
        errno != ENOENT)
        return cannot_copy(self, name);
    /* From outside the box's namespace the kernel would allow it, and take the mount away. */
    if (old.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return cannot_replace(self, name, "guarded, hidden or mounted there");
    if (old.stx_mode && !S_ISREG(old.stx_mode) && !S_ISLNK(old.stx_mode))
        return cannot_replace(self, name, S_ISDIR(old.stx_mode) ? "a folder" : "a special file");
    /* A private file stays private. */
    if (S_ISREG(old.stx_mode))
        mode = (old.stx_mode & 0666) | (mode & (old.stx_mode & 0444) >> 2);

    OWNED_FD replaced = S_ISREG(old.stx_mode) ? open_no_links(folder, name, O_PATH, 0) : -1;
    if (replacement_begin(&copy, folder, 0600) < 0)
        return cannot_copy(self, name);
    if (target)
        unlinkat(folder, copy.temporary, 0);
    int made = target ? symlinkat(target, folder, copy.temporary)
                      : fill_file(copy.fd, replaced, from, status->st_size, mode);
    return made < 0 || replacement_put(&copy, name) < 0 ? cannot_copy(self, name) : 0;
}

static int descend(struct copier *self, const char *name, int from, const struct stat *status)
{
    OWNED_DIR dir = dir_open_no_links(from, ".");
    const struct box_place *place = &self->place;
    const bool is_found = self->request->inward && place->folder >= 0;
    const int parent = is_found ? place->folder : self->walk.folders[TREE_TO];

    if (!dir)
        return leave_unread(self, name);
    if (self->walk.level && status->st_dev == self->top.st_dev &&
        status->st_ino == self->top.st_ino)
        return leave_out(self, name, "it is the copy itself");
    if (take_room(self, name, status) < 0)
        return -1;
    if (tree_walk_enter_source(&self->walk, name, dir) < 0)
        return cannot_copy(self, "");
    if (act_on(self, TREE_TO) < 0)
        return -1;
    struct tree_level *level = self->walk.level;
    name = is_found ? place->name : name;
    errno = faccessat(parent, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ? EEXIST : EROFS;
    level->mark =
        (place->is_writable || !self->request->inward) && mkdirat(parent, name, 0700) == 0;
    if (!level->mark && errno != EEXIST)
        return cannot_copy(self, "");
    int made = open_no_links(parent, name, (level->mark ? O_RDONLY : O_PATH) | O_DIRECTORY, 0);
    if (made < 0 && (errno == ELOOP || errno == ENOTDIR))
        return cannot_replace(self, "", "a file or a link, and not a folder");
    if (tree_walk_enter_target(&self->walk, made) < 0)
        return cannot_copy(self, "");
    level->is_read_only = !place->is_writable;
    level->inside = place->is_plain ? NULL : place->inside;
    if (level->inside &&
        (level->kept = fcntl(self->walk.folders[box_side(self)], F_DUPFD_CLOEXEC, 0)) < 0)
        return cannot_copy(self, "");
    if (!level->above) {
        self->top = level->status[TREE_TO];
        self->made_top = level->mark;
    }
    return 0;
}

static int ascend(struct copier *self)
{
    const struct tree_level *level = self->walk.level;
    OWNED_FD finished = fcntl(self->walk.folders[TREE_TO], F_DUPFD_CLOEXEC, 0);

    for (enum tree_side side = TREE_FROM; side <= TREE_TO; side++) {
        if (act_on(self, side) < 0)
            return -1;
        if (side == box_side(self) && level->above && level->above->inside) {
            if (dup3(level->above->kept, self->walk.folders[side], O_CLOEXEC) < 0)
                return cannot_copy(self, "");
            continue;
        }
        if (tree_walk_climb(&self->walk, side) < 0)
            return fail(self->error, "%s was moved during the copy (pause the box first)",
                        path_of(self, ""));
    }
    /* Last, since it may be read-only. */
    if (level->mark && fchmod(finished, level->status[TREE_FROM].st_mode & 0777 & ~self->mask) < 0)
        return cannot_copy(self, "");
    tree_walk_pop(&self->walk);
    return 0;
}

static int copy_opened(struct copier *self, const char *name, int from)
{
    struct statfs system;
    struct stat status;

    if (fstat(from, &status) < 0 || fstatfs(from, &system) < 0)
        return cannot_copy(self, name);
    /* The box's /proc would show this process more than it shows a step. */
    if (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC)
        return leave_out(self, name, "it belongs to the kernel (read it in a step)");
    if (S_ISDIR(status.st_mode))
        return descend(self, name, from, &status);
    return S_ISREG(status.st_mode) ? put(self, name, from, &status, NULL)
                                   : leave_out(self, name, "it changed during the copy");
}

static int leave_special(struct copier *self, const char *name)
{
    return leave_out(self, name, "it is a FIFO, a socket or a device");
}

static int copy_entry(struct copier *self, const char *name)
{
    int folder = self->walk.folders[TREE_FROM];
    const char *stored = name;
    struct stat status;

    if (act_on(self, TREE_FROM) < 0)
        return -1;
    if (is_interrupted())
        return cannot_copy(self, name);
    if (find_entry(self, name) < 0)
        return self->request->inward ? cannot_copy(self, name) : leave_unread(self, name);
    if (!self->request->inward && self->place.folder >= 0) {
        errno = EACCES;
        if (self->place.is_hidden)
            return leave_unread(self, name);
        folder = self->place.folder;
        stored = self->place.name;
    }
    if (fstatat(folder, stored, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : leave_unread(self, name);
    if (S_ISLNK(status.st_mode)) {
        self->made_link = true;
        const char *target = link_read(folder, stored);
        return target ? put(self, name, -1, &status, target) : leave_unread(self, name);
    }
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return leave_special(self, name);
    OWNED_FD from = open_to_read(folder, stored);
    return from < 0 ? leave_unread(self, name) : copy_opened(self, name, from);
}

/* Without final slashes. */
static char *trimmed(const char *path)
{
    size_t length = strlen(path);

    while (length > 1 && path[length - 1] == '/')
        length--;
    return arena_slice(path, length);
}

/* Opens the folder that will hold the copy, and gives the copy's path: "/." ends that folder's. */
static const char *open_destination(struct copier *self, bool is_folder)
{
    const struct copy_request *request = self->request;
    const char *name = path_name(trimmed(request->from)), *to = trimmed(request->to);
    int *folder = &self->walk.folders[TREE_TO];

    *folder = open_on(self, TREE_TO, to, O_PATH | O_DIRECTORY);
    if (*folder >= 0)
        return path_join(to, !name[0] || strcmp(name, "..") == 0 ? "." : name);
    if ((self->error->code != ENOENT && self->error->code != ENOTDIR) ||
        (!is_folder && strcmp(to, request->to) != 0))
        return NULL;
    if (!request->inward)
        to = resolve_loosely(to);
    *folder = open_on(self, TREE_TO, path_parent(to), O_PATH | O_DIRECTORY);
    return *folder < 0 ? NULL : to;
}

static int copy_all(struct copier *self)
{
    const struct copy_request *request = self->request;
    OWNED_FD from = open_on(self, TREE_FROM, request->from, O_PATH);
    struct stat status;

    if (from < 0)
        return -1;
    if (fstat(from, &status) < 0 || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
        return leave_special(self, "");
    fd_close(&from);
    if ((from = open_on(self, TREE_FROM, request->from, READ_FLAGS)) < 0) {
        errno = self->error->code;
        return errno == EACCES ? leave_unread(self, "") : -1;
    }
    const char *to = open_destination(self, S_ISDIR(status.st_mode));
    if (!to || act_on(self, TREE_FROM) < 0)
        return -1;
    if (request->find && request->inward &&
        find_place(self, path_join(self->place.inside, path_name(to)), false) < 0)
        return cannot_copy(self, "");
    int result = copy_opened(self, path_name(to), from);
    while (result == 0 && self->walk.level) {
        const char *name = tree_walk_next(&self->walk);
        result = name ? copy_entry(self, name) : ascend(self);
    }
    act_as_caller(request);
    /* The links in it are a step's, and a later run's rules must not follow them. */
    if (!request->inward && self->made_top && self->made_link)
        written_record(resolve_loosely(to));
    return result;
}

static int copy_open_file(struct copier *self)
{
    const char *to = open_destination(self, false);

    return to ? copy_opened(self, path_name(to), *self->request->open_file) : -1;
}

int box_copy(const struct copy_request *request, struct error *error)
{
    struct copier self = {.request = request,
                          .error = error,
                          .walk.folders = {-1, -1},
                          .mask = umask(0),
                          .place = {-1, .is_writable = true, .is_plain = true}};
    sigset_t blocked, before;

    /* So that no temporary file is left. A signal that is ignored, as by nohup, stays so. */
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT(interruptions); i++) {
        struct sigaction action;
        if (sigaction(interruptions[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&blocked, interruptions[i]);
    }
    sigprocmask(SIG_BLOCK, &blocked, &before);
    signal(SIGXFSZ, SIG_IGN);
    int result = request->open_file ? copy_open_file(&self) : copy_all(&self);
    act_as_caller(request);
    tree_walk_close(&self.walk);
    fd_close(&self.place.folder);
    umask(self.mask);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result < 0 ? -1 : self.left_out ? EXIT_NO : 0;
}
