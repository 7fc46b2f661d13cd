#include "supervisor/limits/usage.h"

#include "backend/landlock/ipc_objects.h"
#include "backend/landlock/private_space.h"
#include "backend/namespace/identity.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/words.h"

#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    KIB = 1024,
    MOST_TEXT = 64 << 20,
    SEGMENT_ID = 1,
    SEGMENT_RESIDENT = 14, /* the column of /proc/sysvipc/shm; swap is the next */
    MAPPING_INODE = 4,
};

static uint64_t growth(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

/*
 * A reaped child's time moves to its parent, and must not count twice. If the parent ignores
 * SIGCHLD it moves nowhere, and what was seen of it stays in the total.
 */
void cpu_account_update(struct cpu_account *account, const struct process_list *before,
                        const struct process_list *now)
{
    uint64_t reaped_ms = 0;

    list_each (old, before) {
        const struct process *parent = process_list_find(before, old->parent);
        if (!process_list_find_same(now, old) && !(parent && parent->ignores_children))
            account->awaited_ms += old->own_ms + old->children_ms;
    }
    list_each (process, now) {
        const struct process *old = process_list_find_same(before, process);
        account->total_ms += growth(old ? old->own_ms : 0, process->own_ms);
        reaped_ms += growth(old ? old->children_ms : 0, process->children_ms);
    }
    uint64_t known_ms = MIN(reaped_ms, account->awaited_ms);
    account->awaited_ms -= known_ms;
    account->total_ms += reaped_ms - known_ms;
}

uint64_t usage_cpu_ms(const struct step_view *step)
{
    PROCESS_LIST(now);
    struct cpu_account account = {0};

    process_list_of_step(step, NULL, &now);
    cpu_account_update(&account, &(struct process_list){0}, &now);
    return account.total_ms;
}

uint64_t usage_disk_bytes(int proc, const struct process_list *processes)
{
    uint64_t bytes = 0;
    char text[512], pid[16];
    ARENA_SCOPE;
    READING_STEP;

    list_each (process, processes) {
        snprintf(pid, sizeof pid, "%d", process->pid);
        if (!process->is_executor && proc_read(proc, pid, "io", text, sizeof text) > 0)
            bytes += proc_field(text, "write_bytes:");
    }
    return bytes;
}

struct host_load host_load_read(void)
{
    struct host_load load = {0};
    char text[128];

    proc_read(AT_FDCWD, "/proc", "loadavg", text, sizeof text);
    char *at = strchr(text, '/');
    if (at) {
        load.threads = strtoull(at + 1, &at, 10);
        load.latest_pid = strtoull(at, NULL, 10);
    }
    return load;
}

#define MEMFD "/memfd:"

static int by_number(const void *a, const void *b)
{
    return (a > b) - (a < b);
}

static void keep(void *number)
{
    (void)number;
}

static const char *skip_columns(const char *line, int count)
{
    for (line += strspn(line, " "); count--; line += strspn(line, " "))
        line += strcspn(line, " \n");
    return line;
}

static const char *next_line(const char *line)
{
    const char *end = strchr(line, '\n');

    return end && end[1] ? end + 1 : NULL;
}

/* Open files with no name, whose links begin with `prefix`. `seen` is a set of inode numbers. */
static uint64_t measure_unlinked(int proc, const struct process *process, const char *prefix,
                                 void **seen)
{
    const size_t length = strlen(prefix);
    char path[48], link[PATH_MAX];
    uint64_t bytes = 0;
    struct stat status;

    snprintf(path, sizeof path, "%s/fd", process->folder);
    OWNED_DIR dir = dir_open_no_links(proc, path);
    dir_each (entry, dir) {
        if (readlinkat(dir->fd, entry->d_name, link, sizeof link) < (ssize_t)length ||
            memcmp(link, prefix, length) != 0 || fstatat(dir->fd, entry->d_name, &status, 0) < 0 ||
            status.st_nlink || tfind((void *)status.st_ino, seen, by_number))
            continue;
        tsearch((void *)status.st_ino, seen, by_number);
        bytes += (uint64_t)status.st_blocks * 512;
    }
    return bytes;
}

/* Shared mappings that no file, descriptor or segment stands for, and so are not counted yet. */
static uint64_t measure_nameless(int proc, const struct process *process, void *const *seen)
{
    BUFFER(text, MOST_TEXT);
    char path[48];
    uint64_t kib = 0;
    bool counts = false;

    snprintf(path, sizeof path, "%s/smaps", process->folder);
    file_read(proc, path, &text);
    for (const char *line = buffer_string(&text); line; line = next_line(line)) {
        if (line[strcspn(line, ":-")] == '-') {
            const char *name = skip_columns(line, MAPPING_INODE + 1);
            void *inode = (void *)strtoul(skip_columns(line, MAPPING_INODE), NULL, 10);
            counts = after_prefix(name, "/dev/zero") || after_prefix(name, "[anon_shmem") ||
                     (after_prefix(name, MEMFD) && !tfind(inode, seen, by_number));
        } else if (counts && after_prefix(line, "Pss:")) {
            kib += strtoull(line + 4, NULL, 10);
        }
    }
    return kib * KIB;
}

static uint64_t measure_process(int proc, const struct process *process, void *const *seen)
{
    char text[2048];

    if (proc_read(proc, process->folder, "smaps_rollup", text, sizeof text) <= 0)
        return proc_read(proc, process->folder, "statm", text, sizeof text) > 0 && text[0] != '0'
                   ? process->resident
                   : 0;
    return (proc_field(text, "Pss_Anon:") + proc_field(text, "SwapPss:")) * KIB +
           (proc_field(text, "Pss_Shmem:") ? measure_nameless(proc, process, seen) : 0);
}

static uint64_t measure_segments(const struct memory_sources *sources)
{
    BUFFER(text, MOST_TEXT);
    uint64_t bytes = 0;

    if (sources->is_on_host)
        file_read(sources->proc, "sysvipc/shm", &text);
    else if (lseek(sources->segments, 0, SEEK_SET) < 0 || buffer_read(&text, sources->segments) < 0)
        return 0;
    for (const char *line = buffer_string(&text); (line = next_line(line));) {
        const int id = (int)strtol(skip_columns(line, SEGMENT_ID), NULL, 10);
        if (!sources->is_on_host || ipc_objects_have(sources->store, IPC_MEMORY, id))
            bytes += strtoull(skip_columns(line, SEGMENT_RESIDENT), NULL, 10) +
                     strtoull(skip_columns(line, SEGMENT_RESIDENT + 1), NULL, 10);
    }
    return bytes;
}

/* A folder of the host's shares its file system with others, and is memory only on a tmpfs. */
static uint64_t measure_store(const struct memory_sources *sources)
{
    struct statfs store;

    if (fstatfs(sources->store, &store) < 0)
        return 0;
    if (!sources->is_on_host)
        return (store.f_blocks - store.f_bfree) * store.f_bsize +
               (store.f_files - store.f_ffree) * KIB;
    if (store.f_type != TMPFS_MAGIC)
        return 0;
    const struct private_space space = private_space_measure(sources->store);
    return space.bytes + space.files * KIB;
}

uint64_t memory_measure(const struct memory_sources *sources, const struct process_list *processes)
{
    uint64_t bytes = measure_segments(sources);
    void *seen = NULL;
    ARENA_SCOPE;
    READING_STEP;

    bytes += measure_store(sources);
    /* A memfd holds memory whether or not anyone maps it. */
    list_each (process, processes)
        if (!process->is_executor)
            bytes += measure_unlinked(sources->proc, process, MEMFD, &seen);
    list_each (process, processes)
        if (!process->is_executor && !process_borrows_memory(processes, process))
            bytes += measure_process(sources->proc, process, &seen);
    tdestroy(seen, keep);
    return bytes;
}

uint64_t usage_private_bytes(const struct memory_sources *sources,
                             const struct process_list *processes)
{
    void *seen = NULL;
    ARENA_SCOPE;
    const char *folder = link_read(AT_FDCWD, fd_path(sources->store).text);
    const char *prefix = arena_format("%s/", folder ?: "");
    READING_STEP;
    struct private_space space = private_space_measure(sources->store);

    list_each (process, processes)
        if (!process->is_executor)
            space.bytes += measure_unlinked(sources->proc, process, prefix, &seen);
    tdestroy(seen, keep);
    /* As a tmpfs of that size has room for one file a kilobyte. */
    return MAX(space.bytes, space.files * KIB);
}

struct memory_counters memory_counters_of(const struct process_list *processes)
{
    struct sysinfo system = {0};

    /* The whole machine's, which covers the step's tmpfs, memfds and segments. */
    sysinfo(&system);
    struct memory_counters counters = {.shared = (uint64_t)system.sharedram * system.mem_unit};
    list_each (process, processes) {
        counters.resident += process->resident;
        counters.faults += process->faults;
    }
    return counters;
}

uint64_t memory_upper_bound(uint64_t measured, struct memory_counters then,
                            struct memory_counters now)
{
    uint64_t grown = growth(then.resident, now.resident);
    /* Writing to a page that a fork shared takes memory, and shows only as a fault. */
    uint64_t touched = growth(then.faults, now.faults) * sysconf(_SC_PAGESIZE);

    return measured + MIN(MAX(grown, touched), now.resident) + growth(then.shared, now.shared);
}
