#include "supervisor/limits/output.h"

#include "supervisor/limits/tail.h"
#include "util/arena.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/loop.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#define NULL_DEVICE makedev(1, 3)

enum {
    RECENT_BYTES = 16 << 10,
    LONG_RUN_MS = 3000,
};

/* The count is shared between the relay and the supervisor, which carries the terminal's output. */
static _Atomic uint64_t *offered;
static uint64_t most;
static int alarm_fd = -1;
static bool is_required;

size_t output_admit(size_t length)
{
    uint64_t before = offered ? atomic_fetch_add(offered, length) : 0;

    if (!offered || before + length <= most)
        return length;
    eventfd_write(alarm_fd, 1);
    return before < most ? most - before : 0;
}

bool output_is_over(void)
{
    return offered && *offered > most;
}

/* The caller's stream may be one that does not block. */
static int write_patiently(int fd, const char *bytes, size_t length)
{
    while (length) {
        ssize_t written = write(fd, bytes, length);
        if (written < 0 && errno != EAGAIN)
            return -1;
        if (written < 0)
            fd_is_ready(fd, POLLOUT, -1);
        bytes += MAX(written, 0);
        length -= MAX(written, 0);
    }
    return 0;
}

static char chunk[65536];

/* What the relay has for the box's log, until it knows whether that belongs there. */
static struct {
    struct output_log log;
    bool is_logged;
    uint64_t due_ms; /* when the lines that wait are to be written, or 0 */
    struct output_line lines[2];
} recent;

static void write_recent(void)
{
    output_log_write(&recent.log);
    recent.due_ms = 0;
}

static void remember(int stream, const char *bytes, size_t length)
{
    output_log_add(&recent.log, &recent.lines[stream], bytes, length);
    if (recent.log.lines.length >= OUTPUT_GATHER_BYTES && recent.is_logged)
        write_recent();
    else if (recent.log.lines.length >= OUTPUT_GATHER_BYTES)
        output_log_trim(&recent.log, RECENT_BYTES);
    else if (recent.is_logged && !recent.due_ms)
        recent.due_ms = clock_ms() + OUTPUT_GATHER_MS;
}

static void begin_logging(void)
{
    if (!recent.is_logged)
        output_log_trim(&recent.log, RECENT_BYTES);
    recent.is_logged = true;
}

/* Closing both ends passes on an end of file, and a reader's leaving as SIGPIPE. */
static size_t carry(struct pollfd *source, int to, int *problem)
{
    ssize_t got = read(source->fd, chunk, sizeof chunk);

    if (got > 0)
        tail_add(to == STDOUT_FILENO ? TAIL_STDOUT : TAIL_STDERR, chunk, got);
    if (got > 0 && recent.log.folder)
        remember(to - STDOUT_FILENO, chunk, got);
    if (got > 0 && write_patiently(to, chunk, output_admit(got)) == 0)
        return got;
    *problem = got && errno != EPIPE ? errno : *problem;
    fd_close(&source->fd);
    close(to);
    return 0;
}

static void let_go(struct pollfd streams[2], int leftovers, int *problem)
{
    bool has_background = false;

    if (streams[0].fd >= 0 || streams[1].fd >= 0)
        channel_receive(leftovers, &has_background, sizeof has_background, NULL);
    for (int i = 0; i < 2; i++) {
        int waiting = 0;
        ioctl(streams[i].fd, FIONREAD, &waiting);
        while (waiting > 0 && streams[i].fd >= 0 && poll(&streams[i], 1, 0) > 0)
            waiting -= (int)carry(&streams[i], STDOUT_FILENO + i, problem);
    }
    /* Unless the processes that stay have closed it, some of that output may be theirs. */
    for (int i = 0; i < 2; i++)
        if (streams[i].fd >= 0 && has_background && !fd_is_ready(streams[i].fd, 0, 0))
            begin_logging();
    for (int i = 0; i < 2; i++)
        if (streams[i].fd < 0 || !has_background)
            output_log_end(&recent.log, &recent.lines[i]);
    if (recent.is_logged)
        write_recent();
    for (int i = 0; i < 2; i++) {
        const struct output_line *line = &recent.lines[i];
        const size_t size =
            offsetof(struct output_line, bytes) + MIN(line->length, sizeof line->bytes);
        const bool goes_on = recent.is_logged && line->length;
        if (streams[i].fd >= 0)
            channel_send(leftovers, line, goes_on ? size : 1,
                         &(struct channel_fds){{streams[i].fd}, 1});
    }
}

__attribute__((noreturn)) static void relay_main(pid_t supervisor, const int sources[2],
                                                 const struct output *output)
{
    const int leftovers = output->leftovers[1];
    struct pollfd streams[] = {
        {sources[0], POLLIN, 0}, {sources[1], POLLIN, 0}, {leftovers, POLLIN, 0}};
    const int kept[] = {STDOUT_FILENO, STDERR_FILENO, sources[0],   sources[1],
                        alarm_fd,      leftovers,     output->vault};
    int problem = 0;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != supervisor)
        _exit(ECHILD);
    prctl(PR_SET_NAME, "sbx-output", 0, 0, 0);
    fd_close_others(0, kept, COUNT(kept));
    recent.log = output->log;
    recent.due_ms = output->is_of_agent ? clock_ms() + LONG_RUN_MS : 0;
    while ((streams[0].fd >= 0 || streams[1].fd >= 0) && !streams[2].revents) {
        const uint64_t now_ms = clock_ms();
        if (recent.due_ms && now_ms >= recent.due_ms) {
            begin_logging();
            write_recent();
        }
        if (poll(streams, COUNT(streams), recent.due_ms ? (int)(recent.due_ms - now_ms) : -1) < 0)
            _exit(errno);
        for (int i = 0; i < 2 && !streams[2].revents; i++)
            if (streams[i].revents)
                carry(&streams[i], STDOUT_FILENO + i, &problem);
    }
    let_go(streams, leftovers, &problem);
    if (output->problem)
        *output->problem = problem;
    _exit(problem);
}

void output_require_pipes(void)
{
    is_required = true;
}

bool output_needs_pipe(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && !(fcntl(fd, F_GETFD) & FD_CLOEXEC) && !isatty(fd) &&
           (offered || !S_ISCHR(status.st_mode) || status.st_rdev != NULL_DEVICE);
}

static int start_counting(struct output *output, uint64_t limit)
{
    void *page =
        mmap(NULL, sizeof *offered, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED ||
        (alarm_fd = output->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -1;
    offered = page;
    most = limit;
    return 0;
}

int output_divert(struct output *output, uint64_t limit, bool in_box, uid_t owner,
                  struct error *error)
{
    int sources[2] = {-1, -1}, sinks[2] = {-1, -1};

    if (!limit && !in_box && !is_required)
        return 0;
    if ((limit && start_counting(output, limit) < 0) ||
        ((in_box || tail_is_kept()) && channel_open(output->leftovers) < 0))
        return fail_errno(error, "cannot follow the step's output");

    for (int i = 0; i < 2; i++) {
        int ends[2];
        if (!output_needs_pipe(STDOUT_FILENO + i))
            continue;
        /* After 2>&1 the two keep their order only in one pipe. */
        if (i && sinks[0] >= 0 && fds_have_same_file(STDOUT_FILENO, STDERR_FILENO)) {
            sinks[1] = sinks[0];
            continue;
        }
        if (pipe2(ends, O_CLOEXEC) < 0 ||
            (owner != geteuid() && fchown(ends[0], owner, (gid_t)-1) < 0))
            return fail_errno(error, "cannot make a pipe for the step's output");
        sources[i] = ends[0];
        sinks[i] = ends[1];
    }
    if (sources[0] < 0 && sources[1] < 0)
        return 0;
    if (output->may_change_hands) {
        output->problem =
            mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (output->problem == MAP_FAILED)
            return fail_errno(error, "cannot follow the step's output");
        *output->problem = ETIMEDOUT;
    }
    pid_t supervisor = getpid();
    if ((output->relay = fork()) == 0)
        relay_main(supervisor, sources, output);
    if (output->relay < 0 || (output->ended = (int)syscall(SYS_pidfd_open, output->relay, 0)) < 0 ||
        (sinks[1] >= 0 && (output->saved_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)) < 0))
        return fail_errno(error, "cannot start the relay of the step's output");
    for (int i = 0; i < 2; i++)
        if (sinks[i] >= 0 && dup2(sinks[i], STDOUT_FILENO + i) < 0)
            return fail_errno(error, "cannot divert the step's output");
    sinks[1] = sinks[1] == sinks[0] ? -1 : sinks[1];
    for (int i = 0; i < 2; i++) {
        fd_close(&sources[i]);
        fd_close(&sinks[i]);
    }
    return 0;
}

void output_restore(struct output *output)
{
    if (output->saved_stderr >= 0)
        dup2(output->saved_stderr, STDERR_FILENO);
    fd_close(&output->saved_stderr);
}

void output_let_go(const struct output *output)
{
    if (output->leftovers[0] >= 0 && output->relay > 0)
        channel_send(output->leftovers[0], &output->has_background, sizeof(bool), NULL);
}

bool output_drain(struct output *output, int interrupt, int patience_ms)
{
    struct pollfd events[] = {{output->ended, POLLIN, 0}, {interrupt, POLLIN, 0}};

    return output->relay <= 0 || poll(events, 2, patience_ms) <= 0 || events[0].revents;
}

int output_close(struct output *output)
{
    int status = 0;

    if (output->relay > 0 && output->problem) {
        syscall(SYS_pidfd_send_signal, output->ended, SIGKILL, NULL, 0);
        fd_is_ready(output->ended, POLLIN, -1);
        waitpid(output->relay, NULL, WNOHANG);
        status = W_EXITCODE(*output->problem, 0);
    } else if (output->relay > 0 && kill(output->relay, SIGKILL) == 0) {
        waitpid(output->relay, &status, 0);
    }
    output->relay = 0;
    /* To close it with a message unread would fail the other end before that has its pipes. */
    while (output->leftovers[1] >= 0 &&
           recv(output->leftovers[1], NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0)
        continue;
    fd_close(&output->leftovers[1]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : ETIMEDOUT;
}
