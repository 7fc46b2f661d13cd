#include "box/copy/cp.h"

#include "box/copy/access.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/written.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/random.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum copy_side {
    COPY_FROM,
    COPY_TO,
};

static bool is_in_box(const struct copy_request *request, enum copy_side side)
{
    return request->inward == (side == COPY_TO);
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

static void copy_side_leave(const struct copy_request *request)
{
    if (geteuid() != 0 && geteuid() == request->uid)
        return;
    use_capabilities(true);
    setfsuid(geteuid());
    setfsgid(getegid());
}

static int copy_side_enter(const struct copy_request *request, enum copy_side side,
                           struct error *error)
{
    copy_side_leave(request);
    if (!is_in_box(request, side) || (geteuid() != 0 && geteuid() == request->uid))
        return 0;
    /* Where the groups cannot be dropped, a step keeps them too. */
    if (setgroups(0, NULL) < 0 && request->uid != geteuid())
        return fail_errno(error, "cannot act as the box's user %u", request->uid);
    setfsgid(request->gid);
    setfsuid(request->uid);
    if ((uid_t)setfsuid((uid_t)-1) != request->uid || (gid_t)setfsgid((gid_t)-1) != request->gid ||
        use_capabilities(false) < 0)
        return fail(error, "cannot act as the box's user %u", request->uid);
    return 0;
}

static int copy_side_open(const struct copy_request *request, enum copy_side side, const char *path,
                          int flags, struct error *error)
{
    struct resolved resolved;

    if (copy_side_enter(request, side, error) < 0)
        return -1;
    if (is_in_box(request, side)) {
        int fd = open_in_root(request->root, path, flags);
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

/*
 * The walk holds one folder open on each side, whatever the depth. It climbs back through "..", and
 * checks that it is where it came from.
 */

enum {
    READING = O_RDONLY | O_NONBLOCK | O_NOCTTY,
};

/* A folder on the way down. */
struct level {
    struct level *above;
    void *mark; /* of the arena, before this was made */
    const char *name;
    struct stat status[2]; /* by side */
    bool is_new;
    string_list names; /* yet to be copied */
};

struct copier {
    const struct copy_request *request;
    struct error *error;
    int folders[2]; /* by side */
    struct level *level;
    struct stat top; /* of the destination */
    mode_t mask;
    bool left_out, made_link, made_top;
};

static const int interruptions[] = {SIGINT, SIGTERM, SIGHUP};

static int enter(const struct copier *self, enum copy_side side)
{
    return copy_side_enter(self->request, side, self->error);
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
    const struct level *level = self->level;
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
    if (!self->level)
        return fail(self->error, "cannot copy %s: %s", self->request->from, why);
    say_error("left out %s: %s", path_of(self, name), why);
    self->left_out = true;
    return 0;
}

static int leave_unread(struct copier *self, const char *name)
{
    return leave_out(self, name, errno == EACCES ? "it is hidden or unreadable" : strerror(errno));
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Keeps holes, and stops at `size` however the file grows. */
static int copy_bytes(int from, int to, off_t size)
{
    static char bytes[1 << 17];

    for (off_t at = 0; at < size;) {
        off_t data = lseek(from, at, SEEK_DATA);
        if (data >= size || (data < 0 && errno == ENXIO))
            break;
        at = data < 0 ? at : data;
        ssize_t got = pread(
            from, bytes, size - at < (off_t)sizeof bytes ? (size_t)(size - at) : sizeof bytes, at);
        if (got < 0 || is_interrupted() || lseek(to, at, SEEK_SET) < 0 ||
            fd_write_all(to, bytes, got) < 0)
            return -1;
        if (!got)
            size = at;
        at += got;
    }
    return ftruncate(to, size);
}

static int write_temp(int folder, const char *temp, int old, int from, off_t size, mode_t mode)
{
    OWNED_FD to = open_no_links(folder, temp, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (to < 0 || copy_bytes(from, to, size) < 0)
        return -1;
    if (old >= 0)
        access_copy_attributes(old, to);
    if ((old >= 0 && access_copy(old, to) < 0) || fchmod(to, mode) < 0)
        return -1;
    return close(fd_take(&to));
}

/* Puts the file `from`, or else a link to `target`, in place: whole or not at all. */
static int put(struct copier *self, const char *name, int from, const struct stat *status,
               const char *target)
{
    int folder = self->folders[COPY_TO];
    mode_t mode = status->st_mode & 0777 & ~self->mask;
    struct statx old = {0};
    uint64_t number;
    char temp[32];

    if (enter(self, COPY_TO) < 0)
        return -1;
    if ((statx(folder, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_MODE, &old) < 0 &&
         errno != ENOENT) ||
        getrandom(&number, sizeof number, GRND_INSECURE) < 0)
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
    snprintf(temp, sizeof temp, ".sbx-cp-%016" PRIx64, number);
    if ((target ? symlinkat(target, folder, temp)
                : write_temp(folder, temp, replaced, from, status->st_size, mode)) == 0 &&
        renameat(folder, temp, folder, name) == 0)
        return 0;
    cannot_copy(self, name);
    unlinkat(folder, temp, 0);
    return -1;
}

static int make_folder(struct copier *self, struct level *level)
{
    int *folder = &self->folders[COPY_TO];

    level->is_new = mkdirat(*folder, level->name, 0700) == 0;
    if (!level->is_new && errno != EEXIST)
        return cannot_copy(self, level->name);
    OWNED_FD made =
        open_no_links(*folder, level->name, (level->is_new ? O_RDONLY : O_PATH) | O_DIRECTORY, 0);
    if (made < 0 && (errno == ELOOP || errno == ENOTDIR))
        return cannot_replace(self, level->name, "a file or a link, and not a folder");
    if (made < 0 || fstat(made, &level->status[COPY_TO]) < 0)
        return cannot_copy(self, level->name);
    fd_close(folder);
    *folder = fd_take(&made);
    return 0;
}

static int descend(struct copier *self, const char *name, int from, const struct stat *status)
{
    OWNED_DIR dir = dir_open_no_links(from, ".");

    if (!dir)
        return leave_unread(self, name);
    if (self->level && is_same(status, &self->top))
        return leave_out(self, name, "it is the copy itself");
    void *mark = arena_mark();
    struct level *level = arena_alloc(sizeof *level);
    *level = (struct level){.above = self->level, .mark = mark, .name = name, .status = {*status}};
    for (const struct dirent *entry; errno = 0, (entry = dir_next(dir));)
        list_push(&level->names, arena_string(entry->d_name));
    if (errno)
        return cannot_copy(self, name);
    fd_close(&self->folders[COPY_FROM]);
    if ((self->folders[COPY_FROM] = fcntl(from, F_DUPFD_CLOEXEC, 0)) < 0)
        return cannot_copy(self, name);
    if (enter(self, COPY_TO) < 0 || make_folder(self, level) < 0)
        return -1;
    if (!self->level) {
        self->top = level->status[COPY_TO];
        self->made_top = level->is_new;
    }
    self->level = level;
    return 0;
}

static int ascend(struct copier *self)
{
    const struct level *level = self->level;
    struct stat status;

    for (enum copy_side side = COPY_FROM; side <= COPY_TO; side++) {
        OWNED_FD left = fd_take(&self->folders[side]);
        if (enter(self, side) < 0)
            return -1;
        if (level->above &&
            ((self->folders[side] = open_no_links(left, "..", O_RDONLY | O_DIRECTORY, 0)) < 0 ||
             fstat(self->folders[side], &status) < 0 ||
             !is_same(&status, &level->above->status[side])))
            return fail(self->error, "%s was moved during the copy (pause the box first)",
                        path_of(self, "."));
        /* Last, since it may be read-only. */
        if (side == COPY_TO && level->is_new &&
            fchmod(left, level->status[COPY_FROM].st_mode & 0777 & ~self->mask) < 0)
            return cannot_copy(self, ".");
    }
    self->level = level->above;
    arena_rewind(level->mark);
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
    int folder = self->folders[COPY_FROM];
    char target[PATH_MAX] = "";
    struct stat status;

    if (enter(self, COPY_FROM) < 0)
        return -1;
    if (is_interrupted())
        return cannot_copy(self, name);
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : leave_unread(self, name);
    if (S_ISLNK(status.st_mode)) {
        self->made_link = true;
        return readlinkat(folder, name, target, sizeof target - 1) < 0
                   ? leave_unread(self, name)
                   : put(self, name, -1, &status, target);
    }
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return leave_special(self, name);
    OWNED_FD from = open_no_links(folder, name, READING, 0);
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
    int *folder = &self->folders[COPY_TO];

    *folder = copy_side_open(request, COPY_TO, to, O_PATH | O_DIRECTORY, self->error);
    if (*folder >= 0)
        return path_join(to, !name[0] || strcmp(name, "..") == 0 ? "." : name);
    if ((self->error->code != ENOENT && self->error->code != ENOTDIR) ||
        (!is_folder && strcmp(to, request->to) != 0))
        return NULL;
    if (!request->inward)
        to = resolve_loosely(to);
    *folder = copy_side_open(request, COPY_TO, path_parent(to), O_PATH | O_DIRECTORY, self->error);
    return *folder < 0 ? NULL : to;
}

static int copy_all(struct copier *self)
{
    const struct copy_request *request = self->request;
    OWNED_FD from = copy_side_open(request, COPY_FROM, request->from, O_PATH, self->error);
    struct stat status;

    if (from < 0)
        return -1;
    if (fstat(from, &status) < 0 || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
        return leave_special(self, "");
    fd_close(&from);
    if ((from = copy_side_open(request, COPY_FROM, request->from, READING, self->error)) < 0) {
        errno = self->error->code;
        return errno == EACCES ? leave_unread(self, "") : -1;
    }
    const char *to = open_destination(self, S_ISDIR(status.st_mode));
    if (!to || enter(self, COPY_FROM) < 0)
        return -1;
    int result = copy_opened(self, path_name(to), from);
    while (result == 0 && self->level) {
        string_list *names = &self->level->names;
        result = names->count ? copy_entry(self, names->items[--names->count]) : ascend(self);
    }
    copy_side_leave(request);
    /* The links in it are a step's, and a later run's rules must not follow them. */
    if (!request->inward && self->made_top && self->made_link)
        written_record(resolve_loosely(to));
    return result;
}

static int copy_made(struct copier *self)
{
    const char *to = open_destination(self, false);

    return to ? copy_opened(self, path_name(to), *self->request->made) : -1;
}

int box_copy(const struct copy_request *request, struct error *error)
{
    struct copier self = {
        .request = request, .error = error, .folders = {-1, -1}, .mask = umask(0)};
    sigset_t blocked, before;

    /* So that no draft is left behind. One that the caller ignores, as nohup does, stays ignored.
     */
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT(interruptions); i++) {
        struct sigaction action;
        if (sigaction(interruptions[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&blocked, interruptions[i]);
    }
    sigprocmask(SIG_BLOCK, &blocked, &before);
    signal(SIGXFSZ, SIG_IGN);
    int result = request->made ? copy_made(&self) : copy_all(&self);
    copy_side_leave(request);
    fd_close(&self.folders[COPY_FROM]);
    fd_close(&self.folders[COPY_TO]);
    umask(self.mask);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result < 0 ? -1 : self.left_out ? EXIT_NO : 0;
}
