/*
 * Answers the calls that look at a file as the mounts would. For stat, access, statfs and readlink
 * this keeps programs consistent, and is no barrier: the kernel tells any process as much through
 * O_PATH. Attributes and watches it does not, so those calls never go on to the kernel.
 */
#include "backend/landlock/scratch.h"
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

/* These return what the call returns, or -1 and errno. */

static long write_result(const struct call *call, uint64_t address, const void *bytes, size_t size)
{
    errno = ESRCH;
    return call_is_waiting(call) ? thread_write(call->thread, address, bytes, size) : -1;
}

static long answer_status(const struct call *call, int folder, const char *name)
{
    const int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
    struct statx extended;
    struct stat plain;

    if (call->number != SYS_statx)
        return fstatat(folder, name, &plain, flags) < 0
                   ? -1
                   : write_result(call, call->values[0], &plain, sizeof plain);
    if (statx(folder, name, flags | (call->flags & AT_STATX_SYNC_TYPE), (unsigned)call->values[0],
              &extended) < 0)
        return -1;
    return write_result(call, call->values[1], &extended, sizeof extended);
}

static long answer_access(const struct call *call, const struct found *found, int folder,
                          const char *name)
{
    const mode_t mode = found->status.stx_mode;
    const int wanted = (int)call->values[0];

    if (found->mount && found->mount->kind == MOUNT_PTYS && strcmp(found->name, "ptmx") == 0)
        return access("/dev/ptmx", wanted);
    if (identity_act_as_step(call->listener->spec) < 0)
        return -1;
    const long result = syscall(SYS_faccessat2, folder, name, wanted,
                                AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
    identity_act_as_self();
    if (result < 0 || !(S_ISREG(mode) || S_ISDIR(mode)))
        return result;
    if (wanted & W_OK && !found_is_changeable(found) &&
        !scratch_takes_writes(call->listener->spec, found->inside)) {
        const int problem = opens_check(call->listener, found, O_WRONLY);
        errno = problem == EISDIR ? EROFS : problem;
        return problem ? -1 : 0;
    }
    return wanted & R_OK && (errno = opens_check(call->listener, found, O_RDONLY)) ? -1 : 0;
}

static long answer_system(const struct call *call, const struct found *found)
{
    struct statfs system;

    if (fstatfs(found->file, &system) < 0)
        return -1;
    if (found->mount && !found_is_changeable(found) && found->mount->kind != MOUNT_PROC &&
        found->mount->kind != MOUNT_PTYS)
        system.f_flags |= ST_RDONLY;
    return write_result(call, call->values[0], &system, sizeof system);
}

static long answer_attributes(const struct call *call, const struct found *found)
{
    const bool lists = call->number == SYS_listxattr || call->number == SYS_llistxattr;
    const uint64_t *output = lists ? call->values : call->values + 1;
    const size_t size = MIN(output[1], XATTR_SIZE_MAX);
    const struct fd_path path = fd_path(found->file);
    char name[PATH_MAX], *value = arena_alloc(size + 1);

    if (!lists && thread_read_path(call->thread, call->values[0], name) < 0)
        return -1;
    if (identity_act_as_step(call->listener->spec) < 0)
        return -1;
    const long length =
        lists ? listxattr(path.text, value, size) : getxattr(path.text, name, value, size);
    identity_act_as_self();
    if (length <= 0 || !size)
        return length;
    return write_result(call, output[0], value, (size_t)length) < 0 ? -1 : length;
}

static long answer_examination(const struct call *call, const struct lookup *lookup,
                               struct found *found)
{
    if (found_open(lookup, found) < 0)
        return -1;
    if (call->number == SYS_statfs)
        return answer_system(call, found);
    /* Any file shows that it has no ACL, which `ls -l` asks. */
    if (opens_check(call->listener, found, O_RDONLY) == EACCES) {
        const bool lists = call->number == SYS_listxattr || call->number == SYS_llistxattr;
        errno = call->number == SYS_inotify_add_watch ? EACCES : ENODATA;
        return lists ? 0 : -1;
    }
    if (call->number != SYS_inotify_add_watch)
        return answer_attributes(call, found);
    return opens_prepare_listing(lookup, found) < 0 ? -1 : inotify_add(call, found->file);
}

static long answer_link(const struct call *call, const struct lookup *lookup,
                        const struct found *found)
{
    const int size = (int)call->values[1];
    READING_STEP;

    errno = EINVAL;
    if (size <= 0 || !S_ISLNK(found->status.stx_mode))
        return -1;
    const char *text =
        proc_own_link(lookup, found->inside ?: "") ?: link_read(found->folder, found->name);
    if (!text)
        return -1;
    const size_t length = MIN(strlen(text), (size_t)size);
    return write_result(call, call->values[0], text, length) < 0 ? -1 : (long)length;
}

static long answer(const struct call *call, const struct lookup *lookup, struct found *found)
{
    const int folder = found->file >= 0 ? found->file : found->folder;
    const char *name = found->file >= 0 ? "" : found->name;

    errno = found->status.stx_mode ? ENOTDIR : ENOENT;
    if (!found->status.stx_mode || (found->has_final_slash && !S_ISDIR(found->status.stx_mode)))
        return -1;
    if (call->operation == OP_READLINK)
        return answer_link(call, lookup, found);
    if (call->operation == OP_EXAMINE)
        return answer_examination(call, lookup, found);
    return call_is_access(call) ? answer_access(call, found, folder, name)
                                : answer_status(call, folder, name);
}

/* realpath($HOME) looks at each folder on the way to the private root, which no mount shows. */
static bool leads_to_private_root(const struct spec *spec, const char *path)
{
    return path[0] == '/' && real_leads_to_own_folder(spec, path_clean(path));
}

static bool follows_link(const struct call *call)
{
    if (call->number == SYS_inotify_add_watch)
        return !(call->values[1] & IN_DONT_FOLLOW);
    return call->operation != OP_READLINK && !(call->flags & AT_SYMLINK_NOFOLLOW);
}

static void take(struct service *service, const struct call *call)
{
    const struct lookup lookup = listener_lookup(call->listener, call->thread);
    const bool may_go_on = call->operation != OP_EXAMINE;
    char path[PATH_MAX];
    FOUND(found);

    (void)service;
    if (call->by_descriptor) {
        inotify_serve_init(call);
        return;
    }
    const bool has_path = thread_read_path(call->thread, call->target.address, path) == 0;
    if (may_go_on && (!has_path || !path[0])) {
        call_leave_to_kernel(call);
        return;
    }
    const enum last_link last = follows_link(call) ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE;
    const bool is_found =
        has_path && translate_path(&lookup, call->target.from, path, last, &found) == 0;
    /* That is quicker than to write into the caller's memory. Only statx tells of mount points. */
    if (found.is_in_place && call->operation == OP_STAT && !call_is_access(call) &&
        (call->number != SYS_statx || !is_mount_point(&found.status))) {
        call_leave_to_kernel(call);
        return;
    }
    const long result = is_found ? answer(call, &lookup, &found) : -1;
    const int problem = errno;
    if (result >= 0)
        call_succeed(call, result);
    else if (may_go_on && !found.status.stx_mode && leads_to_private_root(lookup.spec, path))
        call_leave_to_kernel(call);
    else
        call_finish(call, problem);
}

struct service *status_new(struct listener *listener)
{
    static struct service service = {
        .operations = 1U << OP_STAT | 1U << OP_READLINK | 1U << OP_EXAMINE, .take = take};

    if (!listener->spec->private_root)
        return NULL;
    /* With that flag it is nearly always an fstat. */
    operations_trap(listener->traps, service.operations & ~(1U << OP_EXAMINE), 'f',
                    (struct trapped_call){.bits = AT_EMPTY_PATH});
    operations_trap(listener->traps, 1U << OP_EXAMINE, 'f', (struct trapped_call){0});
    return &service;
}
