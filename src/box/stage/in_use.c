#include "box/stage/in_use.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/process_list.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_TABLE_BYTES = 64 << 20,
    MAPS_PATH_FIELD = 5,
    MOUNTINFO_PATH_FIELD = 4,
};

static void note_failure(struct in_use *in_use)
{
    in_use->is_partial |= errno != ENOENT && errno != ESRCH;
}

static void add_link(struct in_use *in_use, int dir, const char *name, bool is_written)
{
    char path[PATH_MAX];
    ssize_t length = readlinkat(dir, name, path, sizeof path);

    if (length < 0)
        note_failure(in_use);
    if (length <= 0 || path[0] != '/')
        return;
    list_push(&in_use->paths, arena_slice(path, length));
    if (is_written)
        list_push(&in_use->written, arena_slice(path, length));
}

/* A descriptor's link has the permissions with which the file was opened. */
static void add_descriptors(struct in_use *in_use, int proc, const char *process, bool may_write)
{
    OWNED_DIR dir = dir_open_no_links(proc, path_join(process, "fd"));
    struct stat link;

    if (!dir)
        note_failure(in_use);
    dir_each (entry, dir)
        if (fstatat(dir->fd, entry->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0)
            add_link(in_use, dir->fd, entry->d_name, may_write && link.st_mode & S_IWUSR);
}

/* The kernel writes an awkward byte as a backslash and three octal digits. */
static const char *unescaped(const char *text, size_t length)
{
    char *path = arena_slice(text, length), *to = path;

    for (const char *from = path; *from; to++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? strtol(arena_slice(from + 1, 3), NULL, 8) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

/* Each line has a path in the field with this number, up to one of the bytes of `ends`. */
static void add_table(struct in_use *in_use, int proc, const char *file, int field,
                      const char *ends)
{
    BUFFER(table, MOST_TABLE_BYTES);

    if (file_read(proc, file, &table) < 0)
        note_failure(in_use);
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        for (int skipped = 0; skipped < field; skipped++) {
            line += strcspn(line, " ");
            line += strspn(line, " ");
        }
        if (line[0] == '/')
            list_push(&in_use->paths, unescaped(line, strcspn(line, ends)));
    }
}

static int by_path(const void *a, const void *b)
{
    return path_compare(*(const char *const *)a, *(const char *const *)b);
}

static void sort(string_list *paths)
{
    if (paths->count)
        qsort(paths->items, paths->count, sizeof *paths->items, by_path);
}

static void add_steps(struct in_use *in_use, int proc, const struct process_list *processes)
{
    list_each (process, processes) {
        if (!process_is_of_a_step(process))
            continue;
        add_link(in_use, proc, path_join(process->folder, "cwd"), false);
        add_descriptors(in_use, proc, process->folder, true);
        add_table(in_use, proc, path_join(process->folder, "maps"), MAPS_PATH_FIELD, "");
    }
}

static void add_as_named_inside(string_list *to, const string_list *paths, const char *root)
{
    list_each (path, paths)
        if (path_under(*path, root))
            list_push(to, *path + strlen(root));
}

/*
 * runsc has two children, whose descriptors stand for all that the steps have in use. The file
 * server has one for each name, and is known by its root, with which the paths of both begin. It
 * may be late to close one, so only the kernel's tell what is being written.
 */
static void add_gvisor(struct in_use *in_use, int proc, const struct process_list *processes)
{
    struct in_use found = {0};
    const char *root = NULL;

    list_each (process, processes) {
        const struct process *parent = process_list_find(processes, process->parent);
        char path[PATH_MAX];
        if (!parent || parent->parent != 1)
            continue;
        const ssize_t length =
            readlinkat(proc, path_join(process->folder, "root"), path, sizeof path);
        const bool is_file_server = length > 1;
        if (is_file_server)
            root = arena_slice(path, length);
        add_descriptors(&found, proc, process->folder, !is_file_server);
    }
    in_use->is_partial |= found.is_partial || !root;
    if (!root)
        return;
    add_as_named_inside(&in_use->paths, &found.paths, root);
    add_as_named_inside(&in_use->written, &found.written, root);
}

static struct in_use find(int proc, bool has_own_kernel, bool with_mounts)
{
    struct in_use in_use = {0};
    PROCESS_LIST(processes);

    in_use.is_partial = process_list_read(proc, &processes) < 0;
    if (with_mounts)
        add_table(&in_use, proc, "1/mountinfo", MOUNTINFO_PATH_FIELD, " ");
    (has_own_kernel ? add_gvisor : add_steps)(&in_use, proc, &processes);
    sort(&in_use.paths);
    sort(&in_use.written);
    return in_use;
}

struct in_use in_use_find(int proc, bool has_own_kernel)
{
    return find(proc, has_own_kernel, true);
}

struct in_use in_use_by_steps(int proc)
{
    return find(proc, false, false);
}

struct in_use in_use_by_processes(int proc, const struct process_list *processes)
{
    struct in_use in_use = {0};

    add_steps(&in_use, proc, processes);
    sort(&in_use.paths);
    sort(&in_use.written);
    return in_use;
}

string_list in_use_names(const struct in_use *in_use, const char *folder)
{
    const string_list *paths = &in_use->paths;
    size_t low = 0, high = paths->count;
    string_list names = {0};

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (path_compare(paths->items[middle], folder) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (const char *rest; low < paths->count && (rest = path_under(paths->items[low], folder));
         low++)
        list_push(&names, arena_slice(rest, strcspn(rest, "/")));
    return names;
}

static bool has(const string_list *paths, const char *path)
{
    return paths->count && bsearch(&path, paths->items, paths->count, sizeof path, by_path);
}

bool in_use_is_open(const struct in_use *in_use, const char *path)
{
    return has(&in_use->paths, path);
}

bool in_use_is_beneath(const struct in_use *in_use, const char *path)
{
    return has(&in_use->paths, path) || in_use_names(in_use, path).count;
}

bool in_use_is_written(const struct in_use *in_use, const char *path)
{
    return has(&in_use->written, path);
}
