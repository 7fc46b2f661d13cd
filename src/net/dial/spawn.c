#include "net/dial/spawn.h"

#include "util/channel.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/words.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int detach(pid_t supervisor, int channel)
{
    sigset_t all;

    /* Signals are the step's business, and it may need its network while it handles one. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != supervisor)
        return -1;
    if (setsid() < 0 || chdir("/") < 0)
        return -1;
    if (dup2(channel, HELPER_CHANNEL) < 0 || fcntl(HELPER_CHANNEL, F_SETFD, 0) < 0)
        return -1;
    if (fd_close_others(0, (int[]){HELPER_CHANNEL}, 1) < 0 || confine_memory() < 0)
        return -1;
    /* Left free, number 2 would go to a socket, and libc's last words to its peer. */
    for (int fd = 0; fd < HELPER_CHANNEL; fd++)
        if (open("/", O_PATH) != fd)
            return -1;
    return 0;
}

pid_t helper_fork(int *channel)
{
    pid_t supervisor = getpid();
    pid_t child = channel_fork(channel);

    if (child == 0 && detach(supervisor, *channel) < 0)
        _exit(EXIT_ERROR);
    return child;
}

void helper_pass_variables(string_list *environment, const char *prefix)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (after_prefix(*entry, prefix))
            list_push(environment, *entry);
}

int helper_exec(const char *role, string_list environment, pid_t *pid)
{
    int channel = -1;
    pid_t child = helper_fork(&channel);

    if (child == 0) {
#ifdef __SANITIZE_ADDRESS__
        helper_pass_variables(&environment, "ASAN_OPTIONS=");
        helper_pass_variables(&environment, "UBSAN_OPTIONS=");
#endif
        list_push(&environment, NULL);
        execle("/proc/self/exe", role, NULL, environment.items);
        _exit(EXIT_NOT_EXECUTABLE);
    }
    *pid = child < 0 ? 0 : child;
    return channel;
}

int helper_stop(pid_t *pid)
{
    int status = 0;

    if (*pid > 0) {
        kill(*pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(*pid, &status, 0));
    }
    *pid = 0;
    return status;
}
