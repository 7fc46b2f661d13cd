#include "backend/gvisor/gvisor.h"

#include "backend/namespace/mount_api.h"
#include "backend/namespace/namespace.h"
#include "executor/command.h"
#include "executor/program.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/written.h"

#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP "step"      /* the folder of runsc's root that has the sandbox's */
#define SCAFFOLD "/proc" /* any folder will do that the sandbox's root is sure to have */

enum {
    TASKS_FOR_ONE = 4, /* threads of gVisor's kernel, and the stubs that run a step's code */
    OWN_TASKS = 512,
    MOST_PROCESSES = 500000, /* so that their tasks fit in the kernel's most pids */
    LEAST_OPEN_FILES = 512,  /* gVisor's kernel moves its streams to the numbers from 256 on */
    MOST_MOUNTS = 20,        /* in the bundle, where each makes the start slower */
    BOOT_PATIENCE_MS = 120000,
};

/* A process has at most one sandbox. */
static struct {
    const char *path; /* of runsc */
    int program;      /* in init: a detached mount of that */
    int socket;       /* the executor's end */
    int log;          /* runsc's output */
    struct executor_client executor;
    bool is_frozen;
    int frozen_count; /* of processes */
} gvisor;

/* ---- In init: runsc's own root ---- */

static int gather(struct error *error)
{
    OWNED_FD program = open_no_links(AT_FDCWD, gvisor.path, O_PATH, 0);

    if (program < 0 || (gvisor.program = tree_copy(program, "", READ_ONLY)) < 0)
        return fail_errno(error, "cannot mount %s", gvisor.path);
    return 0;
}

static json_t *bind_json(const char *source, const char *destination, const char *access)
{
    return json_pack("{ss ss ss s[ss]}", "type", "bind", "source", source, "destination",
                     destination, "options", "rbind", access);
}

static bool can_bind_read_only(const struct spec *spec, const struct mount *grant)
{
    /* runsc follows links, and another sandbox could put one on the way through a host's folder. */
    for (const struct mount *above = grant->parent; above; above = above->parent)
        if (above->source && above->kind != MOUNT_PERSISTENT && above->kind != MOUNT_IMAGE)
            return false;
    list_each (mount, &spec->mounts)
        if (mount->kind != MOUNT_READ && mount->kind != MOUNT_HIDDEN && mount->kind != MOUNT_TEXT &&
            path_under(mount->path, grant->path))
            return false;
    return true;
}

/*
 * The host's mounts are what refuses a write. But gVisor reports success for a chmod, a truncate or
 * a change of times that the host has refused, unless it knows itself that the path is read-only.
 */
static void add_read_grants(json_t *mounts, const struct spec *spec)
{
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_READ && mount->origin.file && !mount->is_implicit &&
            json_array_size(mounts) < MOST_MOUNTS && can_bind_read_only(spec, mount))
            json_array_append_new(
                mounts, bind_json(arena_format("/" STEP "%s", mount->path), mount->path, "ro"));
}

/* The OCI bundle. Nothing of a command is in it: the executor gets those over its socket. */
static int write_bundle(int root, const struct spec *spec)
{
    OWNED_FD file = openat(root, "config.json", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    /*
     * gVisor has a /dev of its own, and would put a /tmp of no set size over an empty one. It lets
     * a running program's file be written, so the executor's must be read-only.
     */
    json_t *mounts = json_pack("[oooo]", bind_json("/" STEP "/tmp", "/tmp", "rw"),
                               bind_json("/dev/shm", "/dev/shm", "rw"),
                               bind_json(SANDBOX_OWN_FOLDER, SANDBOX_OWN_FOLDER, "rw"),
                               bind_json("/executor", EXECUTOR_PROGRAM_PATH, "ro"));
    add_read_grants(mounts, spec);
    json_t *process = json_pack(
        "{ss s[ssss] s{si si} s{}}", "cwd", "/", "args", EXECUTOR_PROGRAM_PATH,
        arena_format("%u", spec_uid_inside(spec)), arena_format("%u", spec_gid_inside(spec)),
        spec->is_root ? "1" : "0", "user", "uid", 0, "gid", 0, "capabilities");
    json_t *bundle =
        json_pack("{ss ss s{ss} so so s{}}", "ociVersion", "1.0.2", "hostname", host, "root",
                  "path", "/" STEP, "mounts", mounts, "process", process, "linux");

    return file < 0 || !bundle ? -1 : json_dumpfd(bundle, file, 0);
}

static int place_programs(int root)
{
    OWNED_FD executor = openat(root, "executor", O_WRONLY | O_CREAT | O_CLOEXEC, 0555);

    if (executor < 0 || fd_write_all(executor, executor_program, executor_program_size) < 0)
        return -1;
    return mknodat(root, "runsc", S_IFREG, 0) < 0 ? -1 : tree_attach(gvisor.program, root, "runsc");
}

static int place_folders(int root)
{
    static const char *const options[] = {"size", "4096", "nr_inodes", "16", NULL};
    /* gVisor shows its own in their place, so its file server has no business with these. */
    static const char *const covered[] = {STEP "/proc", STEP "/sys", STEP "/dev"};
    static const char *const names[] = {STEP, "dev", "proc"};
    /* Copied before `root` is attached, or the first copy would hold it. */
    const int trees[] = {tree_copy(AT_FDCWD, "/", 0), tree_copy(AT_FDCWD, "/dev", 0),
                         tree_create("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC)};

    if (tree_attach(root, AT_FDCWD, SCAFFOLD) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(trees); i++)
        if (mkdirat(root, names[i], 0755) < 0 || tree_attach(trees[i], root, names[i]) < 0)
            return -1;
    for (size_t i = 0; i < COUNT(covered); i++) {
        OWNED_FD cover = tree_create("tmpfs", options, WRITABLE);
        if (cover < 0 || tree_attach(cover, root, covered[i]) < 0)
            return -1;
    }
    return mkdirat(root, "tmp", 0700);
}

static int propagate(uint64_t how)
{
    struct mount_attr change = {.propagation = how};

    return (int)syscall(SYS_mount_setattr, AT_FDCWD, "/", AT_RECURSIVE, &change, sizeof change);
}

/* A tmpfs with runsc's bundle and state. Only its folder STEP is served to the steps. */
static int enter_own_root(const struct spec *spec, struct error *error)
{
    if (unshare(CLONE_NEWNS) < 0 || propagate(MS_SLAVE) < 0)
        return fail_errno(error, "cannot make a mount namespace for runsc");
    OWNED_FD root = tree_create("tmpfs", NULL, WRITABLE);
    if (root < 0 || place_folders(root) < 0)
        return fail_errno(error, "cannot build a root for runsc");
    if (place_programs(root) < 0 || write_bundle(root, spec) < 0)
        return fail_errno(error, "cannot fill runsc's root");
    if (tree_make_root(root) < 0)
        return fail_errno(error, "cannot switch to runsc's root");
    return 0;
}

/* runsc wants to be uid 0, so it gets one more user namespace, which also locks its mounts. */
static int enter_user_namespace(const struct spec *spec, struct error *error)
{
    const char *const maps[][2] = {
        {"/proc/self/setgroups", "deny"},
        {"/proc/self/uid_map", arena_format("0 %s 1", arena_format("%u", spec_uid_inside(spec)))},
        {"/proc/self/gid_map", arena_format("0 %s 1", arena_format("%u", spec_gid_inside(spec)))}};

    /* A change of user has left /proc/self to root. */
    if (prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return fail_errno(error, "cannot make a user namespace for runsc");
    for (size_t i = 0; i < COUNT(maps); i++)
        if (file_write(AT_FDCWD, maps[i][0], maps[i][1]) < 0)
            return fail_errno(error, "cannot map the user id for runsc");
    return 0;
}

static int take_limits(const struct sandbox_limits *limits, struct error *error)
{
    const struct rlimit wanted = {limits->processes, limits->processes};
    struct rlimit now;

    /* They serve all the steps, whose own limits gVisor enforces. */
    fd_raise_limit();
    if (limits->processes && getrlimit(RLIMIT_NPROC, &now) == 0 && wanted.rlim_max < now.rlim_max)
        if (setrlimit(RLIMIT_NPROC, &wanted) < 0)
            return fail_errno(error, "cannot limit runsc's processes");
    if (limits->cpus && sched_setaffinity(0, limits->cpus_size, limits->cpus) < 0)
        return fail_errno(error, "cannot keep the step to its cores");
    return 0;
}

static int become_runsc(const struct sandbox *sandbox, struct error *error)
{
    const struct sock_fprog *filter = &sandbox->file_server_filter;
    const char *const argv[] = {
        "runsc", "--root=/state", "--ignore-cgroups",
        /* The sandbox's own network namespace, where the proxy listens. */
        "--network=host",
        /* Writes go straight to the mounts, and what the host changes is seen. */
        "--overlay2=none", "--file-access=shared", "--host-uds=none",
        /* A name that gVisor caches is one in use, whose change on the host a stage cannot show. */
        sandbox->spec->stages.count ? "--dcache=0" : "--dcache=-1", "run", "--bundle=/", "step",
        NULL};
    const int streams[] = {gvisor.socket, gvisor.log, gvisor.log};
    sigset_t none;

    umask(022);
    if (enter_own_root(sandbox->spec, error) < 0)
        return -1;
    if (enter_user_namespace(sandbox->spec, error) < 0)
        return -1;
    if (take_limits(&sandbox->limits, error) < 0)
        return -1;
    if (filter->len && command_send_listener(filter, gvisor.socket, error) < 0)
        return -1;
    for (int fd = 0; fd < (int)COUNT(streams); fd++)
        if (dup2(streams[fd], fd) < 0)
            return fail_errno(error, "cannot give runsc its streams");
    if (setsid() < 0 || syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno(error, "cannot part runsc from the sandbox's first process");
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve("/runsc", (char **)argv, (char *[]){NULL});
    return fail_errno(error, "cannot execute runsc, which must be linked statically");
}

static pid_t start_runsc(const struct sandbox *sandbox, struct error *error)
{
    /* So that a guard which is mounted later reaches runsc's copy of the mounts too. */
    const pid_t pid = propagate(MS_SHARED) < 0 ? -1 : fork();

    if (pid)
        return pid < 0 ? fail_errno(error, "cannot start runsc") : pid;
    become_runsc(sandbox, error);
    fd_write_all(gvisor.log, error->text, strlen(error->text));
    _exit(EXIT_ERROR);
}

/* ---- In the sandbox's owner ---- */

/* It must be in a system folder that no step could write. */
static int find_runsc(const struct spec *spec, struct error *error)
{
    static const char *const places[] = {"/usr/local/bin/runsc", "/usr/bin/runsc"};
    string_list writable = {0};
    struct resolved found;

    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_WRITE)
            list_push(&writable, mount->source);
    for (size_t i = 0; i < COUNT(places); i++) {
        if (resolve(places[i], &found) < 0 || !S_ISREG(found.status.st_mode) ||
            access(found.path, X_OK) < 0)
            continue;
        if (written_covers(found.path, &writable) || written_link(&found, &writable))
            return fail(error,
                        "isolation = gvisor will not run %s, which this step or an earlier one "
                        "could write (keep runsc out of every --write)",
                        places[i]);
        gvisor.path = found.path;
        return 0;
    }
    return fail_as(error, ENOENT,
                   "isolation = gvisor needs runsc, and neither /usr/bin nor /usr/local/bin has "
                   "it (install the package runsc)");
}

static int create(struct sandbox *sandbox, struct error *error)
{
    uint64_t *processes = &sandbox->limits.processes;
    struct rlimit files;
    int ends[2];

    gvisor.executor = client_new(-1, true);
    if (find_runsc(sandbox->spec, error) < 0)
        return -1;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < LEAST_OPEN_FILES)
        return fail(error, "isolation = gvisor needs %d open files (raise ulimit -n)",
                    LEAST_OPEN_FILES);
    if ((gvisor.log = memfd_create("runsc", MFD_CLOEXEC)) < 0 ||
        fcntl(gvisor.log, F_SETFL, O_APPEND) < 0)
        return fail_errno(error, "cannot make a log for runsc");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket for gVisor");
    OWNED_FD theirs = gvisor.socket = ends[1];
    gvisor.executor = client_new(ends[0], true);
    /* gVisor's kernel enforces the steps' own limit. The host's only stands behind it. */
    if (*processes)
        *processes = MIN(*processes, MOST_PROCESSES) * TASKS_FOR_ONE + OWN_TASKS;
    const struct inner_kernel inner = {{theirs, gvisor.log}, gather, start_runsc};
    const int result = namespace_create(sandbox, &inner, error);
    sandbox->executor = &gvisor.executor;
    return result;
}

static int explain_failure(const struct client_report *report, struct sandbox *sandbox,
                           struct error *error)
{
    char said[400] = "";

    *error = report->error;
    if (report->type == FRAME_LOST && report->error.code)
        return -1;
    sandbox->never_began = true;
    if (report->type == FRAME_FAILED)
        return -1;
    if (pread(gvisor.log, said, sizeof said - 1, 0) <= 0)
        return fail(error, "runsc ended before the command started (see sbx doctor)");
    for (char *end; (end = strchr(said, '\n'));)
        *end = end[1] ? ' ' : '\0';
    return fail(error, "runsc could not start gVisor: %s (see sbx doctor)", said);
}

static int connect_to_gvisor(struct sandbox *sandbox, struct error *error)
{
    struct client_report report;
    struct channel_fds fds;

    if (namespace_backend.connect(sandbox, error) < 0)
        return -1;
    if (sandbox->file_server_filter.len) {
        if (client_await(&gvisor.executor, FRAME_LISTENER, &report, &fds, BOOT_PATIENCE_MS) < 0)
            return explain_failure(&report, sandbox, error);
        sandbox->file_server_listener =
            fds.count ? fds.items[0] : -(report.status.number ?: EPROTO);
    }
    if (client_await(&gvisor.executor, FRAME_READY, &report, NULL, BOOT_PATIENCE_MS) < 0)
        return explain_failure(&report, sandbox, error);
    return 0;
}

static int count_processes(struct sandbox *sandbox, struct error *error)
{
    return gvisor.is_frozen ? gvisor.frozen_count
                            : namespace_backend.count_processes(sandbox, error);
}

/* All of gVisor is stopped from outside, its executor too. */
static int freeze(struct sandbox *sandbox, bool is_frozen, struct error *error)
{
    if (is_frozen && (gvisor.frozen_count = count_processes(sandbox, error)) < 0)
        return -1;
    gvisor.is_frozen = is_frozen;
    return namespace_backend.freeze(sandbox, is_frozen, error);
}

/* The killing is not left to anything inside. Init does it, and counts what runsc has used. */
static void destroy(struct sandbox *sandbox)
{
    if (sandbox->control.pid)
        client_kill(&sandbox->control);
    namespace_backend.destroy(sandbox);
    client_close(&gvisor.executor);
}

const struct backend gvisor_backend = {
    .name = "gvisor",
    .has_own_kernel = true,
    .create = create,
    .connect = connect_to_gvisor,
    .count_processes = count_processes,
    .freeze = freeze,
    .destroy = destroy,
};
