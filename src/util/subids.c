#include "util/subids.h"

#include "util/account.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/program.h"
#include "util/words.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#define USE_MARK "separate-users"

enum {
    MOST_IDS = 65536,
};

static bool is_mapped;

/* Not by PATH, which may lead to a folder that a step can write. */
static const char *find_program(const char *name)
{
    each_word (folder, "/usr/bin /bin /usr/local/bin /run/wrappers/bin", " ")
        if (program_is_runnable(path_join(folder, name)))
            return path_join(folder, name);
    return NULL;
}

/* The first of the user's ranges. Returns its size, or 0. */
static uint32_t find_range(const char *file, const char *user, uint32_t *first)
{
    const char *number = arena_format("%u", geteuid());

    each_word (line, file_text(file, 64 << 20), "\n") {
        const char *owner = strsep(&line, ":");
        if (!line || (strcmp(owner, user) != 0 && strcmp(owner, number) != 0))
            continue;
        const unsigned long long start = strtoull(line, &line, 10);
        const unsigned long long count = *line == ':' ? strtoull(line + 1, NULL, 10) : 0;
        *first = (uint32_t)start;
        if (start && count && start < UINT32_MAX - MOST_IDS)
            return (uint32_t)MIN(count, MOST_IDS);
    }
    return 0;
}

int subids_find(struct subids *ids, struct error *error)
{
    struct account user = {.name = arena_format("%u", geteuid())};

    account_find(geteuid(), &user);
    const uint32_t uids = find_range("/etc/subuid", user.name, &ids->first_uid);
    const uint32_t gids = find_range("/etc/subgid", user.name, &ids->first_gid);
    ids->count = MIN(uids, gids);
    if (!ids->count)
        return fail(error,
                    "%s gives %s no subordinate ids (take a range that no one has: `sudo usermod "
                    "--add-subuids 100000-165535 --add-subgids 100000-165535 %s`)",
                    uids ? "/etc/subgid" : "/etc/subuid", user.name, user.name);
    if (!find_program("newuidmap") || !find_program("newgidmap"))
        return fail(error, "newuidmap or newgidmap is missing (install the package uidmap, or "
                           "shadow-utils)");
    return 0;
}

static int run_mapper(const char *name, pid_t process, const char *map, struct error *error)
{
    const char *program = find_program(name);
    string_list words = words_of(arena_format("%s %d %s", name, process, map), " ");
    BUFFER(said, 1 << 12);
    int ends[2], status = -1;

    list_push(&words, NULL);
    if (!program || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot run %s", name);
    const sighandler_t before = signal(SIGCHLD, SIG_DFL);
    const pid_t child = fork();
    if (child == 0) {
        if (dup2(ends[1], STDERR_FILENO) >= 0)
            execve(program, (char **)words.items, (char *[]){NULL});
        _exit(EXIT_ERROR);
    }
    fd_close(&ends[1]);
    buffer_read(&said, ends[0]);
    fd_close(&ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    signal(SIGCHLD, before);
    if (status == 0)
        return 0;
    const char *text = buffer_string(&said);
    return fail(error,
                "%s failed: %.*s (it must be setuid, which no_new_privs around sbx undoes, and you "
                "must be in your primary group)",
                name, (int)strcspn(text, "\n"), text);
}

static int map_ids(const struct subids *ids, pid_t process, bool keeps_numbers, struct error *error)
{
    const uint32_t own[] = {geteuid(), getegid()}, first[] = {ids->first_uid, ids->first_gid};
    const char *const programs[] = {"newuidmap", "newgidmap"};

    for (size_t i = 0; i < COUNT(programs); i++) {
        const char *map = arena_format("%u %u 1 %u %u %u", keeps_numbers ? own[i] : 0, own[i],
                                       keeps_numbers ? first[i] : 1, first[i], ids->count);
        if (run_mapper(programs[i], process, map, error) < 0)
            return -1;
    }
    return 0;
}

int subids_map_sandbox(const struct subids *ids, pid_t process, struct error *error)
{
    return map_ids(ids, process, false, error);
}

int subids_note_use(void)
{
    OWNED_FD mark = open(path_join(folder_state(), USE_MARK), O_RDONLY | O_CREAT | O_CLOEXEC, 0600);

    return mark < 0 ? -1 : 0;
}

bool subids_are_in_use(void)
{
    return access(path_join(folder_state(), USE_MARK), F_OK) == 0;
}

/* A child that stays outside, where newuidmap has its privilege. It maps its parent when told. */
static pid_t start_mapper(int *channel)
{
    const pid_t parent = getpid();
    struct subids ids;
    struct error error;
    bool is_done;

    if (!subids_are_in_use() || subids_find(&ids, &error) < 0)
        return -1;
    const pid_t child = channel_fork(channel);
    if (child != 0)
        return child;
    if (channel_receive(*channel, &is_done, sizeof is_done, NULL) > 0) {
        is_done = map_ids(&ids, parent, true, &error) == 0;
        channel_send(*channel, &is_done, sizeof is_done, NULL);
    }
    _exit(0);
}

bool subids_enter_namespace(void)
{
    const uid_t uid = geteuid();
    const gid_t gid = getegid();
    int channel = -1;
    const pid_t mapper = is_mapped ? -1 : start_mapper(&channel);
    const bool has_entered = is_mapped || unshare(CLONE_NEWUSER) == 0;

    if (mapper > 0 && has_entered && channel_send(channel, &is_mapped, sizeof is_mapped, NULL) == 0)
        channel_receive(channel, &is_mapped, sizeof is_mapped, NULL);
    fd_close(&channel);
    if (mapper > 0)
        TEMP_FAILURE_RETRY(waitpid(mapper, NULL, 0));
    if (is_mapped || !has_entered)
        return is_mapped;
    return file_write(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
           file_write(AT_FDCWD, "/proc/self/uid_map", arena_format("%u %u 1", uid, uid)) == 0 &&
           file_write(AT_FDCWD, "/proc/self/gid_map", arena_format("%u %u 1", gid, gid)) == 0;
}

bool subids_are_mapped(void)
{
    return is_mapped;
}
