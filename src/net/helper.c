#include "net/helper.h"

#include "util/arena.h"
#include "util/channel.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int detach(pid_t supervisor, int channel)
{
    sigset_t all;

    /* Signals are the step's business, and it may need its network while it handles one. */
    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        getppid() != supervisor || setsid() < 0 || chdir("/") < 0)
        return -1;
    if (dup2(channel, HELPER_CHANNEL) < 0 || fcntl(HELPER_CHANNEL, F_SETFD, 0) < 0 ||
        fd_close_others(0, (int[]){HELPER_CHANNEL}, 1) < 0)
        return -1;
    /* Left free, number 2 would go to a socket, and libc's last words to its peer. */
    for (int fd = 0; fd < HELPER_CHANNEL; fd++)
        if (open("/", O_PATH) != fd)
            return -1;
    return 0;
}

int helper_start(int (*entry)(void), pid_t *pid)
{
    pid_t supervisor = getpid();
    int ends[2];

    if (channel_open(ends) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0)
        _exit(detach(supervisor, ends[1]) < 0 ? EXIT_ERROR : entry());
    fd_close(&ends[1]);
    if (child < 0)
        fd_close(&ends[0]);
    else
        *pid = child;
    return ends[0];
}

const char *const *helper_environment(void)
{
    static const char *kept[3];

#ifdef __SANITIZE_ADDRESS__
    for (size_t i = 0, count = 0, is_known = *kept != NULL;
         !is_known && environ[i] && count < COUNT(kept) - 1; i++)
        if (!strncmp(environ[i], "ASAN_OPTIONS=", 13) || !strncmp(environ[i], "UBSAN_OPTIONS=", 14))
            kept[count++] = arena_string(environ[i]);
#endif
    return kept;
}

int helper_confine(const char *name)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    /* An exec can clear the death signal. A death in between shows as the channel's end. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return -1;
    return prctl(PR_SET_NAME, name);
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
