/*
 * Keeps a step out of an agent's settings folder. A running agent reloads its settings, and runs
 * their hooks on the host, so holding a new file when the step ends would be too late. Only a mount
 * stops the write itself, and a mount needs a folder. So the whole folder is mounted read-only, and
 * is made first where it is missing.
 *
 * The agent's worktrees/ is read-only too, with a writable mount for each work tree. A tree that
 * the agent makes later is thus out of reach of the steps that are already running.
 */
#include "setup/agent_folder.h"

#include "guard/baseline.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* `git clean -d` and `git stash -u` remove an empty folder, and keep one with an ignored file. */
#define IGNORE_TEXT "# By sbx, which keeps commands from writing in this folder.\n/.gitignore\n"

static int make_folder(const char *place, const char *name)
{
    OWNED_FD parent = open_no_links(AT_FDCWD, place, O_PATH | O_DIRECTORY, 0);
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
    if (geteuid() != 0)
        return 0;
    if (fchown(file, owner.st_uid, owner.st_gid) < 0)
        return -1;
    return fchown(folder, owner.st_uid, owner.st_gid);
}

int agent_folder_make(const char *place, const char *name, struct error *error)
{
    const char *path = path_join(place, name);

    if (access(path, F_OK) == 0)
        return 0;
    if (make_folder(place, name) < 0)
        return fail_errno(error, "cannot make %s, to keep commands out of it (make it yourself)",
                          path);
    if (readlink(path, (char[1]){0}, 1) > 0)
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
    if (policy->workspace == WORKSPACE_STAGE || wiring_is_unguarded(policy, path) ||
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

    list_push(
        &policy->paths,
        (struct path_rule){.kind = PATH_WRITE, .path = tree, .optional = true, .origin = origin});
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
    list_each (file, &policy->files)
        if (strcmp(*file, path_join(workspace, name)) == 0)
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
