/*
 * Answers stat, access and readlink as the mounts would. This keeps programs consistent, and is no
 * barrier: the kernel tells any process the status of any path.
 */
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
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

    errno = EROFS;
    if (wanted & W_OK && (S_ISREG(mode) || S_ISDIR(mode)) && found->mount &&
        !found_is_changeable(found))
        return -1;
    errno = EACCES;
    if (wanted & R_OK && found_is_only_for_root(call->listener->spec, found))
        return -1;
    if (identity_act_as_step(call->listener->spec) < 0)
        return -1;
    const long result = syscall(SYS_faccessat2, folder, name, wanted,
                                AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
    identity_act_as_self();
    return result;
}

static long answer_link(const struct call *call, const struct found *found)
{
    const int size = (int)call->values[1];

    errno = EINVAL;
    if (size <= 0 || !S_ISLNK(found->status.stx_mode))
        return -1;
    const char *text = link_read(found->folder, found->name);
    if (!text)
        return -1;
    const size_t length = MIN(strlen(text), (size_t)size);
    return write_result(call, call->values[0], text, length) < 0 ? -1 : (long)length;
}

static long answer(const struct call *call, const struct found *found)
{
    const int folder = found->file >= 0 ? found->file : found->folder;
    const char *name = found->file >= 0 ? "" : found->name;

    errno = found->status.stx_mode ? ENOTDIR : ENOENT;
    if (!found->status.stx_mode || (found->has_final_slash && !S_ISDIR(found->status.stx_mode)))
        return -1;
    if (call->operation == OP_READLINK)
        return answer_link(call, found);
    return call_is_access(call) ? answer_access(call, found, folder, name)
                                : answer_status(call, folder, name);
}

/* realpath($HOME) looks at each folder on the way to the private root, which no mount shows. */
static bool leads_to_private_root(const struct spec *spec, const char *path)
{
    return path[0] == '/' && path_under(spec->private_root, path_clean(path));
}

static void take(struct service *service, const struct call *call)
{
    const struct lookup lookup = listener_lookup(call->listener, call->thread);
    const bool follows = call->operation != OP_READLINK && !(call->flags & AT_SYMLINK_NOFOLLOW);
    char path[PATH_MAX];
    FOUND(found);

    (void)service;
    if (thread_read_path(call->thread, call->target.address, path) < 0 || !path[0]) {
        call_leave_to_kernel(call);
        return;
    }
    const bool is_found =
        translate_path(&lookup, call->target.from, path,
                       follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE, &found) == 0;
    const int problem = errno;
    /* A link in /proc reads differently for each process. */
    if ((is_found && call->operation == OP_READLINK && found.mount &&
         found.mount->kind == MOUNT_PROC) ||
        (!found.status.stx_mode && leads_to_private_root(lookup.spec, path))) {
        call_leave_to_kernel(call);
        return;
    }
    const long result = is_found ? answer(call, &found) : -1;
    if (result >= 0)
        call_succeed(call, result);
    else
        call_finish(call, is_found ? errno : problem);
}

struct service *status_new(struct listener *listener)
{
    static struct service service = {.operations = 1U << OP_STAT | 1U << OP_READLINK, .take = take};

    if (!listener->spec->private_root)
        return NULL;
    /* With that flag it is nearly always an fstat. */
    operations_trap(listener->traps, service.operations, 'f',
                    (struct trapped_call){.bits = AT_EMPTY_PATH});
    return &service;
}
