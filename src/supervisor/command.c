#include "supervisor/command.h"

#include "plan/display.h"
#include "util/fd.h"
#include "util/landlock.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    DISPLAY_READY_FD = 3, /* the server writes its number there once it listens */
    DISPLAY_MOST_DIGITS = 1,
    DISPLAY_PATIENCE_S = 60,
    DISPLAY_BOX_PROCESSES = 4096, /* the kernel counts those of the box's steps too */
    DISPLAY_BYTES = 256 << 20,    /* what it needs before any client, the GL libraries above all */
};

int command_check_programs(const struct policy *policy, struct error *error)
{
    if (!policy->programs.count)
        return 0;
    const char *origin = origin_text(&policy->programs.items->origin);
    if (policy->nested)
        return fail(error,
                    "%s: exec cannot go with nested, since Landlock would forbid every mount "
                    "(leave one of them out)",
                    origin);
    if (landlock_version() < 2)
        return fail(error,
                    "%s: exec needs Landlock, of Linux 5.19 or later, and this kernel has none "
                    "(`sbx doctor` says more)",
                    origin);
    return 0;
}

void command_add_programs(struct exec_spec *exec, const program_rule_list *rules, bool is_of_box)
{
    unsigned first = 0;

    list_each (program, &exec->programs)
        first = program->list < first ? first : program->list + 1;
    list_each (rule, rules) {
        struct exec_program program = {rule->path, first + rule->list, LIST_OF_STEP,
                                       rule->optional};
        if (is_of_box || rule->is_closed)
            program.owner = is_of_box ? LIST_OF_BOX : LIST_OF_PROJECT;
        list_push(&exec->programs, program);
    }
}

void command_set_filters(struct exec_spec *exec, struct sock_fprog filter,
                         const struct traps *traps, bool bars_setid)
{
    const struct sock_fprog none = {0};

    exec->trap_filter = traps_filter(traps, &filter);
    if (exec->trap_filter.len)
        exec->trapped = (struct exec_filters){bars_setid ? seccomp_setid_program(true) : none,
                                              traps_remaining_filter(traps, &filter)};
    if (!exec->trap_filter.len || !traps->is_required)
        exec->untrapped =
            (struct exec_filters){bars_setid ? seccomp_setid_program(false) : none, filter};
}

int command_take_caller_state(struct exec_spec *exec, struct error *error)
{
    struct caller_state *state = exec->caller = arena_alloc(sizeof *state);
    struct sigaction action;

    umask(state->mask = umask(0));
    state->niceness = getpriority(PRIO_PROCESS, 0);
    for (int number = 1; number < __SIGRTMIN; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&state->ignored, number);
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
        if (getrlimit(resource, &state->limits[resource]) < 0)
            return fail_errno(error, "cannot read the caller's limits");
    if (sched_getaffinity(0, sizeof state->cpus, &state->cpus) < 0 && errno != EINVAL)
        return fail_errno(error, "cannot read the caller's cores");
    return 0;
}

static void limit_display(struct exec_spec *exec, const struct sandbox *sandbox,
                          const struct exec_spec *step)
{
    const uint64_t memory = sandbox->policy->limits[LIMIT_MEMORY].value;
    const uint64_t processes = sandbox->policy->limits[LIMIT_PROCESSES].value;

    /* No step's limit counts a box's server, and any client can make it allocate. */
    if (!step && memory)
        list_push(&exec->limits, (struct exec_limit){RLIMIT_DATA, memory + DISPLAY_BYTES});
    if (!step && processes)
        list_push(&exec->limits,
                  (struct exec_limit){RLIMIT_NPROC, processes + DISPLAY_BOX_PROCESSES});
    /* In an image it may run a step's code, and an rlimit binds only the process that has it. */
    if (step && sandbox->spec->image)
        exec->limits = step->limits;
    exec->cpus = sandbox->limits.cpus;
    exec->cpus_size = sandbox->limits.cpus_size;
}

static int send_display(struct sandbox *sandbox, struct sock_fprog filter,
                        const struct exec_spec *step, int ready, int output, struct error *error)
{
    const struct display *size = &sandbox->policy->display;
    const char *argv[] = {"Xvfb", DISPLAY_NAME, "-displayfd", arena_format("%d", DISPLAY_READY_FD),
                          "-screen", "0", arena_format("%ux%ux24", size->width, size->height),
                          /* No step could reach an abstract socket of another Landlock domain. */
                          "-nolisten", "tcp", "-nolisten", "local", "-noreset", "-s", "0",
                          step ? NULL : "-fbdir", DISPLAY_FOLDER, NULL};
    /* Not the step's PATH, which can lead to folders that it writes. */
    const char *environment[] = {"PATH=/usr/bin:/usr/local/bin:/bin", NULL};
    struct exec_spec exec = {.argv = (char **)argv,
                             .environment = (char **)environment,
                             .folder = "/",
                             .untrapped.main = filter};
    OWNED_FD null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const int sources[] = {null, output, output, [DISPLAY_READY_FD] = ready};

    for (int number = 0; number < (int)COUNT(sources); number++)
        list_push(&exec.descriptors,
                  (struct exec_descriptor){.number = number, .source = sources[number]});
    limit_display(&exec, sandbox, step);
    if (command_take_caller_state(&exec, error) < 0)
        return -1;
    exec.caller->mask = 077;
    /* Ignored, SIGUSR1 would tell the server to signal its parent. */
    sigemptyset(&exec.caller->ignored);
    sigaddset(&exec.caller->ignored, SIGPIPE);
    if (client_exec(sandbox->executor, FRAME_SERVICE, &exec, error) < 0)
        return -1;
    connection_flush(&sandbox->executor->connection, CLIENT_PATIENCE_MS);
    return 0;
}

static int explain_display_failure(struct sandbox *sandbox, int output, struct error *error)
{
    struct client_report report;
    BUFFER(text, 1 << 16);

    if (client_await(sandbox->executor, FRAME_FAILED, &report, NULL, 0) == 0) {
        *error = report.error;
        if (report.status.number == FAILED_EXECVE)
            error_set(error, "a display needs /usr/bin/Xvfb (install the package xvfb%s)",
                      sandbox->spec->image ? " in the image" : "");
        return -1;
    }
    buffer_read(&text, output);
    char *words = arena_string(buffer_string(&text) + (text.length > 600 ? text.length - 600 : 0));
    for (char *at = words; (at = strchr(at, '\n'));)
        *at = at[1] ? ' ' : '\0';
    return fail(error, "Xvfb ended as it began: %s", *words ? words : "it gave no reason");
}

int command_start_display(struct sandbox *sandbox, struct sock_fprog filter,
                          const struct exec_spec *step, struct error *error)
{
    int ready[2], output[2];
    char byte = 0;

    if (display_check_step(sandbox->policy, sandbox->spec, !step, error) < 0)
        return -1;
    /* Once it is ready nobody reads its output, which is then lost. */
    if (pipe2(ready, O_CLOEXEC) < 0 || pipe2(output, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot start the display");
    OWNED_FD ready_end = ready[0];
    OWNED_FD output_end = output[0];
    const int sent = send_display(sandbox, filter, step, ready[1], output[1], error);
    fd_close(&ready[1]);
    fd_close(&output[1]);

    /* To the end of the line, since the server dies if it cannot write all of it. */
    for (int count = 0; sent == 0 && byte != '\n'; count++) {
        if (count > DISPLAY_MOST_DIGITS)
            return fail(error, "Xvfb did not name its display");
        if (!fd_is_ready(ready_end, POLLIN, DISPLAY_PATIENCE_S * 1000))
            return fail(error, "Xvfb was not ready within %d s", DISPLAY_PATIENCE_S);
        if (read(ready_end, &byte, 1) != 1)
            return explain_display_failure(sandbox, output_end, error);
    }
    return sent;
}
