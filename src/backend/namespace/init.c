#include "backend/namespace/init.h"

#include "backend/namespace/identity.h"
#include "backend/namespace/network_namespace.h"
#include "backend/namespace/tripwires.h"
#include "executor/box_init.h"
#include "executor/display.h"
#include "executor/landlock.h"
#include "executor/leader.h"
#include "util/fd.h"
#include "util/title.h"

#include <errno.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct state {
    const struct init_job *job;
    const struct spec *spec;
    struct root_layout *layout;
    struct leader leader;
    struct network_namespace network;
    struct root_hook before_sysfs;
    struct channel_fds *fds; /* for the supervisor */
    int private_tmpfs;
    int own_folder; /* in a box */
};

static int close_host_descriptors(const struct state *state)
{
    LIST(int) kept = {0};

    list_push(&kept, state->leader.channel);
    if (state->job->tripwires >= 0)
        list_push(&kept, state->job->tripwires);
    if (state->job->monitor >= 0)
        list_push(&kept, state->job->monitor);
    if (state->job->is_box) {
        list_push(&kept, state->job->box_lock);
        dup2(STDOUT_FILENO, STDERR_FILENO); /* /dev/null, in place of the box's notices */
    }
    list_each (fd, &state->job->command.fds)
        list_push(&kept, *fd);
    list_each (folder, &state->layout->idmapped)
        list_push(&kept, folder->fd);
    return fd_close_others(3, kept.items, kept.count);
}

/* Does nothing the second time. */
static int enter_network(struct root_hook *hook, struct error *error)
{
    struct state *state = OWNER_OF(hook, struct state, before_sysfs);

    if (!state->network.maker)
        return 0;
    state->leader.report.stage = STAGE_NETWORK;
    if (network_namespace_join(&state->network) < 0)
        return fail_errno(error, "cannot make the sandbox's network namespace");
    if (state->job->open_network(state->job->policy, state->fds, error) < 0)
        return -1;
    state->leader.report.stage = STAGE_MOUNTS;
    return 0;
}

static int build_sandbox(struct state *state)
{
    struct error *error = &state->leader.report.error;

    state->leader.report.stage = STAGE_IDENTITY;
    /* A session of its own: no controlling terminal, and no way to signal the caller's group. */
    if (close_host_descriptors(state) < 0 || setsid() < 0)
        return fail_errno(error, "cannot part from the caller");
    /* If the machine runs out of memory, the step goes before its caller. */
    file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    if (network_namespace_begin(&state->network) < 0)
        return fail_errno(error, "cannot make the sandbox's network namespace");
    if ((state->spec->maps_everyone && leader_await_go(&state->leader, NULL) < 0) ||
        identity_assume(state->spec, error) < 0)
        return -1;

    state->leader.report.stage = STAGE_MOUNTS;
    if (state->job->wall && state->job->wall->gather(error) < 0)
        return -1;
    mode_t mask = umask(0);
    if (root_build(state->layout, &state->job->root_limits, &state->before_sysfs,
                   &state->private_tmpfs, state->job->is_box ? &state->own_folder : NULL,
                   error) < 0)
        return -1;
    umask(mask);
    /* The spec may have no /sys. */
    if (enter_network(&state->before_sysfs, error) < 0)
        return -1;
    if (state->job->wall && state->job->wall->erect(&state->job->command, error) < 0)
        return -1;
    return tripwires_arm(state->spec, state->job->tripwires, error);
}

static int open_handles(struct state *state, struct channel_fds *fds)
{
    static const char *const paths[] = {
        [HANDLE_PROC] = "/proc",
        [HANDLE_SEGMENTS] = "/proc/sysvipc/shm",
        [HANDLE_ROOT] = "/",
        [HANDLE_MOUNT_NAMESPACE] = "/proc/self/ns/mnt",
        [HANDLE_GIT_COPIES] = (SANDBOX_GIT_COPIES),
    };
    struct error *error = &state->leader.report.error;

    for (size_t i = 0; i < COUNT(paths); i++) {
        int fd = open(paths[i], O_RDONLY | O_CLOEXEC);
        /* A kernel without System V IPC has no segments to list. */
        if (fd < 0 && i == HANDLE_SEGMENTS)
            fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return fail_errno(error, "cannot open %s in the sandbox", paths[i]);
        fds->items[fds->count++] = fd;
    }
    fds->items[fds->count++] = fd_take(&state->private_tmpfs);
    return 0;
}

/* Not through the supervisor, which may be killed before it has read them. */
static int supply_keeper(struct state *state, const struct channel_fds *fds)
{
    const int *handles = fds->items + fds->count - HANDLES;
    const struct channel_fds sent = {{handles[HANDLE_GIT_COPIES], handles[HANDLE_PRIVATE_TMPFS]},
                                     2};
    OWNED_FD monitor = state->job->monitor;

    if (monitor >= 0 && channel_send(monitor, "", 1, &sent) < 0 && errno != EPIPE)
        return fail_errno(&state->leader.report.error, "cannot reach the cleanup process");
    return 0;
}

static int give_up_privilege(struct state *state)
{
    struct error *error = &state->leader.report.error;

    state->leader.report.stage = STAGE_CONFINEMENT;
    if (identity_settle(state->spec, error) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot protect init from tracing");
    title_wipe("sbx");
    prctl(PR_SET_NAME, "sbx", 0, 0, 0);
    return 0;
}

static pid_t start_display(struct state *state)
{
    const struct init_job *job = state->job;
    pid_t pid = display_start(job->policy, &job->command, job->is_box, state->leader.channel,
                              &state->leader.report.error);

    if (pid < 0)
        state->leader.report.stage = STAGE_DISPLAY;
    return pid;
}

static int lead(struct leader *leader, struct channel_fds *fds)
{
    if (leader_spawn(leader, fds) < 0)
        return -1;
    leader_serve(leader);
    leader_end_all(leader);
    return 0;
}

static int run_step(struct state *state, struct channel_fds *fds)
{
    if (leader_prepare(&state->leader, state->spec->start, fds) < 0 ||
        leader_await_go(&state->leader, NULL) < 0 || start_display(state) < 0 ||
        (state->job->wall ? state->job->wall->run : lead)(&state->leader, fds) < 0)
        return -1;
    state->leader.report.type = REPORT_ENDED;
    return 0;
}

/* One Landlock domain for all of its steps, or none could signal or inspect another's processes. */
static int run_box(struct state *state, struct channel_fds *fds)
{
    struct leader *self = &state->leader;

    fds->items[fds->count++] = state->own_folder;
    pid_t display = leader_await_go(self, NULL) < 0 ? -1 : start_display(state);
    if (display < 0 || landlock_confine(state->spec, NULL, 0, &self->report.error) < 0 ||
        leader_report_ready(self, fds) < 0)
        return -1;
    if (box_init_serve(state->job, display, self->channel) < 0)
        return fail_errno(&self->report.error, "the box's first process cannot wait for steps");
    /* Landlock keeps init's signals from the display, and only its exit ends that. */
    if (display)
        kill(-1, SIGKILL);
    else
        leader_end_all(self);
    self->report.type = REPORT_ENDED;
    return 0;
}

__attribute__((noreturn)) static void init_main(const struct init_job *job,
                                                struct root_layout *layout, int channel)
{
    struct channel_fds fds = {0};
    struct state state = {.job = job,
                          .spec = job->command.spec,
                          .layout = layout,
                          .leader = leader_new(&job->command, channel),
                          .before_sysfs = {enter_network},
                          .fds = &fds,
                          .private_tmpfs = -1,
                          .own_folder = -1};
    struct init_report *report = &state.leader.report;

    if (build_sandbox(&state) < 0 || open_handles(&state, &fds) < 0 ||
        supply_keeper(&state, &fds) < 0 || give_up_privilege(&state) < 0 ||
        (job->is_box ? run_box : run_step)(&state, &fds) < 0)
        report->type = REPORT_FAILED;
    channel_send(channel, report, sizeof *report, NULL);
    _exit(0);
}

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

int init_start(const struct init_job *job, struct init *init, struct error *error)
{
    const struct init_order go = {.type = ORDER_GO};
    int ends[2];

    if (channel_open(ends) < 0)
        return fail_errno(error, "cannot make a channel");
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    struct root_layout layout = root_prepare(job->command.spec, job->files);
    pid_t pid = clone_init(job->cgroup);
    if (pid < 0)
        return fail_errno(error, "cannot make the sandbox's namespaces");
    if (pid == 0)
        init_main(job, &layout, theirs);
    root_release(&layout);

    if (job->command.spec->maps_everyone) {
        if (identity_map_everyone(job->command.spec, pid, error) < 0 ||
            (channel_send(ours, &go, sizeof go, NULL) < 0 && errno != EPIPE &&
             fail_errno(error, "cannot tell the sandbox to start"))) {
            kill(pid, SIGKILL);
            waitpid(pid, NULL, 0);
            return -1;
        }
    }
    *init = (struct init){pid, fd_take(&ours)};
    return 0;
}
