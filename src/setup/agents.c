#include "setup/agents.h"

#include "git/repository.h"
#include "setup/invocation.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/confined.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <stdlib.h>
#include <unistd.h>

#define CLAUDE_SETTINGS CLAUDE_FOLDER "/settings.local.json"
#define CODEX_FOLDER ".codex"
#define CODEX_HOOKS CODEX_FOLDER "/hooks.json"
#define CODEX_RULES CODEX_FOLDER "/rules/sbx.rules"
#define GEMINI_SETTINGS GEMINI_FOLDER "/settings.json"
#define NPM_SETTINGS ".npmrc"
#define PREFIX "CLAUDE_CODE_SHELL_PREFIX"
#define CODEX_TOOL "^Bash$"

static bool settings_name_launcher(const char *text)
{
    return text && strstr(text, "/sbx/" WIRING_FOLDER "/");
}

/* Takes `empty`, and puts it there if the member is missing. */
static json_t *member(json_t *object, const char *key, json_t *empty, const struct edit *edit,
                      struct error *error)
{
    json_auto_t *owned = empty;

    if (!json_object_get(object, key))
        json_object_set(object, key, owned);
    json_t *found = json_object_get(object, key);
    if (found && json_typeof(found) == json_typeof(owned))
        return found;
    error_set(error, "%s: \"%s\" is not %s", edit->path, key,
              json_is_array(owned) ? "a list" : "an object");
    return NULL;
}

static void drop_if_empty(json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    if (!json_object_size(value) && !json_array_size(value))
        json_object_del(object, key);
}

static int finish(struct setup *setup, struct edit *edit, const json_t *document,
                  struct error *error)
{
    if (setup->undo && !settings_name_launcher(edit->old))
        return 0;
    if (edit_write_json(edit, document, error) < 0)
        return -1;
    edit_keep(edit, &setup->edits);
    return 0;
}

static int wire_claude(struct setup *setup, struct error *error)
{
    struct edit edit;

    if (edit_open(path_join(setup->workspace, CLAUDE_SETTINGS), &edit, error) < 0)
        return -1;
    json_auto_t *document = edit_read_json(&edit, error);
    json_t *variables = document ? member(document, "env", json_object(), &edit, error) : NULL;
    if (!variables)
        return -1;
    const char *prefix = member_text(variables, PREFIX);
    if (prefix && *prefix && !settings_name_launcher(prefix))
        return setup->undo ? 0
                           : fail(error, "%s already sets " PREFIX " to %.200s (remove that first)",
                                  edit.path, prefix);
    if (setup->undo)
        json_object_del(variables, PREFIX);
    else if (json_object_set_new(variables, PREFIX, json_string(setup->launcher)) < 0)
        return fail(error, "the path %s is not UTF-8", setup->launcher);
    drop_if_empty(document, "env");
    return finish(setup, &edit, document, error);
}

/* After any other failure of a hook, these agents run the command as it was. */
static const char *hook_command(const struct setup *setup)
{
    return arena_format("%s --hook || exit 2", invocation_quote(setup->launcher));
}

static void remove_hooks(json_t *groups)
{
    for (size_t i = json_array_size(groups); i--;) {
        json_t *hooks = json_object_get(json_array_get(groups, i), "hooks");
        for (size_t j = json_array_size(hooks); j--;) {
            if (!settings_name_launcher(member_text(json_array_get(hooks, j), "command")))
                continue;
            json_array_remove(hooks, j);
            if (!json_array_size(hooks))
                json_array_remove(groups, i);
        }
    }
}

static int wire_hook(struct setup *setup, const char *file, const char *event, const char *tool,
                     int timeout_ms, struct error *error)
{
    struct edit edit;

    if (edit_open(path_join(setup->workspace, file), &edit, error) < 0)
        return -1;
    json_auto_t *document = edit_read_json(&edit, error);
    json_t *hooks = document ? member(document, "hooks", json_object(), &edit, error) : NULL;
    json_t *groups = hooks ? member(hooks, event, json_array(), &edit, error) : NULL;
    if (!groups)
        return -1;
    json_auto_t *ours = json_pack("{ss s[{ss ss}]}", "matcher", tool, "hooks", "type", "command",
                                  "command", hook_command(setup));
    json_auto_t *untimed = json_deep_copy(ours);
    if (timeout_ms)
        json_object_set_new(json_array_get(json_object_get(ours, "hooks"), 0), "timeout",
                            json_integer(timeout_ms));
    for (size_t i = 0; !setup->undo && i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        if (json_equal(group, ours) || (setup->only_checks && json_equal(group, untimed)))
            return 0;
    }
    remove_hooks(groups);
    if (!setup->undo && json_array_append(groups, ours) < 0)
        return fail(error, "the path %s is not UTF-8", setup->launcher);
    drop_if_empty(hooks, event);
    drop_if_empty(document, "hooks");
    return finish(setup, &edit, document, error);
}

/*
 * sbx cannot start inside Codex's own sandbox. A rule exempts the launcher alone, so that sandbox
 * still holds apply_patch, and every command if the hook is ever skipped.
 */
static int wire_codex(struct setup *setup, struct error *error)
{
    struct edit rules;

    if (edit_open(path_join(setup->workspace, CODEX_RULES), &rules, error) < 0)
        return -1;
    rules.new = setup->undo
                    ? NULL
                    : arena_format("# By `sbx setup codex`: this program has a sandbox of its "
                                   "own.\nprefix_rule(pattern=[\"%s\"], decision=\"allow\")\n",
                                   setup->launcher);
    edit_keep(&rules, &setup->edits);
    return wire_hook(setup, CODEX_HOOKS, "PreToolUse", CODEX_TOOL, 0, error);
}

/* If a hook times out, Gemini CLI runs the command as it was. So it gets the longest timer. */
static int wire_gemini(struct setup *setup, struct error *error)
{
    return wire_hook(setup, GEMINI_SETTINGS, "BeforeTool", "^run_shell_command$", INT32_MAX, error);
}

/* Codex records its trust as the hash of a hook with the defaults filled in. */
static const char *obstacle_codex(const struct setup *setup)
{
    json_auto_t *hook = json_pack("{ss ss s[{ss ss sb si}]}", "event_name", "pre_tool_use",
                                  "matcher", CODEX_TOOL, "hooks", "type", "command", "command",
                                  hook_command(setup), "async", false, "timeout", 600);
    char text[8192];
    size_t length = json_dumpb(hook, text, sizeof text, JSON_COMPACT | JSON_SORT_KEYS);
    const char *config =
        file_text(path_join(folder_from("CODEX_HOME", ".codex"), "config.toml"), 4 << 20);

    if (config && length <= sizeof text && strstr(config, digest_hex(text, length)))
        return NULL;
    return "Codex skips a hook that you have not trusted (start it here, and trust the folder and, "
           "under /hooks, the hook)";
}

static const json_t *find(const json_t *document, const char *section, const char *key)
{
    return json_object_get(json_object_get(document, section), key);
}

static bool gemini_trusts(const char *home, const char *workspace)
{
    json_auto_t *folders = json_load_file(path_join(home, "trustedFolders.json"), 0, NULL);
    const char *folder;
    const json_t *level;
    bool trusted = false;
    size_t longest = 0;

    json_object_foreach(folders, folder, level)
    {
        const char *word = json_string_value(level) ?: "";
        if (*folder != '/' || strlen(folder) < longest ||
            !path_under(workspace, strcmp(word, "TRUST_PARENT") ? folder : path_parent(folder)))
            continue;
        longest = strlen(folder);
        trusted = after_prefix(word, "TRUST_");
    }
    return trusted;
}

static const char *obstacle_gemini(const struct setup *setup)
{
    const char *home = path_join(folder_from("GEMINI_CLI_HOME", "."), ".gemini");
    json_auto_t *user = json_load_file(path_join(home, "settings.json"), 0, NULL);
    struct error error;
    struct edit edit;

    if (edit_open(path_join(setup->workspace, GEMINI_SETTINGS), &edit, &error) < 0)
        return arena_string(error.text);
    json_auto_t *project = edit_read_json(&edit, &error);
    if (json_is_false(find(project, "hooksConfig", "enabled")
                          ?: find(user, "hooksConfig", "enabled")))
        return "Gemini CLI's hooks are off (remove hooksConfig.enabled from its settings)";
    if (json_is_false(find(json_object_get(user, "security"), "folderTrust", "enabled")) ||
        strings_equal(getenv("GEMINI_CLI_TRUST_WORKSPACE"), "true") ||
        gemini_trusts(home, setup->workspace))
        return NULL;
    return "Gemini CLI ignores the settings of a folder that you have not trusted (start it here, "
           "and trust the folder)";
}

/*
 * In a linked work tree, Codex takes its hooks from the main one, but its rules from the session's
 * own. Returns the work tree whose launcher those rules exempt from Codex's sandbox, or NULL.
 */
static const char *codex_work_tree(const char *project, const json_t *event, struct error *error)
{
    const char *session = member_text(event, "cwd");
    const char *tree = session && *session == '/' ? repository_enclosing(session) : NULL;

    if (!tree || !work_tree_is_linked(tree, project))
        return project;
    const char *rules = file_text(path_join(tree, CODEX_RULES), 1 << 20);
    if (rules && strstr(rules, wiring_launcher(project, "codex")))
        return project;
    if (access(wiring_launcher(tree, "codex"), F_OK) == 0)
        return tree;
    error_set(error,
              "Codex would not let sbx start in the work tree %s (run `sbx setup codex` there, and "
              "start Codex again)",
              tree);
    return NULL;
}

json_t *hook_answer(const char *agent, const char *workspace, const json_t *event,
                    struct error *error)
{
    const json_t *input = json_object_get(event, "tool_input");
    const char *command = member_text(input, "command");

    if (!command) {
        error_set(error, "the hook's event has no tool_input.command");
        return NULL;
    }
    if (strcmp(agent, "codex") == 0 && !(workspace = codex_work_tree(workspace, event, error)))
        return NULL;
    json_t *updated = json_deep_copy(input);
    command = arena_format("%s -c %s", invocation_quote(wiring_launcher(workspace, agent)),
                           invocation_quote(command));
    json_t *answer =
        strcmp(agent, "codex") == 0
            ? json_pack("{s{ss ss so}}", "hookSpecificOutput", "hookEventName", "PreToolUse",
                        "permissionDecision", "allow", "updatedInput", updated)
            : json_pack("{s{so}}", "hookSpecificOutput", "tool_input", updated);
    if (answer && json_object_set_new(updated, "command", json_string(command)) == 0)
        return answer;
    json_decref(answer);
    error_set(error, "cannot write the hook's answer");
    return NULL;
}

#define WORKFLOW_SHELL \
    "shell: env SBX_PROFILE=" GITHUB_PROFILE " SBX_BOX=ci sbx-sh -eo pipefail {0}"

static const char workflow_defaults[] =
    "defaults: # by `sbx setup github-actions`\n  run:\n    " WORKFLOW_SHELL "\n";

/* The first line that begins with `key`, after any of `indent`, and then has `separator`. */
static const char *find_key(const char *text, const char *indent, const char *key, char separator)
{
    for (const char *line = text; line; line = strchr(line, '\n'), line += line != NULL) {
        const char *rest = after_prefix(line + strspn(line, indent), key);
        if (rest && *after_blanks(rest) == separator)
            return line;
    }
    return NULL;
}

struct search {
    const char *(*find)(const char *text);
    const char *text;
};

static bool answer_search(const void *input, struct buffer *answer)
{
    const struct search *search = input;
    const char *found = search->find(search->text);
    const size_t offset = found ? found - search->text : 0;

    buffer_add(answer, &offset, found ? sizeof offset : 0);
    return true;
}

/* Runs `finder` on a file's old text in a confined child, since a step may have written it. */
static int search_file(const struct edit *edit, const char *(*finder)(const char *text),
                       const char **found, struct error *error)
{
    const struct search search = {finder, edit->old};
    size_t offset = 0;
    BUFFER(answer, sizeof offset);

    *found = NULL;
    if (!edit->old)
        return 0;
    if (confined_run(&(struct confined){.work = answer_search, .input = &search}, &answer) < 0)
        return fail_errno(error, "cannot parse %s", edit->path);
    memcpy(&offset, buffer_string(&answer), answer.length);
    *found = answer.length && offset < strlen(edit->old) ? edit->old + offset : NULL;
    return 0;
}

static const char *splice_text(const char *text, const char *at, size_t removed, const char *added)
{
    return arena_format("%.*s%s%s", (int)(at - text), text, added, at + removed);
}

static const char *find_shell(const char *text, bool is_ours)
{
    for (const char *line = text; (line = find_key(line, " \t", "script-shell", '='));) {
        size_t length = strcspn(line, "\n");
        if (settings_name_launcher(arena_slice(line, length)) == is_ours)
            return line;
        line += length;
    }
    return NULL;
}

static const char *find_our_shell(const char *text)
{
    return find_shell(text, true);
}

static const char *find_other_shell(const char *text)
{
    return find_shell(text, false);
}

static int wire_npm(struct setup *setup, struct error *error)
{
    const char *ours = setup->undo ? "" : arena_format("script-shell=%s\n", setup->launcher);
    struct edit edit;

    if (edit_open(path_join(setup->workspace, NPM_SETTINGS), &edit, error) < 0)
        return -1;
    const char *text = edit.old ?: "", *first, *other = NULL;
    if (!setup->undo && search_file(&edit, find_other_shell, &other, error) < 0)
        return -1;
    if (other)
        return fail(error, "%s already has `%.*s` (remove that first)", edit.path,
                    (int)strcspn(other, "\n"), other);
    if (search_file(&edit, find_our_shell, &first, error) < 0)
        return -1;
    if (!first && setup->undo)
        return 0;
    /* At the top, where it belongs to no [section]. */
    size_t length = first ? strcspn(first, "\n") : 0;
    edit.new = splice_text(text, first ?: text, length + (first && first[length]), ours);
    edit.new = *edit.new ? edit.new : NULL;
    edit_keep(&edit, &setup->edits);
    return 0;
}

static const char *obstacle_npm(const struct setup *setup)
{
    const char *shell = getenv("npm_config_script_shell") ?: getenv("NPM_CONFIG_SCRIPT_SHELL");

    return shell && *shell && strcmp(shell, setup->launcher) != 0
               ? "the variable npm_config_script_shell overrides .npmrc (unset it)"
               : NULL;
}

static int read_workflows(const char *workspace, edit_list *workflows, struct error *error)
{
    const char *folder = path_join(workspace, ".github/workflows");
    OWNED_DIR dir = dir_open(folder);
    string_list names = {0};

    dir_names(dir, &names);
    strings_sort(&names);
    list_keep(name, &names, word_matches(*name, "*.yml *.yaml", 0));
    list_each (name, &names) {
        struct edit edit;
        if (edit_open(path_join(folder, *name), &edit, error) < 0)
            return -1;
        if (edit.old)
            list_push(workflows, edit);
    }
    return 0;
}

/* A workflow with `defaults` of its own, or a job on another system, is left to the user. */
static const char *place_for_defaults(const char *text)
{
    return find_key(text, "", "defaults", ':') || strstr(text, "windows-") || strstr(text, "macos-")
               ? NULL
               : find_key(text, "", "jobs", ':');
}

static int wire_github(struct setup *setup, struct error *error)
{
    edit_list workflows = {0};

    if (read_workflows(setup->workspace, &workflows, error) < 0)
        return -1;
    list_each (edit, &workflows) {
        const char *at = strstr(edit->old, workflow_defaults);
        if (!setup->undo && search_file(edit, place_for_defaults, &at, error) < 0)
            return -1;
        if (!at)
            continue;
        size_t length = strlen(workflow_defaults);
        if (setup->undo && at[length] == ' ')
            return fail(error, "%s has more `defaults` than sbx wrote (remove its `shell` by hand)",
                        edit->path);
        edit->new = setup->undo ? splice_text(edit->old, at, length, "")
                                : splice_text(edit->old, at, 0, workflow_defaults);
        edit_keep(edit, &setup->edits);
    }
    return 0;
}

static const char *find_action(const char *text)
{
    for (const char *line = text; (line = find_key(line, " -", "uses", ':'));) {
        size_t length = strcspn(line, "\n");
        if (memmem(line, length, "sbx", 3))
            return line;
        line += length;
    }
    return NULL;
}

static const char *obstacle_github(const struct setup *setup)
{
    edit_list workflows = {0};
    struct error error;

    if (read_workflows(setup->workspace, &workflows, &error) < 0)
        return arena_string(error.text);
    list_each (edit, &workflows) {
        if (!strstr(edit->old, "sbx-sh"))
            return arena_format("%s has `defaults` of its own, or jobs for other systems, and was "
                                "left alone (give its Linux jobs `%s`)",
                                path_name(edit->path), WORKFLOW_SHELL);
        const char *action;
        if (search_file(edit, find_action, &action, &error) < 0)
            return arena_string(error.text);
        if (!action)
            return arena_format(
                "%s does not install sbx, so its steps fail (after the checkout, add "
                "a step that `uses` sbx's repository)",
                path_name(edit->path));
    }
    return workflows.count ? NULL
                           : ".github/workflows has no workflow (write one, and run `sbx setup "
                             "github-actions` again)";
}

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
     "A session that is running, or that starts in another folder, is not wired.\n" WRAP("claude"),
     CLAUDE_FOLDER, .settings = {CLAUDE_SETTINGS}},
    {"codex",
     HOOKED_INSIDE,
     HOOKED_OUTSIDE("codex"),
     "",
     wire_codex,
     obstacle_codex,
     "Its file tools (apply_patch, view_image) have only Codex's own sandbox.\n" OWN_TOOLS
     "Codex no longer asks before a command, which your login shell starts, outside.\n" WRAP(
         "codex"),
     CODEX_FOLDER,
     {CODEX_HOOKS, CODEX_RULES},
     .uses_hook = true},
    {"gemini",
     HOOKED_INSIDE,
     HOOKED_OUTSIDE("gemini"),
     "# Gemini CLI loads this into its own environment, outside.\nguard = .env\n",
     wire_gemini,
     obstacle_gemini,
     "Its file tools work outside: they see .env files, and can edit the wiring if you let "
     "them.\n" OWN_TOOLS
     "Commands that you type after ! pass no hook, and neither do those of a session that starts\n"
     "  in another folder.\n" WRAP("gemini"),
     GEMINI_FOLDER,
     {GEMINI_SETTINGS},
     .uses_hook = true},
    {"npm", "exec \"$shell\" \"$@\"", "exec \"$sbx-sh\" \"$@\"\n", "guard = " NPM_SETTINGS "\n",
     wire_npm, obstacle_npm,
     "npm itself runs outside, with your login: it downloads, unpacks, and runs git.\n"
     "Global installs, the builds of git dependencies, and a program that you start without npm\n"
     "  (node app.js) are not wired.\n"
     "To contain all of it, run `sbx -p node npm`.\n",
     .settings = {NPM_SETTINGS}},
    {"github-actions", NULL, NULL,
     "# Later steps, outside the sandbox, obey these.\nguard = .github\n", wire_github,
     obstacle_github,
     "Steps with `uses`, and steps or jobs that name another `shell`, run outside, on files that\n"
     "  contained steps have written.\n"
     "$GITHUB_ENV and $GITHUB_PATH cannot be written: use $GITHUB_OUTPUT.\n"
     "A pull request can change the workflow and the profile.\n",
     .settings = {NULL}},
};

const size_t agent_count = COUNT(agents);
