/* sbx-sh: a shell for callers that take only a path. Each command is a step. */
#include "cmd/run.h"
#include "cmd/verbs.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/say.h"
#include "base/written.h"
#include "setup/anchor.h"
#include "setup/callers.h"
#include "setup/exports.h"
#include "setup/wiring.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum {
    LONGEST_ARGUMENT = 128 * 1024 - 1, /* the kernel's */
};

struct shell {
    struct invocation invocation;
    struct crossing crossing;
    bool is_build_tool; /* make, npm or a CI runner, whose variables are meant for the command */
};

/* By its looks. A lone word may be a model's, and any other file of the host's a secret. */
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
    if (strncmp(start, "#!", 2) == 0)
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
static int carry_script(struct invocation *invocation, const struct workspace *workspace,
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
    OWNED_FD fd = open_no_links(AT_FDCWD, found.path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 || buffer_read(&text, fd) < 0)
        return errno == EFBIG
                   ? fail(error, "the script %s is over 128 KiB (put it in the workspace)",
                          found.path)
                   : fail_errno(error, "cannot read the script %s", found.path);
    const char *string = script_string(&text);
    if (!string)
        return fail(error, "%s is binary, not a script (run a program with -c)", found.path);
    list_push(&operands, string);
    list_each (operand, &invocation->operands)
        list_push(&operands, *operand);
    invocation->operands = operands;
    make_string(invocation);
    return 0;
}

static char *const *command_of(const struct shell *self, const struct policy *policy)
{
    string_list argv = self->crossing.wrapper;

    list_push(&argv, verb_script_shell(policy));
    invocation_spell(&self->invocation, &argv);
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

static int meet_caller(struct shell *self, struct options *options, struct error *error)
{
    struct invocation *invocation = &self->invocation;
    const char *project = NULL;
    pid_t caller = getppid();

    if (is_bare_string(invocation)) {
        make_string(invocation);
        /* Claude Code may put a shell of its own in between. */
        caller = (pid_t)strtol(getenv("CLAUDE_PID") ?: "", NULL, 10) ?: caller;
        if (caller_claude(&invocation->operands.items[0], &self->crossing, error) < 0)
            return -1;
    } else if (caller_is_github(invocation)) {
        self->is_build_tool = true;
        options->workspace = options->workspace ?: getenv("GITHUB_WORKSPACE");
        if (caller_github(verb_script_shell(NULL), &self->crossing, error) < 0)
            return -1;
    } else if (getenv("MAKELEVEL") || getenv("npm_lifecycle_event")) {
        self->is_build_tool = true;
        /* A dependency's script starts in its own folder, which may even hold a .git. */
        project = getenv("npm_config_local_prefix");
        if (caller_make(&self->crossing, error) < 0)
            return -1;
    }
    return options->workspace
               ? 0
               : anchor_find(caller, project, !self->is_build_tool, &options->workspace, error);
}

static int pass_variables(struct policy *policy, struct error *error)
{
    const char *flags = getenv("MAKEFLAGS");

    exports_pass(environ, policy);
    return flags && setenv("MAKEFLAGS", exports_clean_make_flags(flags, policy), 1) < 0
               ? fail_errno(error, "cannot set MAKEFLAGS")
               : 0;
}

static int run_outside(struct shell *self, struct error *error)
{
    struct options options;
    struct workspace workspace;
    struct policy policy;

    if (options_parse(0, NULL, OPTIONS_RUN, &options, error) < 0 ||
        meet_caller(self, &options, error) < 0 ||
        run_load(&options, &workspace, &policy, error) < 0 ||
        carry_script(&self->invocation, &workspace, error) < 0)
        return -1;
    if (self->is_build_tool && pass_variables(&policy, error) < 0)
        return -1;
    if (!self->is_build_tool)
        wiring_guard_search_path(workspace.path, &policy);
    show_self(&workspace, &policy);
    if (!workspace.refused && !path_under(workspace.cwd, workspace.path))
        say("%s is outside the workspace, %s, where a command starts unless a rule grants its "
            "folder",
            workspace.cwd, workspace.path);

    struct step_request request = {.policy = &policy,
                                   .workspace = &workspace,
                                   .argv = command_of(self, &policy),
                                   .box = run_box(&options, &policy)};
    list_each (fd, &self->crossing.fds)
        list_push(&request.kept_fds, *fd);
    int code = step_run(&request);
    caller_claude_finish(&self->crossing);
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
        return help_print("sbx-sh");
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return verb_run(argc, argv);
    if (invocation_parse(argv + 1, &self.invocation, &error) < 0)
        return verb_refuse(&error);
    int code = (wiring_is_inside() ? run_inside : run_outside)(&self, &error);
    return code < 0 ? verb_refuse(&error) : code;
}
