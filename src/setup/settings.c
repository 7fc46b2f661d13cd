#include "setup/settings.h"

#include "git/index.h"
#include "plan/workspace.h"
#include "setup/build_tools.h"
#include "setup/invocation.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static const struct {
    const char *project_file;
    const char *variable, *fallback, *file; /* the first two are for folder_from() */
} user_files[] = {
    {CLAUDE_SETTINGS, "CLAUDE_CONFIG_DIR", CLAUDE_FOLDER, "settings.json"},
    {CODEX_HOOKS, "CODEX_HOME", CODEX_FOLDER, "hooks.json"},
    {CODEX_RULES, "CODEX_HOME", CODEX_FOLDER, "rules/sbx.rules"},
    {GEMINI_SETTINGS, "GEMINI_CLI_HOME", ".", GEMINI_SETTINGS},
    {OPENCODE_PLUGIN, "XDG_CONFIG_HOME", ".config", "opencode/plugins/sbx.js"},
    {NPM_SETTINGS, "NPM_CONFIG_USERCONFIG", NPM_SETTINGS, "."},
};

bool settings_name_launcher(const char *text)
{
    return text && strstr(text, "/sbx/" WIRING_FOLDER "/");
}

const char *settings_of_user(const char *file)
{
    array_each (row, user_files, COUNT(user_files))
        if (strings_equal(row->project_file, file))
            return path_clean(path_join(folder_from(row->variable, row->fallback), row->file));
    return NULL;
}

int settings_open(const struct setup *setup, const char *file, struct edit *edit,
                  struct error *error)
{
    const char *path = setup->user ? settings_of_user(file) : path_join(setup->workspace, file);
    struct resolved found;

    /* Many keep their dot files elsewhere, behind links. */
    if (setup->user) {
        resolve(path, &found);
        path = written_link(&found, &(string_list){0}) ? path : found.path;
    }
    if (edit_open(path, edit, error) < 0)
        return -1;
    edit->may_have_comments = strcmp(file, GEMINI_SETTINGS) == 0;
    edit->may_have_byte_order_mark = strcmp(file, CODEX_HOOKS) != 0;
    return 0;
}

static bool is_tracked(const char *workspace, const char *file)
{
    tracked_file_list files = {0};

    list_push(&files, (struct tracked_file){.path = path_join(workspace, file)});
    git_find_tracking(&files);
    return files.items[0].tracking != UNTRACKED;
}

/* Whether the project's own settings are without the hook, and so the user's must have it. */
static bool relies_on_user(const struct setup *setup)
{
    const char *file = setup->agent->settings[0];

    if (setup->agent->user_hook == USER_HOOK_ONLY)
        return true;
    if (!setup->agent->user_hook || !is_tracked(setup->workspace, file))
        return false;
    return !setup->only_checks ||
           !settings_name_launcher(file_text(path_join(setup->workspace, file), 4 << 20));
}

bool settings_are_tracked(const struct setup *setup)
{
    return setup->agent->settings[0] && is_tracked(setup->workspace, setup->agent->settings[0]);
}

/* Takes what the agent's wiring would change in `other`: in one file, or in all but that one. */
static int plan_part(struct setup *setup, struct setup other, const char *file, bool is_wanted,
                     struct error *error)
{
    other.edits = (edit_list){0};
    if (other.agent->wire(&other, error) < 0)
        return -1;
    list_each (edit, &other.edits)
        if (strings_equal(edit->path, path_join(other.workspace, file)) == is_wanted)
            list_push(&setup->edits, *edit);
    return 0;
}

static int plan_project(struct setup *setup, struct error *error)
{
    const char *file = setup->agent->settings[0];
    struct setup removal = *setup;

    if (setup->agent->user_hook == USER_HOOK_ONLY)
        return 0;
    if (!setup->agent->user_hook && !setup->undo && !setup->only_checks &&
        settings_are_tracked(setup))
        return fail(error,
                    "git tracks %s, so the wiring would be committed (run `git rm --cached %s` "
                    "first, or add --user)",
                    file, file);
    if (setup->undo || !relies_on_user(setup))
        return setup->agent->wire(setup, error);
    removal.undo = true;
    if (plan_part(setup, removal, file, true, error) < 0)
        return -1;
    return plan_part(setup, *setup, file, false, error);
}

/* A file beside a project's launcher, which says that the project needs the user's hook. */
static const char *mark_of(const char *launcher)
{
    return arena_format("%s.user-hook", launcher);
}

#define MARK_TEXT "This project needs the hook in the user's settings.\n"

/* The mark that the project has left behind if it has moved, or NULL. */
static const char *former_mark(const struct setup *setup)
{
    const char *folder = path_parent(wiring_inherited_profile(setup->workspace, setup->agent));
    const char *mark = mark_of(path_join(folder, path_name(setup->launcher)));
    const char *place = after_prefix(file_text(mark, 1 << 20) ?: "", MARK_TEXT);

    if (!place || !*place || strcmp(mark, mark_of(setup->launcher)) == 0)
        return NULL;
    return access(arena_slice(place, strlen(place) - 1), F_OK) < 0 && errno == ENOENT ? mark : NULL;
}

static int plan_mark(struct setup *setup, struct error *error)
{
    const char *former = former_mark(setup);
    struct edit mark;

    if (setup->only_checks)
        return 0;
    if (edit_open(resolve_loosely(mark_of(setup->launcher)), &mark, error) < 0)
        return -1;
    mark.new = setup->undo ? NULL : arena_format(MARK_TEXT "%s\n", setup->workspace);
    edit_keep(&mark, &setup->edits);
    if (!former)
        return 0;
    if (edit_open(resolve_loosely(former), &mark, error) < 0)
        return -1;
    mark.new = NULL;
    edit_keep(&mark, &setup->edits);
    return 0;
}

const char *settings_note(const char *workspace, const char *agent)
{
    const char *folder = work_tree_common_folder(workspace) ? repository_folder(workspace) : NULL;

    return folder ? arena_format("%s/sbx-%s", folder, agent) : NULL;
}

static int plan_note(struct setup *setup, struct error *error)
{
    const char *path = settings_note(setup->workspace, setup->agent->name);
    struct edit note;

    if (setup->only_checks || !setup->agent->user_hook)
        return 0;
    if (!path && !setup->undo && setup->agent->user_hook == USER_HOOK_ONLY)
        return fail(error,
                    "%s is no git repository, so its wiring would be lost unnoticed if it moved "
                    "(run `git init`, or add --user)",
                    setup->workspace);
    if (!path)
        return 0;
    if (edit_open(path, &note, error) < 0)
        return -1;
    note.new = !setup->undo &&relies_on_user(setup) ? arena_format("%s\n", setup->launcher) : NULL;
    edit_keep(&note, &setup->edits);
    return 0;
}

static bool serves_other_project(const struct setup *setup)
{
    const char *root = path_join(folder_config(), WIRING_FOLDER);
    const char *former = setup->user ? NULL : former_mark(setup);
    OWNED_DIR dir = dir_open(root);

    dir_each (entry, dir) {
        const char *launcher =
            arena_format("%s/%s/%s", root, entry->d_name, path_name(setup->launcher));
        if (strcmp(launcher, setup->launcher) != 0 && !strings_equal(mark_of(launcher), former) &&
            access(mark_of(launcher), F_OK) == 0)
            return true;
    }
    return false;
}

/* The user's launcher, and the settings that name it. They stay for as long as any need them. */
static int plan_user(struct setup *setup, struct error *error)
{
    const struct agent *agent = setup->agent;
    struct setup user = *setup;

    user.user = true;
    user.launcher = wiring_launcher(NULL, agent->name);
    user.profile = wiring_profile(NULL, agent->name);
    user.only_hook = setup->user ? setup->undo : access(user.profile, F_OK) < 0;
    user.undo = setup->undo && user.only_hook && !serves_other_project(setup);
    if (setup->undo && !user.undo && (!setup->user || access(user.launcher, F_OK) < 0))
        return 0;
    if (!user.undo && setup_plan_launcher(&user, error) < 0)
        return -1;
    if (agent->wire(&user, error) < 0)
        return -1;
    if (user.undo && setup_plan_launcher(&user, error) < 0)
        return -1;
    setup->edits = user.edits;
    return 0;
}

static bool concerns_user(const struct setup *setup)
{
    if (!setup->agent->user_hook)
        return false;
    bool is_there = access(mark_of(setup->launcher), F_OK) == 0;
    if (setup->undo)
        return (is_there || former_mark(setup)) && !setup->only_checks;
    return relies_on_user(setup) ||
           (setup->agent->user_hook == USER_HOOK_TOO && (is_there || !setup->only_checks));
}

/* The work trees of a repository share the list, so each has lines of its own there. */
static const char *ignore_lines(const struct setup *setup, const char *root, const char *common)
{
    const char *folder = repository_folder(root), *lines = "";

    array_each (file, setup->agent->settings, COUNT(setup->agent->settings))
        if (*file)
            lines = arena_format(
                "%s/%s\n", lines,
                with_backslashes(path_under(path_join(setup->workspace, *file), root), "\\*?["));
    return arena_format("# By `sbx setup %s`%s%s\n%s", setup->agent->name,
                        strcmp(folder, common) ? " in " : "",
                        strcmp(folder, common) ? path_name(folder) : "", lines);
}

#define NEW_IGNORE_FILE "# `sbx setup` made this file.\n"

/* At the top of the file, so that it does not matter how its last line ends. */
static int plan_ignore(struct setup *setup, struct error *error)
{
    const char *root = repository_enclosing(setup->workspace);
    const char *common = root ? work_tree_common_folder(root) : NULL;
    struct edit edit;

    if (!common || setup->only_checks || !setup->agent->settings[0] ||
        setup->agent->user_hook == USER_HOOK_ONLY ||
        strchr(path_under(setup->workspace, root), '\n'))
        return 0;
    if (edit_open(path_join(common, "info/exclude"), &edit, error) < 0)
        return setup->undo ? 0 : -1;
    const char *lines = ignore_lines(setup, root, common), *old = edit.old ?: NEW_IGNORE_FILE;
    const char *found = strstr(old, lines);
    if (setup->undo && found) {
        edit.new = arena_format("%.*s%s", (int)(found - old), old, found + strlen(lines));
        edit.new = strcmp(edit.new, NEW_IGNORE_FILE) ? edit.new : NULL;
    } else if (!setup->undo && !found) {
        edit.new = arena_format("%s%s", lines, old);
    }
    edit_keep(&edit, &setup->edits);
    return 0;
}

int settings_plan(struct setup *setup, struct error *error)
{
    if (setup->user)
        return plan_user(setup, error);
    if (plan_project(setup, error) < 0)
        return -1;
    if (plan_ignore(setup, error) < 0 || plan_note(setup, error) < 0)
        return -1;
    if (!concerns_user(setup))
        return 0;
    return plan_mark(setup, error) < 0 ? -1 : plan_user(setup, error);
}

/* A move by hand breaks the repository's record of a work tree, and so can a step. */
static int check_no_tree_is_lost(const char *folder, const char *agent, struct error *error)
{
    for (; folder[1]; folder = path_parent(folder)) {
        const char *project = work_tree_named_main(folder);
        if (project && access(wiring_launcher(project, agent), F_OK) == 0)
            return fail(error,
                        "git no longer lists %s as a work tree of %s, so no command runs (run `git "
                        "worktree repair` or `sbx setup %s` there)",
                        folder, project, agent);
    }
    return 0;
}

int settings_find_session(struct setup *setup, struct error *error)
{
    const char *name = setup->agent->name;
    const bool is_claude = strcmp(name, "claude") == 0;
    struct workspace here;

    /* Claude Code's hooks start where its last command ended. */
    const char *start = is_claude ? getenv("CLAUDE_PROJECT_DIR") : NULL;
    if (start && chdir(start) < 0)
        return fail_errno(error, "cannot enter the project %s", start);
    if (workspace_find(NULL, &here, error) < 0)
        return -1;
    const char *project = wiring_find_project(here.cwd, name);
    /* Its commands pass no hook, and the project's own settings have all the others. */
    if (project && is_claude &&
        strstr(file_text(path_join(project, CLAUDE_SETTINGS), 4 << 20) ?: "",
               arena_format("%s --hook", invocation_quote(wiring_launcher(project, name)))))
        return false;
    if (!project && access(settings_note(here.path, name) ?: "", F_OK) == 0)
        return fail(error,
                    "%s was moved or copied since it was wired, so no command runs (run `sbx setup "
                    "%s` there)",
                    here.path, name);
    if (!project && access(wiring_profile(NULL, name), F_OK) < 0)
        return check_no_tree_is_lost(here.cwd, name, error);
    if (!project && here.refused)
        return fail(error, "%s is %s, not a project, so no command runs (start %s in a project)",
                    here.path, here.refused, name);
    setup->workspace = project ?: here.path;
    if (setenv("SBX_PROFILE", wiring_profile(project, name), 1) < 0 ||
        setenv("SBX_WORKSPACE", setup->workspace, 1) < 0)
        return fail_errno(error, "cannot set the session's variables");
    return true;
}
