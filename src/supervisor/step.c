#include "supervisor/step.h"

#include "backend/choice.h"
#include "executor/display.h"
#include "executor/programs.h"
#include "net/dial/inspection.h"
#include "net/dial/netns_setup.h"
#include "plan/certificates.h"
#include "plan/environment.h"
#include "seccomp/seccomp.h"
#include "supervisor/auto_checked.h"
#include "supervisor/descriptors.h"
#include "supervisor/limits.h"
#include "supervisor/report.h"
#include "supervisor/sandbox.h"
#include "supervisor/signals.h"
#include "supervisor/site.h"
#include "supervisor/summary.h"
#include "supervisor/supervisor.h"
#include "util/cleanup.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct step {
    const struct step_request *request;
    uint64_t started_ms;
    struct result_file result;
    struct policy policy;
    struct plan_inputs inputs;
    struct box_client *client; /* NULL outside a box */
    struct sandbox *sandbox;   /* NULL in one */
    struct spec spec;
    struct init_job job;
    struct enforcement enforcement;
    struct outcome outcome;
    reopened_file_list reopened;
};

/* The folders in which a step, or a stranger's repository, may have left anything. */
static string_list unsafe_folders(const struct step *step)
{
    const struct workspace *workspace = step->request->workspace;
    string_list unsafe = {0};

    if (workspace && !workspace->refused)
        list_push(&unsafe, workspace->path);
    list_each (rule, &step->policy.paths)
        if (rule->kind == PATH_WRITE)
            list_push(&unsafe, resolve_loosely(rule->path));
    return unsafe;
}

/* A spec can protect only what exists, and a step must not be the one to make these. */
static void make_own_folders(const string_list *unsafe)
{
    const char *config = resolve_loosely(folder_config());

    written_prepare();
    list_each (folder, unsafe)
        if (path_under(config, *folder))
            folder_make(config);
}

static int open_result(struct step *step, const string_list *unsafe, struct error *error)
{
    const struct step_request *request = step->request;
    const char *cwd = request->workspace ? request->workspace->cwd : "/";

    if (result_open(request->result_path, cwd, unsafe, &step->result, error) < 0)
        return -1;
    if (step->result.path)
        list_push(&step->inputs.own_files.guarded, step->result.path);
    return 0;
}

static bool is_same_file(int one, int other)
{
    struct stat a, b;

    return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static int inherit(struct step *step, int fd, struct error *error)
{
    const struct spec *spec = step->job.command.spec;
    struct stat status = {0};

    int kept = fcntl(fd, F_GETFD), flags = fcntl(fd, F_GETFL);
    if ((kept < 0 || flags < 0 || fstat(fd, &status) < 0) && errno != EBADF)
        return fail_errno(error, "cannot examine descriptor %d", fd);
    if (kept < 0 || flags < 0 || kept & FD_CLOEXEC)
        return fd <= STDERR_FILENO ? 0
                                   : fail(error, "--keep-fd %d: that descriptor is not open", fd);
    /* ".." from a folder leads to all of the host. */
    if (S_ISDIR(status.st_mode) || flags & O_PATH)
        return fail(error,
                    "descriptor %d is a folder or a bare path, which would lead out of the "
                    "sandbox (grant the path with --read)",
                    fd);
    /* Or the step, as another user than its caller, could not open /dev/stdout. */
    if (S_ISFIFO(status.st_mode) && spec->uid != geteuid() &&
        strstr(resolve_loosely(fd_path(fd).text), "/fd/pipe:") &&
        fchown(fd, spec->uid, spec->gid) < 0)
        return fail_errno(error, "cannot hand descriptor %d to user %u", fd, spec->uid);
    if (S_ISCHR(status.st_mode))
        list_push(&step->job.command.terminal_candidates, fd);
    list_push(&step->job.command.fds, fd);
    return 0;
}

static int choose_descriptors(struct step *step, struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (inherit(step, fd, error) < 0)
            return -1;
    list_each (fd, &step->request->kept_fds) {
        if (*fd <= STDERR_FILENO)
            continue;
        if (is_same_file(*fd, step->result.fd))
            return fail(error, "--keep-fd %d would let the step forge --result (use another)", *fd);
        if (inherit(step, *fd, error) < 0)
            return -1;
    }
    return descriptors_reopen(&step->job.command, &step->reopened, error);
}

static void prepare_command(struct step *step)
{
    struct command *command = &step->job.command;
    string_list argv = {0}, proxy_variables = {0};

    for (char *const *word = step->request->argv; *word; word++)
        list_push(&argv, arena_string(*word));
    list_push(&argv, NULL);
    netns_proxy_variables(step->client ? step->client->proxied : proxied_loopback(&step->policy),
                          &proxy_variables);

    command->argv = (char **)argv.items;
    command->bars_setid = command->spec->real_root;
    command->programs = step->policy.programs;
    command->environment = environment_build(&step->policy, command->spec, &proxy_variables,
                                             &step->inputs.placeholders);
    if (!command->in_box)
        command->filter = seccomp_step_program(&step->policy);
    step->job.policy = &step->policy;
    step->job.open_network = netns_setup;
}

static int summarise(struct step *step, struct error *error)
{
    const struct policy *policy = &step->policy;
    const struct summary summary = {
        &step->spec, policy, policy->limits, step->request->workspace->path, NULL, policy->ask};
    BUFFER(text, SUMMARY_MAX);

    summary_write(&summary, &text);
    if (text.full)
        return fail(error, "out of memory for $SBX_POLICY");
    list_push(&step->job.files,
              (struct generated_file){step->spec.summary_path, arena_string(text.data)});
    return 0;
}

/* Returns where the step runs, or NULL. */
static struct venue *find_venue(struct step *step, struct error *error)
{
    const struct workspace *workspace = step->request->workspace;
    struct command *command = &step->job.command;

    if (!step->request->box) {
        command->spec = &step->spec;
        return inspection_begin(&step->policy, workspace->refused ? NULL : workspace->path,
                                &step->inputs, error) < 0 ||
                       plan_build(&step->policy, workspace, &step->inputs, &step->spec, error) <
                           0 ||
                       site_prepare(&step->spec, workspace, error) < 0 || summarise(step, error) < 0
                   ? NULL
                   : &(step->sandbox = sandbox_new())->venue;
    }
    if (!(step->client = box_client_new(workspace, step->request->box, true, error)) ||
        box_client_enter(step->client, &step->policy, workspace, &step->inputs, error) < 0 ||
        display_check_step(&step->policy, &step->client->spec, true, error) < 0)
        return NULL;
    command->spec = &step->client->spec;
    command->in_box = true;
    return &step->client->venue;
}

static bool wants_checked_writes(const struct step *step)
{
    const struct step_request *request = step->request;

    if (request->box)
        return step->policy.workspace == WORKSPACE_WRITE;
    return auto_checked_is_wanted(&step->policy, request->workspace, request->argv);
}

static void note_checking(struct step *step, bool is_wanted)
{
    bool is_staged = step->client && step->client->box.staged;

    step->outcome.is_checked = step->job.command.spec->is_checked;
    if (is_wanted && !is_staged && !step->outcome.is_checked)
        step->outcome.why_unchecked = auto_checked_explain(&step->policy, step->request->workspace);
}

static int prepare_and_run(struct step *step, struct error *error)
{
    string_list unsafe = unsafe_folders(step);
    const struct wall *wall = step->job.wall = wall_of(&step->policy);
    struct venue *venue;

    bool wants_checking = wants_checked_writes(step);
    /* A box decides when it goes live. */
    if (wants_checking && !step->request->box)
        step->inputs.chose_checked = auto_checked_is_possible(&step->policy);
    make_own_folders(&unsafe);
    if (open_result(step, &unsafe, error) < 0 || programs_check(&step->policy, error) < 0 ||
        record_open(&step->policy, &unsafe, step->outcome.id, &step->inputs.own_files.hidden,
                    error) < 0 ||
        (wall && wall->admit(&step->policy, step->request->box, error) < 0) ||
        !(venue = find_venue(step, error)) || (wall && wall->locate(&step->spec, error) < 0) ||
        choose_descriptors(step, error) < 0 ||
        enforcement_plan(&step->policy, &step->job, step->client, &step->enforcement, error) < 0)
        return -1;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        step->outcome.enforced[kind] = holder_name(step->enforcement.holders[kind]);
    if (step->enforcement.cgroup.path)
        say_detail("cgroup %s", step->enforcement.cgroup.path);
    if (inspection_conceal(&step->policy, &step->inputs.placeholders, error) < 0)
        return -1;
    inspection_check_command(step->request->argv);
    prepare_command(step);
    if (certificates_point_variables(
            &step->job.command.environment, step->client ? &step->client->spec : &step->spec,
            step->client ? venue->handles.items[HANDLE_ROOT] : -1, &step->job.files, error) < 0)
        return -1;
    note_checking(step, wants_checking);
    list_each (file, &step->spec.masked)
        mask_notice_add(&step->outcome, step->request->workspace, file);
    venue->job = &step->job;
    venue->outcome = &step->outcome;
    step->outcome.result_fd = step->result.fd;
    return supervise(step->request, venue, &step->enforcement, error);
}

static int finish(struct step *step)
{
    const struct outcome *outcome = &step->outcome;
    /* A caller may take EXIT_ERROR as leave to run the command again. */
    int failure = outcome->has_run ? EXIT_NO : EXIT_ERROR;
    struct error error;

    step->outcome.wall_ms = clock_ms() - step->started_ms;
    mask_notice_at_end(outcome, step->request->workspace, step->client);
    if (outcome->error)
        say_error("%s", outcome->error);
    if (record_end(step->request, outcome, &error) < 0 && !outcome->error) {
        say_error("%s", step->outcome.error = arena_string(error.text));
        step->outcome.exit = outcome->exit ?: -1;
    }
    if (step->sandbox)
        sandbox_reap(step->sandbox);
    cleanup_reap();
    if (result_write(&step->result, outcome, &error) < 0) {
        say_error("%s", error.text);
        /* A caller that relies on the file must not take this run for a success. */
        if (outcome->exit == 0 && !outcome->stopped)
            return failure;
    }
    if (outcome->stopped)
        return EXIT_STOPPED;
    if (outcome->exit == 0 && step->policy.on_deny != ON_DENY_REPORT &&
        (outcome->denials.list.count || outcome->held.count)) {
        say_error("failed, since something was denied (--on-deny report would let it pass)");
        return EXIT_DENIED;
    }
    if (!outcome->signal)
        return outcome->exit >= 0 ? outcome->exit : failure;
    say_flush();
    signals_die_by(outcome->signal);
    return 128 + outcome->signal;
}

static struct step new_step(const struct step_request *request)
{
    struct step step = {
        .request = request,
        .started_ms = clock_ms(),
        .policy = request->policy ? *request->policy : (struct policy){0},
        .outcome = {.exit = -1, .is_wanted = request->result_path},
    };

    random_hex(step.outcome.id, sizeof step.outcome.id);
    return step;
}

int step_run(const struct step_request *request)
{
    struct step step = new_step(request);
    struct error error;

    if (prepare_and_run(&step, &error) < 0)
        step.outcome.error = error.text;
    descriptors_return_offsets(&step.reopened);
    if (step.client)
        box_client_leave(step.client, ENDING_UNHEARD);
    if (step.sandbox && step.enforcement.cgroup.path)
        sandbox_reap(step.sandbox);
    if (!step.outcome.lingers)
        cgroup_remove(&step.enforcement.cgroup);
    return finish(&step);
}

int step_refuse(const struct step_request *request, const struct error *error)
{
    struct step_request located = *request;
    struct step step = new_step(&located);
    struct workspace workspace;
    struct error problem;

    if (!located.workspace && workspace_find(NULL, &workspace, &problem) == 0)
        located.workspace = &workspace;
    string_list unsafe = unsafe_folders(&step);
    if (open_result(&step, &unsafe, &problem) < 0)
        say_error("%s", problem.text);
    step.outcome.error = error->text;
    return finish(&step);
}
