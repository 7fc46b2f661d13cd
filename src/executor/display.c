#include "executor/display.h"

#include "executor/landlock.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    READY_FD = 3, /* the server writes its number there once it listens */
    MOST_DIGITS = 1,
    PATIENCE_S = 60,
    BOX_PROCESSES = 4096,     /* the kernel counts those of its steps too */
    SERVER_BYTES = 256 << 20, /* what it needs before any client, the GL libraries above all */
};

/* Not by the step's PATH, which can lead to folders that it writes. */
static const char *find_server(void)
{
    static const char *const paths[] = {"/usr/bin/Xvfb", "/usr/local/bin/Xvfb"};

    for (size_t i = 0; i < COUNT(paths); i++)
        if (access(paths[i], X_OK) == 0)
            return paths[i];
    return NULL;
}

static int cap(int resource, uint64_t value, uint64_t allowance)
{
    struct rlimit now;

    if (!value || getrlimit(resource, &now) < 0)
        return value ? -1 : 0;
    value += allowance;
    now.rlim_cur = now.rlim_max = value < now.rlim_max ? value : now.rlim_max;
    return setrlimit(resource, &now);
}

/* No step's limit counts a box's server, and any client can make it allocate. */
static int cap_in_box(const struct policy *policy)
{
    return cap(RLIMIT_DATA, policy->limits[LIMIT_MEMORY].value, SERVER_BYTES) < 0
               ? -1
               : cap(RLIMIT_NPROC, policy->limits[LIMIT_PROCESSES].value, BOX_PROCESSES);
}

/* In an image it may run a step's code, and the kernel asks only the process that forks or writes.
 */
static int cap_as_step(const struct command *command)
{
    list_each (limit, &command->limits)
        if (command->spec->image && cap(limit->resource, limit->value, 0) < 0)
            return -1;
    return 0;
}

static int part_from_init(int ready, int words)
{
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const int wanted[] = {null, words, words, [READY_FD] = ready};
    int moved[COUNT(wanted)];
    sigset_t none;

    for (size_t fd = 0; fd < COUNT(wanted); fd++)
        if ((moved[fd] = fcntl(wanted[fd], F_DUPFD_CLOEXEC, (int)COUNT(wanted))) < 0)
            return -1;
    for (size_t fd = 0; fd < COUNT(wanted); fd++)
        if (dup2(moved[fd], (int)fd) < 0)
            return -1;
    /* Ignored, SIGUSR1 would tell the server to signal its parent. */
    for (int number = 1; number < __SIGRTMIN; number++)
        signal(number, number == SIGPIPE ? SIG_IGN : SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    umask(077);
    return fd_close_others(COUNT(wanted), NULL, 0) < 0 || setsid() < 0 ? -1 : chdir("/");
}

static int become_server(const char *path, const struct policy *policy,
                         const struct command *command, bool is_box, struct error *error)
{
    const char *screen = arena_format("%ux%ux24", policy->display.width, policy->display.height);
    struct sock_fprog filter = seccomp_step_program(policy);

    if ((is_box ? cap_in_box(policy) : cap_as_step(command)) < 0 ||
        (command->cpus && sched_setaffinity(0, command->cpus_size, command->cpus) < 0))
        return fail_errno(error, "cannot limit it");
    if (landlock_confine(command->spec, NULL, 0, error) < 0 || seccomp_install(&filter, error) < 0)
        return -1;
    /* A step could not reach an abstract socket ("local") of another Landlock domain. */
    const char *argv[] = {"Xvfb",
                          DISPLAY_NAME,
                          "-displayfd",
                          arena_format("%d", READY_FD),
                          "-screen",
                          "0",
                          screen,
                          "-nolisten",
                          "tcp",
                          "-nolisten",
                          "local",
                          "-noreset",
                          "-s",
                          "0",
                          is_box ? "-fbdir" : NULL,
                          DISPLAY_FOLDER,
                          NULL};
    const char *environment[] = {"PATH=/usr/bin:/bin", NULL};
    execve(path, (char **)argv, (char **)environment);
    return fail_errno(error, "%s", path);
}

static const char *last_words(int fd)
{
    BUFFER(text, 1 << 16);

    buffer_read(&text, fd);
    char *words = arena_string(buffer_string(&text) + (text.length > 600 ? text.length - 600 : 0));
    for (char *at = words; (at = strchr(at, '\n'));)
        *at = at[1] ? ' ' : '\0';
    return *words ? words : "it gave no reason";
}

static int await_server(int ready, int words, int channel, struct error *error)
{
    struct pollfd events[] = {{ready, POLLIN, 0}, {channel, 0, 0}};
    char byte = 0;

    /* To the end of the line, since the server dies if it cannot write all of it. */
    for (int count = 0; byte != '\n'; count++) {
        if (count > MOST_DIGITS)
            return fail(error, "Xvfb did not name its display");
        if (poll(events, COUNT(events), PATIENCE_S * 1000) <= 0 || events[1].revents)
            return fail(error, "Xvfb was not ready within %d s", PATIENCE_S);
        if (read(ready, &byte, 1) != 1)
            return fail(error, "Xvfb ended as it began: %s", last_words(words));
    }
    return 0;
}

pid_t display_start(const struct policy *policy, const struct command *command, bool is_box,
                    int channel, struct error *error)
{
    int ready[2], words[2];

    if (!command->spec->has_display)
        return 0;
    if (display_check_step(policy, command->spec, is_box, error) < 0)
        return -1;
    const char *path = find_server();
    if (!path)
        return fail(error, "a display needs /usr/bin/Xvfb (install the package xvfb%s)",
                    command->spec->image ? " in the image" : "");
    /* Once it is ready nobody reads its words, and they are lost. */
    if (pipe2(ready, O_CLOEXEC) < 0 || pipe2(words, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot start the display");
    OWNED_FD ready_end = ready[0];
    OWNED_FD words_end = words[0];
    pid_t pid = fork();
    if (pid == 0) {
        if (part_from_init(ready[1], words[1]) == 0 &&
            become_server(path, policy, command, is_box, error) < 0)
            dprintf(STDERR_FILENO, "%s", error->text);
        _exit(EXIT_ERROR);
    }
    fd_close(&ready[1]);
    fd_close(&words[1]);
    if (pid < 0)
        return fail_errno(error, "cannot start the display");
    return await_server(ready_end, words_end, channel, error) < 0 ? -1 : pid;
}
