#include "box/diff/pager.h"

#include "util/fd.h"
#include "util/words.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The system's comes first, since a step may be able to write to a folder on PATH. */
#define DEFAULT_PAGER \
    "PATH=/usr/bin:/bin:$PATH; command -v less >/dev/null && exec less -R; exec cat"

static pid_t pager;
static int terminal = -1;

__attribute__((noreturn)) static void run_pager(const char *command, int input)
{
    struct pollfd awaited = {input, POLLIN, 0};

    if (TEMP_FAILURE_RETRY(poll(&awaited, 1, -1)) > 0 && !(awaited.revents & POLLIN))
        _exit(0);
    /* As git has it: show colour, and leave at once if all fits on the screen. */
    setenv("LESS", "FRX", 0);
    if (dup2(input, STDIN_FILENO) == STDIN_FILENO)
        execl("/bin/sh", "sh", "-c", command, NULL);
    _exit(EXIT_NOT_FOUND);
}

static int await_pager(void)
{
    int status = 0;

    dup2(terminal, STDOUT_FILENO);
    waitpid(pager, &status, 0);
    return status;
}

/* Otherwise the shell would prompt while the pager still has the terminal. */
static void end_after_pager(int number)
{
    await_pager();
    signal(number, SIG_DFL);
    raise(number);
}

int pager_begin(struct error *error)
{
    const char *command = getenv("PAGER") ?: DEFAULT_PAGER;
    int ends[2];

    if (!isatty(STDOUT_FILENO) || !command[0] || strings_equal(getenv("TERM"), "dumb"))
        return 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot start the pager");
    OWNED_FD input = ends[0];
    OWNED_FD output = ends[1];
    terminal = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    pager = terminal < 0 ? -1 : fork();
    if (pager == 0) {
        fd_close(&output);
        run_pager(command, input);
    }
    if (pager < 0 || dup2(output, STDOUT_FILENO) < 0)
        return fail_errno(error, "cannot start the pager");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, end_after_pager);
    signal(SIGQUIT, end_after_pager);
    return 0;
}

int pager_end(struct error *error)
{
    if (pager <= 0)
        return 0;
    /* To leave the pager before the end is no error. */
    fflush(stdout);
    __fpurge(stdout);
    clearerr(stdout);
    int status = await_pager(), code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    if (code == EXIT_NOT_FOUND || code == EXIT_NOT_EXECUTABLE)
        return fail(error, "cannot run the pager (correct PAGER, or set it empty for none)");
    return 0;
}

bool output_is_for_terminal(void)
{
    return pager > 0 || isatty(STDOUT_FILENO);
}
