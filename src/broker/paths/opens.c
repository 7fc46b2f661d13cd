/*
 * Opens files for reading, and devices, in the step's place. No open goes on to the kernel, since
 * the step could change its path meanwhile to that of a hidden file. The one exception is O_PATH,
 * which gives no access: a filter has seen that flag in a register.
 */
#include "backend/landlock/private_root.h"
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>

enum {
    PASSED_FLAGS = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT | O_DIRECTORY | O_NOATIME,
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

bool found_is_only_for_root(const struct spec *spec, const struct found *found)
{
    const struct mount *mount = found->mount;

    if (!spec->real_root || !mount)
        return false;
    const bool is_kernels =
        mount->kind == MOUNT_SYS ||
        (mount->kind == MOUNT_PROC && found->inside && !proc_is_magic_link(found->inside));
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

/* Returns an errno value, or 0. */
static int check_open(const struct listener *listener, const struct found *found, int flags)
{
    const struct mount *mount = found->mount;
    const mode_t mode = found->status.stx_mode;
    const bool writes = flags & (O_ACCMODE | O_TRUNC);

    if (!mode)
        return flags & O_CREAT && !found->has_final_slash ? EROFS : ENOENT;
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
    if (!mount || (mount->kind == MOUNT_HIDDEN && !mount->view))
        return EACCES;
    /* /dev/tty would be sbx's own terminal. */
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return mount->kind == MOUNT_DEVICE && strcmp(mount->source, "/dev/tty") != 0 ? 0 : EACCES;
    if (writes)
        return EROFS;
    return found_is_only_for_root(listener->spec, found) ? EACCES : 0;
}

/* The file must be the one that was judged, and the broker must not wait for it. */
static int open_found(const struct spec *spec, const struct found *found, int flags)
{
    const int how = (flags & (PASSED_FLAGS | O_TRUNC)) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    struct statx opened;

    if (identity_act_as_step(spec) < 0)
        return -1;
    OWNED_FD file = found->file >= 0 ? open(fd_path(found->file).text, how)
                                     : openat(found->folder, found->name, how | O_NOFOLLOW);
    identity_act_as_self();
    if (file < 0 || lookup_status(file, "", &opened) < 0)
        return -1;
    errno = EAGAIN;
    if ((opened.stx_mode ^ found->status.stx_mode) & S_IFMT)
        return -1;
    return flags & O_NONBLOCK || fcntl(file, F_SETFL, flags & PASSED_FLAGS) == 0 ? fd_take(&file)
                                                                                 : -1;
}

static int find(const struct call *call, const char *path, struct found *found)
{
    const struct listener *listener = call->listener;
    const struct lookup lookup = listener_lookup(listener, call->thread);
    const int flags = call->flags;
    const bool keeps_link = flags & O_NOFOLLOW || (flags & O_CREAT && flags & O_EXCL);

    if (translate_path(&lookup, call->target.from, path,
                       keeps_link ? LAST_LINK_KEPT_IF_BARE : LAST_LINK_FOLLOWED, found) < 0)
        return -1;
    if (!found->inside || found->mount->kind != MOUNT_EMPTY || !S_ISDIR(found->status.stx_mode))
        return 0;
    return private_root_add_folder(listener->spec, found->inside, true);
}

/* Whether the kernel would find the same file. */
static bool is_in_place(const struct call *call, const char *path, const struct found *found)
{
    const int flags = call->flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0;
    OWNED_FD from = path[0] == '/' ? -1 : thread_open_descriptor(call->thread, call->target.from);
    struct statx native;

    return !found->mount || found->mount->kind == MOUNT_PROC || found->file >= 0 ||
           (statx(from, path, flags, STATX_INO, &native) == 0 &&
            is_same_inode(&native, &found->status));
}

void opens_serve(const struct call *call)
{
    const bool is_bare_path = call->flags & O_PATH;
    /* The kernel hands over no descriptor of O_PATH, so a file elsewhere is opened for reading. */
    const int flags = is_bare_path ? call->flags & O_DIRECTORY : call->flags;
    char path[PATH_MAX];
    FOUND(found);

    if (thread_read_path(call->thread, call->target.address, path) < 0 ||
        find(call, path, &found) < 0) {
        call_finish(call, errno);
        return;
    }
    if (is_bare_path && found.status.stx_mode && is_in_place(call, path, &found)) {
        call_leave_to_kernel(call);
        return;
    }
    const int problem = check_open(call->listener, &found, flags);
    const int file = problem ? -1 : open_found(call->listener->spec, &found, flags);
    if (file >= 0)
        call_return_descriptor(call, file, call->flags & O_CLOEXEC);
    else if (!problem && errno == EAGAIN && !(flags & O_NONBLOCK))
        call_postpone(call);
    else
        call_finish(call, problem ?: errno);
}

static void take(struct service *service, const struct call *call)
{
    (void)service;
    if (call->flags & OPEN_WRITING_FLAGS && !(call->flags & O_PATH))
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
