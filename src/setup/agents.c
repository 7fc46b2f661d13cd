#include "setup/agents.h"

#include "plan/spec.h"
#include "policy/load.h"
#include "setup/invocation.h"
#include "setup/settings.h"
#include "setup/wiring.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/written.h"

#include <string.h>
#include <unistd.h>

#define STAGE_LINE "workspace = stage\n"

#define HOOKED_INSIDE "[ \"$1\" = --hook ] && exit; exec \"$shell\" \"$@\""
/* Only a string: what a model hands it must never be taken for a script of the host's. */
#define HOOKED_OUTSIDE(agent)                                                \
    "[ \"$1\" = --hook ] && exec \"$sbx\" setup " agent " --hook\n"          \
    "unset MAKELEVEL npm_lifecycle_event # npx may have started the agent\n" \
    "exec \"$sbx-sh\" -c -- \"$2\"\n"

#define OWN_TOOLS "Its hooks and MCP servers, and its own web tools, run outside.\n"
#define WRAP(agent) "To contain all of it, run `sbx -p " agent " " agent "`.\n"

const struct agent agents[] = {
    {"claude", "exec \"$shell\" -c \"$1\"",
     "# Hooks and MCP servers come this way too. They are yours, and run as they did.\n"
     "case ${CLAUDE_PROJECT_DIR:+$AI_AGENT} in claude-code_*_harness)\n"
     "    case $1 in *'pwd -P >'*) ;; *) exec /bin/sh -c \"$1\" ;; esac\n"
     "esac\n"
     "exec \"$sbx-sh\" \"$1\"\n",
     "", wire_claude, NULL,
     "Its file tools (Read, Edit, Write, Grep) work outside: they see .env files, and can edit\n"
     "  the wiring and the profile if you let them.\n" OWN_TOOLS
     "A session that is running, or that starts in another folder, is not wired.\n" WRAP("claude")},
    {"codex", HOOKED_INSIDE, HOOKED_OUTSIDE("codex"), "", wire_codex, obstacle_codex,
     "Its file tools (apply_patch, view_image) have only Codex's own sandbox.\n" OWN_TOOLS
     "Codex no longer asks before a command, which your login shell starts, outside.\n" WRAP(
         "codex")},
    {"gemini", HOOKED_INSIDE, HOOKED_OUTSIDE("gemini"),
     "# Gemini CLI loads this into its own environment, outside.\nguard = .env\n", wire_gemini,
     obstacle_gemini,
     "Its file tools work outside: they see .env files, and can edit the wiring if you let "
     "them.\n" OWN_TOOLS
     "Commands that you type after ! pass no hook, and neither do those of a session that starts\n"
     "  in another folder.\n" WRAP("gemini")},
    {"npm", "exec \"$shell\" \"$@\"", "exec \"$sbx-sh\" \"$@\"\n", "guard = " NPM_SETTINGS "\n",
     wire_npm, obstacle_npm,
     "npm itself runs outside, with your login: it downloads, unpacks, and runs git.\n"
     "Global installs, the builds of git dependencies, and a program that you start without npm\n"
     "  (node app.js) are not wired.\n"
     "To contain all of it, run `sbx -p node npm`.\n"},
    {"github-actions", NULL, NULL,
     "# Later steps, outside the sandbox, obey these.\nguard = .github\n", wire_github,
     obstacle_github,
     "Steps with `uses`, and steps or jobs that name another `shell`, run outside, on files that\n"
     "  contained steps have written.\n"
     "$GITHUB_ENV and $GITHUB_PATH cannot be written: use $GITHUB_OUTPUT.\n"
     "A pull request can change the workflow and the profile.\n"},
};

const size_t agent_count = COUNT(agents);

static const char *first_profile(const struct setup *setup)
{
    return arena_format("# For the commands of %s. It is yours to edit: `sbx setup` keeps it.\n"
                        "%s\n"
                        "[files]\n"
                        "mask-depth = any\n"
                        "%s\n"
                        "[network]\n"
                        "# allow = example.org\n\n"
                        "[limits]\n"
                        "time = 10m\n"
                        "memory = 50%%\n\n"
                        "[audit]\n"
                        "explain = yes\n",
                        setup->agent->name, setup->agent->outside ? "" : "include = ci\n",
                        setup->agent->guards);
}

/* The profile under which this agent has run here so far, or NULL. It may hide files. */
static const char *inherited_profile(const struct setup *setup)
{
    const char *path = setup->agent->outside
                           ? wiring_inherited_profile(setup->workspace, setup->agent->name)
                           : NULL;
    BUFFER(text, 4 << 20);

    return path && file_read(AT_FDCWD, path, &text) == 0 ? arena_string(buffer_string(&text))
                                                         : NULL;
}

/* A profile that the user has edited outlasts --undo, under a name that nothing loads. */
static int plan_backup(struct setup *setup, const struct edit *profile, struct error *error)
{
    struct edit backup;

    if (!profile->old || strcmp(profile->old, first_profile(setup)) == 0)
        return 0;
    for (unsigned number = 1;; number++) {
        if (edit_open(arena_format("%s.~%u~", profile->path, number), &backup, error) < 0)
            return -1;
        if (!backup.old || strcmp(backup.old, profile->old) == 0)
            break;
    }
    backup.new = profile->old;
    backup.mode = profile->mode;
    edit_keep(&backup, &setup->edits);
    return 0;
}

static int plan_profile(struct setup *setup, struct error *error)
{
    struct edit edit;

    if (edit_open(setup->agent->outside ? resolve_loosely(setup->profile) : setup->profile, &edit,
                  error) < 0)
        return -1;
    if (setup->undo && plan_backup(setup, &edit, error) < 0)
        return -1;
    edit.new = setup->undo ? NULL : edit.old ?: inherited_profile(setup) ?: first_profile(setup);
    if (edit.new && setup->stage && !strstr(edit.new, "\n" STAGE_LINE))
        edit.new = arena_format("%s\n[files]\n" STAGE_LINE, edit.new);
    edit_keep(&edit, &setup->edits);
    return 0;
}

static const char *find_program(const char *workspace, struct error *error)
{
    const char *program = resolve_loosely("/proc/self/exe");

    if (access(arena_format("%s-sh", program), X_OK) < 0)
        error_set(error, "%s-sh is missing (run `ln -s %s %s-sh`)", program, path_name(program),
                  program);
    else if (path_under(program, workspace))
        error_set(error,
                  "%s is in the workspace, where a step could replace it (install sbx first)",
                  program);
    else
        return program;
    return NULL;
}

static int plan_launcher(struct setup *setup, struct error *error)
{
    const struct agent *agent = setup->agent;
    const char *program = setup->undo ? "" : find_program(setup->workspace, error);
    struct edit edit;

    if (!program || edit_open(resolve_loosely(setup->launcher), &edit, error) < 0)
        return -1;
    /* Agents expand variables in their settings, and split them at " -". */
    if (strpbrk(setup->launcher, "\"'\\$#;`\r\n") || strstr(setup->launcher, " -"))
        return fail(error,
                    "settings cannot name a file in %s (set XDG_CONFIG_HOME to a plainer path)",
                    folder_config());
    edit.mode = 0755;
    edit.new = arena_format("#!/bin/sh\n"
                            "# By `sbx setup %s`, which rewrites it.\n"
                            "if [ -d " SANDBOX_OWN_FOLDER " ]; then # in a sandbox already\n"
                            "    shell=$(command -v bash || echo sh)\n"
                            "    %s\n"
                            "fi\n"
                            "sbx=%s\n"
                            "export SBX_WORKSPACE=%s SBX_BOX=%s\n"
                            "export SBX_PROFILE=%s\n"
                            "%s",
                            agent->name, agent->inside, invocation_quote(program),
                            invocation_quote(setup->workspace), agent->name,
                            invocation_quote(setup->profile), agent->outside);
    if (edit.old && access(edit.path, X_OK) < 0 && !setup->undo)
        return fail(error, "%s cannot be run (run `chmod +x` on it)", edit.path);
    edit.new = setup->undo ? NULL : edit.new;
    edit_keep(&edit, &setup->edits);
    return 0;
}

static void locate(struct setup *setup)
{
    setup->launcher = wiring_launcher(setup->workspace, setup->agent->name);
    setup->profile = setup->agent->outside ? wiring_profile(setup->workspace, setup->agent->name)
                                           : path_join(setup->workspace, GITHUB_PROFILE);
}

int setup_plan(struct setup *setup, struct error *error)
{
    locate(setup);
    setup->edits = (edit_list){0};
    /* In an order in which settings never name a launcher that is missing. */
    if ((setup->undo && setup->agent->wire(setup, error) < 0) || plan_profile(setup, error) < 0 ||
        (setup->agent->outside && plan_launcher(setup, error) < 0))
        return -1;
    return setup->undo ? 0 : setup->agent->wire(setup, error);
}

static const char *find_problem(struct setup *setup)
{
    struct profile_places places = {setup->workspace, setup->workspace, true};
    struct profile_stack stack = {0};
    struct policy policy;
    struct error error;

    if (setup_plan(setup, &error) < 0)
        return arena_string(error.text);
    if (setup->edits.count)
        return arena_format("%s is %s (run `sbx setup %s`)", setup->edits.items[0].path,
                            setup->edits.items[0].old ? "not as setup would leave it" : "missing",
                            setup->agent->name);
    list_push(&stack.profiles, setup->profile);
    if (profile_load(&stack, &places, &policy, &error) < 0)
        return arena_string(error.text);
    return setup->agent->obstacle ? setup->agent->obstacle(setup) : NULL;
}

wiring_states setup_inspect(const char *workspace)
{
    wiring_states states = {0};

    for (const struct agent *agent = agents; agent < agents + agent_count; agent++) {
        struct setup setup = {agent, workspace, .undo = true, .only_checks = true};
        struct error ignored;
        /* It has been set up if there is anything to undo. */
        setup_plan(&setup, &ignored);
        if (!setup.edits.count && access(setup.profile, F_OK) < 0)
            continue;
        setup.undo = false;
        list_push(&states, (struct wiring_state){agent->name, find_problem(&setup)});
    }
    return states;
}
