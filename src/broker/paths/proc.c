/*
 * What a step sees of the host's /proc and /sys: its own processes, the files of no process, and of
 * the tables that namespaces would divide, its own lines.
 */
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "broker/processes.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    LARGEST_TABLE = 64 << 20,
};

enum lines {
    LINES_NONE,
    LINES_ALL,
    LINES_OF_LOOPBACK,
    LINES_OF_SOCKETS, /* the column is an inode */
    LINES_OF_MOUNTS,  /* the column is a mount point */
};

/* Named from a process's folder, or from /proc. Nothing else in net/ is shown. */
static const struct table {
    const char *names;
    int headings;
    enum lines lines;
    int column;
} tables[] = {
    {"mountinfo", 0, LINES_OF_MOUNTS, 4},
    {"mounts", 0, LINES_OF_MOUNTS, 1},
    {"mountstats", 0, LINES_OF_MOUNTS, 4},
    {"net/tcp net/tcp6 net/udp net/udp6", 1, LINES_OF_SOCKETS, 9},
    {"net/unix", 1, LINES_OF_SOCKETS, 6},
    {"net/dev", 2, LINES_OF_LOOPBACK, 0},
    {"net/if_inet6", 0, LINES_OF_LOOPBACK, 5},
    {"net/ipv6_route", 0, LINES_OF_LOOPBACK, 9},
    {"net/protocols", 0, LINES_ALL, 0},
    {"net/arp net/route net/raw net/raw6 net/netlink net/packet net/udplite net/udplite6 "
     "sysvipc/msg sysvipc/sem sysvipc/shm",
     1, LINES_NONE, 0},
    {"locks keys key-users sched_debug", 0, LINES_NONE, 0},
};

/* The process whose folder a path lies in, or 0. */
static pid_t process_of(const char *inside)
{
    const char *rest = path_under(inside, "/proc");

    return rest && *rest >= '0' && *rest <= '9' ? (pid_t)strtol(rest, NULL, 10) ?: -1 : 0;
}

static const char *after_name(const char *path)
{
    const char *end = strchrnul(path, '/');

    return end + (*end == '/');
}

/* The rest of a path after the folder of its process or thread, or else after /proc. */
static const char *entry_of(const char *inside)
{
    const char *rest = path_under(inside, "/proc") ?: "";

    if (!process_of(inside))
        return rest;
    rest = after_name(rest);
    return after_prefix(rest, "task/") ? after_name(after_name(rest)) : rest;
}

static const struct table *table_of(const char *inside)
{
    const char *entry = entry_of(inside);

    array_each (table, tables, COUNT(tables))
        if (*entry && word_is_among(entry, table->names))
            return table;
    return NULL;
}

bool proc_is_shown(const struct lookup *lookup, const char *inside)
{
    const struct listener *listener = lookup->translator->listener;
    const pid_t process = process_of(inside);
    const char *entry = entry_of(inside);

    if (!process)
        return true;
    if (after_prefix(entry, "net/") && !table_of(inside))
        return false;
    /* Programs look at their parent. */
    if (process == listener->first_process)
        return !*entry || word_is_among(entry, "cmdline comm stat statm status task");
    return process == lookup->thread || listener_has_process(listener, process);
}

bool proc_is_writable(const struct spec *spec, const char *inside)
{
    return !spec->real_root && process_of(inside) &&
           word_is_among(entry_of(inside),
                         "clear_refs comm coredump_filter mem oom_adj oom_score_adj timerslack_ns");
}

const char *proc_own_link(const struct lookup *lookup, const char *inside)
{
    const bool means_thread = strcmp(inside, "/proc/thread-self") == 0;

    if (!means_thread && strcmp(inside, "/proc/self") != 0)
        return NULL;
    const pid_t process = thread_process(lookup->thread);
    return means_thread ? arena_format("%d/task/%d", process, lookup->thread)
                        : arena_format("%d", process);
}

bool proc_is_of_process(const char *inside)
{
    return process_of(inside);
}

open_file_list proc_open_files(const struct listener *listener, const char *prefix)
{
    PROCESS_LIST(processes);
    open_file_list files = {0};
    READING_STEP;

    processes_list(listener, &processes);
    list_each (process, &processes) {
        OWNED_DIR fds = process->is_marked ? dir_open(thread_path(process->pid, "fd").text) : NULL;
        dir_each (fd, fds) {
            const char *text = link_read(fds->fd, fd->d_name);
            if (text && after_prefix(text, prefix))
                list_push(&files,
                          (struct open_file){process->pid, (int)strtol(fd->d_name, NULL, 10),
                                             text + strlen(prefix)});
        }
    }
    return files;
}

static char *column_of(const char *line, int column)
{
    for (line += strspn(line, " "); column; column--) {
        line += strcspn(line, " ");
        line += strspn(line, " ");
    }
    return arena_slice(line, strcspn(line, " "));
}

/* The kernel writes a space in a mount point as \040. */
static const char *without_escapes(char *text)
{
    char *to = text;

    for (const char *from = text; *from; to++) {
        const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = is_escape ? (char)strtol(arena_slice(from + 1, 3), NULL, 8) : *from;
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return text;
}

static bool is_own_line(const struct spec *spec, const struct table *table, const char *line,
                        const open_file_list *sockets)
{
    ARENA_SCOPE;
    char *word = column_of(line, table->column);

    if (table->lines == LINES_OF_LOOPBACK)
        return strcmp(word, "lo") == 0 || after_prefix(word, "lo:");
    if (table->lines == LINES_OF_MOUNTS)
        return without_escapes(word)[0] == '/' &&
               (spec_shows(spec, word) || spec_leads_through(spec, word));
    const char *inode = arena_format("[%s]", word);
    list_each (socket, sockets)
        if (strcmp(socket->rest, inode) == 0)
            return true;
    return table->lines == LINES_ALL;
}

int proc_filter_table(const struct listener *listener, const char *inside, int opened)
{
    const struct table *table = table_of(inside);
    BUFFER(whole, LARGEST_TABLE);
    BUFFER(shown, LARGEST_TABLE);
    open_file_list sockets = {0};

    if (!table || opened < 0)
        return opened;
    OWNED_FD file = opened;
    OWNED_FD copy = memfd_create(path_name(inside), MFD_CLOEXEC);
    if (copy < 0 || fd_read_regular(file, &whole) < 0)
        return -1;
    if (table->lines == LINES_OF_SOCKETS)
        sockets = proc_open_files(listener, "socket:");
    char *rest = buffer_keep(&whole);
    int number = 0;
    for (const char *line; (line = strsep(&rest, "\n")) && *line; number++)
        if (number < table->headings || is_own_line(listener->spec, table, line, &sockets))
            buffer_format(&shown, "%s\n", line);
    if (fd_write_all(copy, buffer_string(&shown), shown.length) < 0)
        return -1;
    return open(fd_path(copy).text, (fcntl(file, F_GETFL) & O_NONBLOCK) | O_RDONLY | O_CLOEXEC);
}

bool sys_is_shown(const struct spec *spec, const struct mount *mount, const char *inside)
{
    const char *interface = strstr(inside, "/net/");

    if (interface && !path_under(interface, "/net/lo"))
        return false;
    /* As in backend/namespace/system_folders.c. */
    if (!spec->real_root || mount_has_children(spec, mount))
        return true;
    each_word (folder,
               "/sys/class/net /sys/devices/system/cpu /sys/devices/system/node "
               "/sys/devices/virtual/net /sys/fs/cgroup /sys/kernel/mm/hugepages "
               "/sys/kernel/mm/transparent_hugepage",
               " ")
        if (path_under(inside, folder) || path_under(folder, inside))
            return true;
    return false;
}
