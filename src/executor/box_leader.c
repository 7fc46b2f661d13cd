#include "executor/box_leader.h"

#include "executor/box_command.h"
#include "executor/leader.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"

#include <errno.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int own_inheritance(struct inheritance *own)
{
    *own = (struct inheritance){.mask = umask(0), .niceness = getpriority(PRIO_PROCESS, 0)};
    struct sigaction action;

    umask(own->mask);
    sigemptyset(&own->ignored);
    for (int number = 1; number < __SIGRTMIN; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&own->ignored, number);
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
        if (getrlimit(resource, &own->limits[resource]) < 0)
            return -1;
    return sched_getaffinity(0, sizeof own->cpus, &own->cpus) < 0 && errno != EINVAL ? -1 : 0;
}

static int inherit(const struct inheritance *caller)
{
    struct rlimit now;

    umask(caller->mask);
    for (int number = 1; number < __SIGRTMIN; number++)
        signal(number, sigismember(&caller->ignored, number) ? SIG_IGN : SIG_DFL);
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        const struct rlimit *wanted = &caller->limits[resource];
        if (getrlimit(resource, &now) < 0)
            return -1;
        now.rlim_max = wanted->rlim_max < now.rlim_max ? wanted->rlim_max : now.rlim_max;
        now.rlim_cur = wanted->rlim_cur < now.rlim_max ? wanted->rlim_cur : now.rlim_max;
        if (setrlimit(resource, &now) < 0)
            return -1;
    }
    setpriority(PRIO_PROCESS, 0, caller->niceness);
    sched_setaffinity(0, sizeof caller->cpus, &caller->cpus);
    return 0;
}

int box_leader_instruct(int channel, const struct init_job *job, struct error *error)
{
    const struct command *command = &job->command;
    struct box_command sent = {.command = *command, .start = command->spec->start};
    struct channel_fds fds = {.count = 1};
    BUFFER(out, PACK_LIMIT);

    if (own_inheritance(&sent.inheritance) < 0)
        return fail_errno(error, "cannot read the caller's limits");
    if (command->fds.count >= CHANNEL_MAX_FDS)
        return fail(error, "a step in a box takes %d descriptors at most", CHANNEL_MAX_FDS - 1);
    list_each (fd, &command->fds)
        fds.items[fds.count++] = *fd;
    list_each (rule, &job->policy->syscalls)
        if (!rule->allow)
            list_push(&sent.refused, *rule);
    box_command_pack(&sent, &out);

    OWNED_FD pack = fds.items[0] = pack_seal(&out);
    struct init_order order = {.type = ORDER_GO};
    if (pack >= 0 && channel_send(channel, &order, sizeof order, &fds) == 0)
        return 0;
    error_set_errno(error, "cannot send the command to the box");
    leader_hear_last_word(channel, error);
    return -1;
}

/* Gives each descriptor the number that it has in the supervisor. The first is the pack. */
static int place_descriptors(struct leader *self, const struct channel_fds *fds)
{
    const struct command *command = self->command;
    int moved[CHANNEL_MAX_FDS], free_from = STDERR_FILENO + 1;

    list_each (fd, &command->fds)
        free_from = *fd >= free_from ? *fd + 1 : free_from;
    for (size_t i = 0; i < fds->count; i++) {
        int fd = i ? fds->items[i] : self->channel;
        if ((moved[i] = fcntl(fd, F_DUPFD_CLOEXEC, free_from)) < 0)
            return -1;
        if (i == 0)
            self->channel = moved[i];
        close(fd);
    }
    for (size_t i = 1; i < fds->count; i++)
        if (dup2(moved[i], command->fds.items[i - 1]) < 0)
            return -1;
    return 0;
}

/* A step's own list can only narrow its box's. */
static void narrow_programs(const struct policy *box, struct command *command)
{
    program_rule_list own = command->programs;

    command->programs = (program_rule_list){0};
    program_lists_add(&command->programs, &box->programs);
    command->box_program_lists = program_lists(&box->programs);
    list_each (rule, &own) {
        rule->list += command->box_program_lists;
        list_push(&command->programs, *rule);
    }
}

/* Returns the folder to start in, or NULL. */
static const char *receive_command(struct leader *self, const struct policy *box,
                                   struct command *command, struct buffer *storage)
{
    struct policy policy = *box;
    struct box_command received;
    struct channel_fds fds = {0};
    struct unpack in;

    errno = EMFILE; /* if descriptors are missing */
    if (leader_await_go(self, &fds) < 0 || !fds.count ||
        unpack_open(fds.items[0], storage, &in) < 0)
        return NULL;
    bool is_sound = box_command_parse(in, &received);
    if (!is_sound || fds.count != received.command.fds.count + 1) {
        errno = is_sound ? EMFILE : EPROTO;
        return NULL;
    }
    *command = received.command;
    narrow_programs(box, command);
    list_each (rule, &received.refused)
        list_push(&policy.syscalls, *rule);
    command->filter = seccomp_step_program(&policy);
    return inherit(&received.inheritance) < 0 || place_descriptors(self, &fds) < 0 ? NULL
                                                                                   : received.start;
}

static int introduce(struct leader *self)
{
    /* The streams are the host process's, and stay only to keep their numbers taken. */
    fd_close_others(STDERR_FILENO + 1, &self->channel, 1);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);

    OWNED_FD process = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (process < 0 || setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return -1;
    self->report.type = REPORT_LEADING;
    self->report.command = getpid();
    return channel_send(self->channel, &self->report, sizeof self->report,
                        &(struct channel_fds){{process}, 1});
}

static int start(struct leader *self, const struct policy *policy, struct command *command)
{
    BUFFER(storage, PACK_LIMIT);
    struct channel_fds fds = {0};
    const char *folder =
        introduce(self) < 0 ? NULL : receive_command(self, policy, command, &storage);

    self->report.stage = STAGE_CONFINEMENT;
    if (!folder)
        return fail_errno(&self->report.error, "cannot receive the command in the box");
    if (leader_prepare(self, folder, &fds) < 0 || leader_await_go(self, NULL) < 0)
        return -1;
    return leader_spawn(self, &fds);
}

void box_leader_main(const struct policy *policy, int channel)
{
    struct command command = {0};
    struct leader self = leader_new(&command, channel);

    if (start(&self, policy, &command) < 0) {
        self.report.type = REPORT_FAILED;
        channel_send(self.channel, &self.report, sizeof self.report, NULL);
        _exit(0);
    }
    self.report.lingers = leader_serve(&self);
    if (self.report.lingers) {
        self.report.type = REPORT_ENDED;
        channel_send(self.channel, &self.report, sizeof self.report, NULL);
        self.report.lingers = leader_serve(&self);
    }
    /* Init takes over from a leader that fails. */
    bool is_done = leader_end_all(&self);
    self.report.type = REPORT_ENDED;
    channel_send(self.channel, &self.report, sizeof self.report, NULL);
    _exit(is_done ? 0 : EXIT_ERROR);
}
