/*
 * runsc's root is a tmpfs in a mount namespace of its own, with its bundle and its state. The
 * step's root is one folder in it, and only that is served to the step. runsc wants to be uid 0, so
 * it gets one more user namespace, and that locks every mount that it inherits.
 */
#include "backend/gvisor/runsc.h"

#include "backend/gvisor/inmate.h"
#include "backend/namespace/mount_api.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/written.h"

#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP "step"
#define SCAFFOLD "/proc" /* any folder will do that the step's root is sure to have */

const char *runsc_find(const string_list *writable, struct error *error)
{
    static const char *const places[] = {"/usr/local/bin/runsc", "/usr/bin/runsc"};
    struct resolved found;

    for (size_t i = 0; i < COUNT(places); i++) {
        if (resolve(places[i], &found) < 0 || !S_ISREG(found.status.st_mode) ||
            access(found.path, X_OK) < 0)
            continue;
        if (!written_covers(found.path, writable) && !written_link(&found, writable))
            return found.path;
        error_set(error,
                  "isolation = gvisor will not run %s, which this step or an earlier one could "
                  "write (keep runsc out of every --write)",
                  places[i]);
        return NULL;
    }
    error_set(error, "isolation = gvisor needs runsc, and neither /usr/bin nor /usr/local/bin has "
                     "it (install the package runsc)");
    error->code = ENOENT;
    return NULL;
}

int runsc_gather(const char *path, struct runsc_parts *parts, struct error *error)
{
    OWNED_FD program = open_no_links(AT_FDCWD, path, O_PATH, 0);

    if (program < 0 || (parts->program = tree_copy(program, "", READ_ONLY)) < 0)
        return fail_errno(error, "cannot mount %s", path);
    if ((parts->sbx = open("/proc/self/exe", O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno(error, "cannot read sbx's own program, which gVisor must run");
    return 0;
}

static json_t *bind_json(const char *source, const char *destination)
{
    return json_pack("{ss ss ss s[s]}", "type", "bind", "source", source, "destination",
                     destination, "options", "rbind");
}

/* Nothing of the command is in it: the inmate gets that over its channel. */
static int write_bundle(int root)
{
    OWNED_FD file = openat(root, "config.json", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    /* gVisor has a /dev of its own, and would put a /tmp of no set size over an empty one. */
    json_t *mounts = json_pack(
        "[oooo]", bind_json("/" STEP "/tmp", "/tmp"), bind_json("/dev/shm", "/dev/shm"),
        bind_json(SANDBOX_OWN_FOLDER, SANDBOX_OWN_FOLDER), bind_json("/sbx", INMATE_PROGRAM));
    json_t *spec =
        json_pack("{ss ss s{ss} so s{ss s[s] s{si si} s{}} s{}}", "ociVersion", "1.0.2", "hostname",
                  host, "root", "path", "/" STEP, "mounts", mounts, "process", "cwd", "/", "args",
                  INMATE_PROGRAM, "user", "uid", 0, "gid", 0, "capabilities", "linux");
    int result = file < 0 || !spec ? -1 : json_dumpfd(spec, file, 0);

    json_decref(spec);
    return result;
}

/* A copy, since the file may have been replaced or removed since sbx started. */
static int copy_sbx(int root, int sbx)
{
    OWNED_FD copy = openat(root, "sbx", O_WRONLY | O_CREAT | O_CLOEXEC, 0555);
    ssize_t sent = copy < 0 ? -1 : 1;

    while (sent > 0)
        sent = sendfile(copy, sbx, NULL, INT_MAX);
    return (int)sent;
}

static int place_folder(int tree, int root, const char *name)
{
    return tree < 0 || mkdirat(root, name, 0755) < 0 ? -1 : tree_attach(tree, root, name);
}

/* gVisor shows its own in their place, so its file server has no business with the kernel's. */
static int cover_kernel_folders(int root)
{
    static const char *const folders[] = {STEP "/proc", STEP "/sys", STEP "/dev"};
    static const char *const options[] = {"size", "4096", "nr_inodes", "16", NULL};

    for (size_t i = 0; i < COUNT(folders); i++) {
        OWNED_FD cover = tree_create("tmpfs", options, WRITABLE);
        if (cover < 0 || tree_attach(cover, root, folders[i]) < 0)
            return -1;
    }
    return 0;
}

static int propagate(uint64_t how)
{
    struct mount_attr change = {.propagation = how};

    return (int)syscall(SYS_mount_setattr, AT_FDCWD, "/", AT_RECURSIVE, &change, sizeof change);
}

static int enter_own_root(const struct runsc_parts *parts, struct error *error)
{
    if (unshare(CLONE_NEWNS) < 0 || propagate(MS_SLAVE) < 0)
        return fail_errno(error, "cannot make a mount namespace for runsc");
    OWNED_FD step = tree_copy(AT_FDCWD, "/", 0);
    OWNED_FD dev = tree_copy(AT_FDCWD, "/dev", 0);
    OWNED_FD proc = tree_create("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC);
    OWNED_FD root = tree_create("tmpfs", NULL, WRITABLE);

    if (root < 0 || tree_attach(root, AT_FDCWD, SCAFFOLD) < 0 ||
        place_folder(step, root, STEP) < 0 || place_folder(dev, root, "dev") < 0 ||
        place_folder(proc, root, "proc") < 0 || cover_kernel_folders(root) < 0 ||
        mkdirat(root, "tmp", 0700) < 0 || mknodat(root, "runsc", S_IFREG, 0) < 0 ||
        tree_attach(parts->program, root, "runsc") < 0 || copy_sbx(root, parts->sbx) < 0 ||
        write_bundle(root) < 0)
        return fail_errno(error, "cannot build a root for runsc");
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || tree_detach(".") < 0)
        return fail_errno(error, "cannot switch to runsc's root");
    return 0;
}

static int become_root_of_nothing(const struct spec *spec, struct error *error)
{
    /* A change of user has left /proc/self to root. */
    if (prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
        file_write(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        file_write(AT_FDCWD, "/proc/self/uid_map", arena_format("0 %u 1", spec->uid)) < 0 ||
        file_write(AT_FDCWD, "/proc/self/gid_map", arena_format("0 %u 1", spec->gid)) < 0)
        return fail_errno(error, "cannot make a user namespace for runsc");
    return 0;
}

static int take_limits(const struct command *command, uint64_t host_tasks, struct error *error)
{
    struct rlimit tasks;

    if (getrlimit(RLIMIT_NPROC, &tasks) == 0 && host_tasks && host_tasks < tasks.rlim_max &&
        setrlimit(RLIMIT_NPROC, &(struct rlimit){host_tasks, host_tasks}) < 0)
        return fail_errno(error, "cannot limit runsc's processes");
    if (command->cpus && sched_setaffinity(0, command->cpus_size, command->cpus) < 0)
        return fail_errno(error, "cannot keep the step to its cores");
    return 0;
}

static void become_runsc(int channel, int log, struct error *error)
{
    static const char *const argv[] = {
        "runsc", "--root=/state", "--ignore-cgroups",
        /* The step's own network namespace, where the proxy listens. */
        "--network=host",
        /* Writes go straight to the mounts, and what the host changes is seen. */
        "--overlay2=none", "--file-access=shared", "--host-uds=none", "run", "--bundle=/", "step",
        NULL};
    sigset_t none;

    sigemptyset(&none);
    signal(SIGCHLD, SIG_DFL);
    if (setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
        dup2(channel, STDIN_FILENO) >= 0 && dup2(log, STDOUT_FILENO) >= 0 &&
        dup2(log, STDERR_FILENO) >= 0 && syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        execve("/runsc", (char **)argv, (char *[]){NULL});
    error_set_errno(error, "cannot execute runsc, which must be linked statically");
}

pid_t runsc_start(const struct runsc_parts *parts, const struct command *command,
                  uint64_t host_tasks, int channel, int log, struct error *error)
{
    /* So that a guard which the guard monitor mounts later reaches runsc's copy too. */
    pid_t pid = propagate(MS_SHARED) < 0 ? -1 : fork();

    if (pid)
        return pid < 0 ? fail_errno(error, "cannot start runsc") : pid;
    umask(022);
    if (enter_own_root(parts, error) == 0 && become_root_of_nothing(command->spec, error) == 0 &&
        take_limits(command, host_tasks, error) == 0)
        become_runsc(channel, log, error);
    fd_write_all(log, error->text, strlen(error->text));
    _exit(EXIT_ERROR);
}
