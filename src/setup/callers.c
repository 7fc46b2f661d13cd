#include "setup/callers.h"

#include "plan/spec.h"
#include "setup/exports.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FIRST_FD = 60, /* clear of those that scripts and shells pick */
};

/* Takes `fd`. Returns the number under which the command has it, or -1 and errno. */
static int carry(int fd, struct crossing *crossing)
{
    OWNED_FD owned = fd;
    int moved = owned < 0 ? -1 : fcntl(owned, F_DUPFD, FIRST_FD);

    if (moved >= 0)
        list_push(&crossing->fds, moved);
    return moved;
}

static bool is_pipe(long fd)
{
    struct stat status;

    return fd > STDERR_FILENO && fd <= INT_MAX && fstat((int)fd, &status) == 0 &&
           S_ISFIFO(status.st_mode);
}

/* make closes the pipe for a line that it does not take for a make. */
static void keep_jobserver_pipe(const char *numbers, struct crossing *crossing)
{
    char *end;
    long reading = strtol(numbers, &end, 10),
         writing = *end == ',' ? strtol(end + 1, NULL, 10) : -1;

    if (is_pipe(reading) && is_pipe(writing)) {
        list_push(&crossing->fds, (int)reading);
        list_push(&crossing->fds, (int)writing);
    }
}

/* As descriptors, since a live box takes no new mount. Returns their numbers, or NULL. */
static const char *open_jobserver_fifo(const char *path, struct crossing *crossing)
{
    struct stat status;

    if (lstat(path, &status) < 0 || !S_ISFIFO(status.st_mode))
        return NULL;
    int reading = carry(open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC), crossing);
    int writing = carry(open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC), crossing);
    return is_pipe(reading) && is_pipe(writing) ? arena_format("%d,%d", reading, writing) : NULL;
}

/* The value of the last --jobserver-auth, or of its older spelling, before the variables. */
static const char *find_jobserver(const char *flags)
{
    const char *end = strstr(flags, " -- ") ?: flags + strlen(flags), *value = NULL;

    for (const char *at = flags; (at = strstr(at, "--jobserver-")) && at < end; at++)
        if (fnmatch("--jobserver-auth=*", at, 0) == 0 || fnmatch("--jobserver-fds=*", at, 0) == 0)
            value = strchr(at, '=') + 1;
    return value;
}

int caller_make(struct crossing *crossing, struct error *error)
{
    const char *flags = exports_clean_make_flags(getenv("MAKEFLAGS") ?: "", NULL);
    const char *value = find_jobserver(flags);

    if (value && strncmp(value, "fifo:", 5) == 0) {
        size_t length = strcspn(value, " ");
        const char *path = arena_slice(value + 5, length - 5);
        const char *numbers = open_jobserver_fifo(path, crossing);
        if (!numbers)
            return fail(error, "cannot open make's jobserver %s (add --jobserver-style=pipe)",
                        path);
        flags = arena_format("%.*s%s%s", (int)(value - flags), flags, numbers, value + length);
    } else if (value) {
        keep_jobserver_pipe(value, crossing);
    }
    if (getenv("MAKEFLAGS") && setenv("MAKEFLAGS", flags, 1) < 0)
        return fail_errno(error, "cannot set MAKEFLAGS");
    return 0;
}

/* It replays the user's aliases and functions from a file that a step cannot, and must not, read.
 */
static const char *without_snapshot(const char *string)
{
    static const char end[] = " 2>/dev/null || true && ";
    const char *found = strstr(string, end);

    return found && fnmatch("source */shell-snapshots/*", arena_slice(string, found - string), 0) ==
                        0
               ? found + strlen(end)
               : string;
}

int caller_claude(const char **string, struct crossing *crossing, struct error *error)
{
    static const char ending[] = " && pwd -P >| ";
    const char *command = without_snapshot(*string), *last = NULL;
    int ends[2];

    for (const char *at = command; (at = strstr(at, ending)); at++)
        last = at;
    if (!last)
        return 0;
    const char *file = last + strlen(ending);
    if (fnmatch("'*'", file, 0) == 0)
        file = arena_slice(file + 1, strlen(file) - 2);
    if (*file != '/' || fnmatch("claude-*-cwd", path_name(file), 0) != 0)
        return 0;
    int fd = pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0 ? -1 : carry(ends[1], crossing);
    if (fd < 0)
        return fail_errno(error, "cannot make a pipe for the current folder");
    crossing->cwd_file = file;
    crossing->cwd_pipe = ends[0];
    *string =
        arena_format("{ %.*s\n} %d>&- && pwd -P >&%d", (int)(last - command), command, fd, fd);
    return 0;
}

const char *caller_claude_folder(const struct crossing *crossing)
{
    char folder[PATH_MAX + 1];
    ssize_t length = crossing->cwd_file ? read(crossing->cwd_pipe, folder, PATH_MAX) : 0;
    struct stat status;

    if (length < 2 || folder[0] != '/' || folder[length - 1] != '\n')
        return NULL;
    folder[length - 1] = '\0';
    if (stat(folder, &status) < 0 || !S_ISDIR(status.st_mode)) {
        say("%s exists only in the sandbox, so the next command does not start there (begin it "
            "with cd)",
            folder);
        return NULL;
    }
    return resolve_loosely(folder);
}

void caller_claude_move(const struct crossing *crossing, const char *folder)
{
    OWNED_FD fd = open(crossing->cwd_file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || dprintf(fd, "%s\n", folder) < 0)
        say("cannot write the current folder to %s: %m", crossing->cwd_file);
}

bool caller_is_github(const struct invocation *invocation)
{
    const char *temporary = getenv("RUNNER_TEMP");

    return getenv("GITHUB_ACTIONS") && temporary && *temporary == '/' && !invocation->has_string &&
           invocation->operands.count && invocation->operands.items[0][0] == '/' &&
           path_under(path_clean(invocation->operands.items[0]), path_clean(temporary));
}

/*
 * The runner makes these files anew for each step, and a live box takes no new mount. So the step
 * writes files of its own, which a shell around it then appends to the runner's.
 */
int caller_github(const char *shell, struct crossing *crossing, struct error *error)
{
    static const char *const carried[] = {"GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"};
    static const char *const refused[] = {"GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE"};
    const char *before = "", *closed = "", *after = "";

    for (size_t i = 0; i < COUNT(carried); i++) {
        const char *path = getenv(carried[i]);
        if (!path)
            continue;
        int fd = carry(open(path, O_WRONLY | O_APPEND | O_CLOEXEC), crossing);
        if (fd < 0)
            return fail_errno(error, "cannot open $%s, %s", carried[i], path);
        before =
            arena_format("%sexport %s=$files/%zu; : >\"$%s\"; ", before, carried[i], i, carried[i]);
        closed = arena_format("%s %d>&-", closed, fd);
        after =
            arena_format("%scat \"$%s\" >&%d || [ ! -e \"$%s\" ] || code=$((code ? code : 1)); ",
                         after, carried[i], fd, carried[i]);
    }
    for (size_t i = 0; i < COUNT(refused); i++)
        before = arena_format("%sexport %s=" SANDBOX_OWN_FOLDER "/%s-would-steer-later-steps; ",
                              before, refused[i], refused[i]);
    list_push(&crossing->wrapper, shell);
    list_push(&crossing->wrapper, "-c");
    list_push(&crossing->wrapper,
              arena_format("export RUNNER_TEMP=/tmp/runner; mkdir -p $RUNNER_TEMP; "
                           "files=$(mktemp -d) || exit; %s\"$@\"%s; code=$?; %s"
                           "rm -r \"$files\"; exit $code",
                           before, closed, after));
    list_push(&crossing->wrapper, "sbx-sh");
    return 0;
}
