#include "setup/callers.h"

#include "plan/spec.h"
#include "plan/workspace.h"
#include "secret/secrets.h"
#include "setup/agent_shell.h"
#include "setup/wiring.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FIRST_FD = 60,    /* clear of those that scripts and shells pick */
    START_FIELD = 22, /* of /proc/PID/stat */
};

/* Takes `fd`. Returns the number under which the command has it, or -1 and errno. */
static int pass_fd(int fd, struct passthrough *passthrough)
{
    OWNED_FD owned = fd;
    int moved = owned < 0 ? -1 : fcntl(owned, F_DUPFD, FIRST_FD);

    if (moved >= 0)
        list_push(&passthrough->fds, moved);
    return moved;
}

static bool is_pipe(long fd)
{
    struct stat status;

    return fd > STDERR_FILENO && fd <= INT_MAX && fstat((int)fd, &status) == 0 &&
           S_ISFIFO(status.st_mode);
}

/* make closes the pipe for a line that it does not take for a make. */
static void keep_jobserver_pipe(const char *numbers, struct passthrough *passthrough)
{
    char *end;
    long reading = strtol(numbers, &end, 10),
         writing = *end == ',' ? strtol(end + 1, NULL, 10) : -1;

    if (is_pipe(reading) && is_pipe(writing)) {
        list_push(&passthrough->fds, (int)reading);
        list_push(&passthrough->fds, (int)writing);
    }
}

/* As descriptors, since a live box takes no new mount. Returns their numbers, or NULL. */
static const char *open_jobserver_fifo(const char *path, struct passthrough *passthrough)
{
    struct stat status;

    if (lstat(path, &status) < 0 || !S_ISFIFO(status.st_mode))
        return NULL;
    int reading = pass_fd(open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC), passthrough);
    int writing = pass_fd(open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC), passthrough);
    return is_pipe(reading) && is_pipe(writing) ? arena_format("%d,%d", reading, writing) : NULL;
}

/* The value of the last --jobserver-auth, or of its older spelling, before the variables. */
static const char *find_jobserver(const char *flags)
{
    const char *end = strstr(flags, " -- ") ?: flags + strlen(flags), *value = NULL;

    for (const char *at = flags; (at = strstr(at, "--jobserver-")) && at < end; at++)
        if (after_prefix(at, "--jobserver-auth=") || after_prefix(at, "--jobserver-fds="))
            value = strchr(at, '=') + 1;
    return value;
}

int caller_make(struct passthrough *passthrough, struct error *error)
{
    const char *flags = caller_clean_make_flags(getenv("MAKEFLAGS") ?: "", NULL);
    const char *value = find_jobserver(flags);

    if (value && after_prefix(value, "fifo:")) {
        size_t length = strcspn(value, " ");
        const char *path = arena_slice(value + 5, length - 5);
        const char *numbers = open_jobserver_fifo(path, passthrough);
        if (!numbers)
            return fail(error, "cannot open make's jobserver %s (add --jobserver-style=pipe)",
                        path);
        flags = arena_format("%.*s%s%s", (int)(value - flags), flags, numbers, value + length);
    } else if (value) {
        keep_jobserver_pipe(value, passthrough);
    }
    if (getenv("MAKEFLAGS") && setenv("MAKEFLAGS", flags, 1) < 0)
        return fail_errno(error, "cannot set MAKEFLAGS");
    return 0;
}

/*
 * Claude Code first sources the user's aliases and its own functions, from a file that no step may
 * read. Returns the rest of the string, and leaves `snapshot` alone if there is none.
 */
static const char *after_snapshot(const char *string, const char **snapshot)
{
    static const char end[] = " 2>/dev/null || true && ";
    const char *found = strstr(string, end), *path = after_prefix(string, "source ");

    if (!found || !path || found < path)
        return string;
    path = arena_slice(path, found - path);
    if (fnmatch("'*'", path, 0) == 0)
        path = arena_slice(path + 1, strlen(path) - 2);
    if (fnmatch("*/shell-snapshots/*", path, 0) != 0)
        return string;
    *snapshot = *path == '/' ? path : NULL;
    return found + strlen(end);
}

/* PATH stays the policy's, and the digest is for the log. */
void caller_claude_snapshot(const char **string, struct passthrough *passthrough)
{
    const char *digest = NULL, *path = passthrough->snapshot;
    const int fd = path ? pass_fd(agent_open_snapshot(path, &digest), passthrough) : -1;

    if (fd >= 0)
        *string = arena_format("sbx_path=$PATH; source /dev/fd/%d 2>/dev/null; exec %d<&-; "
                               "PATH=$sbx_path; unset sbx_path # sha256 %s\n%s",
                               fd, fd, digest, *string);
}

int caller_claude(const char **string, struct passthrough *passthrough, struct error *error)
{
    static const char ending[] = " && pwd -P >| ";
    const char *snapshot = NULL, *command = after_snapshot(*string, &snapshot), *last = NULL;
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
    int fd = pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0 ? -1 : pass_fd(ends[1], passthrough);
    if (fd < 0)
        return fail_errno(error, "cannot make a pipe for the current folder");
    passthrough->snapshot = snapshot;
    passthrough->cwd_file = file;
    passthrough->cwd_pipe = ends[0];
    command = arena_slice(command, last - command);
    passthrough->typed[0] = (char *)agent_typed_command(command);
    *string = arena_format("{ %s\n} %d>&- && pwd -P >&%d", command, fd, fd);
    return 0;
}

const char *caller_claude_folder(const struct passthrough *passthrough)
{
    char folder[PATH_MAX + 1];
    ssize_t length = passthrough->cwd_file ? read(passthrough->cwd_pipe, folder, PATH_MAX) : 0;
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

void caller_claude_move(const struct passthrough *passthrough, const char *folder)
{
    OWNED_FD fd = open(passthrough->cwd_file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || dprintf(fd, "%s\n", folder) < 0)
        say("cannot write the current folder to %s: %m", passthrough->cwd_file);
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
int caller_github(const char *shell, struct passthrough *passthrough, struct error *error)
{
    static const char *const forwarded[] = {"GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"};
    const char *before = "", *closed = "", *after = "";

    for (size_t i = 0; i < COUNT(forwarded); i++) {
        const char *path = getenv(forwarded[i]);
        if (!path)
            continue;
        int fd = pass_fd(open(path, O_WRONLY | O_APPEND | O_CLOEXEC), passthrough);
        if (fd < 0)
            return fail_errno(error, "cannot open $%s, %s", forwarded[i], path);
        before = arena_format("%sexport %s=$files/%zu; : >\"$%s\"; ", before, forwarded[i], i,
                              forwarded[i]);
        closed = arena_format("%s %d>&-", closed, fd);
        after =
            arena_format("%scat \"$%s\" >&%d || [ ! -e \"$%s\" ] || code=$((code ? code : 1)); ",
                         after, forwarded[i], fd, forwarded[i]);
    }
    each_word (name, "GITHUB_ENV GITHUB_PATH GITHUB_STATE", " ")
        before = arena_format("%sexport %s=" SANDBOX_OWN_FOLDER "/%s-would-steer-later-steps; ",
                              before, name, name);
    const char *script = arena_format("export RUNNER_TEMP=/tmp/runner; mkdir -p $RUNNER_TEMP; "
                                      "files=$(mktemp -d) || exit; %s\"$@\"%s; code=$?; %s"
                                      "rm -r \"$files\"; exit $code",
                                      before, closed, after);
    strings_push(&passthrough->wrapper, shell, "-c", script, "sbx-sh");
    return 0;
}

/* They name places and services of the host, which a step does not have. */
static const char host_names[] = "SBX* XDG_* TMPDIR TMP TEMP DISPLAY WAYLAND_DISPLAY DBUS_* SSH_* "
                                 "*_PROXY *_NOPROXY ACTIONS_* OLDPWD";

/* Git refuses to start with only some of these, and its KEY_n looks secret. */
static const char git_names[] = "GIT_CONFIG_COUNT GIT_CONFIG_VALUE_*";

/* All that a policy which resets gets unasked. */
static const char tool_names[] = "MAKE* MFLAGS npm_* INIT_CWD NODE";

/* Of NAME=VALUE. make also writes NAME:=VALUE. */
static bool is_secret_assignment(const char *assignment)
{
    const char *sign = strchr(assignment, '=');

    return looks_secret(arena_slice(assignment, strcspn(assignment, ":+?=")), sign ? sign + 1 : "");
}

static bool is_kept_back(const char *assignment, const struct policy *policy)
{
    const char *name = arena_slice(assignment, strcspn(assignment, ":+?="));

    /* caller_pass_variables() has seen only what make exports: what a shell could name. */
    return is_secret_assignment(assignment) ||
           (policy && getenv(name) && !policy_passes_variable(policy, name));
}

const char *caller_clean_make_flags(const char *flags, const struct policy *policy)
{
    char *clean = arena_alloc(strlen(flags) + 1), *end = clean;

    while (*flags) {
        size_t blanks = strspn(flags, " "), length = blanks;
        while (flags[length] && flags[length] != ' ')
            length += flags[length] == '\\' && flags[length + 1] ? 2 : 1;
        char *word = arena_slice(flags + blanks, length - blanks);
        if (*word == '-' || !strchr(word, '=') || !is_kept_back(word, policy))
            end = mempcpy(end, flags, length);
        explicit_bzero(word, length - blanks); /* see util/confined.h */
        flags += length;
    }
    return clean;
}

void caller_pass_variables(char *const *environment, struct policy *policy)
{
    for (; *environment; environment++) {
        const char *name = arena_slice(*environment, strcspn(*environment, "="));
        if (!(isalpha((unsigned char)*name) || *name == '_') || strpbrk(name, "*?[\\") ||
            word_matches(name, host_names, FNM_CASEFOLD) ||
            word_matches(name, git_names, FNM_CASEFOLD) ||
            (policy->was_reset && !word_matches(name, tool_names, FNM_CASEFOLD)) ||
            is_secret_assignment(*environment))
            continue;
        /* As a wildcard, since an exact name would beat a `drop`. */
        list_push(&policy->env,
                  (struct env_rule){
                      ENV_PASS, arena_format("[%c]%s", *name, name + 1), NULL, {.file = "sbx-sh"}});
    }
}

/*
 * In the state folder, callers/1/NAMESPACE-PID-START is a link whose text is the workspace of that
 * process. A "!" in front marks a folder that was refused as one.
 */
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

static void remove_stale_records(const char *folder, const char *prefix)
{
    OWNED_DIR dir = dir_open(folder);

    dir_each (entry, dir) {
        const char *pid = after_prefix(entry->d_name, prefix);
        if (pid && strcmp(entry->d_name, record_name(prefix, strtol(pid, NULL, 10))) != 0)
            unlinkat(dir->fd, entry->d_name, 0);
    }
}

/* Returns what the caller's record says, which is `text` if it had none; or NULL and errno. */
static const char *remember(pid_t caller, const char *text)
{
    const char *folder = path_join(folder_state(), "callers/1"), *prefix = namespace_prefix();
    const char *record = path_join(folder, record_name(prefix, caller));
    const char *first = link_read(AT_FDCWD, record);

    if (first)
        return first;
    if (folder_make(folder) < 0)
        return NULL;
    remove_stale_records(folder, prefix);
    if (symlink(text, record) < 0 && errno != EEXIST)
        return NULL;
    return link_read(AT_FDCWD, record);
}

static int find_from(const char *folder, struct workspace *workspace, struct error *error)
{
    OWNED_FD here = open(".", O_PATH | O_CLOEXEC);

    if (here < 0 || chdir(folder) < 0)
        return fail_errno(error, "cannot enter the project %s", folder);
    int result = workspace_find(NULL, workspace, error);
    return fchdir(here) < 0 ? fail_errno(error, "cannot return to the current folder") : result;
}

int caller_workspace(pid_t caller, const char *project, bool must_remember, const char **pinned,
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
    if (!first && must_remember)
        return fail_errno(error, "cannot remember the workspace (set SBX_WORKSPACE) in %s",
                          folder_state());
    first = first ?: text;
    if (*first == '!' && here.refused)
        return 0;
    /* A wired command may also run in a linked work tree, or a folder that is granted. */
    if (*first == '!' || (!path_under(here.cwd, first) && !wiring_calling_agent(NULL)))
        return fail(error,
                    "this caller began in %s, and a change of folder to %s does not move the "
                    "workspace (go back, or set SBX_WORKSPACE)",
                    first + (*first == '!'), here.cwd);
    *pinned = first;
    return 0;
}
