#include "supervisor/step.h"

#include "backend/features.h"
#include "backend/landlock/private_root.h"
#include "guard/trust/history.h"
#include "guard/trust/skipped_hooks.h"
#include "net/dial/inspection.h"
#include "plan/certificates.h"
#include "plan/display.h"
#include "plan/environment.h"
#include "plan/image.h"
#include "plan/real_paths.h"
#include "supervisor/auto_checked.h"
#include "supervisor/box/own_executor.h"
#include "supervisor/command.h"
#include "supervisor/prompt.h"
#include "supervisor/report.h"
#include "supervisor/signals.h"
#include "supervisor/summary.h"
#include "supervisor/supervisor.h"
#include "util/cleanup.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/front.h"
#include "util/path.h"
#include "util/say.h"
#include "util/written.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The folders in which a step, or a stranger's repository, may have left anything. */
static string_list unsafe_folders(const struct step *step)
{
    const struct workspace *workspace = step->request->workspace;
    string_list unsafe = {0};

    if (workspace && !workspace->refused)
        list_push(&unsafe, workspace->path);
    list_each (rule, &step->policy->paths)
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
    step->outcome.result_fd = step->result.fd;
    if (step->result.path)
        list_push(&step->inputs.own_files.guarded, step->result.path);
    return 0;
}

/* --result and the audit log, which also take the cause of a refusal from here on. */
static int open_reports(struct step *step, struct error *error)
{
    const string_list unsafe = unsafe_folders(step);

    make_own_folders(&unsafe);
    if (open_result(step, &unsafe, error) < 0)
        return -1;
    return record_open(step->policy, &unsafe, step->outcome.id, &step->inputs.own_files.hidden,
                       error);
}

static int check_policy(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;

    if (command_check_programs(policy, error) < 0)
        return -1;
    return features_check(policy, policy->isolation, error);
}

/* The text of $SBX_POLICY. */
static int summarise(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;
    const struct summary summary = {
        &step->own_spec, policy, policy->limits, step->request->workspace->path, NULL, policy->ask};
    BUFFER(text, SUMMARY_MAX);

    summary_write(&summary, &text);
    if (text.full)
        return fail(error, "out of memory for $SBX_POLICY");
    list_push(&step->own_services.sandbox.files,
              (struct generated_file){step->own_spec.summary_path, arena_string(text.data)});
    return 0;
}

static int plan_sandbox(struct step *step, struct error *error)
{
    const struct policy *policy = step->policy;
    const struct workspace *workspace = step->request->workspace;

    step->wants_checked_writes = auto_checked_is_wanted(policy, workspace, step->request->argv);
    step->inputs.chose_checked = step->wants_checked_writes && auto_checked_is_possible(policy);
    if (inspection_begin(policy, workspace->refused ? NULL : workspace->path, &step->inputs,
                         error) < 0)
        return -1;
    if (plan_build(policy, workspace, &step->inputs, &step->own_spec, error) < 0)
        return -1;
    private_root_claim(&step->own_spec, workspace->path);
    step->backend = backends[policy->isolation];
    step->spec = &step->own_spec;
    step->services = &step->own_services;
    step->services->sandbox = (struct sandbox){
        .backend = step->backend, .policy = policy, .spec = step->spec, .box_lock = -1};
    list_each (file, &step->own_spec.masked)
        mask_notice_add(&step->outcome, workspace, file);
    if (services_prepare_host(step->policy, step->spec, workspace, false, error) < 0)
        return -1;
    return summarise(step, error);
}

/* The box's daemon has planned its sandbox, or does so now. */
static int join_box(struct step *step, struct error *error)
{
    const struct step_request *request = step->request;

    step->box = &step->own_box;
    step->spec = &step->own_box.welcome.spec;
    if (box_client_join(step->box, request->box, step->policy, request->workspace, &step->inputs,
                        request->session, &step->outcome, error) < 0)
        return -1;
    const enum isolation isolation = step->own_box.welcome.isolation;
    step->backend = backends[isolation];
    if (isolation != step->policy->isolation && features_check(step->policy, isolation, error) < 0)
        return -1;
    step->wants_checked_writes =
        step->policy->workspace == WORKSPACE_WRITE && !step->own_box.box.staged;
    if (step->policy->display.width && !step->spec->has_display)
        return fail(error, "box %s is live with no display (run `sbx box stop %s` first)",
                    request->box, request->box);
    return display_check_step(step->policy, step->spec, true, error);
}

/* In a box the accounts are those that its steps have left. */
static int choose_separate_user(struct step *step, struct spec *spec, struct error *error)
{
    const struct policy *policy = step->policy;
    const struct limit *disk = &policy->limits[LIMIT_DISK];
    struct image_account *account = arena_alloc(sizeof *account);
    OWNED_FD image = step->box ? -1 : open_as_folder(AT_FDCWD, spec->image->path);

    if (!policy->separate_users || !policy->image.account)
        return fail(error,
                    "box %s is live with separate users, so a step runs on its image, as one of "
                    "those (or run `sbx box stop %s` first)",
                    step->request->box, step->request->box);
    /* A box's quota counts its files, and so needs no look at another user's processes. */
    if (disk->value && disk->value != step->own_box.welcome.enforcement.limits.values[LIMIT_DISK])
        return fail(error,
                    "%s: with separate-users, sbx cannot count what one step writes (give --disk "
                    "to `sbx box create`)",
                    origin_text(&disk->origin));
    if (plan_find_account(policy, step->box ? step->box->handles[HANDLE_ROOT] : image, account,
                          error) < 0)
        return -1;
    spec->account = account;
    step->exec.options.changes_user = true;
    step->exec.options.uid = account->uid;
    step->exec.options.gid = account->gid;
    list_append(&step->exec.groups, &account->groups);
    return 0;
}

static int find_sandbox(struct step *step, struct error *error)
{
    if ((step->request->box ? join_box : plan_sandbox)(step, error) < 0)
        return -1;
    struct spec *spec = step->box ? &step->own_box.welcome.spec : &step->own_spec;
    if (spec->separate_users && choose_separate_user(step, spec, error) < 0)
        return -1;
    spec->start = spec_start(spec, step->policy);
    step->outcome.isolation = step->backend->name;
    step->outcome.image = step->policy->image.id;
    step->outcome.is_checked = step->spec->is_checked;
    if (step->wants_checked_writes && !step->spec->is_checked)
        step->outcome.why_unchecked = auto_checked_explain(step->policy, step->request->workspace);
    return 0;
}

static int choose_descriptors(struct step *step, struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (descriptors_add(&step->exec, step->spec, fd, error) < 0)
            return -1;
    list_each (fd, &step->request->kept_fds) {
        if (*fd <= STDERR_FILENO)
            continue;
        if (fds_have_same_file(*fd, step->result.fd))
            return fail(error, "--keep-fd %d would let the step forge --result (use another)", *fd);
        if (descriptors_add(&step->exec, step->spec, *fd, error) < 0)
            return -1;
    }
    return descriptors_reopen(&step->exec, step->spec, &step->reopened, error);
}

/* Returns 1 in the front, once the step has ended. See supervisor/box/own_executor.h. */
static int start_own_executor(struct step *step, struct error *error)
{
    if (!step->box || !step->spec->private_root)
        return 0;
    OWNED_FD signals = signals_take(&step->exec.options, error);
    if (signals < 0)
        return -1;
    audit_flush();
    say_flush();
    const pid_t child = front_fork();
    if (child <= 0)
        return child < 0 ? fail_errno(error, "cannot start the step's supervisor")
                         : own_executor_start(step->box, error);
    box_client_abandon(step->box);
    fd_close(&step->result.fd);
    descriptors_let_go(&step->exec);
    const int status = front_serve(signals);
    if (step->box->daemon_pid > 0)
        waitpid(step->box->daemon_pid, NULL, WNOHANG);
    if (WIFSIGNALED(status))
        signals_die_by(WTERMSIG(status));
    step->outcome.exit = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    return 1;
}

static int plan_limits(struct step *step, struct error *error)
{
    if (enforcement_plan(step, error) < 0)
        return -1;
    step->own_services.sandbox.limits = step->enforcement.sandbox;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        step->outcome.enforced[kind] = enforcer_name(step->enforcement.by[kind]);
    return 0;
}

static int build_environment(struct step *step, struct error *error)
{
    string_list own = {0};

    if (inspection_conceal(step->policy, &step->inputs.placeholders, error) < 0)
        return -1;
    inspection_check_command(step->request->argv);
    netns_proxy_variables(step->box ? step->box->welcome.proxied : proxied_loopback(step->policy),
                          &own);
    step->exec.argv = (char **)prompt_mark(step->request->argv, step->request->box, &own);
    step->exec.environment =
        environment_build(step->policy, step->spec, &own, &step->inputs.placeholders);
    return certificates_point_variables(&step->exec.environment, step->spec,
                                        step->box ? step->box->handles[HANDLE_ROOT] : -1,
                                        &step->own_services.sandbox.files, error);
}

/* The broker cannot point the first execve at a file in a box's private folders. */
static void use_real_program(struct step *step)
{
    char **argv = step->exec.argv;
    size_t count = 0;

    if (!step->spec->private_root || argv[0][0] != '/')
        return;
    const char *real = real_path_for_step(step->spec, path_clean(argv[0]));
    if (!path_under(real, step->spec->private_root) || access(real, F_OK) < 0)
        return;
    while (argv[count++])
        continue;
    step->exec.argv = memcpy(arena_alloc(count * sizeof *argv), argv, count * sizeof *argv);
    step->exec.argv[0] = arena_string(real);
}

/* In a box, a step's own system calls and programs can only narrow the box's. */
static int build_command(struct step *step, struct error *error)
{
    const struct welcome *box = &step->own_box.welcome;
    struct filter_rules rules = {.as_root = step->spec->is_root && !step->spec->separate_users,
                                 .nested = step->spec->nested,
                                 .shares_namespaces = step->spec->private_root};

    list_append(&rules.syscalls, &box->syscalls);
    list_each (rule, &step->policy->syscalls)
        if (!step->box || !rule->allow)
            list_push(&rules.syscalls, *rule);
    list_append(&rules.syscalls, &step->enforcement.syscalls);
    step->filter = seccomp_step_program(&rules);
    command_add_programs(&step->exec, &box->programs, true);
    command_add_programs(&step->exec, &step->policy->programs, false);
    step->exec.folder = real_path_for_step(step->spec, step->spec->start);
    use_real_program(step);
    step->exec.options.is_file_operation = step->request->is_file_operation;
    /* Otherwise it descends from this process, and inherits all that. */
    if (step->box || step->backend->has_own_kernel)
        return command_take_caller_state(&step->exec, error);
    return 0;
}

static void release(struct step *step)
{
    descriptors_return_offsets(&step->reopened);
    if (step->box)
        box_client_leave(step->box, ENDING_UNHEARD);
    /* A cgroup can be removed only once it is empty. */
    if (step->services && step->enforcement.cgroup.path)
        services_reap(step->services);
    if (!step->outcome.has_background)
        cgroup_remove(&step->enforcement.cgroup);
}

/* Says and records how the step ended. Returns the exit code. */
static int finish(struct step *step)
{
    const struct outcome *outcome = &step->outcome;
    /* A caller may take EXIT_ERROR as leave to run the command again. */
    int failure = outcome->has_run ? EXIT_NO : EXIT_ERROR;
    struct error error;

    step->outcome.wall_ms = clock_ms() - step->started_ms;
    mask_notice_at_end(outcome, step->request->workspace, step->box);
    if (outcome->has_run && (step->box || history_saw_step_change()))
        skipped_hooks_report(step->request->workspace->path, (int64_t)outcome->wall_ms);
    if (outcome->error)
        say_error("%s", outcome->error);
    if (record_end(step->request, outcome, &error) < 0 && !outcome->error) {
        say_error("%s", step->outcome.error = arena_string(error.text));
        step->outcome.exit = outcome->exit ?: -1;
    }
    if (step->services)
        services_reap(step->services);
    cleanup_reap();
    if (result_write(&step->result, outcome, &error) < 0) {
        say_error("%s", error.text);
        /* A caller that relies on the file must not take this run for a success. */
        if (outcome->exit == 0 && !outcome->stopped)
            return failure;
    }
    if (outcome->stopped)
        return EXIT_STOPPED;
    if (outcome->exit == 0 && step->policy->on_deny != ON_DENY_REPORT &&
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

static void begin(struct step *step, const struct step_request *request)
{
    static const struct policy no_policy;

    step->started_ms = clock_ms();
    step->request = request;
    step->policy = request->policy ?: &no_policy;
    step->outcome = (struct outcome){.exit = -1, .is_wanted = request->result_path};
    random_hex(step->outcome.id, sizeof step->outcome.id);
}

int step_run(const struct step_request *request)
{
    /* In this order, up to the first that fails. */
    static int (*const phases[])(struct step *, struct error *) = {
        open_reports, check_policy,      find_sandbox,  choose_descriptors, start_own_executor,
        plan_limits,  build_environment, build_command, supervise,
    };
    struct step step = {0};
    struct error error;

    begin(&step, request);
    for (size_t i = 0; i < COUNT(phases); i++) {
        const int result = phases[i](&step, &error);
        if (result > 0)
            return step.outcome.exit;
        if (result < 0) {
            step.outcome.error = error.text;
            break;
        }
    }
    release(&step);
    private_root_give_up(&step.own_spec);
    const int code = finish(&step);
    if (!front_exists())
        return code;
    audit_flush();
    say_flush();
    front_end(W_EXITCODE(code, 0));
}

int step_refuse(const struct step_request *request, const struct error *error)
{
    struct step_request located = *request;
    struct step step = {0};
    struct workspace workspace;
    struct error problem;

    if (!located.workspace && workspace_find(NULL, &workspace, &problem) == 0)
        located.workspace = &workspace;
    begin(&step, &located);
    const string_list unsafe = unsafe_folders(&step);
    if (open_result(&step, &unsafe, &problem) < 0)
        say_error("%s", problem.text);
    step.outcome.error = error->text;
    return finish(&step);
}
