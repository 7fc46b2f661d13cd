/*
 * The static program. It needs no library, so it runs on any image. It is either a file operation,
 * or the first process under gVisor, which finds its socket on standard input:
 *
 *   sbx-executor UID GID IS_ROOT
 */
#include "executor/executor.h"
#include "executor/files.h"
#include "executor/program.h"
#include "executor/tracer.h"
#include "util/fd.h"
#include "util/title.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* To runsc the caller is uid 0. A user namespace of gVisor's gives it the step's numbers. */
static int assume_identity(const char *uid, const char *gid)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return -1;
    if (file_write(AT_FDCWD, "/proc/self/uid_map", arena_format("%s 0 1", uid)) < 0)
        return -1;
    return file_write(AT_FDCWD, "/proc/self/gid_map", arena_format("%s 0 1", gid));
}

/*
 * gVisor lacks the securebits. The bounding set does their work, since no execve gives more than
 * it. So a command gets `kept` at most, and `own` stays with the executor.
 */
static int keep_only_capabilities(uint32_t kept, uint32_t own)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{kept | own, kept | own, 0}};
    int capability = 0;

    while ((capability < 32 && kept >> capability & 1) ||
           prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
        capability++;
    if (errno != EINVAL || capability <= CAP_AUDIT_READ)
        return -1;
    return syscall(SYS_capset, &header, sets) < 0 ? -1 : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static int open_own_program(void)
{
    return open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
}

static int prepare(char **argv, struct executor_setup *setup, struct error *error)
{
    const uint32_t capabilities = strcmp(argv[3], "1") == 0 ? 1 << CAP_DAC_OVERRIDE : 0;

    if (fcntl(setup->socket, F_SETFD, FD_CLOEXEC) < 0 || (setsid() < 0 && getsid(0) != getpid()))
        return fail_errno(error, "cannot make a session in gVisor");
    if (assume_identity(argv[1], argv[2]) < 0)
        return fail_errno(error, "cannot map the user id into gVisor");
    title_wipe("sbx");
    prctl(PR_SET_NAME, "sbx", 0, 0, 0);
    setup->traces = tracer_is_needed();
    if (keep_only_capabilities(capabilities, setup->traces ? 1 << CAP_SYS_PTRACE : 0) < 0)
        return fail_errno(error, "cannot drop capabilities in gVisor");
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(error, "cannot protect gVisor's first process from tracing");
    return 0;
}

int main(int argc, char **argv)
{
    struct executor_setup setup = {
        .socket = STDIN_FILENO, .relays = true, .kept_fd = -1, .open_program = open_own_program};
    struct error error;
    sigset_t all;

    if (argc != 4 || strcmp(argv[0], EXECUTOR_PROGRAM_PATH) != 0)
        return files_main(argc, argv);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (prepare(argv, &setup, &error) < 0)
        executor_refuse(setup.socket, &error);
    executor_serve(&setup);
}
