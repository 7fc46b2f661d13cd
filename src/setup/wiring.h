/*
 * Where `sbx setup` keeps a project's wiring, and how steps are kept from changing it. An agent's
 * settings name a launcher: a short script that fixes the workspace, the box and the profile, and
 * runs sbx-sh. The launcher and the profile lie in sbx's configuration folder, which no step can
 * write. The settings lie in the workspace, so each step gets guards for them.
 */
#pragma once

#include "policy.h"
#include "setup/agents.h"

/* The 1 is the version of the layout: PROJECT/AGENT_shell and PROJECT/AGENT.ini, and user/AGENT for
 * PROJECT. */
#define WIRING_FOLDER "wiring/1"

/* With no workspace, these and wiring_calling_agent() are about the user's wiring. */
const char *wiring_launcher(const char *workspace, const char *agent);
const char *wiring_profile(const char *workspace, const char *agent);
/* The wired project that holds a resolved folder, or whose linked work tree does; or NULL. */
const char *wiring_find_project(const char *folder, const char *agent);
/*
 * Shell code that runs a command through the workspace's launcher, or else the user's. `ticket` is
 * from wiring_record_command(), or NULL.
 */
const char *wiring_command(const char *workspace, const char *agent, const char *command,
                           const char *ticket);

/* The variable in which the user's launcher passes the ticket on. */
#define WIRING_TICKET "SBX_TICKET"
/*
 * Codex lets every session start the user's launcher outside its sandbox, even in a project that is
 * not wired. So, short of `setup --user`, that launcher runs only a command which the hook has just
 * recorded for the workspace: once, and with the random ticket that this returns, or else NULL. The
 * check passes any other caller of sbx-sh.
 */
const char *wiring_record_command(const char *workspace, const char *command, struct error *error);
int wiring_check_command(const char *workspace, const char *command, struct error *error);
/*
 * For a workspace with no profile of its own: that of the project from which it was moved or
 * copied, or of which it is a linked work tree; or else the user's. The file may be missing.
 */
const char *wiring_inherited_profile(const char *workspace, const struct agent *agent);
/* The agent whose launcher for `workspace` ran this process, or NULL. */
const struct agent *wiring_calling_agent(const char *workspace);

/*
 * For every step in a wired project: guards the settings, and shows the launchers. `workspace` is
 * the project, or a linked work tree of it.
 */
void wiring_protect(const char *project, const char *workspace, struct policy *policy);
/*
 * For a command that came through a launcher: guards the workspace's folders on PATH. The agent
 * looks there for bash and git, which it runs outside.
 */
void wiring_guard_search_path(const char *workspace, struct policy *policy);
/* Shows a program, read-only, where that is possible. It does not keep a step from a live box. */
void wiring_show(const char *program, struct policy *policy);

/* Whether this process is in a sandbox of sbx. No variable can make it seem so. */
bool wiring_is_inside(void);

/*
 * Keeps a step out of an agent's settings folder. A running agent reloads its settings, and runs
 * their hooks on the host, so holding back a new file when the step ends would be too late. Only a
 * mount stops the write itself, and a mount needs a folder. So the whole folder is mounted
 * read-only, and is made first where it is missing.
 *
 * The agent's worktrees/ is read-only too, with a writable mount for each work tree. A tree that
 * the agent makes later is thus out of reach of the steps that are already running.
 */

/* Makes the folder `name`, such as .claude, in one place, unless it is there. */
int agent_folder_make(const char *place, const char *name, struct error *error);
/* The same in a workspace, and in each work tree inside it. */
int agent_folders_make(const char *workspace, const char *name, struct error *error);

/* Makes that folder read-only, unless it is missing or unguarded. Returns whether it did. */
bool agent_folder_guard(const char *place, const char *name, struct policy *policy);
/*
 * The same in a workspace, and in each work tree inside it. The work trees that the agent has made
 * in its folder stay writable, with the guards of a workspace.
 */
void agent_folders_guard(const char *workspace, const char *name, struct policy *policy);
