#include "net/dial/secret_source.h"

#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/program.h"
#include "util/written.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOO_LONG "the value is longer than 8,191 bytes"

/* Read straight into the caller's buffer, so that no copy is left behind. */
struct reading {
    char *value;
    size_t length;
};

/* Returns 1 at the end, and 0 if more may come. */
static int read_more(int fd, struct reading *reading, struct error *error)
{
    for (;;) {
        char spare;
        bool is_full = reading->length == SECRET_SIZE;
        ssize_t got =
            is_full ? read(fd, &spare, 1)
                    : read(fd, reading->value + reading->length, SECRET_SIZE - reading->length);
        if (got < 0 && errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "cannot read it");
        if (got <= 0)
            return got == 0;
        if (is_full)
            return fail(error, TOO_LONG);
        reading->length += got;
    }
}

static int read_variable(const char *name, struct reading *reading, struct error *error)
{
    const char *value = getenv(name);

    if (!value)
        return fail(error, "$%s is not set (export it, or give the secret another `from`)", name);
    if (strlen(value) > SECRET_SIZE)
        return fail(error, TOO_LONG);
    /* Byte by byte: memcpy() would leave it in vector registers, which later calls spill. */
    for (const volatile char *at = value; *at; at++)
        reading->value[reading->length++] = *at;
    return 0;
}

static int read_file(const char *path, const string_list *unsafe, struct reading *reading,
                     struct error *error)
{
    struct resolved found;

    if (resolve(path, &found) < 0)
        return fail_errno(error, "cannot read %s", path);
    const char *link = written_link(&found, unsafe);
    if (link)
        return fail(
            error,
            "%s goes through the link %s, which a step could have made (if you mean %s, name that)",
            path, link, found.path);
    if (!S_ISREG(found.status.st_mode))
        return fail(error, "%s is not a regular file", path);
    OWNED_FD fd = open_to_read(AT_FDCWD, found.path);
    if (fd < 0)
        return fail_errno(error, "cannot read %s", path);
    int ended = read_more(fd, reading, error);
    return ended ?: fail(error, "cannot read %s to its end", path);
}

/* Also if it is missing, since a step that runs now could still make it. */
static bool could_be_planted(const char *path, const string_list *unsafe)
{
    struct resolved found;

    resolve(path, &found);
    return written_link(&found, unsafe) || written_covers(path_join(found.path, "entry"), unsafe);
}

/* Finds the program, and gives the PATH that it and its #! line may search. */
static int find_program(const char *name, const string_list *unsafe, const char **program,
                        const char **search, struct error *error)
{
    char *rest = arena_string(getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin");
    const char *passed_over = NULL;

    *program = *name == '/' ? name : NULL;
    *search = NULL;
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        if (*folder != '/')
            continue;
        const char *path = path_join(folder, name);
        bool is_there = program_is_runnable(path);
        if (could_be_planted(folder, unsafe)) {
            passed_over = is_there ? path : passed_over;
            continue;
        }
        *search = *search ? arena_format("%s:%s", *search, folder) : folder;
        if (is_there && !*program)
            *program = path;
    }
    *program = *program ?: passed_over;
    return *program ? 0 : fail(error, "there is no program %s in your PATH", name);
}

/* An argument counts too: `sh ~/project/token.sh` runs what a step wrote. */
static int refuse_planted(const char *program, const string_list *words, const string_list *unsafe,
                          struct error *error)
{
    string_list paths = {0};

    list_push(&paths, program);
    list_push(&paths, program_interpreter(program));
    list_append(&paths, words);
    list_each (path, &paths)
        if (**path == '/' && could_be_planted(*path, unsafe))
            return fail(error,
                        "a step could have written %s, so the command was not run (keep it outside "
                        "every workspace and writable folder)",
                        *path);
    return 0;
}

static _Noreturn void become_command(const char *program, const string_list *words,
                                     const char *search, int output)
{
    char **argv = arena_alloc((words->count + 1) * sizeof *argv);
    sigset_t none;

    memcpy(argv, words->items, words->count * sizeof *argv);
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    /* The copy goes above the standard three, any of which the caller may have left closed. */
    output = fcntl(output, F_DUPFD, 3);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0)
        _exit(EXIT_NOT_EXECUTABLE);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fd_close_others(3, NULL, 0) < 0)
        _exit(EXIT_NOT_EXECUTABLE);
    if (setenv("PWD", "/", 1) < 0 || setenv("PATH", search ?: "/nonexistent", 1) < 0)
        _exit(EXIT_NOT_EXECUTABLE);
    if (chdir("/") == 0)
        execv(program, argv);
    _exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

/* Until it exits, and not until the pipe closes: a daemon that it started may keep that open. */
static int collect(pid_t child, int output, int most_ms, struct reading *reading,
                   struct error *error)
{
    OWNED_FD process = (int)syscall(SYS_pidfd_open, child, 0);
    struct pollfd watched[] = {{process, POLLIN, 0}, {output, POLLIN, 0}};
    uint64_t deadline = clock_ms() + most_ms;

    if (process < 0 || fcntl(output, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno(error, "cannot watch its command");
    while (!watched[0].revents) {
        int64_t left = (int64_t)(deadline - clock_ms());
        if (left <= 0)
            return fail(error, "its command did not end within %g s", most_ms / 1000.0);
        if (poll(watched, COUNT(watched), (int)left) < 0 && errno != EINTR)
            return fail_errno(error, "cannot watch its command");
        int ended = read_more(output, reading, error);
        if (ended < 0)
            return -1;
        if (ended)
            watched[1].fd = -1;
    }
    return 0;
}

static int read_command(const string_list *words, const string_list *unsafe, int most_ms,
                        struct reading *reading, struct error *error)
{
    const char *program, *search;
    int ends[2], status;

    if (find_program(words->items[0], unsafe, &program, &search, error) < 0 ||
        refuse_planted(program, words, unsafe, error) < 0)
        return -1;
    if (access(program, X_OK) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot run %s", program);
    OWNED_FD output = ends[0];
    pid_t child = fork();
    if (child == 0)
        become_command(program, words, search, ends[1]);
    fd_close(&ends[1]);
    if (child < 0)
        return fail_errno(error, "cannot run %s", program);

    int result = collect(child, output, most_ms, reading, error);
    if (result < 0)
        kill(child, SIGKILL);
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_errno(error, "cannot tell how %s ended", program);
    if (result == 0 && WIFSIGNALED(status))
        return fail(error, "%s was killed by signal %d", program, WTERMSIG(status));
    if (result == 0 && WEXITSTATUS(status))
        return fail(error, "%s exited with %d (try it by itself)", program, WEXITSTATUS(status));
    return result;
}

int host_command_read(const string_list *words, const string_list *unsafe, char output[SECRET_SIZE],
                      struct error *error)
{
    struct reading reading = {output, 0};

    if (read_command(words, unsafe, SECRET_COMMAND_MS, &reading, error) < 0)
        return -1;
    if (reading.length == SECRET_SIZE)
        return fail(error, TOO_LONG);
    output[reading.length] = '\0';
    return 0;
}

static int finish(struct reading *reading, struct error *error)
{
    char *value = reading->value;

    if (reading->length && value[reading->length - 1] == '\n') {
        reading->length--;
        reading->length -= reading->length && value[reading->length - 1] == '\r';
    }
    if (!reading->length)
        return fail(error, "the value is empty");
    if (reading->length == SECRET_SIZE)
        return fail(error, TOO_LONG);
    /* It goes into a header, which a line's end would split. */
    for (size_t i = 0; i < reading->length; i++)
        if ((unsigned char)value[i] < ' ' || value[i] == 0x7f)
            return fail(error, "the value has %s, which a header cannot carry",
                        value[i] == '\n' ? "more than one line" : "a control character");
    value[reading->length] = '\0';
    return (int)reading->length;
}

int secret_fetch_within(const struct secret *secret, const struct policy *policy,
                        const char *workspace, int most_ms, char value[SECRET_SIZE],
                        struct error *error)
{
    const struct secret_source *source = &secret->source;
    struct reading reading = {value, 0};
    string_list unsafe = {0};

    if (workspace)
        list_push(&unsafe, resolve_loosely(workspace));
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_WRITE)
            list_push(&unsafe, resolve_loosely(rule->path));

    int result;
    if (source->kind == SECRET_FROM_ENV)
        result = read_variable(source->words.items[0], &reading, error);
    else if (source->kind == SECRET_FROM_FILE)
        result = read_file(source->words.items[0], &unsafe, &reading, error);
    else
        result = read_command(&source->words, &unsafe, most_ms, &reading, error);
    if (result >= 0 && (result = finish(&reading, error)) >= 0)
        return result;
    explicit_bzero(value, SECRET_SIZE);
    return fail_within(error, "%s: the secret %s: ", origin_text(&source->origin), secret->name);
}
