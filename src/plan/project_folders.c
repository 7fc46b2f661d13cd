#include "plan/project_folders.h"

#include "guard/folder_tree.h"
#include "util/path.h"

enum {
    ALWAYS_DEPTH = 2,
    MOST_DEPTH = 4,
};

struct search {
    const char *root;
    bool any_depth;
    struct project_files found;
};

/* Folders in which a package keeps its dotenv files. */
static bool is_settings_folder(const char *name)
{
    static const char *const names[] = {".envs", "config", "docker", "env", "prisma"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* Agents keep linked work trees in these, each with a copy of the project's dotenv files. */
static bool holds_work_trees(const struct search *search, const char *folder)
{
    const char *name = path_under(folder, search->root);

    return strcmp(name, ".worktrees") == 0 || strcmp(name, "worktrees") == 0 ||
           strcmp(name, ".claude/worktrees") == 0;
}

/* Returns how many files the folder has, not counting those whose names begin with a dot. */
static size_t note_files(struct search *search, const struct tree_folder *folder, const char *path)
{
    /* Cookiecutter Django's dotenv files have names such as .envs/.production/.postgres. */
    const bool is_in_envs = strcmp(path_name(path_parent(path)), ".envs") == 0;
    size_t files = 0;

    tree_each_entry (entry, folder) {
        const char *name = entry + 1;
        files += *name != '.';
        if (strcmp(name, ".git") == 0) {
            if (path != search->root)
                list_push(&search->found.repositories, path);
        } else if (*entry == ENTRY_SETTINGS || *entry == ENTRY_SETTINGS_LINK ||
                   (is_in_envs && *name == '.')) {
            list_push(&search->found.settings, path_join(path, name));
        }
    }
    return files;
}

/* `depth` counts from the root, or from that of a linked work tree. */
static void visit(struct search *search, struct tree_folder *folder, const char *path,
                  unsigned depth)
{
    if (folder_tree_list(folder, path) < 0)
        return;
    bool is_mostly_folders = folder->folder_count >= note_files(search, folder, path);
    bool descends =
        search->any_depth || depth < ALWAYS_DEPTH || (depth < MOST_DEPTH && is_mostly_folders);
    bool has_work_trees = holds_work_trees(search, path);

    tree_each_folder (child, folder) {
        if (strcmp(child->name, ".git") == 0 && path != search->root)
            list_push(&search->found.repositories, path);
        if (path_is_dependency_folder(child->name))
            continue;
        if (has_work_trees)
            visit(search, child, path_join(path, child->name), 0);
        else if (descends || (depth <= MOST_DEPTH && is_settings_folder(child->name)))
            visit(search, child, path_join(path, child->name), depth + 1);
    }
}

struct project_files project_files_find(const char *root, bool any_depth)
{
    struct search search = {.root = root, .any_depth = any_depth};

    folder_tree_expire();
    visit(&search, folder_tree_of(root), root, 0);
    folder_tree_save(root);
    return search.found;
}
