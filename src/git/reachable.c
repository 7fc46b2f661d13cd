/*
 * Finds a work tree's own git folders, for a spec or a box. It need not find what a step has
 * hidden: the guards treat every folder that git could take for its own as one.
 */
#include "git/repository.h"

#include "git/files.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <limits.h>
#include <string.h>

enum {
    MOST_EFFORT = 10000, /* places looked at, in all */
    MOST_DEPTH = 32,
    LONGEST_FOLDER = PATH_MAX - 512, /* so that all that git keeps in it has a path */
};

static bool exists(const char *folder, const char *name)
{
    struct stat status;

    return strict_lstat(path_join(folder, name), &status) == 0;
}

static bool looks_like_git_folder(const char *path)
{
    return exists(path, "HEAD") && (exists(path, "objects") || exists(path, "commondir"));
}

static bool can_afford(struct repositories *found, const char *path, int depth)
{
    return ++found->effort <= MOST_EFFORT && depth <= MOST_DEPTH && strlen(path) <= LONGEST_FOLDER;
}

const struct git_folder *repositories_folder(const struct repositories *found, const char *path)
{
    list_each (folder, &found->folders)
        if (strcmp(folder->path, path) == 0)
            return folder;
    return NULL;
}

static void add_work_tree(struct repositories *found, const char *work_tree, int depth);
static void add_folder(struct repositories *found, const char *path, int depth);

/* A submodule's name may hold slashes, so its git folder can lie at any depth of modules/. */
static void add_folders_in(struct repositories *found, const char *parent, int depth)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, parent);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *path = path_join(parent, entry->d_name);
        if (dir_entry_type(dir, entry) != DT_DIR || !can_afford(found, path, depth))
            continue;
        if (looks_like_git_folder(path))
            add_folder(found, path, depth + 1);
        else
            add_folders_in(found, path, depth + 1);
    }
}

static void add_folder(struct repositories *found, const char *path, int depth)
{
    if (repositories_folder(found, path) || !path_under_any(path, found->within))
        return;

    struct git_folder folder = {.path = path, .common = repository_common(path)};
    folder.config_is_readable =
        git_config_read(AT_FDCWD, path_join(folder.common, "config"), &folder.config);
    folder.work_tree = repository_work_tree(path, &folder.config);
    list_push(&found->folders, folder);

    if (folder.common != path)
        add_folder(found, folder.common, depth);
    if (folder.work_tree)
        add_work_tree(found, folder.work_tree, depth + 1);
    add_folders_in(found, path_join(path, "worktrees"), depth + 1);
    add_folders_in(found, path_join(path, "modules"), depth + 1);
}

/* A submodule that was cloned before it was added keeps its git folder in its work tree. */
static void add_gitlinks(struct repositories *found, const char *work_tree, const char *path,
                         int depth)
{
    const struct git_folder *folder = repositories_folder(found, path);
    string_list gitlinks = {0};

    if (folder && path_under_any(work_tree, found->within))
        git_gitlinks(path, git_hash_size(&folder->config), NULL, &gitlinks);
    list_each (gitlink, &gitlinks) {
        const char *checkout = repository_follow(path_join(work_tree, *gitlink));
        if (checkout && can_afford(found, checkout, depth) && exists(checkout, ".git"))
            add_work_tree(found, checkout, depth + 1);
    }
}

static void add_work_tree(struct repositories *found, const char *work_tree, int depth)
{
    list_each (known, &found->work_trees)
        if (strcmp(*known, work_tree) == 0)
            return;
    list_push(&found->work_trees, work_tree);

    const char *dot_git = path_join(work_tree, ".git"), *folder = repository_folder_at(dot_git);
    if (folder && strlen(folder) > LONGEST_FOLDER)
        folder = NULL;
    if (folder != dot_git && exists(dot_git, ""))
        list_push(&found->pointers, (struct git_pointer){dot_git, folder});
    if (folder) {
        add_folder(found, folder, depth);
        add_gitlinks(found, work_tree, folder, depth);
    }
    /* Where .git is missing or spoilt, git takes the folder itself for a bare repository. */
    if (looks_like_git_folder(work_tree))
        add_folder(found, work_tree, depth);
}

void repositories_find(struct repositories *found, const char *work_tree)
{
    add_work_tree(found, work_tree, 0);
}
