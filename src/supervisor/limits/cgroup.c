#include "supervisor/limits/cgroup.h"

#include "util/cleanup.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/front.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/words.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#define PREFIX "sbx-step-"
#define BUSCTL "/usr/bin/busctl"
#define INNER "step"

enum {
    SCOPE_PATIENCE_MS = 5000,
    PERIOD_US = 100000,
    SHORTEST_QUOTA_US = 1000,
    MOST_PIDS = 4000000,
    REMOVAL_TRIES = 6000,
    REMOVAL_PAUSE_US = 10000,
    YOUNG_MS = 10000,
    MOST_STEPS = 1024, /* with a cgroup of their own in one box */
};

/* The bits follow controller_names. */
enum controller {
    CONTROLLER_MEMORY = 1,
    CONTROLLER_PIDS = 2,
    CONTROLLER_CPU = 4,
    ALL_CONTROLLERS = 7,
};

/* Where in the cgroup v2 tree this user may make a step's cgroup. */
struct cgroup_place {
    const char *folder;
    const char *own;      /* the caller's cgroup */
    const char *scope;    /* as for may_change() */
    unsigned controllers; /* that a child of `folder` gets */
};

static const char *const controller_names[] = {"memory", "pids", "cpu"};

static const char *read_text(const char *folder, const char *name)
{
    return file_text(path_join(folder, name), 65536) ?: "";
}

static const char *find_tree(void)
{
    static const char *const mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};
    struct statfs system;

    for (size_t i = 0; i < COUNT(mounts); i++)
        if (statfs(mounts[i], &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC)
            return mounts[i];
    return NULL;
}

/* 0 is this process. */
static const char *cgroup_of(const char *tree, pid_t pid)
{
    const char *process = pid ? arena_format("/proc/%d", pid) : "/proc/self";
    const char *line = strstr(arena_format("\n%s", read_text(process, "cgroup")), "\n0::/");

    if (!line || strncmp(line, "\n0::/..", 7) == 0)
        return NULL;
    return path_join(tree, arena_slice(line + 5, strcspn(line + 5, "\n")));
}

static unsigned controllers_in(const char *folder, const char *file)
{
    unsigned found = 0;

    each_word (word, read_text(folder, file), " \n")
        for (size_t i = 0; i < COUNT(controller_names); i++)
            found |= (unsigned)(strcmp(word, controller_names[i]) == 0) << i;
    return found;
}

/* Moving a process takes the right to write in the nearest cgroup that holds both ends. */
static bool is_ours(const char *folder)
{
    if (access(folder, W_OK) < 0 || access(path_join(folder, "cgroup.procs"), W_OK) < 0)
        return false;
    const char *type = read_text(folder, "cgroup.type");
    return !type[0] || strcmp(type, "domain\n") == 0;
}

static bool can_move(const char *tree, pid_t pid, const char *folder)
{
    const char *from = cgroup_of(tree, pid);

    while (from && !path_under(from, folder))
        folder = path_parent(folder);
    return from && is_ours(folder);
}

/* A cgroup that passes controllers on can hold no process. If it has only ours, they step aside. */
static void step_aside(const char *folder, pid_t executor)
{
    const char *leaf = path_join(folder, "supervisor");
    const string_list members = words_of(read_text(folder, "cgroup.procs"), "\n");

    list_each (member, &members) {
        long pid = strtol(*member, NULL, 10);
        if (!pid || (pid != getpid() && pid != front_pid() && pid != executor))
            return;
    }
    if (members.count && (mkdir(leaf, 0755) == 0 || errno == EEXIST))
        list_each (member, &members)
            file_write(AT_FDCWD, path_join(leaf, "cgroup.procs"), *member);
}

/* Enables what it can of `wanted` for the folder's children, and returns what they get. */
static unsigned enable_controllers(const char *folder, unsigned wanted, pid_t executor)
{
    unsigned missing = wanted & controllers_in(folder, "cgroup.controllers") &
                       ~controllers_in(folder, "cgroup.subtree_control");

    if (missing)
        step_aside(folder, executor);
    /* Where there are processes, enabling pids or cpu makes a cgroup threaded, unless it is the
     * root, which has no type. */
    if (missing && (!read_text(folder, "cgroup.type")[0] || !read_text(folder, "cgroup.procs")[0]))
        for (size_t i = 0; i < COUNT(controller_names); i++)
            if (missing >> i & 1)
                file_write(AT_FDCWD, path_join(folder, "cgroup.subtree_control"),
                           arena_format("+%s", controller_names[i]));
    return wanted & controllers_in(folder, "cgroup.subtree_control");
}

/* systemd turns controllers off again in cgroups that it manages. `scope` is sbx's own, or "". */
static bool may_change(const char *folder, const char *scope)
{
    return scope &&
           (strcmp(path_name(folder), scope) == 0 || access("/run/systemd/system", F_OK) < 0 ||
            (geteuid() != 0 && !strstr(folder, "/user@")));
}

/* With `scope` NULL it changes nothing. Returns whether the place has all that is wanted. */
static bool search(const char *tree, unsigned wanted, pid_t executor, const char *scope,
                   struct cgroup_place *place)
{
    *place = (struct cgroup_place){.own = cgroup_of(tree, 0), .scope = scope ?: ""};
    for (const char *folder = place->own; folder && path_under(folder, tree);
         folder = path_parent(folder)) {
        if (!is_ours(folder) || (executor && !can_move(tree, executor, folder)))
            continue;
        unsigned offered = may_change(folder, scope)
                               ? enable_controllers(folder, wanted, executor)
                               : wanted & controllers_in(folder, "cgroup.subtree_control");
        if (!place->folder ||
            __builtin_popcount(offered) > __builtin_popcount(place->controllers)) {
            place->folder = folder;
            place->controllers = offered;
        }
        if (offered == wanted)
            return true;
    }
    return false;
}

static bool is_in_scope(const char *tree, pid_t pid, const char *name)
{
    const char *cgroup = cgroup_of(tree, pid);

    return cgroup && strcmp(path_name(cgroup), name) == 0;
}

/* Over ssh the caller's cgroup is root's, and only systemd can move a process out of it. */
static const char *enter_scope(const char *tree, pid_t executor)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const char *name = arena_format("sbx-%d-%" PRIu64 ".scope", getpid(), clock_ms());

    if (!runtime || runtime[0] != '/')
        runtime = arena_format("/run/user/%u", geteuid());
    char *words = arena_format(
        BUSCTL " %s --timeout=5 call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
               "org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) %s fail "
               "3 PIDs au 2 %d %d Delegate b true CollectMode s inactive-or-failed 0",
        geteuid() ? "--user" : "--system", name, getpid(), executor ?: getpid());
    char *arguments[32];
    for (char **at = arguments; (*at = strsep(&words, " ")); at++)
        continue;
    const char *variables[] = {arena_format("XDG_RUNTIME_DIR=%s", runtime), NULL};
    posix_spawn_file_actions_t silence;
    pid_t pid;
    int status = 0;

    if (access(geteuid() ? path_join(runtime, "bus") : "/run/systemd/system", W_OK) < 0 ||
        posix_spawn_file_actions_init(&silence) != 0)
        return "";
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&silence, fd, "/dev/null", O_RDWR, 0);
    int problem = posix_spawn(&pid, BUSCTL, &silence, NULL, arguments, (char **)variables);
    posix_spawn_file_actions_destroy(&silence);
    if (problem || (waitpid(pid, &status, 0) == pid && status != 0))
        return "";

    /* The call returns once the job is queued. */
    for (uint64_t until = clock_ms() + SCOPE_PATIENCE_MS; clock_ms() < until; usleep(2000))
        if (is_in_scope(tree, 0, name) && is_in_scope(tree, executor, name))
            return name;
    return "";
}

/*
 * Finds the place with the most of the `wanted` controllers. Failing that, it asks systemd for a
 * scope, which moves this process and `executor`. Returns false if there is no place at all.
 */
static bool find_place(unsigned wanted, pid_t executor, struct cgroup_place *place)
{
    const char *tree = find_tree();

    if (!tree)
        return false;
    if (search(tree, wanted, executor, NULL, place))
        return true;
    const char *callers = place->own;
    search(tree, wanted, executor, enter_scope(tree, executor), place);
    place->own = callers ? callers : place->own;
    return place->folder;
}

/* `label` is "" for a file that is one number. "max" reads as 0. */
static uint64_t read_number(int folder, const char *name, const char *label)
{
    char text[2048];

    return proc_read(folder, ".", name, text, sizeof text) > 0 ? proc_field(text, label) : 0;
}

static bool write_number(int folder, const char *name, uint64_t number)
{
    return file_write(folder, name, arena_format("%" PRIu64, number)) == 0;
}

static void remove_abandoned(const char *folder);

/*
 * A step may still be reading its own cgroup when its box ends, so the last of them removes the
 * box's. Returns false while processes are in the way.
 */
static bool remove_both(const char *outer)
{
    if (rmdir(path_join(outer, INNER)) < 0 && errno == EBUSY)
        return false;
    if (rmdir(outer) < 0 && errno == EBUSY) {
        remove_abandoned(outer);
        rmdir(outer);
    }
    if (after_prefix(path_name(path_parent(outer)), PREFIX))
        rmdir(path_parent(outer));
    return true;
}

/* Those of runs that were killed with their cleanup helpers. One in use is locked, or is new. */
static void remove_abandoned(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);

    dir_each (entry, dir) {
        if (!after_prefix(entry->d_name, PREFIX))
            continue;
        OWNED_FD other = openat(dir->fd, entry->d_name, O_RDONLY | O_CLOEXEC);
        bool is_young = clock_ms() - strtoull(entry->d_name + strlen(PREFIX), NULL, 10) < YOUNG_MS;
        if (other >= 0 && (!is_young || faccessat(other, INNER, F_OK, 0) == 0) &&
            flock(other, LOCK_EX | LOCK_NB) == 0)
            remove_both(path_join(folder, entry->d_name));
    }
}

/* It is busy until the last of its processes has died. */
static void remove_when_empty(void *path)
{
    for (int tries = 0; tries < REMOVAL_TRIES && !remove_both(path); tries++)
        usleep(REMOVAL_PAUSE_US);
}

int cgroup_adopt(struct cgroup *cgroup)
{
    const struct cleanup_entry entry = {remove_when_empty, .context = cgroup->path,
                                        .goes_with_step = true, .skips_wait = !cgroup->is_of_box};

    return cleanup_set(CLEANUP_CGROUP, &entry);
}

/* First tells the cleanup helper, so that no moment is left at which a kill would leak it. */
static int make_both(struct cgroup *cgroup)
{
    if ((!cgroup->is_of_box && cgroup_adopt(cgroup) < 0) || mkdir(cgroup->path, 0755) < 0)
        return -1;
    cgroup->outer = open(cgroup->path, O_RDONLY | O_CLOEXEC);
    if (cgroup->outer < 0 || flock(cgroup->outer, LOCK_EX) < 0)
        return -1;
    if (!write_number(cgroup->outer, "cgroup.max.descendants",
                      1 + (cgroup->is_of_box ? 2 * MOST_STEPS : 0)) ||
        mkdirat(cgroup->outer, INNER, 0755) < 0)
        return -1;
    return openat(cgroup->outer, INNER, O_RDONLY | O_CLOEXEC);
}

/* The step's cgroup may lie beside the caller's, and must not escape the caller's limits. */
static uint64_t tightest(const struct cgroup_place *place, const char *name, uint64_t value)
{
    for (const char *folder = place->own; !path_under(place->folder, folder);
         folder = path_parent(folder)) {
        char *rest;
        uint64_t theirs = strtoull(read_text(folder, name), &rest, 10);
        /* A quota comes with its period. */
        uint64_t period = *rest == ' ' ? strtoull(rest, NULL, 10) : 0;
        theirs = period ? theirs * PERIOD_US / period : theirs;
        if (theirs && (!value || theirs < value))
            value = theirs;
    }
    return value;
}

/* Returns whether a limit of the step's own is now in force. */
static bool set(const struct cgroup *cgroup, const struct cgroup_place *place, const char *name,
                uint64_t own)
{
    uint64_t value = tightest(place, name, own);

    return value && write_number(cgroup->outer, name, value) && own;
}

/* Where the kernel keeps no account of swap, the file is missing. */
static bool forbid_swap(const struct cgroup *cgroup)
{
    struct sysinfo system;

    if (write_number(cgroup->outer, "memory.swap.max", 0))
        return true;
    return errno == ENOENT && sysinfo(&system) == 0 && !system.totalswap;
}

static void set_limits(struct cgroup *cgroup, const struct cgroup_place *place,
                       const uint64_t limits[LIMIT_KINDS])
{
    uint64_t quota = limits[LIMIT_CORES] * PERIOD_US / 1000, pids = limits[LIMIT_PROCESSES];

    if (set(cgroup, place, "memory.max", limits[LIMIT_MEMORY]) && forbid_swap(cgroup))
        cgroup->enforces[LIMIT_MEMORY] = write_number(cgroup->outer, "memory.oom.group", 1);
    /* Init is in it too, and in a box the executor of each step. */
    cgroup->enforces[LIMIT_PROCESSES] =
        set(cgroup, place, "pids.max", pids ? MIN(pids, MOST_PIDS) + 1 + cgroup->is_of_box : 0);
    cgroup->enforces[LIMIT_CORES] = set(
        cgroup, place, "cpu.max", quota && quota < SHORTEST_QUOTA_US ? SHORTEST_QUOTA_US : quota);
    cgroup->enforces[LIMIT_CPU] = limits[LIMIT_CPU] != 0;
}

static unsigned controllers_for(const uint64_t limits[LIMIT_KINDS])
{
    return (limits[LIMIT_MEMORY] ? CONTROLLER_MEMORY : 0) |
           (limits[LIMIT_PROCESSES] ? CONTROLLER_PIDS : 0) |
           (limits[LIMIT_CORES] ? CONTROLLER_CPU : 0);
}

/* Only clone3 starts a process inside a cgroup, and a container's filter may refuse it. */
static bool has_clone3(void)
{
    return syscall(SYS_clone3, NULL, 0) < 0 && errno == EINVAL;
}

static void create_at(const struct cgroup_place *place, const uint64_t limits[LIMIT_KINDS],
                      pid_t executor, struct cgroup *cgroup)
{
    if (!place->controllers && !limits[LIMIT_CPU])
        return;
    remove_abandoned(place->folder);

    cgroup->path = arena_format("%s/" PREFIX "%" PRIu64 "-%d", place->folder, clock_ms(), getpid());
    mode_t mask = umask(022);
    cgroup->inner = make_both(cgroup);
    umask(mask);
    if (cgroup->inner >= 0)
        set_limits(cgroup, place, limits);
    if (cgroup->inner < 0 || (executor && !write_number(cgroup->inner, "cgroup.procs", executor)))
        cgroup_remove(cgroup);
}

void cgroup_create(const uint64_t limits[LIMIT_KINDS], pid_t executor, struct cgroup *cgroup)
{
    struct cgroup_place place;

    *cgroup = (struct cgroup){.outer = -1, .inner = -1};
    if (has_clone3() && find_place(controllers_for(limits), executor, &place))
        create_at(&place, limits, executor, cgroup);
}

void cgroup_create_for_box(const uint64_t limits[LIMIT_KINDS], struct cgroup *cgroup)
{
    struct cgroup_place place;

    *cgroup = (struct cgroup){.outer = -1, .inner = -1, .is_of_box = true};
    if (!has_clone3() || !find_place(controllers_for(limits), 0, &place))
        return;
    /* A step may limit what its box does not. */
    if (may_change(place.folder, place.scope))
        enable_controllers(place.folder, ALL_CONTROLLERS, 0);
    create_at(&place, limits, 0, cgroup);
    if (cgroup->path)
        enable_controllers(cgroup->path, ALL_CONTROLLERS, 0);
}

void cgroup_create_in_box(const char *box, const uint64_t limits[LIMIT_KINDS], pid_t executor,
                          struct cgroup *cgroup)
{
    const struct cgroup_place place = {
        box, box,
        .controllers = controllers_for(limits) & controllers_in(box, "cgroup.subtree_control")};

    *cgroup = (struct cgroup){.outer = -1, .inner = -1};
    create_at(&place, limits, executor, cgroup);
}

int cgroup_enter_box(const char *box, pid_t executor)
{
    const char *members = path_join(box, INNER "/cgroup.procs"),
               *pid = arena_format("%d", executor);
    const char *tree = find_tree();

    if (file_write(AT_FDCWD, members, pid) == 0)
        return 0;
    if (tree)
        enter_scope(tree, executor);
    return file_write(AT_FDCWD, members, pid);
}

uint64_t cgroup_cpu_ms(const struct cgroup *cgroup)
{
    return read_number(cgroup->outer, "cpu.stat", "usage_usec") / 1000;
}

uint64_t cgroup_memory_peak(const struct cgroup *cgroup)
{
    return read_number(cgroup->outer, "memory.peak", "");
}

/* The first count leaves out a kill for the machine's own lack of memory. */
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup)
{
    /* In a box's, it also leaves out a step's own limit. */
    const char *events = cgroup->is_of_box ? "memory.events.local" : "memory.events";

    return read_number(cgroup->outer, events, "oom ") &&
           read_number(cgroup->outer, "memory.events", "oom_kill ");
}

void cgroup_remove(struct cgroup *cgroup)
{
    if (!cgroup->path)
        return;
    fd_close(&cgroup->outer);
    fd_close(&cgroup->inner);
    remove_when_empty(cgroup->path);
    cleanup_withdraw(CLEANUP_CGROUP);
    cgroup->path = NULL;
}
