/*
 * callers/1/NAMESPACE-PID-START, under the state folder, is a link whose text is the workspace of
 * that process. A "!" in front marks a folder that was refused as one.
 */
#include "setup/anchor.h"

#include "plan/workspace.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/process_list.h"

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    START_FIELD = 22, /* of /proc/PID/stat */
};

static const char *namespace_prefix(void)
{
    struct stat status = {0};

    stat("/proc/self/ns/pid", &status);
    return arena_format("%ju-", (uintmax_t)status.st_ino);
}

static const char *record_name(const char *prefix, long pid)
{
    char text[1024];

    proc_read(AT_FDCWD, "/proc", arena_format("%ld/stat", pid), text, sizeof text);
    const char *field = strrchr(text, ')');
    for (int i = 2; field && i < START_FIELD; i++)
        field = strchr(field + 1, ' ');
    return arena_format("%s%ld-%llu", prefix, pid, field ? strtoull(field, NULL, 10) : 0);
}

static void forget_the_dead(const char *folder, const char *prefix)
{
    OWNED_DIR dir = dir_open(folder);
    size_t length = strlen(prefix);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (strncmp(entry->d_name, prefix, length) == 0 &&
            strcmp(entry->d_name, record_name(prefix, strtol(entry->d_name + length, NULL, 10))) !=
                0)
            unlinkat(dir->fd, entry->d_name, 0);
}

/* Returns what the caller's record says, which is `text` if it had none; or NULL and errno. */
static const char *remember(pid_t caller, const char *text)
{
    const char *folder = path_join(folder_state(), "callers/1"), *prefix = namespace_prefix();
    const char *record = path_join(folder, record_name(prefix, caller));
    char *first = arena_alloc(PATH_MAX + 1);

    if (readlink(record, first, PATH_MAX) > 0)
        return first;
    if (folder_make(folder) < 0)
        return NULL;
    forget_the_dead(folder, prefix);
    if (symlink(text, record) < 0 && errno != EEXIST)
        return NULL;
    return readlink(record, first, PATH_MAX) > 0 ? first : NULL;
}

static int find_from(const char *folder, struct workspace *workspace, struct error *error)
{
    OWNED_FD here = open(".", O_PATH | O_CLOEXEC);

    if (here < 0 || chdir(folder) < 0)
        return fail_errno(error, "cannot enter the project %s", folder);
    int result = workspace_find(NULL, workspace, error);
    return fchdir(here) < 0 ? fail_errno(error, "cannot return to the current folder") : result;
}

int anchor_find(pid_t caller, const char *project, bool roams, const char **pinned,
                struct error *error)
{
    struct workspace here, found;

    if (workspace_find(NULL, &here, error) < 0)
        return -1;
    found = here;
    if (project && find_from(project, &found, error) < 0)
        return -1;
    const char *text = arena_format("%s%s", found.refused ? "!" : "", found.path);
    const char *first = remember(caller, text);
    if (!first && roams)
        return fail_errno(error, "cannot remember the workspace (set SBX_WORKSPACE) in %s",
                          folder_state());
    first = first ?: text;
    if (*first == '!' && here.refused)
        return 0;
    if (*first == '!' || !path_under(here.cwd, first))
        return fail(error,
                    "this caller began in %s, and a change of folder to %s does not move the "
                    "workspace (go back, or set SBX_WORKSPACE)",
                    first + (*first == '!'), here.cwd);
    *pinned = first;
    return 0;
}
