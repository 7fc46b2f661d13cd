#include "backend/gvisor/inmate.h"

#include "backend/gvisor/automount.h"
#include "backend/gvisor/inmate_terminal.h"
#include "backend/gvisor/warrant.h"
#include "backend/namespace/identity.h"
#include "executor/leader.h"
#include "util/fd.h"
#include "util/title.h"

#include <sys/prctl.h>
#include <unistd.h>

static int move_from(int first, int *fd)
{
    OWNED_FD old = *fd;

    return *fd = fcntl(old, F_DUPFD_CLOEXEC, first);
}

/* Whatever it holds or opens must be out of the way of the numbers that the command expects. */
static int first_free_number(const struct warrant *warrant)
{
    int first = STDERR_FILENO + 1;

    list_each (fd, &warrant->fds)
        first = fd->number < first ? first : fd->number + 1;
    list_each (fd, &warrant->command.pty.fds)
        first = *fd < first ? first : *fd + 1;
    return first;
}

static int place_descriptors(struct leader *self, const struct warrant *warrant,
                             struct channel_fds *fds)
{
    const int first = first_free_number(warrant);
    int *given = fds->items + fds->count - warrant->fds.count;

    if (move_from(first, &self->channel) < 0)
        return -1;
    for (size_t i = 0; i < fds->count; i++)
        if (move_from(first, &fds->items[i]) < 0)
            return -1;
    /* These close on exec, which leaves a stream closed if the caller did. */
    for (int fd = 0; fd < first; fd++)
        if (dup3(fds->items[INMATE_WARRANT], fd, O_CLOEXEC) < 0)
            return -1;
    list_each (fd, &warrant->fds) {
        if (dup2(*given, fd->number) < 0 ||
            (fd->offset > 0 && lseek(fd->number, fd->offset, SEEK_SET) < 0))
            return -1;
        fd_close(given++);
    }
    return 0;
}

/* To runsc the caller is uid 0. A user namespace of gVisor's gives it its own number back. */
static int assume_identity(const struct spec *spec)
{
    if (unshare(CLONE_NEWUSER) < 0 ||
        file_write(AT_FDCWD, "/proc/self/uid_map", arena_format("%u 0 1", spec->uid)) < 0)
        return -1;
    return file_write(AT_FDCWD, "/proc/self/gid_map", arena_format("%u 0 1", spec->gid));
}

/* Its helpers count toward the limit, which allows for the leader alone. */
static void make_room(struct command *command, unsigned helpers)
{
    list_each (limit, &command->limits)
        if (limit->resource == RLIMIT_NPROC)
            limit->value += helpers;
}

static int settle_in(struct leader *self, struct warrant *warrant, struct channel_fds *fds)
{
    struct error *error = &self->report.error;
    struct command *command = &warrant->command;
    const struct pty_request pty = command->pty;

    if (place_descriptors(self, warrant, fds) < 0)
        return fail_errno(error, "cannot place the step's descriptors in gVisor");
    if (assume_identity(&warrant->spec) < 0)
        return fail_errno(error, "cannot map the user id into gVisor");
    int tracers = automount_forgive(error);
    if (tracers < 0 || identity_shed_capabilities(error) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot protect gVisor's first process from tracing");
    make_room(command, tracers + (pty.wanted ? INMATE_TERMINAL_THREADS : 0));

    command->pty.wanted = false; /* not the kind that a leader makes */
    if (leader_prepare(self, warrant->spec.start, NULL) < 0)
        return -1;
    if (setsid() < 0 && getsid(0) != getpid())
        return fail_errno(error, "cannot make a session in gVisor");
    if (pty.wanted && (self->terminal = inmate_terminal_open(&pty, fds->items[INMATE_TERMINAL],
                                                             fds->items[INMATE_SIZES], error)) < 0)
        return -1;
    umask(warrant->umask);
    for (int number = 1; number < NSIG; number++)
        if (number != SIGCHLD)
            signal(number, sigismember(&warrant->ignored, number) == 1 ? SIG_IGN : SIG_DFL);
    return 0;
}

static int run_command(struct leader *self, const struct warrant *warrant)
{
    if (leader_start_command(self) < 0)
        return -1;
    self->report.type = REPORT_STARTED;
    channel_send(self->channel, &self->report, sizeof self->report, NULL);
    for (int fd = first_free_number(warrant); fd-- > 0;)
        close(fd);
    leader_serve(self);
    leader_end_all(self);
    if (self->terminal >= 0)
        inmate_terminal_drain();
    return 0;
}

static int take_warrant(struct leader *self, struct warrant *warrant, struct channel_fds *fds)
{
    if (leader_await_go(self, fds) < 0)
        return -1;
    if (!fds->count || warrant_open(fds->items[INMATE_WARRANT], warrant) < 0 ||
        fds->count != warrant->fds.count + 1 + (warrant->command.pty.wanted ? INMATE_SIZES : 0))
        return fail(&self->report.error, "the command did not arrive in gVisor whole");
    return 0;
}

int inmate_main(void)
{
    static struct warrant warrant;
    struct leader self = leader_new(&warrant.command, STDIN_FILENO);
    struct channel_fds fds;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    title_wipe("sbx");
    prctl(PR_SET_NAME, "sbx", 0, 0, 0);
    self.report.stage = STAGE_CONFINEMENT;
    bool has_run = take_warrant(&self, &warrant, &fds) == 0 &&
                   settle_in(&self, &warrant, &fds) == 0 && run_command(&self, &warrant) == 0;
    self.report.type = has_run ? REPORT_ENDED : REPORT_FAILED;
    channel_send(self.channel, &self.report, sizeof self.report, NULL);
    _exit(0);
}
