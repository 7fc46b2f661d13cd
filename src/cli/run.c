/* sbx [run] COMMAND: from the command line to a step's request. */
#include "cli/run.h"
#include "cli/verbs.h"

#include "box/mounts.h"
#include "git/repository.h"
#include "guard/journal.h"
#include "plan/spec.h"
#include "util/account.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    USUAL_START_BYTES = 224 << 10, /* of the default policy and its spec */
};

const char *run_shell(const struct policy *policy)
{
    if (policy && policy_has_image(policy))
        return image_shell(policy->rootfs);
    each_word (shell, "/bin/bash /usr/bin/bash /usr/local/bin/bash", " ")
        if (access(shell, X_OK) == 0)
            return shell;
    return "/bin/sh";
}

static const char *login_shell(void)
{
    const char *shell = getenv("SHELL");

    if (shell && *shell)
        return shell;
    struct account account;
    return account_find(getuid(), &account) && *account.shell ? account.shell : "/bin/sh";
}

/* `policy` is NULL until it is loaded. */
static char *const *command_of(const struct options *options, const struct policy *policy)
{
    string_list words = {0};

    if (options->script) {
        strings_push(&words, run_shell(policy), "-c");
        /* Or the shell would take such a string for more options. */
        if (is_in(*options->script, "-+"))
            list_push(&words, "--");
        list_push(&words, options->script);
    } else if (!*options->words) {
        list_push(&words, policy && policy_has_image(policy) ? run_shell(policy) : login_shell());
    }
    strings_add(&words, (const char *const *)options->words);
    list_push(&words, NULL);
    return (char *const *)words.items;
}

int run_load(const struct options *options, struct workspace *workspace, struct policy *policy,
             struct error *error)
{
    arena_reserve(USUAL_START_BYTES);
    /* First, since what a killed step left may be a .sbx.ini. */
    journal_recover();
    if (options_load_step(options, workspace, policy, error) < 0)
        return -1;
    if (policy->isolation == ISOLATION_LANDLOCK && folder_state_fall_back(true))
        journal_recover();
    return 0;
}

/* SBX_WORKSPACE outlasts a cd, and a command that is typed in one checkout is not for another. */
static int check_checkout(const struct options *options, const struct workspace *workspace,
                          struct error *error)
{
    struct workspace here;

    if (!workspace->pinned || options->workspace != getenv("SBX_WORKSPACE") ||
        path_under(workspace->cwd, workspace->path))
        return 0;
    if (workspace_find(NULL, &here, error) < 0)
        return -1;
    if (!here.refused && repository_folder(here.path) && !path_under(workspace->path, here.path))
        return fail(error,
                    "SBX_WORKSPACE names %s, but the current folder is in another checkout, %s "
                    "(name the one that you mean with -C)",
                    workspace->path, here.path);
    say("the command starts in %s, which SBX_WORKSPACE names", workspace->path);
    return 0;
}

const char *run_box(const struct options *options, const struct policy *policy)
{
    return options->box ?: policy->workspace == WORKSPACE_STAGE ? BOX_DEFAULT : NULL;
}

/* Fills in the request as far as it gets, so that a refusal is reported with all that is known. */
static int prepare(const struct options *options, struct workspace *workspace,
                   struct policy *policy, struct step_request *request, struct error *error)
{
    const struct origin *lifetime = &policy->limits[LIMIT_LIFETIME].origin;

    if (!options->script && !*options->words && !isatty(STDIN_FILENO))
        return fail(error, "no command given. Usage: sbx [OPTION...] [--] COMMAND [ARG...] "
                           "(--help says more)");
    request->argv = command_of(options, NULL);
    const int loaded = run_load(options, workspace, policy, error);
    request->workspace = workspace->path ? workspace : NULL;
    if (loaded < 0 || check_checkout(options, workspace, error) < 0)
        return -1;
    request->box = run_box(options, policy);
    if (box_recall_image(request->box, workspace, policy, error) < 0)
        return -1;
    if (policy_has_image(policy))
        request->argv = command_of(options, policy);
    request->policy = policy;
    if (!request->box && lifetime->file && !lifetime->line)
        return fail(error, "--lifetime is for a box (add --box NAME, or use --time for a step)");
    return 0;
}

/* After `run` or --, a word is a program for certain. */
static bool may_mean_verb(char **argv, const struct options *options)
{
    if (options->script || !*options->words || strcmp(argv[0], verb_run.name) == 0)
        return false;
    for (; *argv && *argv != *options->words; argv++)
        if (strcmp(*argv, "--") == 0)
            return false;
    return true;
}

static int run_main(int argc, char **argv)
{
    struct options options;
    struct workspace workspace = {0};
    struct policy policy;
    struct error error;
    int parsed = options_parse(argc, argv, OPTIONS_RUN, &options, &error);
    struct step_request request = {.argv = options.words, .result_path = options.result_path};

    if (parsed < 0)
        return step_refuse(&request, &error);
    if (options.help)
        return verb_print_help(&verb_run);
    if (options.version) {
        puts("sbx " SBX_VERSION);
        return verb_finish(0);
    }
    list_append(&request.kept_fds, &options.kept_fds);
    if (prepare(&options, &workspace, &policy, &request, &error) < 0)
        return step_refuse(&request, &error);
    const int code = step_run(&request);
    if (code && may_mean_verb(argv, &options))
        verb_guess(options.words, workspace.path, code);
    return code;
}

const struct verb verb_run = {
    "run",
    .options = OPTIONS_RUN,
    .operands = "[OPTION...] [--] COMMAND [ARG...]",
    .raw_main = run_main,
    .usage = "sbx [OPTION...] [--] COMMAND [ARG...]\n"
             "sbx [OPTION...] -c STRING\n"
             "sbx [OPTION...]                    your shell, on a terminal\n",
    .about = "Runs a command in a sandbox. By default it can write to the workspace (the\n"
             "enclosing git work tree, else the current folder) and read the system's\n"
             "folders. It sees no other file, no secret variable and no network.\n",
    .notes = "Exit status: the command's own; 123 by --on-deny; 124 if sbx stopped it; 125\n"
             "if sbx could not run it; 126 if it is not executable; 127 if it was not found.\n"
             "\n"
             "Example: sbx -a registry.example -t 10m npm install\n"
             "The manual: sbx(1) and sbx-profile(5).\n",
};
