#include "backend/landlock/landlock.h"

#include "backend/landlock/keeper.h"
#include "backend/landlock/private_root.h"
#include "backend/namespace/identity.h"
#include "backend/program.h"
#include "backend/ruleset.h"
#include "executor/executor.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/title.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- In the executor ---- */

static const struct spec *own_spec;

static int confine(const struct exec_spec *exec, struct error *error)
{
    (void)exec;
    return landlock_confine_alone(own_spec, error);
}

static int leave_caller(const struct sandbox *sandbox, struct executor_setup *setup,
                        struct error *error)
{
    const int cgroup = sandbox->limits.cgroup;
    const int kept[] = {setup->socket, setup->kept_fd, cgroup};

    if (fd_close_others(STDERR_FILENO + 1, kept, COUNT(kept)) < 0)
        return fail_errno(error, "cannot part from the caller");
    private_root_restore_umask();
    title_wipe("step");
    if ((setup->keeper = keeper_fork(setup->kept_fd)) < 0)
        return fail_errno(error, "cannot start the sandbox's first process");
    /* A session of its own: no controlling terminal, and no group to join that is not the step's.
     */
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot keep the step's processes together");
    if (cgroup >= 0 && file_write(cgroup, "cgroup.procs", "0") < 0)
        return fail_errno(error, "cannot enter the step's cgroup");
    /* If the machine runs out of memory, the step goes before its caller. */
    file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    if (identity_settle_outside(sandbox->spec, error) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot protect the sandbox's first process from tracing");
    prctl(PR_SET_NAME, "sbx", 0, 0, 0);
    return 0;
}

__attribute__((noreturn)) static void executor_main(const struct sandbox *sandbox, int socket)
{
    struct executor_setup setup = {.socket = socket,
                                   .kept_fd = sandbox->box_lock,
                                   .is_of_box_step = sandbox->is_of_box_step,
                                   .confine = confine,
                                   .open_program = executor_program_open};
    struct error error;

    own_spec = sandbox->spec;
    if (leave_caller(sandbox, &setup, &error) < 0)
        executor_refuse(socket, &error);
    executor_serve(&setup);
}

/* ---- In the sandbox's owner ---- */

static int open_handles(struct sandbox *sandbox, struct error *error)
{
    const char *root = sandbox->spec->private_root;
    const char *const paths[HANDLES] = {
        [HANDLE_PROC] = "/proc",
        [HANDLE_SEGMENTS] = "/dev/null",
        [HANDLE_GIT_COPIES] = path_join(root, &SANDBOX_GIT_COPIES[1]),
        [HANDLE_ROOT] = root,
    };
    int *handles = sandbox->handles;
    AS_OWNER(sandbox->spec);

    if (channel_open(sandbox->network.items) < 0)
        return fail_errno(error, "cannot make a channel to the proxy");
    sandbox->network.count = 2;
    if ((handles[HANDLE_PROXY] = fcntl(sandbox->network.items[1], F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno(error, "cannot make a channel to the proxy");
    for (size_t i = 0; i < HANDLES; i++)
        if (paths[i] && (handles[i] = open(paths[i], O_RDONLY | O_CLOEXEC)) < 0)
            return fail_errno(error, "cannot open %s", paths[i]);
    if (sandbox->box_lock >= 0 &&
        (sandbox->own_folder = open_as_folder(handles[HANDLE_ROOT], &SANDBOX_OWN_FOLDER[1])) < 0)
        return fail_errno(error, "cannot open %s" SANDBOX_OWN_FOLDER, root);
    const struct channel_fds sent = {{handles[HANDLE_GIT_COPIES], handles[HANDLE_PRIVATE_TMPFS]},
                                     2};
    if (sandbox->cleanup >= 0 && channel_send(sandbox->cleanup, "", 1, &sent) < 0)
        return fail_errno(error, "cannot prepare to tidy up after the step");
    return 0;
}

static int start_executor(struct sandbox *sandbox, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket for the sandbox");
    OWNED_FD theirs = ends[1];
    sandbox->control = client_new(ends[0], false);
    sandbox->executor = &sandbox->control;
    const pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot start the sandbox's first process");
    if (pid == 0)
        executor_main(sandbox, theirs);
    sandbox->process = pid;
    return 0;
}

/* No mount takes the workspace's owner past a folder that only root may enter. */
static int check_owner_reaches(const struct spec *spec, struct error *error)
{
    struct stat status;

    if (spec->uid == spec->caller)
        return 0;
    AS_OWNER(spec);
    list_each (mount, &spec->mounts)
        if ((mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE) && !mount->is_implicit &&
            !mount->copy && lstat(mount->source, &status) < 0 && errno == EACCES)
            return fail(error,
                        "the step runs as user %u, who owns the workspace and cannot reach %s. "
                        "With isolation = landlock that user must (`chmod o+x` the folders above "
                        "it, or make the workspace root's)",
                        spec->uid, mount->source);
    return 0;
}

static int create(struct sandbox *sandbox, struct error *error)
{
    if (landlock_version() < 2)
        return fail(error, "isolation = landlock needs Landlock, of Linux 5.19 or later (`sbx "
                           "doctor` says more)");
    if (check_owner_reaches(sandbox->spec, error) < 0)
        return -1;
    if (private_root_make(sandbox, error) == 0 && open_handles(sandbox, error) == 0 &&
        start_executor(sandbox, error) == 0) {
        /* The executor has the caller's limit now, and this process keeps more files open. */
        fd_raise_limit();
        return 0;
    }
    private_root_remove(sandbox->spec);
    return -1;
}

static int connect_to_executor(struct sandbox *sandbox, struct error *error)
{
    struct client_report report;

    if (client_await(&sandbox->control, FRAME_READY, &report, NULL, -1) == 0)
        return 0;
    *error = report.error;
    sandbox->never_began = report.type != FRAME_LOST || !report.error.code;
    return -1;
}

/* The executor is asked first, since it can then report what the step used. */
static void destroy(struct sandbox *sandbox)
{
    if (sandbox->process > 0) {
        client_kill(&sandbox->control);
        keeper_end(sandbox->process);
        sandbox->process = 0;
    }
    client_close(&sandbox->control);
}

const struct backend landlock_backend = {
    .name = "landlock",
    .create = create,
    .connect = connect_to_executor,
    .start_step = start_executor,
    .destroy = destroy,
};
