/*
 * A probe calls the same code as a step's start. Its child writes the reason for a failure to
 * stderr, and exits with the errno.
 */
#include "doctor/probes.h"

#include "backend/namespace/identity.h"
#include "backend/namespace/mount_api.h"
#include "backend/ruleset.h"
#include "box/mounts.h"
#include "net/dial/netns_setup.h"
#include "net/dial/transparent.h"
#include "net/layout.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static int try_loopback(struct error *error)
{
    struct channel_fds listeners;

    return netns_setup(&(struct policy){0}, &listeners, error);
}

static int try_redirect(struct error *error)
{
    struct address elsewhere = address_of_number(POOL_FIRST + POOL_SIZE / 2);

    if (try_loopback(error) < 0)
        return -1;
    OWNED_FD listener = transparent_redirect(NULL, error);
    if (listener < 0)
        return -1;
    OWNED_FD client = netns_connect_loopback(NULL, &elsewhere, 1);
    return client < 0 ? fail_errno(error, "a connection is not redirected") : 0;
}

/* Also leaves the child in an empty folder that no one else sees. */
static int try_mounts(struct error *error)
{
    OWNED_FD store = tree_create("tmpfs", NULL, WRITABLE);

    if (store < 0 || tree_attach(store, AT_FDCWD, "/dev") < 0 || fchdir(store) < 0)
        return fail_errno(error, "cannot mount a tmpfs");
    OWNED_FD copy = tree_copy(store, "", READ_ONLY);
    return copy < 0 ? fail_errno(error, "cannot make a read-only copy of a mount") : 0;
}

static int try_pivot(struct error *error)
{
    if (try_mounts(error) < 0)
        return -1;
    if (syscall(SYS_pivot_root, ".", ".") < 0 || tree_detach(".") < 0)
        return fail_errno(error, "cannot switch to a new root");
    return 0;
}

static int try_proc(struct error *error)
{
    OWNED_FD proc = tree_create("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC);

    return proc < 0 ? fail_errno(error, "cannot mount /proc") : 0;
}

static int try_sandbox(struct error *error)
{
    if (try_proc(error) < 0 || try_mounts(error) < 0)
        return -1;
    /* A real switch is slow. Docker's filter refuses the call even with CAP_SYS_ADMIN. */
    if (syscall(SYS_pivot_root, "", "") < 0 && errno != ENOENT)
        return fail_errno(error, "cannot switch to a new root");
    return identity_drop_capabilities(error);
}

int probes_try_tracing(struct error *error)
{
    const char *scope = file_text("/proc/sys/kernel/yama/ptrace_scope", 16) ?: "0";

    if (*scope >= '2')
        return fail_as(error, EPERM, "kernel.yama.ptrace_scope is %c", *scope);
    return 0;
}

static int try_devpts(struct error *error)
{
    OWNED_FD ptys = tree_create("devpts", NULL, MOUNT_ATTR_NOSUID);
    OWNED_FD master = ptys < 0 ? -1 : openat(ptys, "ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);

    return master < 0 ? fail_errno(error, "cannot make a terminal in a new devpts") : 0;
}

static int try_overlay(struct error *error)
{
    static const char *const options[] = {"lowerdir", "lower",     "upperdir", "upper", "workdir",
                                          "work",     "userxattr", NULL,       NULL};

    if (try_mounts(error) < 0)
        return -1;
    if (mkdir("lower", 0700) < 0 || mkdir("upper", 0700) < 0 || mkdir("work", 0700) < 0)
        return fail_errno(error, "cannot make an overlay's layers");
    OWNED_FD overlay = tree_create("overlay", options, WRITABLE);
    if (overlay < 0 || mkdirat(overlay, "written", 0700) < 0)
        return fail_errno(error, "cannot mount and write an overlay");
    return 0;
}

static int expect_refusal(long result, int code, const char *action, struct error *error)
{
    return result < 0 && errno == code ? 0 : fail(error, "it does not stop %s", action);
}

static int try_seccomp(struct error *error)
{
    struct filter_rules rules = {0};

    list_push(&rules.syscalls, {.number = SYS_getppid});
    struct sock_fprog program = seccomp_step_program(&rules);
    if (seccomp_install(&program, error) < 0)
        return -1;
    return expect_refusal(syscall(SYS_getppid), EPERM, "a denied call", error);
}

/* Grants nothing at all. */
static int enter_landlock(int needed, struct error *error)
{
    int version = landlock_version();

    if (version <= 0)
        return fail_errno(error, "cannot use Landlock");
    if (version < needed)
        return fail(error, "the kernel has Landlock %d", version);
    return landlock_confine(&(struct spec){0}, NULL, error);
}

static int try_landlock_files(struct error *error)
{
    if (try_mounts(error) < 0 || enter_landlock(2, error) < 0)
        return -1;
    return expect_refusal(mkdir("folder", 0700), EACCES, "a write", error);
}

static int try_landlock_truncate(struct error *error)
{
    if (try_mounts(error) < 0)
        return -1;
    if (mknod("file", S_IFREG | 0600, 0) < 0)
        return fail_errno(error, "cannot make a file");
    if (enter_landlock(3, error) < 0)
        return -1;
    return expect_refusal(truncate("file", 1), EACCES, "truncation", error);
}

static int try_landlock_scopes(struct error *error)
{
    if (enter_landlock(6, error) < 0)
        return -1;
    return expect_refusal(kill(getppid(), 0), EPERM, "a signal", error);
}

static int try_landlock_sockets(struct error *error)
{
    const struct sockaddr_un name = {AF_UNIX, "socket"};
    const struct sockaddr *address = (const struct sockaddr *)&name;
    OWNED_FD server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    OWNED_FD client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (try_mounts(error) < 0)
        return -1;
    if (server < 0 || client < 0 || bind(server, address, sizeof name) < 0 || listen(server, 1) < 0)
        return fail_errno(error, "cannot make a socket");
    if (enter_landlock(9, error) < 0)
        return -1;
    return expect_refusal(connect(client, address, sizeof name), EACCES, "a connection", error);
}

static int try_state_folder(struct error *error)
{
    char *name = path_join(folder_state(), "doctor-XXXXXX");

    written_prepare();
    OWNED_FD file = mkostemp(name, O_CLOEXEC);
    if (file < 0 || unlink(name) < 0)
        return fail_errno(error, "cannot make a file in %s", folder_state());
    return 0;
}

static int try_stage_disk(struct error *error)
{
    return box_check_disk(folder_state(), error);
}

/* From /, which is never a workspace, so that no project is read, written or remembered. */
static int exec_step(const char *const flags[2], struct error *error)
{
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

    unsetenv("SBX_WORKSPACE");
    unsetenv("SBX_BOX");
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        return fail_errno(error, "cannot run sbx");
    if (chdir("/") == 0)
        execl("/proc/self/exe", "sbx", "--quiet", "--audit=off", flags[0], flags[1], "/bin/sh",
              "-c", ":", NULL);
    return fail_errno(error, "cannot run sbx");
}

#define NAMESPACE(word, label, flag, config, function)                                         \
    {                                                                                          \
        .name = word "-namespace", .title = label " namespace", .after = "capabilities",       \
        .feature = {FEATURE_NAMESPACE, config, word, 0}, .namespaces = CLONE_NEWUSER | (flag), \
        .run = (function)                                                                      \
    }
#define MOUNTS (CLONE_NEWUSER | CLONE_NEWNS)
#define LANDLOCK(level, label, major, minor, function, loss)                                  \
    {                                                                                         \
        .name = "landlock-" #level, .title = "Landlock " #level ": " label, .cost = (loss),   \
        .after = "mounts",                                                                    \
        .feature = {FEATURE_LANDLOCK, "CONFIG_SECURITY_LANDLOCK", NULL, LINUX(major, minor)}, \
        .namespaces = MOUNTS, .run = (function)                                               \
    }

static const struct probe probes[] = {
    {.name = "user-namespace",
     .title = "user namespace",
     .feature = {FEATURE_USER_NAMESPACE, "CONFIG_USER_NS", "user", 0},
     .namespaces = CLONE_NEWUSER},
    {.name = "capabilities",
     .title = "capabilities in a user namespace",
     .after = "user-namespace",
     .feature.kind = FEATURE_CAPABILITIES,
     .namespaces = CLONE_NEWUSER,
     .run = identity_drop_capabilities},
    NAMESPACE("mnt", "mount", CLONE_NEWNS, NULL, NULL),
    NAMESPACE("pid", "PID", CLONE_NEWPID, "CONFIG_PID_NS", NULL),
    NAMESPACE("net", "network", CLONE_NEWNET, "CONFIG_NET_NS", try_loopback),
    NAMESPACE("ipc", "IPC", CLONE_NEWIPC, "CONFIG_IPC_NS", NULL),
    NAMESPACE("uts", "UTS", CLONE_NEWUTS, "CONFIG_UTS_NS", NULL),
    NAMESPACE("cgroup", "cgroup", CLONE_NEWCGROUP, "CONFIG_CGROUPS", NULL),
    {.name = "mounts",
     .title = "the mount API and pivot_root",
     .after = "mnt-namespace",
     .feature.kind = FEATURE_MOUNT,
     .namespaces = MOUNTS,
     .run = try_pivot},
    {.name = "proc",
     .title = "a fresh /proc",
     .after = "mounts",
     .feature.kind = FEATURE_PROC,
     .namespaces = MOUNTS | CLONE_NEWPID,
     .run = try_proc},
    {.name = "devpts",
     .title = "private terminals",
     .after = "mounts",
     .feature = {.kind = FEATURE_MOUNT, .option = "CONFIG_UNIX98_PTYS"},
     .namespaces = MOUNTS,
     .run = try_devpts},
    {.name = "seccomp",
     .title = "seccomp filters",
     .feature = {.kind = FEATURE_SECCOMP, .option = "CONFIG_SECCOMP_FILTER"},
     .run = try_seccomp},
    {.name = "overlay",
     .title = "unprivileged overlayfs",
     .cost = "A step cannot be staged, nor have `scratch` folders, such as a toolchain's "
             "dependency cache",
     .after = "mounts",
     .feature = {.kind = FEATURE_MOUNT, .option = "CONFIG_OVERLAY_FS"},
     .namespaces = MOUNTS,
     .run = try_overlay},
    {.name = "redirect",
     .title = "redirection with nftables",
     .cost = "A program that ignores the proxy variables reaches only single addresses and listed "
             "ports, and only while the step's own servers leave those ports free",
     .after = "net-namespace",
     .feature.kind = FEATURE_REDIRECT,
     .namespaces = CLONE_NEWUSER | CLONE_NEWNET,
     .run = try_redirect},
    LANDLOCK(
        2, "files", 5, 19, try_landlock_files,
        "Mounts are the only barrier around files, and a step can reopen for writing a file that "
        "was passed to it for reading"),
    LANDLOCK(3, "truncation", 6, 2, try_landlock_truncate,
             "A step can truncate a file that was passed to it for reading"),
    LANDLOCK(6, "signals and abstract sockets", 6, 12, try_landlock_scopes,
             "Namespaces are the only barrier around the host's processes and abstract sockets"),
    LANDLOCK(9, "UNIX sockets", 7, 1, try_landlock_sockets,
             "A step can connect to a host socket that lies in a granted folder"),
    {.name = "checked-writes",
     .title = "checked writes",
     .cost = "Every write is direct, so guards act after the fact, and no step can be undone",
     .after = "proc",
     .step_flags = {"--time=30s", "--checked=yes"}},
    {.name = "state-folder",
     .title = "the state folder",
     .cost = "No project's profile can be trusted, and later runs do not know where a step could "
             "have planted links",
     .feature.kind = FEATURE_STATE,
     .run = try_state_folder},
    {.name = "stage-disk",
     .title = "a file system for staged changes",
     .cost = "--stage is refused",
     .after = "state-folder",
     .feature.kind = FEATURE_STAGE_DISK,
     .run = try_stage_disk},
    {.name = "process-limit",
     .title = "the process limit",
     .cost = "The number of a step's processes is only polled",
     .after = "proc",
     .feature = {.kind = FEATURE_PROCESS_LIMIT, .since = LINUX(6, 14)},
     .step_flags = {"--processes=8", "--enforce=hard"}},
    {.name = "memory-cgroup",
     .title = "a cgroup for memory",
     .cost = "`memory` is only polled, which stops accidents and not a hostile step",
     .after = "proc",
     .feature.kind = FEATURE_CGROUP,
     .step_flags = {"--memory=256M", "--enforce=hard"}},
    {.name = "cpu-cgroup",
     .title = "a cgroup for cores",
     .cost = "`cores` is rounded up to whole ones",
     .after = "proc",
     .feature.kind = FEATURE_CGROUP,
     .step_flags = {"--cores=0.5", "--enforce=hard"}},
    {.name = "gvisor",
     .title = "a step under gVisor",
     .cost = "isolation = gvisor is refused",
     .after = "proc",
     .feature.kind = FEATURE_GVISOR,
     .step_flags = {"--time=30s", "--isolation=gvisor"}},
    {.name = "yama",
     .title = "reading a step's memory with no user namespace",
     .cost = "isolation = landlock cannot run",
     .feature.kind = FEATURE_YAMA,
     .run = probes_try_tracing},
    {.name = "landlock",
     .title = "a step with no namespaces",
     .cost = "isolation = landlock cannot run, nor auto where namespaces are forbidden",
     .after = "yama",
     .feature.kind = FEATURE_STEP,
     .step_flags = {"--time=30s", "--isolation=landlock"}},
    {.name = "step",
     .title = "a real step",
     .feature.kind = FEATURE_STEP,
     .step_flags = {"--time=30s", "--enforce=best"}},
};

/* Exits with the errno of what failed. */
__attribute__((noreturn)) static void child_main(const struct probe *probe, const struct spec *ids,
                                                 int output)
{
    struct error error;

    if (dup2(output, STDERR_FILENO) < 0)
        _exit(errno);
    if (probe->step_flags[0])
        exec_step(probe->step_flags, &error);
    else if (!probe->run ||
             ((!probe->namespaces || identity_assume(ids, &error) == 0) && probe->run(&error) == 0))
        _exit(0);
    fd_write_all(STDERR_FILENO, error.text, strlen(error.text));
    _exit(error.code ? error.code : EXIT_ERROR);
}

/* The first line, less any "(run sbx doctor)" at its end. */
static int length_of_cause(const char *text)
{
    const char *end = text + strcspn(text, "\n");
    const char *advice = memmem(text, end - text, "sbx doctor", strlen("sbx doctor"));
    const char *aside = advice ? memrchr(text, '(', advice - text) : NULL;

    return (int)((aside && aside > text ? aside - 1 : end) - text);
}

static int attempt(const struct probe *probe, struct error *error)
{
    const struct spec ids = {.uid = geteuid(), .gid = getegid()};
    BUFFER(said, 1 << 16);
    int ends[2], status;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    /* With no signal for its end, so that it is not reaped unseen where SIGCHLD is ignored. */
    pid_t pid = (pid_t)syscall(SYS_clone, probe->namespaces, NULL, NULL, NULL, NULL);
    if (pid < 0)
        return fail_errno(error, "cannot make %s", probe->namespaces ? "the namespace" : "a child");
    if (pid == 0)
        child_main(probe, &ids, theirs);

    fd_close(&theirs);
    buffer_read(&said, ours);
    fd_close(&ours);
    if (waitpid(pid, &status, __WALL) < 0)
        return fail_errno(error, "cannot wait for a child");
    if (status == 0)
        return 0;
    if (WIFSIGNALED(status))
        return fail_as(error, WTERMSIG(status) == SIGSYS ? ENOSYS : 0, "the probe was killed: %s",
                       strsignal(WTERMSIG(status)));
    const char *text = after_prefix(buffer_string(&said), "sbx: ") ?: buffer_string(&said);
    return fail_as(error, WEXITSTATUS(status), "%.*s", length_of_cause(text), text);
}

int probes_try_namespaces(struct error *error)
{
    /* No network namespace: it is slow to make, and only its sysctl forbids it alone. */
    static const struct probe all = {.namespaces = MOUNTS | CLONE_NEWPID | CLONE_NEWIPC |
                                                   CLONE_NEWUTS | CLONE_NEWCGROUP,
                                     .run = try_sandbox};

    return attempt(&all, error);
}

static bool may_try(const struct probe *probe, const finding_list *earlier)
{
    list_each (finding, earlier)
        if (probe->after && strcmp(finding->probe->name, probe->after) == 0)
            return finding->status == FOUND_WORKING;
    return true;
}

static struct finding examine(const struct probe *probe, const finding_list *earlier)
{
    struct error error;
    struct host_info host;

    if (!may_try(probe, earlier))
        return (struct finding){.probe = probe, .status = FOUND_UNTRIED};
    if (attempt(probe, &error) == 0)
        return (struct finding){.probe = probe, .status = FOUND_WORKING};
    host_info_read(&host);
    return (struct finding){probe, FOUND_MISSING, arena_string(error.text),
                            cure_find(&probe->feature, error.code, &host)};
}

finding_list probes_run(void)
{
    finding_list findings = {0};

    /* A child that runs a program signals its end again, and could be reaped unseen. */
    signal(SIGCHLD, SIG_DFL);
    array_each (probe, probes, COUNT(probes))
        list_push(&findings, examine(probe, &findings));
    return findings;
}

struct cure probes_find_obstacle(void)
{
    array_each (probe, probes, COUNT(probes)) {
        /* A probe that starts a step would come back here. */
        if (probe->cost || probe->feature.kind == FEATURE_STEP)
            continue;
        struct finding finding = examine(probe, &(finding_list){0});
        if (finding.status == FOUND_MISSING)
            return finding.cure;
    }
    return (struct cure){0};
}
