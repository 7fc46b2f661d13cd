#include "learn/trial_run.h"

#include "box/store.h"
#include "supervisor/signals.h"
#include "util/cleanup.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TAIL_BYTES = 2048,
    POLL_MS = 200,
    MOST_LAST_READS = 64, /* a background process may go on writing */
};

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
static volatile sig_atomic_t interruption;

static void note_signal(int number)
{
    interruption = number;
}

bool trial_is_interrupted(void)
{
    return interruption;
}

/* With no terminal, which stays free for the questions. It dies with its parent. */
static pid_t spawn_sbx(string_list *words, int output)
{
    pid_t parent = getpid(), pid;

    list_push(words, NULL);
    if ((pid = fork()) != 0)
        return pid;
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_ERROR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(fd == STDIN_FILENO ? null : output, fd) < 0)
            _exit(EXIT_ERROR);
    if (setsid() >= 0)
        execv("/proc/self/exe", (char **)words->items);
    _exit(EXIT_ERROR);
}

static int await(pid_t pid)
{
    int status = -1;

    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status;
}

static int remove_box(const struct trial *self, struct error *error)
{
    string_list words = {0};
    struct box box = {.lock = -1};

    if (box_open(self->workspace->path, self->box, &box, error) < 0 && error->code == ENOENT)
        return 0;
    box_unlock(&box);
    strings_push(&words, "sbx", "box", "rm", "-q", "--force", "-C", self->workspace->path,
                 self->box);
    return await(spawn_sbx(&words, STDERR_FILENO)) == 0
               ? 0
               : fail(error, "cannot remove the box (run `sbx box rm --force %s`)", self->box);
}

static void clear_away(void *context)
{
    const struct trial *self = context;
    struct error error;

    tree_remove(AT_FDCWD, self->folder);
    tree_remove(AT_FDCWD, self->copies);
    if (remove_box(self, &error) < 0)
        say_error("%s", error.text);
}

int trial_begin(struct trial *self, struct error *error)
{
    const char *id = random_digits(8);

    self->box = arena_format("learn-%s", id);
    self->folder = arena_format("%s/learning/%s", folder_state(), id);
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < COUNT(ending_signals); i++) {
        struct sigaction before;
        if (sigaction(ending_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(ending_signals[i], &(struct sigaction){.sa_handler = note_signal}, NULL);
    }
    const char *temporary = resolve_loosely(folder_from("TMPDIR", "/tmp"));
    if (!(self->copies = mkdtemp(path_join(temporary, "sbx-learn-XXXXXX"))))
        return fail_errno(error, "cannot make a folder in %s (set TMPDIR)", temporary);
    if (cleanup_set(CLEANUP_TRIAL_RUN, &(struct cleanup_entry){clear_away, .context = self}) < 0)
        return fail_errno(error, "cannot start a process");
    if (folder_make(self->folder) < 0)
        return fail_errno(error, "cannot make %s (set XDG_STATE_HOME to a folder of yours)",
                          self->folder);
    return 0;
}

void trial_end(struct trial *self)
{
    clear_away(self);
    cleanup_withdraw(CLEANUP_TRIAL_RUN);
    cleanup_reap();
    say_flush();
    if (interruption)
        signals_die_by(interruption);
}

static bool take_output(int output, struct buffer *tail)
{
    char bytes[1 << 14];
    ssize_t length = read(output, bytes, sizeof bytes);

    if (length <= 0)
        return false;
    buffer_add(tail, bytes, length);
    if (tail->length > TAIL_BYTES)
        buffer_consume(tail, tail->length - TAIL_BYTES);
    return true;
}

/* Not until the pipe closes, which a process in the background may hold. */
static int follow(pid_t pid, int output, struct buffer *tail)
{
    OWNED_FD process = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd watched[] = {{process, POLLIN, 0}, {output, POLLIN, 0}};

    fcntl(output, F_SETFL, O_NONBLOCK);
    while (process >= 0 && !interruption && !watched[0].revents)
        if (poll(watched, COUNT(watched), POLL_MS) > 0 && watched[1].revents &&
            !take_output(output, tail))
            watched[1].fd = -1;
    if (!watched[0].revents)
        kill(pid, SIGKILL);
    for (int i = 0; i < MOST_LAST_READS && take_output(output, tail); i++)
        continue;
    return await(pid);
}

static const char *member(const json_t *object, const char *key)
{
    const char *text = member_text(object, key);

    return text ? arena_string(text) : NULL;
}

static int read_result(const char *path, int status, struct attempt *attempt, struct error *error)
{
    json_auto_t *result = json_load_file(path, 0, NULL);
    const char *problem = member(result, "error"), *stopped = member(result, "stopped");
    json_t *denial;
    size_t index;

    json_array_foreach(json_object_get(result, "denials"), index, denial)
    {
        list_push(
            &attempt->denials.list,
            (struct denial){member(denial, "kind") ?: "", member(denial, "target") ?: "",
                            member(denial, "fix"),
                            .credential = json_is_true(json_object_get(denial, "credential"))});
    }
    if (!result)
        return fail(error, "a run of the command left no result: %s", attempt->output);
    /* A command that is not found or not executable may only lack a grant. */
    if (problem && !(WIFEXITED(status) && WEXITSTATUS(status) >= EXIT_NOT_EXECUTABLE))
        return fail(error, "%s", problem);
    attempt->passed = status == 0;
    attempt->was_stopped = stopped;
    if (stopped)
        attempt->ending = arena_format("was stopped (%s)", stopped);
    else if (WIFSIGNALED(status))
        attempt->ending = arena_format("died by signal %d", WTERMSIG(status));
    else
        attempt->ending = arena_format("exited %d", WEXITSTATUS(status));
    return 0;
}

int trial_run(struct trial *self, const char *profile, struct attempt *attempt, struct error *error)
{
    const char *file = path_join(self->folder, "profile.ini");
    const char *result = path_join(self->folder, "result.json");
    string_list words = {0};
    BUFFER(tail, 1 << 16);
    int ends[2];

    strings_push(&words, "sbx", "-q", "--reset", "-p", file, "-b", self->box, "--explain",
                 "--ask=no", "--result", result);
    if (self->stages)
        list_push(&words, "--stage");
    if (self->no_project)
        list_push(&words, "--no-project");
    if (self->workspace->pinned)
        strings_push(&words, "-C", self->workspace->path);
    list_push(&words, "--");
    strings_add(&words, (const char *const *)self->command);

    unlink(result);
    if (file_replace(AT_FDCWD, file, profile, strlen(profile)) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot prepare a run in %s", self->folder);
    OWNED_FD output = ends[0];
    pid_t pid = spawn_sbx(&words, ends[1]);
    fd_close(&ends[1]);
    if (pid < 0)
        return fail_errno(error, "cannot start a process");
    int status = follow(pid, output, &tail);
    if (interruption)
        return fail(error, "interrupted");
    *attempt = (struct attempt){.output = buffer_keep(&tail)};
    return read_result(result, status, attempt, error) < 0 ? -1 : remove_box(self, error);
}
