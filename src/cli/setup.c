/* sbx setup AGENT: shows the edits that wire a caller up, asks, and makes them. */
#include "cli/hook.h"
#include "cli/verbs.h"

#include "box/diff/lines.h"
#include "box/live.h"
#include "doctor/isolation.h"
#include "policy/edit.h"
#include "policy/spelling.h"
#include "secret/secrets.h"
#include "setup/project_tools.h"
#include "setup/settings.h"
#include "setup/wiring.h"
#include "util/confined.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <unistd.h>

/* Settings hold tokens. So no context shows, and JSON, where a line gains a comma, is redacted. */
static bool answer_changed_lines(const void *input, struct buffer *answer)
{
    const struct edit *edit = input;
    const char *old = edit->old ?: "", *new = edit->new ?: "";
    struct line_diff diff = lines_compare(old, strlen(old), new, strlen(new));

    list_each (line, &diff.lines) {
        if (line->sign == ' ')
            continue;
        const char *text =
            arena_format("%c %.*s\n", line->sign, (int)strcspn(line->text, "\n"), line->text);
        if (edit->old && word_matches(path_name(edit->path), "*.json", 0))
            secrets_replace(text, SYNTAX_SETTINGS, "***", answer);
        else
            buffer_add_string(answer, text);
    }
    return true;
}

static int print_edit(const struct edit *edit, struct error *error)
{
    BUFFER(lines, 64 << 20);

    if (confined_run(&(struct confined){.work = answer_changed_lines, .input = edit}, &lines) < 0)
        return fail_errno(error, "cannot show the change to %s", edit->path);
    verb_print("%s %s", !edit->old ? "create" : edit->new ? "change" : "remove", edit->path);
    for (char *rest = lines.data, *line; (line = strsep(&rest, "\n")) && *line;)
        verb_print("  %s", line);
    putchar('\n');
    return 0;
}

static void print_uncovered(const struct agent *agent)
{
    puts("Not covered:");
    each_word (line, agent->uncovered, "\n")
        verb_print("  %s", line);
    putchar('\n');
}

static void print_next(const struct setup *setup)
{
    const char *name = setup->agent->name;

    verb_print("To allow what is denied, %sedit %s",
               setup->agent->outside ? "run `sbx policy allow`, or " : "", setup->profile);
    if (!setup->agent->outside)
        return;
    if (setup->stage)
        verb_print("Commands write to a stage, which tools outside do not see: `sbx box diff %s`, "
                   "then `sbx box apply %s`.",
                   name, name);
    else
        verb_print("To see every change and deletion before it happens: `sbx setup %s%s --stage`.",
                   setup->user ? "--user " : "", name);
}

static const struct agent *find_agent(const char *name, struct error *error)
{
    struct spelling spelling = {.typed = name ?: ""};

    array_each (agent, agents, agent_count) {
        if (strcmp(agent->name, spelling.typed) == 0)
            return agent;
        spelling_offer(&spelling, agent->name);
    }
    error_set(error, "usage: sbx setup ");
    for (size_t i = 0; i < agent_count; i++)
        error_append(error, "%s%s", i ? "|" : "", agents[i].name);
    if (name)
        error_prefix(error, "setup does not know '%.60s'%s; ", name, spelling_hint(&spelling, ""));
    return NULL;
}

/* A live box would take the new settings for a step's, and hold them. */
static int refuse_live_boxes(const struct setup *setup, struct error *error)
{
    box_list boxes = box_all(setup->workspace);

    list_each (box, &boxes)
        if (box_is_live(box))
            return fail(error, "box %s is live in this workspace (run `sbx box stop %s` first)",
                        box->name, box->name);
    return 0;
}

static void offer_isolation(const struct setup *setup)
{
    const struct profile_places places = {setup->workspace, setup->workspace, !setup->user};
    struct profile_stack stack = {0};
    struct policy policy;

    list_push(&stack.profiles, setup->profile);
    /* A CI job runs on another host. */
    if (!setup->agent->outside || profile_load(&stack, &places, &policy, &(struct error){0}) < 0)
        return;
    const char *offer = isolation_offer(&policy);
    if (offer)
        verb_print("No command can run yet: this host forbids namespaces. %s.", offer);
}

static int report(const struct setup *setup)
{
    const char *name = setup->agent->name, *where = setup->user ? "all projects" : setup->workspace;

    if (setup->undo) {
        if (access(wiring_profile(NULL, name), F_OK) == 0)
            verb_print("%s is still wired for all projects (`sbx setup --user %s --undo`).", name,
                       name);
        else
            verb_print("%s is not wired for %s.", name, where);
        return 0;
    }
    wiring_states states = setup_inspect(setup->workspace);
    verb_print("%s is wired for %s.", name, where);
    print_next(setup);
    offer_isolation(setup);
    list_each (state, &states)
        if (state->agent == name && state->problem)
            verb_print("Not live yet: %s", state->problem);
    return 0;
}

/* The value of the last flag that sets it, or NULL. */
static const char *workspace_mode(const struct profile_stack *stack)
{
    const char *mode = NULL;

    list_each (flag, &stack->flags)
        if (flag->key == key_named("workspace"))
            mode = flag->typed;
    return mode;
}

/* Lists the shipped profiles that suit the project, and returns a line to show for each. */
static string_list propose_profiles(struct setup *setup)
{
    const project_tools tools = project_tools_find(setup->workspace);
    string_list lines = {0};

    list_each (tool, &tools) {
        const char *line = arena_format("%-11s for %s", tool->profile, tool->sign);
        struct error why;
        if (!setup->undo && profile_includes(setup->profile_text, tool->profile))
            continue;
        if (setup_try_profile(setup, tool->profile, &why) < 0)
            line = arena_format("%s is left out: %s", line, why.text);
        /* A command may have made the file since, and the user may have taken the profile out. */
        else if (setup->has_profile)
            line = arena_format("%s is left out (add it with -p %s)", line, tool->profile);
        else
            list_push(&setup->proposed, tool->profile);
        list_push(&lines, line);
    }
    return lines;
}

static void print_proposal(const struct setup *setup, const string_list *lines)
{
    if (!lines->count)
        return;
    puts(setup->proposed.count ? "Profiles for what the project uses (--no-detect leaves them out):"
                               : "Profiles for what the project uses:");
    list_each (line, lines)
        verb_print("  %s", *line);
    putchar('\n');
}

/* The hosts, since a profile's name does not say where commands may connect. */
static void print_hosts(const struct setup *setup)
{
    const string_list hosts = setup_hosts(setup);

    if (!hosts.count)
        return;
    puts("The profile lets commands reach:");
    list_each (host, &hosts)
        verb_print("  %s", *host);
    putchar('\n');
}

static int change(struct setup *setup, const struct options *options, struct error *error)
{
    bool asks = isatty(STDIN_FILENO) && !options->yes && !options->dry_run;
    string_list proposal = {0};

    if (setup_plan(setup, error) < 0)
        return -1;
    /* npm downloads outside, and its install scripts are what the wiring keeps off the network. */
    if (!options->no_detect && !setup->user && strcmp(setup->agent->name, "npm") != 0)
        proposal = propose_profiles(setup);
    if (setup->proposed.count && setup_plan(setup, error) < 0)
        return -1;
    if (setup->edits.count && !options->dry_run && !setup->user &&
        refuse_live_boxes(setup, error) < 0)
        return -1;
    if (asks && !setup->undo && !workspace_mode(&setup->stack) && setup->agent->outside &&
        access(setup->profile, F_OK) < 0) {
        setup->stage = verb_confirm("stage its commands' writes, so that every change and "
                                    "deletion waits for `sbx box apply`?");
        if (setup->stage)
            list_push(&setup->stack.flags,
                      (struct setting){key_named("workspace"), "stage", .origin.file = "--stage"});
        if (setup_plan(setup, error) < 0)
            return -1;
    }
    list_each (edit, &setup->edits)
        if (print_edit(edit, error) < 0)
            return -1;
    if (!setup->edits.count)
        puts("Nothing to change.\n");
    if (!setup->undo) {
        print_proposal(setup, &proposal);
        print_hosts(setup);
        print_uncovered(setup->agent);
    }
    if (fflush(stdout) != 0)
        return fail_errno(error, "cannot show the change, so it was not made");
    if (options->dry_run)
        return 0;
    if (asks && setup->edits.count && !verb_confirm("make these changes?")) {
        say("nothing was changed");
        return EXIT_NO;
    }
    list_each (edit, &setup->edits)
        if (edit_apply(edit, setup->workspace, error) < 0)
            return -1;
    return report(setup);
}

static int setup_main(const struct options *options, struct error *error)
{
    struct setup setup = {find_agent(options->words[0], error), .undo = options->undo,
                          .stage = spelling_same(workspace_mode(&options->stack) ?: "", "stage"),
                          .stack = options->stack};
    const struct profile_stack *stack = &options->stack;
    struct workspace workspace;

    if (!setup.agent || workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    setup.user = options->user;
    setup.workspace = workspace.path;
    setup.cwd = workspace.cwd;
    const bool is_build_tool = !setup.agent->folder && !setup.agent->uses_hook;
    if (setup.user && is_build_tool)
        return fail(error, "--user is for coding agents (set up %s in each project)",
                    setup.agent->name);
    if (options->hook && wiring_calling_agent(NULL)) {
        int is_wired = settings_find_session(&setup, error);
        if (is_wired > 0 && is_build_tool)
            return puts(wiring_launcher(setup.workspace, setup.agent->name)) < 0
                       ? fail_errno(error, "cannot name the launcher")
                       : 0;
        /* Or the agent's write of the event might fail. */
        while (!is_wired && getchar() != EOF)
            continue;
        return is_wired > 0 ? hook_main(&setup, error) : is_wired;
    }
    if (options->words[1])
        return fail(error, "setup takes one agent, and got '%.60s' too", options->words[1]);
    if (workspace.refused && !setup.user)
        return fail(error, "%s is %s, not a project (run setup in one, or name it with -C)",
                    workspace.path, workspace.refused);
    if (wiring_is_inside())
        return fail(error, "a step cannot change the wiring (run setup outside the sandbox)");
    if ((setup.undo || options->hook) &&
        (stack->flags.count || stack->profiles.count || stack->reset || stack->no_project))
        return fail(error, "%s writes no profile, so it takes no -p and no flag of a policy",
                    setup.undo ? "--undo" : "--hook");
    if (setup.stage && !setup.agent->outside)
        return fail(error, "--stage does not go with a job that nobody is there to review");
    return options->hook ? hook_main(&setup, error) : change(&setup, options, error);
}

const struct verb verb_setup = {
    "setup",
    setup_main,
    OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_SETUP | OPTIONS_DRY_RUN | OPTIONS_ANYWHERE,
    .most = INT_MAX,
    .operands = "claude|codex|gemini|opencode|npm|github-actions",
    .usage = "sbx setup claude|codex|gemini|opencode|npm|github-actions [OPTION...]\n",
    .about = "Wires that caller up for this project. Its commands share one box, have their\n"
             "denials explained, see no untracked .env file, and get ten minutes and half of\n"
             "the memory each. It shows the change first, and asks on a terminal.\n"
             "A new profile includes the shipped ones for the tools that the project uses.\n"
             "-p and the flags of a policy go into the profile, also one that exists.\n",
    .notes = "Exit status: 0; 1 if you declined; 125 on error.\n"
             "`sbx doctor` says whether the wiring is live.\n",
};
