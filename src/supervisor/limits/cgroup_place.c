#include "supervisor/limits/cgroup_place.h"

#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SCOPE_PATIENCE_MS = 5000,
};

static const char *const controller_names[] = {"memory", "pids", "cpu"};

static const char *read_text(const char *folder, const char *name)
{
    BUFFER(text, 65536);

    file_read(AT_FDCWD, path_join(folder, name), &text);
    return arena_string(buffer_string(&text));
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
    char *words = arena_string(read_text(folder, file));
    unsigned found = 0;

    for (const char *word; (word = strsep(&words, " \n"));)
        for (size_t i = 0; i < COUNT(controller_names); i++)
            found |= (unsigned)(strcmp(word, controller_names[i]) == 0) << i;
    return found;
}

/* Moving a process takes the right to write in the nearest cgroup that holds both ends. */
static bool is_ours(const char *folder)
{
    return access(folder, W_OK) == 0 && access(path_join(folder, "cgroup.procs"), W_OK) == 0 &&
           (!read_text(folder, "cgroup.type")[0] ||
            strcmp(read_text(folder, "cgroup.type"), "domain\n") == 0);
}

static bool can_move(const char *tree, pid_t pid, const char *folder)
{
    const char *from = cgroup_of(tree, pid);

    while (from && !path_under(from, folder))
        folder = path_parent(folder);
    return from && is_ours(folder);
}

/* A cgroup that passes controllers on can hold no process. If it has only ours, they step aside. */
static void step_aside(const char *folder, pid_t client)
{
    const char *leaf = path_join(folder, "supervisor");
    char *rest = arena_string(read_text(folder, "cgroup.procs"));
    string_list members = {0};

    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        long pid = strtol(line, NULL, 10);
        if (!pid || (pid != getpid() && pid != client))
            return;
        list_push(&members, line);
    }
    if (members.count && (mkdir(leaf, 0755) == 0 || errno == EEXIST))
        list_each (member, &members)
            file_write(AT_FDCWD, path_join(leaf, "cgroup.procs"), *member);
}

static unsigned offer(const char *folder, unsigned wanted, pid_t client)
{
    unsigned missing = wanted & controllers_in(folder, "cgroup.controllers") &
                       ~controllers_in(folder, "cgroup.subtree_control");

    if (missing)
        step_aside(folder, client);
    /* Beside processes, pids and cpu would make it a tree of threads. The root has no type, and
     * may. */
    if (missing && (!read_text(folder, "cgroup.type")[0] || !read_text(folder, "cgroup.procs")[0]))
        for (size_t i = 0; i < COUNT(controller_names); i++)
            if (missing >> i & 1)
                file_write(AT_FDCWD, path_join(folder, "cgroup.subtree_control"),
                           arena_format("+%s", controller_names[i]));
    return wanted & controllers_in(folder, "cgroup.subtree_control");
}

/* systemd turns controllers off again in the cgroups that it manages. `scope` is sbx's own, or "".
 */
static bool may_change(const char *folder, const char *scope)
{
    return scope &&
           (strcmp(path_name(folder), scope) == 0 || access("/run/systemd/system", F_OK) < 0 ||
            (geteuid() != 0 && !strstr(folder, "/user@")));
}

/* With `scope` NULL it changes nothing. Returns whether the place has all that is wanted. */
static bool search(const char *tree, unsigned wanted, pid_t client, const char *scope,
                   struct cgroup_place *place)
{
    *place = (struct cgroup_place){.own = cgroup_of(tree, 0)};
    for (const char *folder = place->own; folder && path_under(folder, tree);
         folder = path_parent(folder)) {
        if (!is_ours(folder) || (client && !can_move(tree, client, folder)))
            continue;
        unsigned offered = may_change(folder, scope)
                               ? offer(folder, wanted, client)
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
static const char *enter_scope(const char *tree, pid_t client)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const char *name = arena_format("sbx-%d-%" PRIu64 ".scope", getpid(), clock_ms());

    if (!runtime || runtime[0] != '/')
        runtime = arena_format("/run/user/%u", geteuid());
    const char *arguments[] = {"/usr/bin/busctl",
                               geteuid() ? "--user" : "--system",
                               "--timeout=5",
                               "call",
                               "org.freedesktop.systemd1",
                               "/org/freedesktop/systemd1",
                               "org.freedesktop.systemd1.Manager",
                               "StartTransientUnit",
                               "ssa(sv)a(sa(sv))",
                               name,
                               "fail",
                               "3",
                               "PIDs",
                               "au",
                               "2",
                               arena_format("%d", getpid()),
                               arena_format("%d", client ?: getpid()),
                               "Delegate",
                               "b",
                               "true",
                               "CollectMode",
                               "s",
                               "inactive-or-failed",
                               "0",
                               NULL};
    const char *variables[] = {arena_format("XDG_RUNTIME_DIR=%s", runtime), NULL};
    posix_spawn_file_actions_t silence;
    pid_t pid;
    int status = 0;

    if (access(geteuid() ? path_join(runtime, "bus") : "/run/systemd/system", W_OK) < 0 ||
        posix_spawn_file_actions_init(&silence) != 0)
        return "";
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&silence, fd, "/dev/null", O_RDWR, 0);
    int problem =
        posix_spawn(&pid, arguments[0], &silence, NULL, (char **)arguments, (char **)variables);
    posix_spawn_file_actions_destroy(&silence);
    if (problem || (waitpid(pid, &status, 0) == pid && status != 0))
        return "";

    /* The call returns once the job is queued. */
    for (uint64_t until = clock_ms() + SCOPE_PATIENCE_MS; clock_ms() < until; usleep(2000))
        if (is_in_scope(tree, 0, name) && is_in_scope(tree, client, name))
            return name;
    return "";
}

bool cgroup_find_place(unsigned wanted, pid_t client, struct cgroup_place *place)
{
    const char *tree = find_tree();

    if (!tree)
        return false;
    if (search(tree, wanted, client, NULL, place))
        return true;
    const char *callers = place->own;
    search(tree, wanted, client, enter_scope(tree, client), place);
    place->own = callers ? callers : place->own;
    return place->folder;
}
