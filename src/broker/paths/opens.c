/*
 * Opens files for reading, and devices, in the step's place. No open goes on to the kernel, since
 * the step could change its path meanwhile to that of a hidden file. The one exception is O_PATH,
 * which gives no access: a filter has seen that flag in a register.
 */
#include "backend/landlock/private_root.h"
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PASSED_FLAGS = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT | O_DIRECTORY | O_NOATIME,
    TTY_MAJOR = 5,
    TTY_MINOR = 0,
    PTMX_MINOR = 2,
};

/* Whether all but its owner and group may reach and read it. Root's step has no right to more. */
static bool is_public(const struct found *found)
{
    struct stat status;

    for (const char *folder = path_parent(found->inside); path_under(folder, found->mount->path);
         folder = path_parent(folder))
        if (lstat(folder, &status) < 0 || !(status.st_mode & S_IXOTH))
            return false;
    return found->status.stx_mode & S_IROTH;
}

/* A private file of the system or the kernel, which a step that runs as root must not read. */
static bool is_only_for_root(const struct spec *spec, const struct found *found)
{
    const struct mount *mount = found->mount;

    if (!spec->real_root || !mount)
        return false;
    const bool is_kernels =
        mount->kind == MOUNT_SYS ||
        (mount->kind == MOUNT_PROC && found->inside && !proc_is_of_process(found->inside));
    return (is_kernels || mount_is_system_folder(spec, mount)) &&
           (!found->inside || !is_public(found));
}

/* As through /dev/stdout: for no more than the caller opened it for. */
static bool is_inherited(const struct listener *listener, const struct found *found, int flags)
{
    const int wanted = flags & O_TRUNC && !(flags & O_ACCMODE) ? O_RDWR : flags & O_ACCMODE;

    list_each (file, &listener->inherited)
        if (is_same_inode(&file->status, &found->status) &&
            (file->access == O_RDWR || file->access == wanted))
            return true;
    return false;
}

static bool is_device(const struct found *found, unsigned major, unsigned minor)
{
    return S_ISCHR(found->status.stx_mode) && found->status.stx_rdev_major == major &&
           found->status.stx_rdev_minor == minor;
}

/* The kernel says that before it says that a mount is read-only. */
static bool is_unwritable(const struct found *found)
{
    return faccessat(found->folder, found->name, W_OK, AT_EACCESS) < 0 && errno == EACCES;
}

int opens_check(const struct listener *listener, const struct found *found, int flags)
{
    const struct mount *mount = found->mount;
    const mode_t mode = found->status.stx_mode;
    const bool writes = flags & (O_ACCMODE | O_TRUNC);

    if (!mode)
        return flags & O_CREAT && !found->has_final_slash && mount->kind != MOUNT_PROC ? EROFS
                                                                                       : ENOENT;
    if (flags & O_CREAT && flags & O_EXCL)
        return EEXIST;
    if (!S_ISDIR(mode) && (flags & O_DIRECTORY || found->has_final_slash))
        return ENOTDIR;
    if (S_ISLNK(mode))
        return ELOOP;
    if (S_ISDIR(mode) && (writes || flags & O_CREAT))
        return (flags & O_TMPFILE) == O_TMPFILE ? EROFS : EISDIR;
    if (found->is_anonymous || (found->file >= 0 && is_inherited(listener, found, flags)))
        return 0;
    if (!mount || (mount->kind == MOUNT_HIDDEN && !mount->view && !mount->is_decoy))
        return mount && flags & O_TRUNC ? EROFS : EACCES;
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return mount->kind == MOUNT_DEVICE || mount->kind == MOUNT_PTYS ? 0 : EACCES;
    if (writes && S_ISSOCK(mode))
        return ENXIO;
    if (writes && mount->kind == MOUNT_PROC && !listener->spec->real_root)
        return proc_is_writable(listener->spec, found->inside) ? 0 : EACCES;
    if (writes)
        return S_ISFIFO(mode) || (!(flags & O_TRUNC) && is_unwritable(found)) ? EACCES : EROFS;
    return is_only_for_root(listener->spec, found) ? EACCES : 0;
}

/* The kernel would take /dev/tty for sbx's own terminal. */
static int open_as_step(const struct call *call, const struct found *found, int flags)
{
    const struct open_how how = {.flags = (unsigned)flags, .resolve = RESOLVE_NO_SYMLINKS};

    if (is_device(found, TTY_MAJOR, TTY_MINOR))
        return terminal_open_controlling(call, flags);
    if (is_device(found, TTY_MAJOR, PTMX_MINOR))
        return terminal_make(call->listener->translator, flags);
    if (found->file >= 0)
        return open(fd_path(found->file).text, flags);
    /* O_NOFOLLOW would stay among the file's flags, with which programs open /dev/fd/N. */
    return (int)syscall(SYS_openat2, found->folder, found->name, &how, sizeof how);
}

/* The file must be of the kind that was judged, and the broker must not wait for it. */
static int open_found(const struct call *call, const struct found *found, int flags)
{
    const int how = (flags & (PASSED_FLAGS | O_TRUNC)) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    struct statx opened;

    if (identity_act_as_step(call->listener->spec) < 0)
        return -1;
    OWNED_FD file = open_as_step(call, found, how);
    identity_act_as_self();
    if (file < 0 || lookup_status(file, "", &opened) < 0)
        return -1;
    errno = EAGAIN;
    if ((opened.stx_mode ^ found->status.stx_mode) & S_IFMT)
        return -1;
    if (!(flags & O_NONBLOCK) && fcntl(file, F_SETFL, flags & PASSED_FLAGS) < 0)
        return -1;
    if (found->mount && found->mount->kind == MOUNT_PROC)
        return proc_filter_table(call->listener, found->inside, fd_take(&file));
    return fd_take(&file);
}

static int make_own_folder(const struct spec *spec, const char *path)
{
    AS_OWNER(spec);

    return folder_make(path);
}

static bool is_shown(const struct lookup *lookup, const char *folder, const char *name)
{
    FOUND(found);

    return translate_path(lookup, -1, path_join(folder, name), LAST_LINK_KEPT, &found) == 0 &&
           found.status.stx_mode;
}

/* Makes a folder in the private root hold a name for each entry of the host's that is shown. */
static int copy_listing(const struct lookup *lookup, struct found *found)
{
    const char *path = path_join(lookup->spec->private_root, found->inside + 1);

    if (make_own_folder(lookup->spec, path) < 0)
        return -1;
    OWNED_DIR copy = dir_open(path);
    OWNED_DIR real = dir_open(found->inside);
    if (!copy || !real)
        return -1;
    dir_each (entry, copy)
        if (!is_shown(lookup, found->inside, entry->d_name))
            unlinkat(copy->fd, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0);
    dir_each (entry, real) {
        if (!is_shown(lookup, found->inside, entry->d_name))
            continue;
        if (entry->d_type == DT_DIR)
            mkdirat(copy->fd, entry->d_name, 0755);
        else if (symlinkat(link_read(real->fd, entry->d_name) ?: ".", copy->fd, entry->d_name) < 0)
            continue; /* it is there from an earlier listing */
    }
    fd_close(&found->file);
    return found->file = open(path, O_PATH | O_CLOEXEC);
}

int opens_prepare_listing(const struct lookup *lookup, struct found *found)
{
    const struct lookup plain = listener_lookup(lookup->translator->listener, lookup->thread);

    if (!found->inside || !S_ISDIR(found->status.stx_mode))
        return 0;
    if (found->mount->kind == MOUNT_EMPTY)
        return private_root_add_folder(lookup->spec, found->inside, true);
    if (found->mount->kind == MOUNT_PTYS ||
        (found->mount->kind == MOUNT_SYS && strcmp(path_name(found->inside), "net") == 0))
        return copy_listing(&plain, found);
    return 0;
}

bool opens_is_in_place(const struct call *call, const char *path, const struct found *found)
{
    const int flags = S_ISLNK(found->status.stx_mode) ? AT_SYMLINK_NOFOLLOW : 0;
    OWNED_FD from = path[0] == '/' ? -1 : thread_open_descriptor(call->thread, call->target.from);
    const bool is_in_proc = found->mount && found->mount->kind == MOUNT_PROC;
    struct statx native;

    /* To sbx, /proc/self is its own. */
    if (!found->mount || found->file >= 0 || (is_in_proc && path[0] == '/'))
        return true;
    return statx(from, path, flags, STATX_INO, &native) == 0 &&
           is_same_inode(&native, &found->status);
}

/* The kernel hands over no descriptor of O_PATH, so a file that it would miss is opened to read. */
static int check_bare_path(const struct call *call, const struct found *found)
{
    const int problem = opens_check(call->listener, found, call->flags & O_DIRECTORY);
    const mode_t mode = found->status.stx_mode;

    if (problem != ELOOP && (problem || S_ISREG(mode) || S_ISDIR(mode) || S_ISCHR(mode)))
        return problem;
    /* Programs fall back on openat. The C library's lchmod() gives the other for any link. */
    if (call->number == SYS_openat2)
        return ENOSYS;
    return problem ? EOPNOTSUPP : 0;
}

static void answer(const struct call *call, const struct found *found)
{
    const int flags = call->flags & O_PATH ? O_NONBLOCK : call->flags;
    const int problem = call->flags & O_PATH ? check_bare_path(call, found)
                                             : opens_check(call->listener, found, flags);
    const int file = problem ? -1 : open_found(call, found, flags);
    const bool is_fifo = S_ISFIFO(found->status.stx_mode) && !found->is_anonymous;
    const bool may_wait = !problem && !(flags & O_NONBLOCK);

    if (file >= 0 && is_fifo && may_wait && !(flags & O_ACCMODE))
        fifo_await_writer(call, file);
    else if (file >= 0)
        call_return_descriptor(call, file, call->flags & O_CLOEXEC);
    else if (!may_wait || (errno != EAGAIN && !(is_fifo && errno == ENXIO)))
        call_finish(call, problem ?: errno);
    else if (thread_has_signal(call->thread))
        call_finish(call, CALL_INTERRUPTED);
    else
        call_postpone(call);
}

static int find(const struct lookup *lookup, const struct call *call, const char *path,
                struct found *found)
{
    const int flags = call->flags;
    const enum last_link last = last_link_of_open(flags, path);

    if (translate_path(lookup, call->target.from, path, last, found) < 0)
        return -1;
    /* No file can be made there, whatever the name leads to. */
    errno = EISDIR;
    return flags & O_CREAT && found->has_final_slash && !found->ends_in_dots ? -1 : 0;
}

void opens_serve(const struct call *trapped)
{
    struct lookup lookup = listener_lookup(trapped->listener, trapped->thread);
    const bool has_how = trapped->number == SYS_openat2;
    struct open_how how = {.flags = (unsigned)trapped->flags};
    struct call call = *trapped;
    char path[PATH_MAX];
    FOUND(found);

    if ((has_how && thread_read(call.thread, call.values[0], &how, sizeof how) < 0) ||
        thread_read_path(call.thread, call.target.address, path) < 0) {
        call_finish(&call, errno);
        return;
    }
    call.flags = (int)how.flags & (how.flags & O_PATH ? ~(OPEN_WRITING_FLAGS | O_EXCL) : ~0);
    lookup.resolve = how.resolve;
    const bool is_found = find(&lookup, &call, path, &found) == 0;
    if (is_found && trapped->flags & O_PATH && found.status.stx_mode &&
        opens_is_in_place(&call, path, &found))
        call_leave_to_kernel(trapped);
    else if (!is_found || opens_prepare_listing(&lookup, &found) < 0)
        call_finish(&call, errno);
    else
        answer(&call, &found);
}

static void take(struct service *service, const struct call *call)
{
    (void)service;
    /* The write broker checks an openat2's flags, and hands back one that writes nothing. */
    if (call->number == SYS_openat2 ||
        (call->flags & OPEN_WRITING_FLAGS && !(call->flags & O_PATH)))
        call_continue(call);
    else
        opens_serve(call);
}

struct service *opens_new(struct listener *listener)
{
    static struct service service = {.operations = 1U << OP_OPEN, .take = take};

    if (!listener->spec->private_root)
        return NULL;
    operations_trap(listener->traps, service.operations, 'f', (struct trapped_call){0});
    return &service;
}
