#include "setup/agents.h"

#include "git/repository.h"
#include "setup/build_tools.h"
#include "setup/invocation.h"
#include "setup/settings.h"
#include "setup/side_hooks.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <stdlib.h>
#include <unistd.h>

#define CLAUDE_MANAGED "/etc/claude-code/managed-settings.json"
#define PREFIX "CLAUDE_CODE_SHELL_PREFIX"
#define CODEX_TOOL "^Bash$"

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

static int finish(struct setup *setup, struct edit *edit, json_t *document, struct error *error)
{
    if (setup->undo && !settings_name_launcher(edit->old))
        return 0;
    if (side_hooks_wire(setup, document, edit->path, error) < 0)
        return -1;
    if (edit_write_json(edit, document, error) < 0)
        return -1;
    edit_keep(edit, &setup->edits);
    return 0;
}

/* A file beside a launcher, which says that the launcher took the place of an empty prefix. */
static const char *empty_prefix_mark(const char *launcher)
{
    return resolve_loosely(arena_format("%s.empty-prefix", launcher));
}

static int wire_claude(struct setup *setup, struct error *error)
{
    struct edit edit;

    if (settings_open(setup, CLAUDE_SETTINGS, &edit, error) < 0)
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
    const bool was_empty = prefix && (!*prefix || access(empty_prefix_mark(prefix), F_OK) == 0);
    struct edit mark;
    if (edit_open(empty_prefix_mark(setup->launcher), &mark, error) < 0)
        return -1;
    mark.new = was_empty && !setup->undo ? "--undo makes " PREFIX " empty again.\n" : NULL;
    if (!setup->only_checks)
        edit_keep(&mark, &setup->edits);
    if (setup->undo && !was_empty)
        json_object_del(variables, PREFIX);
    else if (json_object_set_new(variables, PREFIX,
                                 json_string(setup->undo ? "" : setup->launcher)) < 0)
        return fail(error, "the path %s is not UTF-8", setup->launcher);
    drop_if_empty(document, "env");
    return finish(setup, &edit, document, error);
}

/* After any other failure of a hook, these agents run the command as it was. */
static const char *hook_command(const char *launcher)
{
    return arena_format("%s --hook || exit 2", invocation_quote(launcher));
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

    if (settings_open(setup, file, &edit, error) < 0)
        return -1;
    json_auto_t *document = edit_read_json(&edit, error);
    json_t *hooks = document ? member(document, "hooks", json_object(), &edit, error) : NULL;
    json_t *groups = hooks ? member(hooks, event, json_array(), &edit, error) : NULL;
    if (!groups)
        return -1;
    json_auto_t *ours = json_pack("{ss s[{ss ss}]}", "matcher", tool, "hooks", "type", "command",
                                  "command", hook_command(setup->launcher));
    json_auto_t *untimed = json_deep_copy(ours);
    if (timeout_ms)
        json_object_set_new(json_array_get(json_object_get(ours, "hooks"), 0), "timeout",
                            json_integer(timeout_ms));
    for (size_t i = 0; !setup->undo && i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        if (json_equal(group, ours) || (setup->only_checks && json_equal(group, untimed)))
            return finish(setup, &edit, document, error);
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

    if (settings_open(setup, CODEX_RULES, &rules, error) < 0)
        return -1;
    /* Sessions in other projects load the user's rule too, and must not call the hook by it. */
    rules.new = setup->undo
                    ? NULL
                    : arena_format("# By `sbx setup codex`: this program has a sandbox of its "
                                   "own.\nprefix_rule(pattern=[\"%s\"%s], decision=\"allow\")\n",
                                   setup->launcher, setup->only_hook ? ", \"-c\"" : "");
    edit_keep(&rules, &setup->edits);
    return wire_hook(setup, CODEX_HOOKS, "PreToolUse", CODEX_TOOL, 0, error);
}

/* If a hook times out, Gemini CLI runs the command as it was. So it gets the longest timer. */
static int wire_gemini(struct setup *setup, struct error *error)
{
    return wire_hook(setup, GEMINI_SETTINGS, "BeforeTool", "^run_shell_command$", INT32_MAX, error);
}

/* OpenCode's hooks are functions of a plugin. If one throws, the command does not run. */
static int wire_opencode(struct setup *setup, struct error *error)
{
    struct edit plugin;

    if (settings_open(setup, OPENCODE_PLUGIN, &plugin, error) < 0)
        return -1;
    if (plugin.old && !settings_name_launcher(plugin.old))
        return setup->undo ? 0 : fail(error, "%s is not by sbx (rename it first)", plugin.path);
    plugin.new = arena_format(
        "// By `sbx setup opencode`, which rewrites it.\n"
        "import { execFileSync } from \"node:child_process\"\n\n"
        "const launcher = \"%s\"\n\n"
        "const fileTools = { read: \"Read\", write: \"Write\", edit: \"Edit\" }\n\n"
        "export const Sbx = async ({ directory: cwd }) => {\n"
        "  const ask = (event) => {\n"
        "    const input = JSON.stringify({ cwd, ...event })\n"
        "    const answer = execFileSync(launcher, [\"--hook\"], { cwd, input, stdio: \"pipe\" })\n"
        "    return answer.length ? JSON.parse(answer).hookSpecificOutput : {}\n"
        "  }\n"
        "  const askOfFile = (hook_event_name, tool, { filePath: file_path, content }) =>\n"
        "    ask({ hook_event_name, tool_name: fileTools[tool], tool_input: { file_path, content } "
        "})\n"
        "  const callOf = ({ tool, sessionID, callID }, tool_input) =>\n"
        "    ({ tool_name: tool, session_id: sessionID, tool_use_id: callID, tool_input })\n"
        "  let briefing\n"
        "  return {\n"
        "    \"experimental.chat.system.transform\": async (_, { system }) => {\n"
        "      try { briefing ||= ask({ hook_event_name: \"SessionStart\" }) } catch {}\n"
        "      if (briefing?.additionalContext) system.push(briefing.additionalContext)\n"
        "    },\n"
        "    \"tool.execute.before\": async (call, { args }) => {\n"
        "      const { tool } = call\n"
        "      if (tool === \"bash\") Object.assign(args, ask({ tool_input: args }).tool_input)\n"
        "      if (tool === \"question\") {\n"
        "        const answer = ask({ hook_event_name: \"PreToolUse\", ...callOf(call, args) })\n"
        "        if (answer.permissionDecision) throw new Error(answer.permissionDecisionReason)\n"
        "        Object.assign(args, answer.tool_input)\n"
        "      }\n"
        "      if (!fileTools[tool] || !args.filePath?.includes(\"/tmp/\")) return\n"
        "      const answer = askOfFile(\"PreToolUse\", tool, args)\n"
        "      if (answer.permissionDecision) throw new Error(answer.permissionDecisionReason)\n"
        "      args.filePath = answer.updatedInput?.file_path || args.filePath\n"
        "    },\n"
        "    \"tool.execute.after\": async (call, result) => {\n"
        "      const { tool, args } = call\n"
        "      if (tool === \"question\") {\n"
        "        const event = { ...callOf(call, args), tool_response: result.metadata }\n"
        "        const answer = ask({ hook_event_name: \"PostToolUse\", ...event })\n"
        "        if (answer.additionalContext) result.output += \"\\n\" + "
        "answer.additionalContext\n"
        "      }\n"
        "      if (fileTools[tool] && args?.filePath?.includes(\"/tmp/\"))\n"
        "        askOfFile(\"PostToolUse\", tool, args)\n"
        "    },\n"
        "  }\n"
        "}\n",
        setup->launcher);
    plugin.new = setup->undo ? NULL : plugin.new;
    edit_keep(&plugin, &setup->edits);
    return 0;
}

/* Codex records its trust as the hash of a hook with the defaults filled in. */
static bool codex_trusts(const char *launcher)
{
    json_auto_t *hook = json_pack("{ss ss s[{ss ss sb si}]}", "event_name", "pre_tool_use",
                                  "matcher", CODEX_TOOL, "hooks", "type", "command", "command",
                                  hook_command(launcher), "async", false, "timeout", 600);
    char text[8192];
    size_t length = json_dumpb(hook, text, sizeof text, JSON_COMPACT | JSON_SORT_KEYS);
    const char *config =
        file_text(path_join(folder_from("CODEX_HOME", ".codex"), "config.toml"), 4 << 20);

    return config && length <= sizeof text && strstr(config, digest_hex(text, length));
}

static const char *obstacle_codex(const struct setup *setup)
{
    const char *of_user = wiring_launcher(NULL, "codex");

    /* The user's hook is the one that every work tree loads. */
    if (codex_trusts(access(of_user, F_OK) == 0 ? of_user : setup->launcher))
        return NULL;
    return "Codex skips a hook that you have not trusted (start it here, and trust the folder and, "
           "under /hooks, each hook of sbx)";
}

static const json_t *find(const json_t *document, const char *section, const char *key)
{
    return json_object_get(json_object_get(document, section), key);
}

/* The user's settings or the project's; NULL if they are unreadable. */
static json_t *read_settings(const struct setup *setup, bool of_user, const char *file)
{
    const struct setup place = {.workspace = setup->workspace, .user = of_user};
    struct error ignored;
    struct edit edit;

    return settings_open(&place, file, &edit, &ignored) < 0 ? NULL
                                                            : edit_read_json(&edit, &ignored);
}

static const char *obstacle_claude(const struct setup *setup)
{
    /* From the strongest to the weakest. */
    const char *files[] = {CLAUDE_MANAGED, CLAUDE_SETTINGS, CLAUDE_FOLDER "/settings.json",
                           settings_of_user(CLAUDE_SETTINGS)};
    bool knows_prefix = false, knows_sandbox = false;

    for (size_t i = 0; i < COUNT(files); i++) {
        const char *path = path_join(setup->workspace, files[i]);
        json_auto_t *settings = read_settings(setup, false, resolve_loosely(path));
        const char *prefix = json_string_value(find(settings, "env", PREFIX));
        const json_t *sandbox = find(settings, "sandbox", "enabled");
        if (!knows_prefix && prefix && !settings_name_launcher(prefix))
            return arena_format("%s sets " PREFIX ", which overrides the wiring (remove that)",
                                path);
        if (!knows_sandbox && json_is_true(sandbox))
            return arena_format(
                "%s turns on Claude Code's own sandbox, in which sbx cannot start, so every "
                "command fails (%s \"sandbox\": {\"enabled\": false} in %s)",
                path, i ? "set" : "ask its owner for",
                i && !setup->user ? CLAUDE_SETTINGS : "that file");
        knows_prefix |= prefix != NULL;
        knows_sandbox |= sandbox != NULL;
    }
    return NULL;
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
    json_auto_t *user = read_settings(setup, true, GEMINI_SETTINGS);
    json_auto_t *project = read_settings(setup, false, GEMINI_SETTINGS);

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
 * A linked work tree has no rule that exempts the project's launcher from Codex's sandbox. Returns
 * the workspace for wiring_command() that gives a launcher which is exempt, or NULL.
 */
static const char *codex_work_tree(const char *project, const json_t *event, const char *command,
                                   const char **ticket, struct error *error)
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
    if (access(settings_of_user(CODEX_RULES), F_OK) == 0)
        return (*ticket = wiring_record_command(tree, command, error)) ? tree : NULL;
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
    const char *command = member_text(input, "command"), *ticket = NULL;

    if (!command) {
        error_set(error, "the hook's event has no tool_input.command");
        return NULL;
    }
    if (strcmp(agent, "codex") == 0 &&
        !(workspace = codex_work_tree(workspace, event, command, &ticket, error)))
        return NULL;
    json_t *updated = json_deep_copy(input);
    command = wiring_command(workspace, agent, command, ticket);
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

#define HOOKED_INSIDE "[ \"$1\" = --hook ] && exit; exec \"$shell\" \"$@\""
/* Only a string: what a model hands it must never be taken for a script of the host's. */
#define HOOKED_OUTSIDE(agent)                                                \
    "[ \"$1\" = --hook ] && exec \"$sbx\" setup " agent " --hook\n"          \
    "unset MAKELEVEL npm_lifecycle_event # npx may have started the agent\n" \
    "exec \"$sbx-sh\" -c -- \"$2\"\n"

#define OWN_TOOLS "Its hooks and MCP servers, and its own web tools, run outside.\n"
#define WRAP(agent) "To contain all of it, run `sbx -p " agent " " agent "`.\n"

const struct agent agents[] = {
    {"claude", "[ \"$1\" = --hook ] && exit\n    exec \"$shell\" -c \"$1\"",
     "[ \"$1\" = --hook ] && exec \"$sbx\" setup claude --hook\n"
     "# Hooks and MCP servers come this way too. They are yours, and run as they did.\n"
     "case ${CLAUDE_PROJECT_DIR:+$AI_AGENT} in claude-code_*_harness)\n"
     "    case $1 in *'pwd -P >'*) ;; *) exec /bin/sh -c \"$1\" ;; esac\n"
     "esac\n"
     "exec \"$sbx-sh\" \"$1\"\n",
     "", wire_claude, obstacle_claude,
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
     .user_hook = USER_HOOK_TOO,
     .uses_hook = true},
    {"gemini",
     HOOKED_INSIDE,
     HOOKED_OUTSIDE("gemini"),
     "# Gemini CLI loads this into its own environment, outside.\nguard = .env\n",
     wire_gemini,
     obstacle_gemini,
     "Its file tools work outside: they see .env files, and can edit the wiring if you let "
     "them.\n" OWN_TOOLS "Commands that you type after ! pass no hook.\n" WRAP("gemini"),
     GEMINI_FOLDER,
     {GEMINI_SETTINGS},
     .user_hook = USER_HOOK_TOO,
     .uses_hook = true},
    {"opencode", HOOKED_INSIDE, HOOKED_OUTSIDE("opencode"), "", wire_opencode, NULL,
     "Its file tools work outside: they see .env files, and can edit the wiring if you let "
     "them.\n"
     "Its plugins, MCP and language servers, formatters and web tools run outside.\n"
     "Its permission rules for bash see the launcher, not the command.\n"
     "Commands that you type after ! pass no hook, and `opencode --pure` loads none.\n",
     .settings = {OPENCODE_PLUGIN}, .user_hook = USER_HOOK_ONLY, .uses_hook = true},
    {"npm", "exec \"$shell\" \"$@\"", "exec \"$sbx-sh\" \"$@\"\n", "guard = " NPM_SETTINGS "\n",
     wire_npm, obstacle_npm,
     "npm itself runs outside, with your login: it downloads, unpacks, and runs git.\n"
     "Global installs, the builds of git dependencies, and a program that you start without npm\n"
     "  (node app.js) are not wired.\n"
     "To contain all of it, run `sbx -p node npm`.\n",
     .settings = {NPM_SETTINGS}, .user_hook = USER_HOOK_TOO},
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
