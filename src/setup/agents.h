/*
 * The coding agents and build tools that `sbx setup` knows, and how each is told to run its
 * commands through sbx-sh. To add one, add a row to the table at the end of agents.c.
 */
#pragma once

#include "setup/setup.h"

#define CLAUDE_FOLDER ".claude"
#define GEMINI_FOLDER ".gemini"
#define CLAUDE_SETTINGS CLAUDE_FOLDER "/settings.local.json"
#define CODEX_FOLDER ".codex"
#define CODEX_HOOKS CODEX_FOLDER "/hooks.json"
#define CODEX_RULES CODEX_FOLDER "/rules/sbx.rules"
#define GEMINI_SETTINGS GEMINI_FOLDER "/settings.json"
#define OPENCODE_PLUGIN ".opencode/plugins/sbx.js"
#define GITHUB_PROFILE ".github/sbx.ini"

/* When one project's wiring puts a hook in the user's settings (setup/settings.h). */
enum user_hook {
    USER_HOOK_NEVER,
    USER_HOOK_TOO, /* beside the project's, or in its place if git tracks that file */
    USER_HOOK_ONLY,
};

struct agent {
    const char *name;
    /* Shell code for the launcher: what it does inside a sandbox, and outside. NULL for none. */
    const char *inside, *outside;
    const char *guards; /* lines for the profile's [files] */
    /* Edits the agent's own settings. */
    int (*wire)(struct setup *setup, struct error *error);
    /* What keeps complete wiring from being used, with the cure; or NULL. May be NULL. */
    const char *(*obstacle)(const struct setup *setup);
    const char *uncovered; /* lines that tell the user what still runs outside */
    /* In the workspace: its settings folder, if it has one, and the files that name the launcher.
     */
    const char *folder, *settings[2];
    enum user_hook user_hook;
    bool uses_hook; /* it calls `sbx setup NAME --hook` before each command */
};

extern const struct agent agents[];
extern const size_t agent_count;

/* The answer to a hook's event, which sends its command through the launcher; or NULL. */
json_t *hook_answer(const char *agent, const char *workspace, const json_t *event,
                    struct error *error);
