/*
 * sbx-sh: a shell for callers that take only the path of one, such as coding agents, make and npm.
 * It works out who is calling and for which workspace, and runs bash as a step.
 */
#include "cli/run.h"
#include "cli/verbs.h"

#include "box/mounts.h"
#include "box/session.h"
#include "plan/spec.h"
#include "setup/agent_shell.h"
#include "setup/callers.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

enum {
    LONGEST_ARGUMENT = 128 * 1024 - 1, /* the kernel's */
};

struct shell {
    struct invocation invocation;
    struct passthrough passthrough;
    bool is_build_tool; /* make, npm or a CI runner, whose variables are meant for the command */
    /* If a launcher of `sbx setup` ran this: whose it is, and the project that it is for. */
    const struct agent *agent;
    const char *project;
    pid_t claude;            /* the calling Claude Code, or 0 */
    const char *claude_home; /* the folder in which the calling Claude Code was started, or NULL */
};

/* Only by its #! line or its name: a model may have chosen the path, to have a secret read. */
static bool is_script(const char *path)
{
    struct stat status;
    char start[128] = "";

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    OWNED_FD fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (read(fd, start, sizeof start - 1) < 0)
        return false;
    start[strcspn(start, "\n")] = '\0';
    if (after_prefix(start, "#!"))
        return fnmatch("*sh", start, 0) == 0 || fnmatch("*sh *", start, 0) == 0;
    return fnmatch("*.sh", path, 0) == 0;
}

/* One that is no program, so that a shell can only read it. */
static bool is_plain_file(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) < 0;
}

static bool is_lone(const struct invocation *invocation)
{
    return !invocation->options.count && invocation->operands.count == 1;
}

static bool is_bare_string(const struct invocation *invocation)
{
    return is_lone(invocation) && !is_script(invocation->operands.items[0]) &&
           !is_plain_file(invocation->operands.items[0]);
}

static void make_string(struct invocation *invocation)
{
    list_push(&invocation->options, "-c");
    invocation->has_string = true;
}

/* As bash reads a script: it passes over a NUL, but one in the first line marks a binary (NULL). */
static const char *script_string(const struct buffer *text)
{
    const char *bytes = buffer_string(text);
    char *string = arena_alloc(text->length + 1), *end = string;

    if (strlen(bytes) < text->length && !strchr(bytes, '\n'))
        return NULL;
    for (size_t at = 0; at < text->length; at += strlen(bytes + at) + 1)
        end = stpcpy(end, bytes + at);
    return string;
}

/* A script outside the workspace travels as a string: a live box takes no new mount. */
static int inline_script(struct invocation *invocation, const struct workspace *workspace,
                         struct error *error)
{
    BUFFER(text, LONGEST_ARGUMENT);
    string_list operands = {0}, writable = {0};
    struct resolved found;

    if (invocation->has_string || invocation->reads_input || !invocation->operands.count ||
        (is_lone(invocation) && !is_script(invocation->operands.items[0])))
        return 0;
    if (!workspace->refused)
        list_push(&writable, workspace->path);
    if (resolve(path_join(workspace->cwd, invocation->operands.items[0]), &found) < 0 ||
        path_under_any(found.path, &writable) || written_link(&found, &writable))
        return 0;
    OWNED_FD fd = open_to_read(AT_FDCWD, found.path);
    if (fd < 0 || buffer_read(&text, fd) < 0)
        return errno == EFBIG
                   ? fail(error, "the script %s is over 128 KiB (put it in the workspace)",
                          found.path)
                   : fail_errno(error, "cannot read the script %s", found.path);
    const char *string = script_string(&text);
    if (!string)
        return fail(error, "%s is binary, not a script (run a program with -c)", found.path);
    list_push(&operands, string);
    list_append(&operands, &invocation->operands);
    invocation->operands = operands;
    make_string(invocation);
    return 0;
}

static char *const *command_of(const struct shell *self, const struct policy *policy)
{
    string_list argv = self->passthrough.wrapper;

    list_push(&argv, run_shell(policy));
    invocation_to_argv(&self->invocation, &argv);
    list_push(&argv, NULL);
    return (char *const *)argv.items;
}

/* An inner make or npm calls it too, and the caller will run it again, outside. */
static void show_self(const struct workspace *workspace, struct policy *policy)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it. */
    const char *path = path_join(workspace->cwd, (const char *)getauxval(AT_EXECFN));

    list_push(&policy->files, path);
    if (!path_under(path_clean(path), workspace->path))
        wiring_show(path, policy);
}

static int detect_caller(struct shell *self, struct options *options, struct error *error)
{
    struct invocation *invocation = &self->invocation;
    const char *project = NULL;
    pid_t caller = getppid();

    if (is_bare_string(invocation)) {
        make_string(invocation);
        if (getenv("SANDBOX_RUNTIME") && access(folder_state(), W_OK) < 0)
            return fail(error, "sbx cannot start inside Claude Code's own sandbox (ask the user to "
                               "turn that off with /sandbox)");
        /* Claude Code may put a shell of its own in between. */
        pid_t claude = (pid_t)strtol(getenv("CLAUDE_PID") ?: "", NULL, 10);
        self->claude = claude;
        caller = claude ?: caller;
        self->claude_home = claude ? resolve_loosely(arena_format("/proc/%d/cwd", claude)) : NULL;
        if (caller_claude(&invocation->operands.items[0], &self->passthrough, error) < 0)
            return -1;
    } else if (caller_is_github(invocation)) {
        self->is_build_tool = true;
        options->workspace = options->workspace ?: getenv("GITHUB_WORKSPACE");
        if (caller_github(run_shell(NULL), &self->passthrough, error) < 0)
            return -1;
    } else if (getenv("MAKELEVEL") || getenv("npm_lifecycle_event")) {
        self->is_build_tool = true;
        /* A dependency's script starts in its own folder, which may even hold a .git. */
        project = getenv("npm_config_local_prefix");
        if (caller_make(&self->passthrough, error) < 0)
            return -1;
    }
    return options->workspace ? 0
                              : caller_workspace(caller, project, !self->is_build_tool,
                                                 &options->workspace, error);
}

/* Under the user's launcher, a project that was set up itself still has its own profile. */
static int choose_project(struct shell *self, struct options *options, struct error *error)
{
    self->agent = wiring_calling_agent(NULL);
    if (!options->workspace)
        return fail(error, "%s was not started in a project, so no command runs (start it in one)",
                    self->agent->name);
    const char *project = wiring_find_project(options->workspace, self->agent->name);
    options->workspace = project ?: options->workspace;
    if (project && setenv("SBX_PROFILE", wiring_profile(project, self->agent->name), 1) < 0)
        return fail_errno(error, "cannot set SBX_PROFILE");
    return 0;
}

/*
 * An agent uses a project's settings in its linked work trees too. Each is a workspace of its own,
 * under the project's profile unless `sbx setup` was run there as well.
 */
static int choose_work_tree(struct shell *self, struct options *options, struct error *error)
{
    struct workspace pinned;

    if (wiring_calling_agent(NULL) && choose_project(self, options, error) < 0)
        return -1;
    if (!self->agent && options->workspace)
        self->agent = wiring_calling_agent(options->workspace);
    if (!self->agent)
        return 0;
    if (workspace_find(options->workspace, &pinned, error) < 0)
        return -1;
    self->project = pinned.path;
    options->workspace = work_tree_for(pinned.path, self->agent->name, pinned.cwd);
    if (strcmp(options->workspace, pinned.path) == 0 ||
        access(wiring_launcher(options->workspace, self->agent->name), F_OK) < 0)
        return 0;
    self->project = options->workspace;
    if (setenv("SBX_PROFILE", wiring_profile(self->project, self->agent->name), 1) < 0)
        return fail_errno(error, "cannot set SBX_PROFILE");
    return 0;
}

/* The name of the caller's settings folder, or NULL. Claude Code also calls with no launcher. */
static const char *folder_of_caller(const struct shell *self)
{
    if (self->agent)
        return self->agent->folder;
    return self->passthrough.cwd_file ? CLAUDE_FOLDER : NULL;
}

/* Before the policy is loaded, which guards the folders that exist. */
static int make_agent_folders(const struct shell *self, const char *workspace, struct error *error)
{
    const char *name = folder_of_caller(self);

    if (!name || !workspace)
        return 0;
    return agent_folders_make(resolve_loosely(path_join("/proc/self/cwd", workspace)), name, error);
}

static int protect_agent(const struct shell *self, const char *workspace, struct policy *policy,
                         struct error *error)
{
    if (self->project && strcmp(self->project, workspace) != 0)
        wiring_protect(self->project, workspace, policy);
    if (folder_of_caller(self))
        agent_folders_guard(workspace, folder_of_caller(self), policy);
    if (self->agent && !self->is_build_tool)
        wiring_guard_search_path(workspace, policy);
    /* In a subfolder, Claude Code loads that folder's settings beside the project's. */
    if (!self->claude_home || !folder_of_caller(self) || !path_under(self->claude_home, workspace))
        return 0;
    if (agent_folder_make(self->claude_home, CLAUDE_FOLDER, error) < 0)
        return -1;
    agent_folder_guard(self->claude_home, CLAUDE_FOLDER, policy);
    return 0;
}

/* Whether the step would see the host's folder. Returns -1 if the policy gives no spec. */
static int is_shown(const char *folder, const struct workspace *workspace,
                    const struct policy *policy, struct error *error)
{
    struct spec spec;

    if (workspace->refused || path_under(folder, workspace->path))
        return true;
    return plan_build(policy, workspace, NULL, &spec, error) < 0 ? -1 : spec_shows(&spec, folder);
}

/* A step would start in its workspace, but a shell's command must run in the current folder. */
static int stay_in_folder(struct shell *self, const struct workspace *workspace,
                          const struct policy *policy, struct error *error)
{
    if (workspace->refused || path_under(workspace->cwd, workspace->path))
        return 0;
    if (strcmp(workspace->cwd, resolve_loosely("/proc/self/cwd")) != 0)
        return fail(error, "the current folder is gone, so the command was not run (go to %s)",
                    workspace->path);
    int shown = is_shown(workspace->cwd, workspace, policy, error);
    if (shown < 0)
        return -1;
    if (!shown) {
        const char *cure = self->agent ? arena_format("run `sbx setup %s` here", self->agent->name)
                                       : "change SBX_WORKSPACE";
        return fail(error,
                    "%s is outside the workspace, %s, so the command was not run (go there, or %s, "
                    "or grant this folder in the profile)",
                    workspace->cwd, workspace->path, cure);
    }
    strings_push(&self->passthrough.wrapper, run_shell(policy), "-c", "cd -- \"$0\" && exec \"$@\"",
                 workspace->cwd);
    return 0;
}

/* From a folder where commands are refused, Claude Code could not run the `cd` that leaves it. */
static void report_new_folder(const struct shell *self, const struct workspace *workspace,
                              const struct policy *policy)
{
    const char *folder = caller_claude_folder(&self->passthrough);
    struct error ignored;

    if (!folder)
        return;
    bool is_in_project =
        self->agent && path_under(folder, work_tree_for(self->project, self->agent->name, folder));
    if (is_in_project || is_shown(folder, workspace, policy, &ignored) > 0)
        caller_claude_move(&self->passthrough, folder);
    else
        say("%s is outside the workspace, so the next command does not start there (begin it with "
            "cd)",
            folder);
}

static int pass_variables(struct policy *policy, struct error *error)
{
    const char *flags = getenv("MAKEFLAGS");

    caller_pass_variables(environ, policy);
    return flags && setenv("MAKEFLAGS", caller_clean_make_flags(flags, policy), 1) < 0
               ? fail_errno(error, "cannot set MAKEFLAGS")
               : 0;
}

/* An image may not run the host's programs, and a list of programs would refuse them. */
static void equip_agent(struct shell *self, const char *session, struct policy *policy)
{
    const char *name = self->passthrough.cwd_file ? "claude" : self->agent ? self->agent->name : "";

    if (!*name || self->is_build_tool)
        return;
    const pid_t agent = self->claude ?: session ? session_pid(session) : 0;
    const char *program = agent_program(name, agent);
    /* Other agents add a project's .env to their variables. */
    agent_pass_variables(program ? agent : 0, policy);
    if (self->passthrough.cwd_file && !policy->was_reset)
        agent_show_task_output(policy);
    if (policy->was_reset || policy_has_image(policy) || policy->programs.count)
        return;
    if (program)
        agent_offer_program(name, program, policy);
    /* Claude Code puts a script from here first on PATH, as an rm that spares the home folder. */
    if (self->passthrough.cwd_file)
        wiring_show(path_join(folder_from("CLAUDE_CONFIG_DIR", ".claude"), "rm-guard"), policy);
    if (self->passthrough.snapshot)
        caller_claude_snapshot(&self->invocation.operands.items[0], &self->passthrough);
}

static int load(struct shell *self, struct options *options, struct workspace *workspace,
                struct policy *policy, struct error *error)
{
    if (choose_work_tree(self, options, error) < 0)
        return -1;
    if (self->agent && !self->is_build_tool)
        remedy_address_model(getenv("SBX_PROFILE"));
    if (make_agent_folders(self, options->workspace, error) < 0)
        return -1;
    if (run_load(options, workspace, policy, error) < 0)
        return -1;
    if (box_recall_image(run_box(options, policy), workspace, policy, error) < 0)
        return -1;
    if (!workspace->refused && protect_agent(self, workspace->path, policy, error) < 0)
        return -1;
    return 0;
}

int shell_load(struct workspace *workspace, struct policy *policy, const char **box,
               struct error *error)
{
    struct options options;

    if (options_parse(0, NULL, OPTIONS_RUN, &options, error) < 0)
        return -1;
    if (load(&(struct shell){0}, &options, workspace, policy, error) < 0)
        return -1;
    *box = run_box(&options, policy);
    return 0;
}

static int run_outside(struct shell *self, struct error *error)
{
    struct options options;
    struct workspace workspace;
    struct policy policy;

    if (options_parse(0, NULL, OPTIONS_RUN, &options, error) < 0)
        return -1;
    const string_list *operands = &self->invocation.operands;
    if (wiring_check_command(options.workspace, operands->count ? operands->items[0] : NULL,
                             error) < 0)
        return -1;
    if (detect_caller(self, &options, error) < 0)
        return -1;
    if (load(self, &options, &workspace, &policy, error) < 0)
        return -1;
    if (stay_in_folder(self, &workspace, &policy, error) < 0)
        return -1;
    if (inline_script(&self->invocation, &workspace, error) < 0)
        return -1;
    if (self->is_build_tool && pass_variables(&policy, error) < 0)
        return -1;
    const char *session =
        self->agent && !self->is_build_tool ? session_of_caller("/sbx/" WIRING_FOLDER "/") : NULL;
    equip_agent(self, session, &policy);
    show_self(&workspace, &policy);

    struct step_request request = {.policy = &policy,
                                   .workspace = &workspace,
                                   .argv = command_of(self, &policy),
                                   .box = run_box(&options, &policy)};
    request.session = request.box ? session : NULL;
    request.typed = *self->passthrough.typed ? self->passthrough.typed : NULL;
    list_append(&request.kept_fds, &self->passthrough.fds);
    int code = step_run(&request);
    report_new_folder(self, &workspace, &policy);
    return code;
}

static int run_inside(struct shell *self, struct error *error)
{
    if (is_bare_string(&self->invocation))
        make_string(&self->invocation);
    char *const *argv = command_of(self, NULL);
    execv(argv[0], argv);
    return fail_errno(error, "cannot run %s", argv[0]);
}

int shell_main(int argc, char **argv)
{
    struct shell self = {0};
    struct error error;

    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return verb_print_help(&shell_help);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return verb_call(&verb_run, argc, argv);
    if (invocation_parse(argv + 1, &self.invocation, &error) < 0)
        return verb_refuse(&error);
    int code = (wiring_is_inside() ? run_inside : run_outside)(&self, &error);
    return code < 0 ? verb_refuse(&error) : code;
}

const struct verb shell_help = {
    "sbx-sh",
    .usage = "sbx-sh [SHELL-OPTION...] -c STRING [NAME [ARG...]]\n"
             "sbx-sh [SHELL-OPTION...] [SCRIPT [ARG...]]\n"
             "sbx-sh STRING\n",
    .about = "bash in a sandbox, for callers that take only the path of a shell.\n"
             "SBX_PROFILE, SBX_BOX and SBX_WORKSPACE stand in for -p, -b and -C.\n",
    .notes = "Example: make -j8 SHELL=sbx-sh\n",
};
