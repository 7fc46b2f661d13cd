#include "setup/work_trees.h"

#include "git/files.h"
#include "git/repository.h"
#include "setup/wiring.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/written.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

const char *work_tree_common_folder(const char *tree)
{
    const char *folder = repository_folder(tree);

    if (!folder)
        return NULL;
    const char *common = repository_common(folder);
    const char *named = repository_work_tree(folder, git_config_for_key(common, "worktree"));
    return named && strcmp(named, tree) == 0 ? common : NULL;
}

/* The linked work trees of the repository of `tree` whose two ends agree. */
static string_list linked_trees(const char *tree)
{
    const char *common = work_tree_common_folder(tree);
    const char *records = common ? path_join(common, "worktrees") : NULL;
    OWNED_DIR dir = records ? dir_open_no_links(AT_FDCWD, records) : NULL;
    string_list trees = {0};

    dir_each (entry, dir) {
        const char *folder = path_join(records, entry->d_name);
        const char *linked = repository_work_tree(folder, &(struct git_config){0});
        if (linked)
            list_push(&trees, linked);
    }
    return trees;
}

string_list work_trees_within(const char *workspace)
{
    string_list trees = linked_trees(workspace);

    list_keep(tree, &trees, *(path_under(*tree, workspace) ?: ""));
    return trees;
}

bool work_tree_is_linked(const char *tree, const char *project)
{
    string_list trees = linked_trees(project);

    return strings_have(&trees, tree);
}

const char *work_tree_named_main(const char *tree)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, path_join(tree, ".git"));
    const char *named = git_pointer_read(fd, "gitdir: ");
    const char *records = named ? path_parent(path_clean(path_join(tree, named))) : "/";

    return strcmp(path_name(records), "worktrees") == 0
               ? resolve_loosely(path_parent(path_parent(records)))
               : NULL;
}

const char *work_tree_main(const char *tree)
{
    const char *git = repository_folder(tree), *common = git ? repository_common(git) : NULL;

    return common != git && work_tree_is_linked(tree, path_parent(common)) ? path_parent(common)
                                                                           : NULL;
}

/* Whether it lies where an agent makes work trees, which is read-only to a wired command. */
static bool is_agents(const char *tree, const char *workspace)
{
    const char *rest = path_under(tree, workspace);

    return rest && (path_under(rest, CLAUDE_FOLDER "/worktrees") ||
                    path_under(rest, GEMINI_FOLDER "/worktrees"));
}

const char *work_tree_for(const char *project, const char *agent, const char *folder)
{
    string_list trees = linked_trees(project), writable = {0};
    const char *workspace = project;

    list_push(&writable, project);
    /* From the root down, since an agent makes work trees inside work trees too. */
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        const char *place = arena_slice(folder, end - folder);
        if (!strings_have(&trees, place))
            continue;
        bool is_wired = access(wiring_launcher(place, agent), F_OK) == 0;
        bool may_be_forged = written_covers(place, &writable) || written_has_git(place);
        if (is_wired || !may_be_forged || is_agents(place, workspace))
            workspace = place;
    }
    return workspace;
}
