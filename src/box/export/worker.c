#include "box/export/worker.h"

#include "box/stage/entry.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int worker_run(int (*work)(void *context, struct error *error), void *context, const char *writable,
               struct error *error)
{
    const pid_t parent = getpid();
    int ends[2], status = -1;

    say_flush();
    signal(SIGCHLD, SIG_DFL);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    OWNED_FD in = ends[0];
    OWNED_FD out = ends[1];
    const pid_t child = fork();
    if (child < 0)
        return fail_errno(error, "cannot start a process");
    if (child == 0) {
        entry_ignore_modes();
        signal(SIGXFSZ, SIG_IGN);
        if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != parent)
            _exit(1);
        const int result =
            confine_self((const char *[]){writable, NULL}, error) ?: work(context, error);
        say_flush();
        _exit(result < 0 ? fd_write_all(out, error, sizeof *error) ?: 1 : 0);
    }
    fd_close(&out);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (status == 0)
        return 0;
    if (!fd_is_ready(in, POLLIN, 0) || read(in, error, sizeof *error) != sizeof *error)
        return fail(error, "its process was killed, perhaps for lack of memory");
    error->text[sizeof error->text - 1] = '\0';
    return -1;
}
