/*
 * An unprivileged overlay refuses, with EXDEV, to rename a folder that a lower layer has a part in.
 * So renames are trapped, and that of a folder waits while the copy-up helper, `sbx-copy-up`, moves
 * the folder wholly into the upper layer. The kernel then makes the rename itself.
 *
 * The helper has the step's user and mounts and no capability, so no race can turn it to anything
 * that the step could not do itself. The step can neither see nor signal it.
 */
#include "backend/namespace/identity.h"
#include "box/copy/copy_up.h"
#include "broker/call.h"
#include "broker/lookup.h"
#include "util/channel.h"
#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <grp.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    IDLE_MS = 2000, /* after which the helper is ended */
};

/*
 * Sent to the helper with the two folders at which the paths start. Its answer is an int: 0 if the
 * rename should go on, or the errno value with which it should fail.
 */
struct copy_up_job {
    unsigned flags;
    char paths[2][PATH_MAX];
};

/* One of a rename's two names. */
struct side {
    int folder;
    const char *name;
    uint64_t mount;      /* that of the folder */
    struct statx status; /* the mode is 0 if there is no such name */
};

static void side_close(struct side *side)
{
    fd_close(&side->folder);
}

static int side_open(int start, char *path, struct side *side)
{
    for (size_t length = strlen(path); length && path[length - 1] == '/';)
        path[--length] = '\0';
    char *slash = strrchr(path, '/');
    side->name = slash ? slash + 1 : path;
    if (slash)
        *slash = '\0';
    if (!side->name[0] || strcmp(side->name, ".") == 0 || strcmp(side->name, "..") == 0)
        return -1;
    const char *folder = !slash ? "." : slash == path ? "/" : path;
    side->folder = lookup_open(start, folder, O_DIRECTORY, RESOLVE_NO_MAGICLINKS);
    if (side->folder < 0 || lookup_status(side->folder, "", &side->status) < 0)
        return -1;
    side->mount = side->status.stx_mnt_id;
    side->status.stx_mode = 0;
    if (lookup_status(side->folder, side->name, &side->status) < 0 && errno != ENOENT)
        return -1;
    return faccessat(side->folder, ".", W_OK, 0);
}

/* The host's own files may lie on an overlay too, and are not sbx's to rearrange. */
static bool is_served(const struct buffer *host_mounts, int folder)
{
    struct statfs system;
    struct stat status;
    char device[32];

    if (fstatfs(folder, &system) < 0 || system.f_type != OVERLAYFS_SUPER_MAGIC ||
        fstat(folder, &status) < 0)
        return false;
    snprintf(device, sizeof device, " %u:%u /", major(status.st_dev), minor(status.st_dev));
    return !strstr(buffer_string(host_mounts), device);
}

static bool lies_within(const struct side *inner, const struct side *outer)
{
    OWNED_FD folder = fcntl(inner->folder, F_DUPFD, 0);
    struct statx status;

    while (lookup_status(folder, "", &status) == 0 && !is_mount_point(&status)) {
        if (outer->status.stx_mode && is_same_inode(&status, &outer->status))
            return true;
        OWNED_FD below = fd_take(&folder);
        folder = openat(below, "..", O_PATH);
    }
    return false;
}

/* A copy-up is costly, and whoever has the folder open keeps the old one. So do none in vain. */
static bool is_left_to_kernel(const struct side *from, const struct side *to, unsigned flags)
{
    mode_t target = to->status.stx_mode;
    bool fits = flags == RENAME_EXCHANGE    ? target != 0
                : flags == RENAME_NOREPLACE ? !target
                                            : !flags && (!target || S_ISDIR(target));

    if (!fits || !from->status.stx_mode || from->mount != to->mount || is_mount_point(&to->status))
        return true;
    return (target && is_same_inode(&from->status, &to->status)) || lies_within(to, from) ||
           lies_within(from, to);
}

static bool has_entries(const struct side *side)
{
    OWNED_DIR dir = dir_open_no_links(side->folder, side->name);

    return dir && dir_next(dir);
}

static int copy_up_side(const struct side *side, int channel)
{
    if (!S_ISDIR(side->status.stx_mode) || copy_up_folder(side->folder, side->name, channel) == 0)
        return 0;
    /* After any other, the kernel's own EXDEV lets a program try by copying. */
    return errno == EBUSY || errno == ENOSPC || errno == EDQUOT || errno == EIO ? errno : 0;
}

static int prepare(const struct buffer *host_mounts, struct copy_up_job *job, const int *starts,
                   int channel)
{
    __attribute__((cleanup(side_close))) struct side from = {.folder = -1};
    __attribute__((cleanup(side_close))) struct side to = {.folder = -1};

    if (side_open(starts[0], job->paths[0], &from) < 0 ||
        side_open(starts[1], job->paths[1], &to) < 0)
        return 0;
    if (!is_served(host_mounts, from.folder) || is_left_to_kernel(&from, &to, job->flags))
        return 0;
    if (job->flags == RENAME_EXCHANGE)
        return copy_up_side(&from, channel) ?: copy_up_side(&to, channel);
    if (S_ISDIR(from.status.stx_mode) && has_entries(&to))
        return ENOTEMPTY;
    return copy_up_side(&from, channel);
}

static int join_step(const struct spec *spec, int mount_namespace)
{
    OWNED_FD users = ioctl(mount_namespace, NS_GET_USERNS);
    struct spec who = {.uid = spec->uid,
                       .gid = spec->gid,
                       .is_root = spec->is_root,
                       .account = spec->account,
                       .maps_everyone = true};
    struct error error;

    /* The kernel keeps a mount point in place only against processes of the same namespace. */
    if (setns(users, CLONE_NEWUSER) < 0 || setns(mount_namespace, CLONE_NEWNS) < 0)
        return -1;
    /* Only where every id is mapped can groups be dropped, and is there anyone else to become. */
    if (setgroups(0, NULL) == 0 && identity_assume(&who, &error) < 0)
        return -1;
    if (geteuid() != spec_uid_inside(spec) || identity_settle(spec, &error) < 0)
        return -1;
    return prctl(PR_SET_DUMPABLE, 0);
}

static int helper_main(const struct spec *spec, int mount_namespace, int channel)
{
    BUFFER(host_mounts, 1 << 26);
    struct channel_fds starts;
    struct copy_up_job job;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "sbx-copy-up");
    if (fd_close_others(0, (int[]){mount_namespace, channel}, 2) < 0)
        return EXIT_ERROR;
    if (file_read(AT_FDCWD, "/proc/self/mountinfo", &host_mounts) < 0)
        return EXIT_ERROR;
    if (join_step(spec, mount_namespace) < 0)
        return EXIT_ERROR;
    umask(0);
    while (channel_receive(channel, &job, sizeof job, &starts) > 0) {
        ARENA_SCOPE;
        int problem = starts.count == 2 ? prepare(&host_mounts, &job, starts.items, channel) : 0;
        channel_close_fds(&starts);
        channel_send(channel, &problem, sizeof problem, NULL);
    }
    return 0;
}

/* One folder is copied up at a time, so that two copies never meet. */
struct renames {
    struct service service;
    struct listener *listener;
    pid_t helper; /* 0 while there is none */
    struct watch channel;
    struct timer idle;
    bool is_busy; /* with `current` */
    struct call current;
};

/* The helper lives as long as this process, or a fork of it, has the channel. */
static int start_helper(struct renames *self)
{
    const struct listener *listener = self->listener;
    pid_t pid = channel_fork(&self->channel.fd);

    if (pid == 0)
        _exit(helper_main(listener->spec, listener->handles[HANDLE_MOUNT_NAMESPACE],
                          self->channel.fd));
    self->helper = pid < 0 ? 0 : pid;
    return pid < 0 ? -1 : 0;
}

/* Waits for the helper's end. One that is at work first leaves every folder whole. */
static void stop(struct service *service, bool has_successor)
{
    struct renames *self = OWNER_OF(service, struct renames, service);
    int problem;

    loop_cancel(&self->idle);
    if (self->helper && !has_successor) {
        shutdown(self->channel.fd, SHUT_WR);
        while (channel_receive(self->channel.fd, &problem, sizeof problem, NULL) > 0)
            continue;
        /* ECHILD in a fork of the process that started it. */
        TEMP_FAILURE_RETRY(waitpid(self->helper, NULL, 0));
    }
    loop_close_watch(self->listener->loop, &self->channel);
    self->helper = 0;
}

/* Reads one of the two paths, and opens the folder at which it starts. */
static int read_side(const struct call *call, struct path_argument side, char path[PATH_MAX])
{
    if (thread_read_path(call->thread, side.address, path) < 0)
        return -1;
    if (path[0] != '/')
        return thread_open_descriptor(call->thread, side.from);
    /* A file server has another root than the sandbox. */
    if (call->listener->renames_only)
        return -1;
    return fcntl(call->listener->handles[HANDLE_ROOT], F_DUPFD_CLOEXEC, 0);
}

/* Asks only the kernel's cache, since a file system may take any time. Doubt is a yes. */
static bool may_be_folder(const struct call *call, struct path_argument side)
{
    char path[PATH_MAX];
    OWNED_FD start = read_side(call, side, path);

    if (start < 0)
        return false;
    uint64_t rules = path[0] == '/' ? RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS : RESOLVE_NO_SYMLINKS;
    OWNED_FD found = lookup_open(start, path, O_DIRECTORY | O_NOFOLLOW, RESOLVE_CACHED | rules);
    return found >= 0 || (errno != ENOTDIR && errno != ENOENT);
}

static int send_job(struct renames *self, const struct call *call)
{
    struct copy_up_job job = {.flags = (unsigned)call->flags};
    OWNED_FD from = read_side(call, call->source, job.paths[0]);
    OWNED_FD to = read_side(call, call->target, job.paths[1]);

    /* The helper would not see the mount points of a sandbox within the step. */
    if (!self->listener->renames_only && !call_shares_mounts(call))
        return -1;
    if (from < 0 || to < 0 || !call_is_waiting(call))
        return -1;
    if (!self->helper && start_helper(self) < 0)
        return -1;
    if (loop_watch(self->listener->loop, &self->channel, EPOLLIN) < 0)
        return -1;
    return channel_send(self->channel.fd, &job, sizeof job, &(struct channel_fds){{from, to}, 2});
}

static void helper_answered(struct watch *watch, uint32_t events)
{
    struct renames *self = OWNER_OF(watch, struct renames, channel);
    struct listener *listener = self->listener;
    int problem = 0;

    (void)events;
    loop_after(listener->loop, &self->idle, IDLE_MS);
    if (channel_receive(watch->fd, &problem, sizeof problem, NULL) <= 0) {
        stop(&self->service, false);
        /* After EXDEV, mv would go on to copy a folder that may be in two parts. */
        problem = EIO;
    }
    if (self->is_busy && problem)
        call_finish(&self->current, problem);
    else if (self->is_busy)
        call_continue(&self->current);
    self->is_busy = false;
    /* The next rename need not wait for its timer. */
    loop_after(listener->loop, &listener->retry, 0);
}

static void take(struct service *service, const struct call *call)
{
    struct renames *self = OWNER_OF(service, struct renames, service);
    const bool moves_folder = may_be_folder(call, call->source) ||
                              (call->flags & RENAME_EXCHANGE && may_be_folder(call, call->target));

    if (moves_folder && self->is_busy) {
        call_postpone(call);
    } else if (moves_folder && send_job(self, call) == 0) {
        self->is_busy = true;
        self->current = *call;
        loop_cancel(&self->idle);
    } else {
        call_continue(call);
    }
}

static void gone_idle(struct timer *timer)
{
    stop(&OWNER_OF(timer, struct renames, idle)->service, false);
}

struct service *renames_new(struct listener *listener)
{
    if (!listener->spec->has_overlay)
        return NULL;
    struct renames *self = arena_alloc(sizeof *self);
    self->service = (struct service){
        .operations = 1U << OP_RENAME,
        .loss = "renaming a folder that was there before the step will fail with EXDEV in staged "
                "and scratch folders, though mv works",
        .take = take,
        .stop = stop};
    self->listener = listener;
    self->channel = (struct watch){.fd = -1, .ready = helper_answered};
    self->idle.expired = gone_idle;
    operations_trap(listener->traps, self->service.operations, 'f', (struct trapped_call){0});
    return &self->service;
}
