#include "broker/lifter.h"

#include "backend/namespace/identity.h"
#include "box/copy/copy_up.h"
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
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

/* One of a rename's two names. */
struct side {
    int folder;
    const char *name;
    uint64_t mount;      /* that of the folder */
    struct statx status; /* the mode is 0 if there is no such name */
};

static int look(int folder, const char *name, struct statx *status)
{
    return statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW,
                 STATX_TYPE | STATX_INO | STATX_MNT_ID, status);
}

static void side_close(struct side *side)
{
    fd_close(&side->folder);
}

static int side_open(int start, char *path, struct side *side)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY, .resolve = RESOLVE_NO_MAGICLINKS};

    for (size_t length = strlen(path); length && path[length - 1] == '/';)
        path[--length] = '\0';
    char *slash = strrchr(path, '/');
    side->name = slash ? slash + 1 : path;
    if (slash)
        *slash = '\0';
    if (!side->name[0] || strcmp(side->name, ".") == 0 || strcmp(side->name, "..") == 0)
        return -1;
    const char *folder = !slash ? "." : slash == path ? "/" : path;
    side->folder = (int)syscall(SYS_openat2, start, folder, &how, sizeof how);
    if (side->folder < 0 || look(side->folder, "", &side->status) < 0)
        return -1;
    side->mount = side->status.stx_mnt_id;
    side->status.stx_mode = 0;
    if (look(side->folder, side->name, &side->status) < 0 && errno != ENOENT)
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

static bool is_same_file(const struct statx *one, const struct statx *other)
{
    return one->stx_mode && other->stx_mode && one->stx_ino == other->stx_ino &&
           one->stx_dev_major == other->stx_dev_major && one->stx_dev_minor == other->stx_dev_minor;
}

static bool lies_within(const struct side *inner, const struct side *outer)
{
    OWNED_FD folder = fcntl(inner->folder, F_DUPFD, 0);
    struct statx status;

    while (look(folder, "", &status) == 0 && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
        if (is_same_file(&status, &outer->status))
            return true;
        OWNED_FD below = fd_take(&folder);
        folder = openat(below, "..", O_PATH);
    }
    return false;
}

/* Lifting costs a copy, and strands whoever is inside. So not for a rename that cannot happen. */
static bool is_left_to_kernel(const struct side *from, const struct side *to, unsigned flags)
{
    mode_t target = to->status.stx_mode;
    bool fits = flags == RENAME_EXCHANGE    ? target != 0
                : flags == RENAME_NOREPLACE ? !target
                                            : !flags && (!target || S_ISDIR(target));

    return !fits || !from->status.stx_mode || from->mount != to->mount ||
           (target && to->status.stx_attributes & STATX_ATTR_MOUNT_ROOT) ||
           is_same_file(&from->status, &to->status) || lies_within(to, from) ||
           lies_within(from, to);
}

static bool has_entries(const struct side *side)
{
    OWNED_DIR dir = dir_open_no_links(side->folder, side->name);

    return dir && dir_next(dir);
}

static int lift_side(const struct side *side, int channel)
{
    if (!S_ISDIR(side->status.stx_mode) || copy_up_folder(side->folder, side->name, channel) == 0)
        return 0;
    /* After any other, the kernel's own EXDEV lets a program try by copying. */
    return errno == EBUSY || errno == ENOSPC || errno == EDQUOT || errno == EIO ? errno : 0;
}

static int prepare(const struct buffer *host_mounts, struct lifter_job *job, const int *starts,
                   int channel)
{
    __attribute__((cleanup(side_close))) struct side from = {.folder = -1};
    __attribute__((cleanup(side_close))) struct side to = {.folder = -1};

    if (side_open(starts[0], job->paths[0], &from) < 0 ||
        side_open(starts[1], job->paths[1], &to) < 0 || !is_served(host_mounts, from.folder) ||
        is_left_to_kernel(&from, &to, job->flags))
        return 0;
    if (job->flags == RENAME_EXCHANGE)
        return lift_side(&from, channel) ?: lift_side(&to, channel);
    if (S_ISDIR(from.status.stx_mode) && has_entries(&to))
        return ENOTEMPTY;
    return lift_side(&from, channel);
}

static int join_step(const struct spec *spec, int mount_namespace)
{
    OWNED_FD users = ioctl(mount_namespace, NS_GET_USERNS);
    struct spec who = {
        .uid = spec->uid, .gid = spec->gid, .is_root = spec->is_root, .maps_everyone = true};
    struct error error;

    /* The kernel keeps a mount point in place only against processes of the same namespace. */
    if (setns(users, CLONE_NEWUSER) < 0 || setns(mount_namespace, CLONE_NEWNS) < 0)
        return -1;
    /* Only where every id is mapped can groups be dropped, and is there anyone else to become. */
    if ((setgroups(0, NULL) == 0 && identity_assume(&who, &error) < 0) ||
        geteuid() != identity_inside(spec, spec->uid) || identity_settle(spec, &error) < 0)
        return -1;
    return prctl(PR_SET_DUMPABLE, 0);
}

static int serve(const struct spec *spec, int mount_namespace, int channel)
{
    BUFFER(host_mounts, 1 << 26);
    struct channel_fds starts;
    struct lifter_job job;
    sigset_t all;

    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setsid() < 0 ||
        prctl(PR_SET_NAME, "sbx-lifter") < 0 ||
        fd_close_others(0, (int[]){mount_namespace, channel}, 2) < 0 ||
        file_read(AT_FDCWD, "/proc/self/mountinfo", &host_mounts) < 0 ||
        join_step(spec, mount_namespace) < 0)
        return EXIT_ERROR;
    umask(0);
    while (channel_receive(channel, &job, sizeof job, &starts) > 0) {
        int problem = starts.count == 2 ? prepare(&host_mounts, &job, starts.items, channel) : 0;
        channel_close_fds(&starts);
        channel_send(channel, &problem, sizeof problem, NULL);
    }
    return 0;
}

int lifter_start(struct lifter *lifter, const struct spec *spec, int mount_namespace)
{
    int ends[2];

    if (channel_open(ends) < 0)
        return -1;
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    pid_t pid = fork();
    if (pid == 0)
        _exit(serve(spec, mount_namespace, theirs));
    if (pid < 0)
        return -1;
    *lifter = (struct lifter){pid, fd_take(&ours)};
    return 0;
}

void lifter_let_go(struct lifter *lifter)
{
    if (lifter->pid)
        fd_close(&lifter->channel);
    lifter->pid = 0;
}

void lifter_stop(struct lifter *lifter)
{
    int problem;

    if (!lifter->pid)
        return;
    shutdown(lifter->channel, SHUT_WR);
    while (channel_receive(lifter->channel, &problem, sizeof problem, NULL) > 0)
        continue;
    fd_close(&lifter->channel);
    /* ECHILD in a successor of the supervisor that started it. */
    TEMP_FAILURE_RETRY(waitpid(lifter->pid, NULL, 0));
    lifter->pid = 0;
}
