/*
 * Where `sbx setup` keeps a project's wiring. An agent's settings name a launcher, a short script
 * that fixes the workspace, the box and the profile. Both lie in sbx's configuration folder, which
 * no step can write.
 */
#pragma once

#include "policy.h"

/* The 1 is the version of the layout: PROJECT/AGENT_shell and PROJECT/AGENT.ini. */
#define WIRING_FOLDER "wiring/1"

#define CLAUDE_FOLDER ".claude"
#define CLAUDE_SETTINGS CLAUDE_FOLDER "/settings.local.json"
#define CODEX_FOLDER ".codex"
#define CODEX_HOOKS CODEX_FOLDER "/hooks.json"
#define CODEX_RULES CODEX_FOLDER "/rules/sbx.rules"
#define GEMINI_FOLDER ".gemini"
#define GEMINI_SETTINGS GEMINI_FOLDER "/settings.json"
#define NPM_SETTINGS ".npmrc"

const char *wiring_launcher(const char *workspace, const char *agent);
const char *wiring_profile(const char *workspace, const char *agent);
/*
 * For a workspace with no profile of its own: that of the project from which it was moved or
 * copied, or of which it is a linked work tree. NULL if there is none. The file may be missing.
 */
const char *wiring_inherited_profile(const char *workspace, const char *agent);
/* The agent whose launcher for `workspace` ran this process, or NULL. */
const char *wiring_calling_agent(const char *workspace);
/* The name of an agent's settings folder. NULL for npm. */
const char *wiring_agent_folder(const char *agent);

/*
 * For every step in a wired project: guards the settings, and shows the launchers. `workspace` is
 * the project, or a linked work tree of it.
 */
void wiring_protect(const char *project, const char *workspace, struct policy *policy);
bool wiring_is_unguarded(const struct policy *policy, const char *folder);
/*
 * For a command that came through a launcher: guards the workspace's folders on PATH. The agent
 * looks there for bash and git, which it runs outside.
 */
void wiring_guard_search_path(const char *workspace, struct policy *policy);
/* Shows a program, read-only, where that is possible. It does not keep a step from a live box. */
void wiring_show(const char *program, struct policy *policy);

/* Whether this process is in a sandbox of sbx. No variable can make it seem so. */
bool wiring_is_inside(void);
