#include "guard/hold.h"

#include "audit/log.h"
#include "base/escape.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/resolve.h"
#include "base/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

struct sweep sweep_new(const struct survey *survey)
{
    const struct survey_item *workspace = survey_find(survey, SURVEY_WORKSPACE, NULL);
    struct sweep sweep = {.survey = survey, .writable = survey_paths(survey, SURVEY_WRITABLE)};
    char *rest;

    if (workspace) {
        sweep.workspace = workspace->path;
        sweep.began.tv_sec = strtol(workspace->detail, &rest, 10);
        sweep.began.tv_nsec = *rest ? strtol(rest + 1, NULL, 10) : 0;
    }
    return sweep;
}

bool sweep_is_since(const struct sweep *sweep, struct timespec time)
{
    return !time_is_before(time, sweep->began);
}

bool sweep_is_exposed(const struct sweep *sweep, const char *path)
{
    struct stat status;

    if (survey_find(sweep->survey, SURVEY_PRESENT, path) || resolve_is_missing(path))
        return false;
    hold_unlock(&sweep->writable, path);
    return lstat(path, &status) == 0 && !survey_is_lifted(sweep->survey, NULL, path);
}

const char *sweep_shown(const struct sweep *sweep, const char *path)
{
    const char *rest = sweep->workspace ? path_under(path, sweep->workspace) : NULL;

    return rest && rest[0] ? rest : path;
}

static void grant_owner(const char *path, mode_t wanted)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_PATH, 0);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    wanted |= S_ISDIR(status.st_mode) ? S_IXUSR : 0;
    if ((status.st_mode & wanted) != wanted)
        chmod(arena_format("/proc/self/fd/%d", fd), (status.st_mode & 07777) | wanted);
}

void hold_unlock(const string_list *writable, const char *path)
{
    struct stat status;

    if (lstat(path, &status) == 0) {
        mode_t needed = S_IRUSR | (S_ISDIR(status.st_mode) ? S_IXUSR : 0);
        if ((status.st_mode & needed) == needed)
            return;
    } else if (errno == EACCES && path[1]) {
        hold_unlock(writable, path_parent(path));
    } else {
        return;
    }
    if (path_under_any(path, writable))
        grant_owner(path, S_IRUSR);
}

/* Returns the new name, or NULL and errno. */
static const char *rename_aside(int folder, const char *name, const char *prefix, bool at_random)
{
    /* A step can take any name that it can guess. */
    for (int tries = at_random; tries < 10; tries++) {
        struct stat status;
        unsigned number = 0;
        if (tries && getrandom(&number, sizeof number, 0) < 0)
            return NULL;
        const char *new_name = tries
                                   ? arena_format("%s%.200s.%08x" HELD_SUFFIX, prefix, name, number)
                                   : arena_format("%s%s" HELD_SUFFIX, prefix, name);
        if (renameat2(folder, name, folder, new_name, RENAME_NOREPLACE) == 0)
            return new_name;
        /* Some file systems lack the flag. */
        if (errno == EINVAL && fstatat(folder, new_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return renameat(folder, name, folder, new_name) == 0 ? new_name : NULL;
        if (errno != EEXIST && errno != ENAMETOOLONG && errno != EINVAL)
            return NULL;
    }
    return NULL;
}

static void report_held(struct sweep *sweep, const char *path, const char *new_name,
                        const char *why)
{
    const char *shown = sweep_shown(sweep, path);
    int problem = errno;

    audit_event(AUDIT_HELD, "held",
                json_pack("{so so so}", "path", escape_json(shown), "as", escape_json(new_name),
                          "why", escape_json(why)));
    if (!new_name) {
        say_error("cannot hold %s (%s), so it is live on the host: %s. Check it before you go on",
                  shown, strerror(problem), why);
        return;
    }
    say("held %s as %s: %s (read it, %srename it back if you want it)", shown, new_name, why,
        sweep->advice ?: "and ");
    list_push(&sweep->held, shown);
}

void hold_with_prefix(struct sweep *sweep, const char *path, const char *prefix, const char *why)
{
    const char *parent = path_parent(path);

    if (!path_under_any(parent, &sweep->writable))
        return;
    grant_owner(parent, S_IRUSR | S_IWUSR);
    OWNED_FD folder = open_no_links(AT_FDCWD, parent, O_PATH | O_DIRECTORY, 0);
    const char *new_name =
        folder < 0 ? NULL : rename_aside(folder, path_name(path), prefix, sweep->at_random);
    /* Another step's sweep may have been first. */
    if (new_name || errno != ENOENT)
        report_held(sweep, path, new_name, why);
}

void hold(struct sweep *sweep, const char *path, const char *why)
{
    hold_with_prefix(sweep, path, "", why);
}
