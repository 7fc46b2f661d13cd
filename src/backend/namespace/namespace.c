#include "backend/namespace/namespace.h"

#include "backend/namespace/identity.h"
#include "backend/namespace/network_namespace.h"
#include "backend/namespace/owner_layer.h"
#include "backend/namespace/root.h"
#include "backend/namespace/tripwires.h"
#include "backend/program.h"
#include "backend/ruleset.h"
#include "executor/executor.h"
#include "net/dial/netns_setup.h"
#include "util/fd.h"
#include "util/title.h"

#include <errno.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- In init ---- */

static struct {
    const struct sandbox *sandbox;
    const struct inner_kernel *inner;
    struct executor_setup executor;
    struct network_namespace network;
    /* For the owner: the network's listeners, the handles, and in a box its own folder. */
    struct channel_fds fds;
} init;

static int leave_caller(const struct root_layout *layout, struct error *error)
{
    const struct sandbox *sandbox = init.sandbox;
    const int own[] = {init.executor.socket, sandbox->tripwires, sandbox->cleanup,
                       sandbox->box_lock};
    LIST(int) kept = {0};

    for (size_t i = 0; i < COUNT(own); i++)
        list_push(&kept, own[i]);
    for (size_t i = 0; init.inner && i < COUNT(init.inner->fds); i++)
        list_push(&kept, init.inner->fds[i]);
    list_each (folder, &layout->idmapped)
        list_push(&kept, folder->fd);
    /* A session of its own: no controlling terminal, and no way to signal the caller's group. */
    if (fd_close_others(STDERR_FILENO + 1, kept.items, kept.count) < 0 || setsid() < 0)
        return fail_errno(error, "cannot part from the caller");
    /* If the machine runs out of memory, the step goes before its caller. */
    file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    return 0;
}

/* Does nothing the second time. */
static int enter_network(struct error *error)
{
    if (!init.network.maker)
        return 0;
    if (network_namespace_join(&init.network) < 0)
        return fail_errno(error, "cannot make the sandbox's network namespace");
    return netns_setup(init.sandbox->policy, &init.fds, error);
}

static int build_root(struct root_layout *layout, struct error *error)
{
    const mode_t mask = umask(0);

    if (root_build(layout, enter_network, error) < 0)
        return -1;
    umask(mask);
    /* The spec may have no /sys. */
    return enter_network(error);
}

static int open_handles(const struct root_layout *layout, struct error *error)
{
    static const char *const paths[] = {
        [HANDLE_PROC] = "/proc",
        [HANDLE_SEGMENTS] = "/proc/sysvipc/shm",
        [HANDLE_GIT_COPIES] = (SANDBOX_GIT_COPIES),
        [HANDLE_ROOT] = "/",
        [HANDLE_MOUNT_NAMESPACE] = "/proc/self/ns/mnt",
    };
    int *handles = init.fds.items + init.fds.count;

    for (size_t i = 0; i < COUNT(paths); i++) {
        handles[i] = open(paths[i], O_RDONLY | O_CLOEXEC);
        /* A kernel without System V IPC has no segments to list. */
        if (handles[i] < 0 && i == HANDLE_SEGMENTS)
            handles[i] = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (handles[i] < 0)
            return fail_errno(error, "cannot open %s in the sandbox", paths[i]);
    }
    handles[HANDLE_PRIVATE_TMPFS] = layout->tmpfs;
    init.fds.count += HANDLES;
    if (layout->own_folder >= 0)
        init.fds.items[init.fds.count++] = layout->own_folder;

    /* Not through the owner, which may be killed before it has read them. */
    const struct channel_fds sent = {{handles[HANDLE_GIT_COPIES], layout->tmpfs}, 2};
    const int cleanup = init.sandbox->cleanup;
    if (cleanup >= 0 && channel_send(cleanup, "", 1, &sent) < 0 && errno != EPIPE)
        return fail_errno(error, "cannot prepare to tidy up after the step");
    return 0;
}

static int give_up_privilege(const struct spec *spec, struct error *error)
{
    if (identity_settle(spec, error) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot protect the sandbox's first process from tracing");
    title_wipe("sbx");
    prctl(PR_SET_NAME, "sbx", 0, 0, 0);
    return 0;
}

static int build_sandbox(struct root_layout *layout, struct error *error)
{
    const struct spec *spec = init.sandbox->spec;

    if (leave_caller(layout, error) < 0)
        return -1;
    if (network_namespace_begin(&init.network) < 0)
        return fail_errno(error, "cannot make the sandbox's network namespace");
    /* The owner sends one byte once it has written the id maps. */
    if ((spec->maps_everyone || spec->separate_users) &&
        read(init.executor.socket, &(char){0}, 1) != 1)
        return fail_errno(error, "cannot wait for the sandbox's user ids");
    if (identity_assume(spec, error) < 0)
        return -1;
    if (init.inner && init.inner->gather(error) < 0)
        return -1;
    if (build_root(layout, error) < 0)
        return -1;
    if (init.inner && (init.executor.helper = init.inner->start(init.sandbox, error)) < 0)
        return -1;
    if (tripwires_arm(spec, init.sandbox->tripwires, error) < 0)
        return -1;
    if (open_handles(layout, error) < 0)
        return -1;
    return give_up_privilege(spec, error);
}

static int confine(const struct exec_spec *exec, struct error *error)
{
    return landlock_confine(init.sandbox->spec, exec, error);
}

__attribute__((noreturn)) static void init_main(struct root_layout *layout,
                                                const struct inner_kernel *inner, int socket)
{
    struct error error;

    init.sandbox = layout->sandbox;
    init.inner = inner;
    init.executor = (struct executor_setup){.socket = socket,
                                            .ready_fds = &init.fds,
                                            .kept_fd = init.sandbox->box_lock,
                                            .confine = confine,
                                            .open_program = executor_program_open};
    if (build_sandbox(layout, &error) < 0)
        executor_refuse(socket, &error);
    executor_serve(&init.executor);
}

/* ---- In the sandbox's owner ---- */

/* As fork(). Plain clone where it will do, since containers' filters refuse clone3. */
static pid_t clone_init(int cgroup)
{
    const unsigned long namespaces =
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    struct clone_args arguments = {
        .flags = namespaces | CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = cgroup};

    return (pid_t)(cgroup < 0 ? syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL)
                              : syscall(SYS_clone3, &arguments, sizeof arguments));
}

int namespace_create(struct sandbox *sandbox, const struct inner_kernel *inner, struct error *error)
{
    int ends[2];

    if (sandbox->spec->separate_users && owner_layer_prepare(sandbox->spec, error) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket for the sandbox");
    OWNED_FD theirs = ends[1];
    sandbox->control = client_new(ends[0], false);
    sandbox->executor = &sandbox->control;
    struct root_layout layout = root_prepare(sandbox);
    const pid_t pid = clone_init(sandbox->limits.cgroup);
    if (pid < 0)
        return fail_errno(error, "cannot make the sandbox's namespaces");
    if (pid == 0)
        init_main(&layout, inner, theirs);
    sandbox->process = pid;
    root_release(&layout);

    if (!sandbox->spec->maps_everyone && !sandbox->spec->separate_users)
        return 0;
    if (identity_map_everyone(sandbox->spec, pid, error) < 0)
        return -1;
    if (channel_send(ends[0], "", 1, NULL) < 0 && errno != EPIPE)
        return fail_errno(error, "cannot tell the sandbox to start");
    return 0;
}

static int create(struct sandbox *sandbox, struct error *error)
{
    return namespace_create(sandbox, NULL, error);
}

static int connect_to_init(struct sandbox *sandbox, struct error *error)
{
    struct channel_fds *fds = &sandbox->network;
    const size_t wanted = HANDLES + (sandbox->box_lock >= 0);
    struct client_report report;

    if (client_await(&sandbox->control, FRAME_READY, &report, fds, -1) < 0) {
        *error = report.error;
        /* If it is only this process that cannot read, init may have gone on. */
        sandbox->never_began = report.type != FRAME_LOST || !report.error.code;
        return -1;
    }
    if (fds->count <= wanted)
        return fail(error, "the sandbox's descriptors did not arrive");
    if (sandbox->box_lock >= 0)
        sandbox->own_folder = fds->items[--fds->count];
    for (int handle = HANDLES; handle--;)
        sandbox->handles[handle] = fds->items[--fds->count];
    return 0;
}

static int count_processes(struct sandbox *sandbox, struct error *error)
{
    return client_ask(sandbox->executor, FRAME_COUNT, 0, error);
}

static int freeze(struct sandbox *sandbox, bool is_frozen, struct error *error)
{
    if (is_frozen)
        return client_ask(&sandbox->control, FRAME_FREEZE, 0, error);
    client_tell(&sandbox->control, FRAME_THAW, 0);
    return 0;
}

static void destroy(struct sandbox *sandbox)
{
    /* After that report init only tears the mounts down, and nothing need wait for it yet. */
    if (sandbox->process > 0 && !sandbox->control.has_exited) {
        kill(sandbox->process, SIGKILL);
        /* The kernel lets it be reaped only when the rest of its namespace is gone. */
        waitpid(sandbox->process, NULL, 0);
        sandbox->process = 0;
    }
    client_close(&sandbox->control);
}

const struct backend namespace_backend = {
    .name = "namespace",
    .create = create,
    .connect = connect_to_init,
    .count_processes = count_processes,
    .freeze = freeze,
    .destroy = destroy,
};
