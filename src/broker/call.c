#include "broker/call.h"

#include "seccomp/seccomp.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * `layout` has a letter for each argument: p for the path and d for the descriptor at which it
 * starts, P and D for the same of a source, f for the flags and v for a value.
 */
static const struct form {
    int number;
    enum operation operation;
    const char *layout;
    int implied_flags;
} forms[] = {
    {SYS_openat, OP_OPEN, "dpfv", 0},
    {SYS_openat2, OP_OPEN, "dpvv", 0},
    {SYS_truncate, OP_TRUNCATE, "pv", 0},
    {SYS_mkdirat, OP_MKDIR, "dpv", 0},
    {SYS_mknodat, OP_MKNOD, "dpvv", 0},
    {SYS_symlinkat, OP_SYMLINK, "Pdp", 0},
    {SYS_linkat, OP_LINK, "DPdpf", 0},
    {SYS_renameat2, OP_RENAME, "DPdpf", 0},
    {SYS_unlinkat, OP_UNLINK, "dpf", 0},
    {SYS_fchmod, OP_CHMOD, "dv", 0},
    {SYS_fchmodat, OP_CHMOD, "dpv", 0},
    {SYS_fchmodat2, OP_CHMOD, "dpvf", 0},
    {SYS_fchown, OP_CHOWN, "dvv", 0},
    {SYS_fchownat, OP_CHOWN, "dpvvf", 0},
    {SYS_setxattr, OP_SETXATTR, "pvvvv", 0},
    {SYS_lsetxattr, OP_SETXATTR, "pvvvv", AT_SYMLINK_NOFOLLOW},
    {SYS_fsetxattr, OP_SETXATTR, "dvvvv", 0},
    {SYS_removexattr, OP_REMOVEXATTR, "pv", 0},
    {SYS_lremovexattr, OP_REMOVEXATTR, "pv", AT_SYMLINK_NOFOLLOW},
    {SYS_fremovexattr, OP_REMOVEXATTR, "dv", 0},
    {SYS_utimensat, OP_UTIMES, "dpvf", 0},
    {SYS_newfstatat, OP_STAT, "dpvf", 0},
    {SYS_statx, OP_STAT, "dpfvv", 0},
    {SYS_faccessat, OP_STAT, "dpv", 0},
    {SYS_faccessat2, OP_STAT, "dpvf", 0},
    {SYS_readlinkat, OP_READLINK, "dpvv", 0},
    {SYS_statfs, OP_EXAMINE, "pv", 0},
    {SYS_getxattr, OP_EXAMINE, "pvvv", 0},
    {SYS_lgetxattr, OP_EXAMINE, "pvvv", AT_SYMLINK_NOFOLLOW},
    {SYS_listxattr, OP_EXAMINE, "pvv", 0},
    {SYS_llistxattr, OP_EXAMINE, "pvv", AT_SYMLINK_NOFOLLOW},
    {SYS_inotify_init1, OP_EXAMINE, "f", 0},
    {SYS_inotify_add_watch, OP_EXAMINE, "vpv", 0},
    {SYS_chdir, OP_CHDIR, "p", 0},
    {SYS_execve, OP_EXEC, "pv", 0},
    {SYS_execveat, OP_EXEC, "dpvvf", 0},
    {SYS_connect, OP_CONNECT, "-pv", 0},
    {SYS_socket, OP_SOCKET, "", 0},
    {SYS_socketpair, OP_SOCKET, "-f", 0},
    {SYS_bind, OP_SOCKET, "", 0},
    {SYS_listen, OP_SOCKET, "", 0},
    {SYS_getsockname, OP_SOCKET, "", 0},
    {SYS_getpeername, OP_SOCKET, "", 0},
    {SYS_rt_sigaction, OP_SIGACTION, "vv", 0},
    {SYS_ptrace, OP_PTRACE, "vv", 0},
#ifdef SYS_renameat
    {SYS_renameat, OP_RENAME, "DPdp", 0},
#endif
#ifdef SYS_open
    {SYS_open, OP_OPEN, "pfv", 0},
    {SYS_creat, OP_OPEN, "pv", O_WRONLY | O_CREAT | O_TRUNC},
    {SYS_mkdir, OP_MKDIR, "pv", 0},
    {SYS_mknod, OP_MKNOD, "pvv", 0},
    {SYS_symlink, OP_SYMLINK, "Pp", 0},
    {SYS_link, OP_LINK, "Pp", 0},
    {SYS_rename, OP_RENAME, "Pp", 0},
    {SYS_unlink, OP_UNLINK, "p", 0},
    {SYS_rmdir, OP_RMDIR, "p", 0},
    {SYS_chmod, OP_CHMOD, "pv", 0},
    {SYS_chown, OP_CHOWN, "pvv", 0},
    {SYS_lchown, OP_CHOWN, "pvv", AT_SYMLINK_NOFOLLOW},
    {SYS_utime, OP_UTIMES, "pv", 0},
    {SYS_utimes, OP_UTIMES, "pv", 0},
    {SYS_futimesat, OP_UTIMES, "dpv", 0},
    {SYS_inotify_init, OP_EXAMINE, "", 0},
    {SYS_stat, OP_STAT, "pv", 0},
    {SYS_lstat, OP_STAT, "pv", AT_SYMLINK_NOFOLLOW},
    {SYS_access, OP_STAT, "pv", 0},
    {SYS_readlink, OP_READLINK, "pvv", 0},
#endif
};

static uint64_t argument(const struct call *call, const struct form *form, char letter,
                         uint64_t fallback)
{
    const char *at = strchr(form->layout, letter);

    return at ? call->arguments[at - form->layout] : fallback;
}

void call_decode(struct call *call)
{
    const struct form *form = forms;

    while (form->number != call->number)
        if (++form == forms + COUNT(forms))
            return;
    call->operation = form->operation;
    call->target.from = (int)argument(call, form, 'd', AT_FDCWD);
    call->target.address = argument(call, form, 'p', 0);
    call->source.from = (int)argument(call, form, 'D', AT_FDCWD);
    call->source.address = argument(call, form, 'P', 0);
    call->by_descriptor = !strchr(form->layout, 'p');
    call->flags = (int)argument(call, form, 'f', form->implied_flags);
    for (size_t i = 0, count = 0; form->layout[i]; i++)
        if (form->layout[i] == 'v')
            call->values[count++] = call->arguments[i];
    if (call->operation == OP_UNLINK && call->flags & AT_REMOVEDIR) {
        call->operation = OP_RMDIR;
        call->flags &= ~AT_REMOVEDIR;
    }
}

bool call_is_access(const struct call *call)
{
#ifdef SYS_access
    if (call->number == SYS_access)
        return true;
#endif
    return call->number == SYS_faccessat || call->number == SYS_faccessat2;
}

void operations_trap(struct traps *traps, unsigned operations, char letter,
                     struct trapped_call condition)
{
    array_each (form, forms, COUNT(forms)) {
        const char *at = strchr(form->layout, letter);
        struct trapped_call trap = at ? condition : (struct trapped_call){0};
        if (operations & OPS_BY_PATH_ONLY && !strchr(form->layout, 'p'))
            continue;
        trap.number = form->number;
        trap.argument += at ? (unsigned)(at - form->layout) : 0;
        if (operations & 1U << form->operation)
            traps_add(traps, trap);
    }
}

static void send_answer(const struct call *call, struct seccomp_notif_resp answer)
{
    answer.id = call->id;
    /* It fails only if the caller no longer waits. */
    TEMP_FAILURE_RETRY(ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_SEND, &answer));
}

void call_leave_to_kernel(const struct call *call)
{
    /* With no mounts, only the broker keeps a step from a hidden file. */
    const bool could_read = call->operation == OP_OPEN && !(call->flags & O_PATH);

    if (call->listener->spec->private_root && could_read)
        call_finish(call, EACCES);
    else
        send_answer(call, (struct seccomp_notif_resp){.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

void call_succeed(const struct call *call, long value)
{
    send_answer(call, (struct seccomp_notif_resp){.val = value});
}

void call_finish(const struct call *call, int problem)
{
    send_answer(call, (struct seccomp_notif_resp){.error = -problem});
}

int call_add_descriptor(const struct call *call, int fd, bool closes_on_exec)
{
    struct seccomp_notif_addfd addition = {
        .id = call->id, .srcfd = (unsigned)fd, .newfd_flags = closes_on_exec ? O_CLOEXEC : 0};

    return (int)TEMP_FAILURE_RETRY(
        ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addition));
}

/*
 * The kernel could add the descriptor and answer in one step. But the broker's copy would then
 * outlive the step's for a moment, and with it a lock, or the ETXTBSY of a file open for writing.
 */
void call_return_descriptor(const struct call *call, int fd, bool closes_on_exec)
{
    const int number = call_add_descriptor(call, fd, closes_on_exec);

    fd_close(&fd);
    if (number < 0)
        call_finish(call, errno);
    else
        call_succeed(call, number);
}

bool call_is_waiting(const struct call *call)
{
    return ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

bool call_shares_mounts(const struct call *call)
{
    struct stat ours, theirs;

    if (call->listener->spec->private_root)
        return true;
    return fstat(call->listener->handles[HANDLE_MOUNT_NAMESPACE], &ours) == 0 &&
           stat(thread_path(call->thread, "ns/mnt").text, &theirs) == 0 &&
           ours.st_ino == theirs.st_ino;
}
