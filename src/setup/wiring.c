#include "setup/wiring.h"

#include "guard/baseline.h"
#include "plan/spec.h"
#include "setup/invocation.h"
#include "setup/settings.h"
#include "setup/work_trees.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"
#include "util/written.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    COMMAND_RECORD_S = 600,
};

static const char *user_folder(void)
{
    return path_join(folder_config(), WIRING_FOLDER "/user");
}

static const char *project_folder(const char *workspace)
{
    char *name = arena_format("%.32s", path_name(workspace));

    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    return arena_format("%s/" WIRING_FOLDER "/%s-%.16s", folder_config(), name,
                        digest_string(workspace));
}

static const char *wiring_folder(const char *workspace, const char *agent)
{
    return workspace ? project_folder(workspace) : path_join(user_folder(), agent);
}

/* Not the bare name: Gemini CLI would take that for itself. */
const char *wiring_launcher(const char *workspace, const char *agent)
{
    return arena_format("%s/%s_shell", wiring_folder(workspace, agent), agent);
}

const char *wiring_profile(const char *workspace, const char *agent)
{
    return arena_format("%s/%s.ini", wiring_folder(workspace, agent), agent);
}

static bool is_wired(const char *project, const char *agent)
{
    return project && access(wiring_launcher(project, agent), F_OK) == 0;
}

const char *wiring_find_project(const char *folder, const char *agent)
{
    for (; folder[1]; folder = path_parent(folder)) {
        if (is_wired(folder, agent))
            return folder;
        const char *main_tree = work_tree_main(folder);
        if (is_wired(main_tree, agent))
            return main_tree;
    }
    return NULL;
}

const char *wiring_command(const char *workspace, const char *agent, const char *command,
                           const char *ticket)
{
    if (is_wired(workspace, agent))
        return arena_format("%s -c %s", invocation_quote(wiring_launcher(workspace, agent)),
                            invocation_quote(command));
    return arena_format("%s -c %s %s%s%s", invocation_quote(wiring_launcher(NULL, agent)),
                        invocation_quote(command), invocation_quote(workspace), ticket ? " " : "",
                        ticket ?: "");
}

/* An empty file, commands/1/SHA-256 in the state folder. */
static const char *command_record(const char *workspace, const char *command, const char *ticket)
{
    return arena_format("%s/commands/1/%s", folder_state(),
                        digest_string(arena_format("%s%s%s", digest_string(ticket),
                                                   digest_string(workspace), command)));
}

static bool is_recent(int dir, const char *record)
{
    struct stat status;

    return fstatat(dir, record, &status, 0) == 0 && time(NULL) - status.st_mtime < COMMAND_RECORD_S;
}

const char *wiring_record_command(const char *workspace, const char *command, struct error *error)
{
    const char *ticket = random_digits(32), *record = command_record(workspace, command, ticket);
    OWNED_DIR dir = dir_open(path_parent(record));

    dir_each (entry, dir)
        if (!is_recent(dir->fd, entry->d_name))
            unlinkat(dir->fd, entry->d_name, 0);
    if (state_file_put(record, "", 0) == 0)
        return ticket;
    error_set_errno(error, "cannot record the command in %s", folder_state());
    return NULL;
}

int wiring_check_command(const char *workspace, const char *command, struct error *error)
{
    const struct agent *agent = wiring_calling_agent(NULL);

    if (!agent || !agent->uses_hook || access(wiring_profile(NULL, agent->name), F_OK) == 0)
        return 0;
    const char *record =
        command_record(workspace ?: "", command ?: "", getenv(WIRING_TICKET) ?: "");
    if (is_recent(AT_FDCWD, record) && unlink(record) == 0)
        return 0;
    return fail(error,
                "this launcher runs only what the hook gave it (start %s in a wired project)",
                agent->name);
}

/* The wiring folder that an agent's settings name, or NULL. */
static const char *folder_named_in(const char *file)
{
    const char *root = path_join(folder_config(), WIRING_FOLDER "/");
    const char *found = strstr(file_text(file, 4 << 20) ?: "", root);

    return found ? arena_slice(found, strlen(root) + strcspn(found + strlen(root), "/")) : NULL;
}

const char *wiring_inherited_profile(const char *workspace, const struct agent *agent)
{
    const char *folder = folder_named_in(path_join(workspace, agent->settings[0]))
                             ?: folder_named_in(settings_note(workspace, agent->name) ?: "");

    if (folder)
        return arena_format("%s/%s.ini", folder, agent->name);
    const char *project = work_tree_main(workspace);
    return wiring_profile(is_wired(project, agent->name) ? project : NULL, agent->name);
}

/* By the end of the path: the agent may have another configuration folder than `sbx setup` had. */
const struct agent *wiring_calling_agent(const char *workspace)
{
    const char *profile = strstr(getenv("SBX_PROFILE") ?: "", "/sbx/" WIRING_FOLDER "/");

    for (const struct agent *agent = agents; profile && agent < agents + agent_count; agent++)
        if (agent->outside && strstr(wiring_profile(workspace, agent->name), profile))
            return agent;
    return NULL;
}

void wiring_show(const char *program, struct policy *policy)
{
    struct resolved found;

    if (resolve(program, &found) == 0 && !written_link(&found, &(string_list){0}))
        list_push(&policy->paths, (struct path_rule){PATH_READ, program, .optional = true,
                                                     .origin = {"sbx-sh", 0, .is_default = true}});
}

static void protect_user(struct policy *policy)
{
    array_each (agent, agents, agent_count) {
        const char *launcher = wiring_launcher(NULL, agent->name);
        if (!settings_of_user(agent->settings[0]) || access(launcher, F_OK) < 0)
            continue;
        for (size_t i = 0; i < COUNT(agent->settings) && agent->settings[i]; i++)
            list_push(&policy->files, settings_of_user(agent->settings[i]));
        /* An agent that runs inside has a copy of those settings. */
        wiring_show(launcher, policy);
    }
}

void wiring_protect(const char *project, const char *workspace, struct policy *policy)
{
    if (access(path_join(folder_config(), WIRING_FOLDER), F_OK) < 0)
        return;
    if (access(user_folder(), F_OK) == 0)
        protect_user(policy);
    if (access(project_folder(project), F_OK) < 0)
        return;
    array_each (agent, agents, agent_count) {
        const char *launcher = wiring_launcher(project, agent->name);
        if (!agent->outside || access(launcher, F_OK) < 0)
            continue;
        for (size_t i = 0; i < COUNT(agent->settings) && agent->settings[i]; i++)
            list_push(&policy->files, path_join(workspace, agent->settings[i]));
        if (agent->folder)
            agent_folders_guard(workspace, agent->folder, policy);
        wiring_show(launcher, policy);
    }
}

static bool is_unguarded(const struct policy *policy, const char *folder)
{
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_UNGUARD && !rule->glob && path_under(folder, path_clean(rule->path)))
            return true;
    return false;
}

void wiring_guard_search_path(const char *workspace, struct policy *policy)
{
    each_word (entry, getenv("PATH"), ":") {
        const char *folder = path_clean(path_join(workspace, entry));
        folder = path_under(folder, workspace) ? folder : resolve_loosely(folder);
        const char *name = path_under(folder, workspace);
        if (name && *name && !is_unguarded(policy, folder))
            list_push(&policy->paths, (struct path_rule){PATH_GUARD, folder,
                                                         .origin = {.file = "the agent's PATH"}});
    }
}

bool wiring_is_inside(void)
{
    return access(SANDBOX_OWN_FOLDER, F_OK) == 0;
}

/* `git clean -d` and `git stash -u` remove an empty folder, and keep one with an ignored file. */
#define IGNORE_TEXT "# By sbx, which keeps commands from writing in this folder.\n/.gitignore\n"

static int make_folder(const char *place, const char *name)
{
    OWNED_FD parent = open_as_folder(AT_FDCWD, place);
    struct stat owner;

    if (parent < 0 || fstat(parent, &owner) < 0)
        return -1;
    if (mkdirat(parent, name, 0777) < 0)
        return errno == EEXIST || errno == EROFS ? 0 : -1;
    OWNED_FD folder = open_no_links(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0)
        return -1;
    OWNED_FD file = open_no_links(folder, ".gitignore", O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (file < 0 || fd_write_all(file, IGNORE_TEXT, strlen(IGNORE_TEXT)) < 0)
        return -1;
    return file_copy_owner(file, "", &owner) ?: file_copy_owner(folder, "", &owner);
}

int agent_folder_make(const char *place, const char *name, struct error *error)
{
    const char *path = path_join(place, name);

    if (access(path, F_OK) == 0)
        return 0;
    if (make_folder(place, name) < 0)
        return fail_errno(error, "cannot make %s, to keep commands out of it (make it yourself)",
                          path);
    if (link_read(AT_FDCWD, path))
        return fail(error,
                    "%s is a link to nothing, so a command could put the agent's settings there "
                    "(make its target, or remove it)",
                    path);
    return 0;
}

int agent_folders_make(const char *workspace, const char *name, struct error *error)
{
    string_list places = work_trees_within(workspace);

    list_push(&places, workspace);
    list_each (place, &places)
        if (agent_folder_make(*place, name, error) < 0)
            return -1;
    return 0;
}

bool agent_folder_guard(const char *place, const char *name, struct policy *policy)
{
    const char *path = path_join(place, name);

    /* What is staged does not reach the agent, and `sbx box apply` has guards of its own. */
    if (policy->workspace == WORKSPACE_STAGE || is_unguarded(policy, path) ||
        access(path, F_OK) < 0)
        return false;
    /* Unlike a rule, these are also added to a box that is live already. */
    list_push(&policy->files, path);
    return true;
}

/* Whether the user has a rule for the tree. A deeper mount would override it. */
static bool has_own_rule(const struct policy *policy, const char *workspace, const char *tree)
{
    list_each (rule, &policy->paths) {
        bool is_above = !rule->glob && !path_under(path_clean(rule->path), workspace);
        if (!rule->origin.is_default && !is_above && baseline_rule_covers(rule, tree))
            return true;
    }
    return false;
}

/* As default rules, so that a live box without them still takes the step. */
static void open_work_tree(const char *workspace, const char *tree, size_t rule_count,
                           struct policy *policy)
{
    const struct origin origin = {"the agent's work tree", 0, .is_default = true};

    list_push(&policy->paths,
              (struct path_rule){PATH_WRITE, tree, .optional = true, .origin = origin});
    for (size_t i = 0; i < rule_count; i++) {
        struct path_rule rule = policy->paths.items[i];
        const char *rest = path_under(path_clean(rule.path), workspace);
        if (!rest || (rule.kind != PATH_GUARD && rule.kind != PATH_UNGUARD))
            continue;
        rule.path = path_clean(path_join(tree, rest));
        rule.origin = origin;
        list_push(&policy->paths, rule);
    }
}

void agent_folders_guard(const char *workspace, const char *name, struct policy *policy)
{
    size_t rule_count = policy->paths.count;

    /* Both a wired workspace and the caller of sbx-sh ask for this. */
    if (strings_have(&policy->files, path_join(workspace, name)))
        return;
    string_list trees = work_trees_within(workspace);
    agent_folder_guard(workspace, name, policy);
    list_each (tree, &trees) {
        bool is_guarded = agent_folder_guard(*tree, name, policy);
        if (is_guarded && policy->workspace == WORKSPACE_WRITE &&
            path_under(*tree, path_join(workspace, name)) &&
            !has_own_rule(policy, workspace, *tree))
            open_work_tree(workspace, *tree, rule_count, policy);
    }
}
