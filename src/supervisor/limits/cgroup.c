#include "supervisor/limits/cgroup.h"

#include "supervisor/limits/cgroup_place.h"
#include "util/cleanup.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/process_list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define PREFIX "sbx-step-"
#define INNER "step"

enum {
    PERIOD_US = 100000,
    SHORTEST_QUOTA_US = 1000,
    MOST_PIDS = 4000000,
    REMOVAL_TRIES = 6000,
    REMOVAL_PAUSE_US = 10000,
    YOUNG_MS = 10000,
};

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

static bool remove_both(const char *outer)
{
    rmdir(path_join(outer, INNER));
    return rmdir(outer) == 0 || errno != EBUSY;
}

/* Those of runs that were killed with their cleanup helpers. One in use is locked, or is new. */
static void remove_abandoned(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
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

/* First tells the cleanup helper, so that no moment is left at which a kill would leak it. */
static int make_both(struct cgroup *cgroup)
{
    const struct cleanup_entry entry = {remove_when_empty, .context = cgroup->path,
                                        .goes_with_step = true, .skips_wait = true};

    if (cleanup_set(CLEANUP_CGROUP, &entry) < 0 || mkdir(cgroup->path, 0755) < 0)
        return -1;
    cgroup->outer = open(cgroup->path, O_RDONLY | O_CLOEXEC);
    if (cgroup->outer < 0 || flock(cgroup->outer, LOCK_EX) < 0)
        return -1;
    if (!write_number(cgroup->outer, "cgroup.max.descendants", 1) ||
        mkdirat(cgroup->outer, INNER, 0755) < 0)
        return -1;
    return openat(cgroup->outer, INNER, O_RDONLY | O_CLOEXEC);
}

/* The step's cgroup may lie beside the caller's, and must not be a way out of the caller's limits.
 */
static uint64_t tightest(const struct cgroup_place *place, const char *name, uint64_t value)
{
    for (const char *folder = place->own; !path_under(place->folder, folder);
         folder = path_parent(folder)) {
        OWNED_FD fd = open(folder, O_PATH | O_CLOEXEC);
        char text[64];
        char *rest = text;
        uint64_t theirs =
            proc_read(fd, ".", name, text, sizeof text) > 0 ? strtoull(text, &rest, 10) : 0;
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

static bool has_swap(void)
{
    struct sysinfo system;

    return sysinfo(&system) < 0 || system.totalswap;
}

static void set_limits(struct cgroup *cgroup, const struct cgroup_place *place,
                       const uint64_t limits[LIMIT_KINDS])
{
    uint64_t quota = limits[LIMIT_CORES] * PERIOD_US / 1000, pids = limits[LIMIT_PROCESSES];

    /* Where the kernel keeps no account of swap, the file is missing. */
    cgroup->holds[LIMIT_MEMORY] =
        set(cgroup, place, "memory.max", limits[LIMIT_MEMORY]) &&
        (write_number(cgroup->outer, "memory.swap.max", 0) || (errno == ENOENT && !has_swap())) &&
        write_number(cgroup->outer, "memory.oom.group", 1);
    /* Init is in it too. */
    cgroup->holds[LIMIT_PROCESSES] =
        set(cgroup, place, "pids.max", pids ? (pids < MOST_PIDS ? pids : MOST_PIDS) + 1 : 0);
    cgroup->holds[LIMIT_CORES] = set(
        cgroup, place, "cpu.max", quota && quota < SHORTEST_QUOTA_US ? SHORTEST_QUOTA_US : quota);
    cgroup->holds[LIMIT_CPU] = limits[LIMIT_CPU] != 0;
}

void cgroup_create(const uint64_t limits[LIMIT_KINDS], pid_t client, struct cgroup *cgroup)
{
    unsigned wanted = (limits[LIMIT_MEMORY] ? CONTROLLER_MEMORY : 0) |
                      (limits[LIMIT_PROCESSES] ? CONTROLLER_PIDS : 0) |
                      (limits[LIMIT_CORES] ? CONTROLLER_CPU : 0);
    struct cgroup_place place;

    *cgroup = (struct cgroup){.outer = -1, .inner = -1};
    /* Only clone3 starts a process inside a cgroup, and a container's filter may refuse it. */
    if (syscall(SYS_clone3, NULL, 0) == 0 || errno != EINVAL ||
        !cgroup_find_place(wanted, client, &place) || (!place.controllers && !limits[LIMIT_CPU]))
        return;
    remove_abandoned(place.folder);

    cgroup->path = arena_format("%s/" PREFIX "%" PRIu64 "-%d", place.folder, clock_ms(), getpid());
    mode_t mask = umask(022);
    cgroup->inner = make_both(cgroup);
    umask(mask);
    if (cgroup->inner >= 0)
        set_limits(cgroup, &place, limits);
    if (cgroup->inner < 0 || (client && !write_number(cgroup->inner, "cgroup.procs", client)))
        cgroup_remove(cgroup);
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
    return read_number(cgroup->outer, "memory.events", "oom ") &&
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
