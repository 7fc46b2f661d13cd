#include "box/session.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SESSIONS "sessions/1"
/* They adopt orphans, and would be a session without end. */
#define REAPERS "systemd init *-init tini"

enum {
    MOST_COMMAND_BYTES = 1 << 20,
};

static const char *boot_prefix(void)
{
    char id[9];

    proc_read(AT_FDCWD, "/proc/sys/kernel/random", "boot_id", id, sizeof id);
    return arena_format("%s-", id);
}

/* What the names start with whose pids mean something to this process. */
static const char *own_prefix(void)
{
    struct stat status = {0};

    stat("/proc/self/ns/pid", &status);
    return arena_format("%s%ju-", boot_prefix(), (uintmax_t)status.st_ino);
}

static const char *name_of(const struct process *process)
{
    return arena_format("%s%d-%ju", own_prefix(), process->pid, (uintmax_t)process->started);
}

static void read_command(int proc, int pid, struct buffer *command)
{
    OWNED_FD fd = openat(proc, arena_format("%d/cmdline", pid), O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        buffer_read(command, fd);
}

/* A subshell has the command line of its parent. */
static bool is_in_between(int proc, const struct process *process, const char *launcher)
{
    BUFFER(own, MOST_COMMAND_BYTES);
    BUFFER(parents, MOST_COMMAND_BYTES);

    read_command(proc, process->pid, &own);
    if (memmem(buffer_string(&own), own.length, launcher, strlen(launcher)))
        return true;
    read_command(proc, process->parent, &parents);
    return own.length && own.length == parents.length &&
           memcmp(own.data, parents.data, own.length) == 0;
}

const char *session_of_caller(const char *launcher)
{
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    struct process process = {.parent = getppid()};
    char program[32];

    do {
        if (process_read(proc, process.parent, &process) <= 0)
            return NULL;
    } while (is_in_between(proc, &process, launcher));
    proc_read(proc, process.folder, "comm", program, sizeof program);
    program[strcspn(program, "\n")] = '\0';
    return word_matches(program, REAPERS, 0) ? NULL : name_of(&process);
}

int session_pid(const char *name)
{
    return (int)strtol(after_prefix(name, own_prefix()) ?: "", NULL, 10);
}

int session_pidfd(const char *name)
{
    const int pid = session_pid(name);
    struct process process;

    errno = ESRCH;
    OWNED_FD fd = pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    /* The other two mean that the number is now a thread's. */
    if (fd < 0 && errno != ESRCH && errno != EINVAL && errno != ENOENT)
        return -1;
    OWNED_FD proc = open("/proc", O_PATH | O_CLOEXEC);
    const int found = proc < 0 ? -1 : fd < 0 ? 0 : process_read(proc, pid, &process);
    if (found < 0)
        return -1;
    if (found && strcmp(name, name_of(&process)) == 0 && !fd_is_ready(fd, POLLIN, 0))
        return fd_take(&fd);
    errno = ESRCH;
    return -1;
}

string_list sessions_alive(const struct box *box)
{
    OWNED_DIR dir = dir_open(path_join(box->folder, SESSIONS));
    string_list names = {0};

    dir_each (entry, dir) {
        OWNED_FD agent = session_pidfd(entry->d_name);
        if (agent >= 0)
            list_push(&names, arena_string(entry->d_name));
    }
    return names;
}

/* One in another PID namespace may still live. */
static void forget_ended(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);

    dir_each (entry, dir) {
        const char *name = entry->d_name;
        if (after_prefix(name, boot_prefix()) && !after_prefix(name, own_prefix()))
            continue;
        OWNED_FD agent = session_pidfd(name);
        if (agent < 0 && errno == ESRCH)
            unlinkat(dir->fd, name, 0);
    }
}

int session_record(const struct box *box, const char *name, struct error *error)
{
    const char *folder = path_join(box->folder, SESSIONS), *path = path_join(folder, name);

    if (access(path, F_OK) == 0)
        return 0;
    forget_ended(folder);
    if (folder_make(folder) < 0 || (file_create(AT_FDCWD, path, "", 0600) < 0 && errno != EEXIST))
        return fail_errno(error, "cannot record the agent's session in %s", folder);
    return 0;
}
