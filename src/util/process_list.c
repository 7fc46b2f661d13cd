#include "util/process_list.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/words.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Of /proc/PID/stat; see proc(5). */
enum {
    STATE = 3,
    PARENT = 4,
    FLAGS = 9,
    MINOR_FAULTS = 10,
    MAJOR_FAULTS = 12,
    USER_TICKS = 14,
    SYSTEM_TICKS = 15,
    CHILDREN_USER_TICKS = 16,
    CHILDREN_SYSTEM_TICKS = 17,
    THREADS = 20,
    START_TIME = 22,
    SIZE = 23,
    RESIDENT_PAGES = 24,
    IGNORED_SIGNALS = 33,
    FIELDS,
};

enum {
    FORKED_WITHOUT_EXEC = 0x40, /* among the flags */
    FEW_FAULTS = 32,
    MOST_ANCESTORS = 8192,
};

long proc_read(int proc, const char *folder, const char *name, char *text, size_t size)
{
    char path[64];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    OWNED_FD fd = openat(proc, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[length < 0 ? 0 : length] = '\0';
    return length;
}

uint64_t proc_field(const char *text, const char *label)
{
    for (const char *line = text; line; line = strchr(line, '\n'), line += line != NULL)
        if (after_prefix(line, label))
            return strtoull(line + strlen(label), NULL, 10);
    return 0;
}

/* Returns 1, 0 if the process is gone, or -1 and errno. */
static int read_fields(int proc, const char *folder, uint64_t fields[FIELDS])
{
    char text[1024];

    if (proc_read(proc, folder, "stat", text, sizeof text) < 0)
        return errno == ENOENT || errno == ESRCH ? 0 : -1;
    /* The step chooses its name, the second field, which may hold anything. */
    const char *at = strrchr(text, ')');
    for (int field = STATE; field < FIELDS; field++) {
        if (!at || !(at = strchr(at, ' ')))
            return 0;
        at++;
        fields[field] = field == STATE ? (uint64_t)*at : strtoull(at, NULL, 10);
    }
    return 1;
}

/* Once its first thread has ended, a process shows its memory only through another. */
static void read_through_thread(int proc, struct process *process, uint64_t fields[FIELDS])
{
    char path[32];

    snprintf(path, sizeof path, "%d/task", process->pid);
    OWNED_DIR dir = dir_open_at(proc, path);
    for (const struct dirent *entry; dir && fields[STATE] == 'Z' && (entry = dir_next(dir));) {
        snprintf(process->folder, sizeof process->folder, "%d/task/%.10s", process->pid,
                 entry->d_name);
        read_fields(proc, process->folder, fields);
    }
}

int process_read(int proc, int pid, struct process *process)
{
    const uint64_t hertz = sysconf(_SC_CLK_TCK);
    uint64_t fields[FIELDS];

    *process = (struct process){.pid = pid};
    snprintf(process->folder, sizeof process->folder, "%d", process->pid);
    int found = read_fields(proc, process->folder, fields);
    if (found <= 0)
        return found;
    process->children_ms =
        (fields[CHILDREN_USER_TICKS] + fields[CHILDREN_SYSTEM_TICKS]) * 1000 / hertz;
    process->state = (char)fields[STATE];
    process->parent = (int)fields[PARENT];
    process->started = fields[START_TIME];
    process->own_ms = (fields[USER_TICKS] + fields[SYSTEM_TICKS]) * 1000 / hertz;
    process->faults = fields[MINOR_FAULTS] + fields[MAJOR_FAULTS];
    process->threads = fields[THREADS];
    process->ignores_children = fields[IGNORED_SIGNALS] >> (SIGCHLD - 1) & 1;
    if (fields[STATE] == 'Z' && process->threads > 1)
        read_through_thread(proc, process, fields);
    process->size = fields[SIZE];
    process->may_borrow = fields[FLAGS] & FORKED_WITHOUT_EXEC && process->faults < FEW_FAULTS;
    process->resident = fields[RESIDENT_PAGES] * sysconf(_SC_PAGESIZE);
    return 1;
}

bool process_descends_from(int proc, int pid, int ancestor)
{
    uint64_t started = UINT64_MAX, fields[FIELDS];
    char folder[16];

    for (int at = pid, left = MOST_ANCESTORS; left && at > 1; left--) {
        snprintf(folder, sizeof folder, "%d", at);
        const int found = read_fields(proc, folder, fields);
        if (found < 0 || (!found && at == pid))
            return false;
        /* A parent has ended since its child was read, and the child has another by now. */
        if (!found || fields[START_TIME] > started) {
            at = pid;
            started = UINT64_MAX;
            continue;
        }
        started = fields[START_TIME];
        at = (int)fields[PARENT];
        if (at == ancestor && at)
            return true;
    }
    return false;
}

int process_list_read(int proc, struct process_list *processes)
{
    OWNED_DIR dir = dir_open_at(proc, ".");

    processes->count = 0;
    dir_each (entry, dir) {
        if (!isdigit((unsigned char)entry->d_name[0]))
            continue;
        if (processes->count == processes->capacity) {
            struct process *larger =
                reallocarray(processes->items, 2 * processes->capacity + 16, sizeof *larger);
            if (!larger)
                return -1;
            processes->items = larger;
            processes->capacity = 2 * processes->capacity + 16;
        }
        int found = process_read(proc, (int)strtol(entry->d_name, NULL, 10),
                                 &processes->items[processes->count]);
        if (found < 0)
            return -1;
        processes->count += found;
    }
    return dir ? 0 : -1;
}

void process_list_free(struct process_list *processes)
{
    free(processes->items);
    *processes = (struct process_list){0};
}

static int by_pid(const void *pid, const void *process)
{
    return *(const int *)pid - ((const struct process *)process)->pid;
}

const struct process *process_list_find(const struct process_list *processes, int pid)
{
    return processes->count
               ? bsearch(&pid, processes->items, processes->count, sizeof *processes->items, by_pid)
               : NULL;
}

bool process_borrows_memory(const struct process_list *processes, const struct process *process)
{
    const struct process *parent =
        process->may_borrow ? process_list_find(processes, process->parent) : NULL;

    return parent && parent->size == process->size && parent->resident == process->resident;
}

const struct process *process_list_find_same(const struct process_list *processes,
                                             const struct process *process)
{
    const struct process *found = process_list_find(processes, process->pid);

    return found && found->started == process->started ? found : NULL;
}

void process_list_spread_marks(struct process_list *processes)
{
    for (bool grew = true; grew;) {
        grew = false;
        list_each (process, processes) {
            const struct process *parent =
                process->is_marked ? NULL : process_list_find(processes, process->parent);
            if (parent && parent->is_marked)
                grew = process->is_marked = true;
        }
    }
}

int process_list_of_step(const struct step_view *step, const struct process_list *before,
                         struct process_list *processes)
{
    if (process_list_read(step->proc, processes) < 0)
        return -1;
    /* One whose parent ended during the reading seems to have none, but was there before. */
    list_each (process, processes)
        process->is_marked = step->executor == 1 || process->parent == step->executor ||
                             (before && process_list_find_same(before, process));
    process_list_spread_marks(processes);
    list_each (process, processes)
        if (process->pid == step->executor)
            *process = (struct process){
                .pid = process->pid, .children_ms = process->children_ms, .is_executor = true};
    list_keep(process, processes, process->is_marked || process->is_executor);
    return 0;
}
