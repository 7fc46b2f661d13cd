#include "git/repository.h"

#include "git/files.h"
#include "git/index.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

enum {
    MOST_EFFORT = 10000, /* places looked at, in all */
    MOST_DEPTH = 32,
    LONGEST_FOLDER = PATH_MAX - 512, /* so that all that git keeps in it has a path */
};

const char *repository_enclosing(const char *folder)
{
    struct stat start, found;

    if (strict_stat(folder, &start) < 0)
        return NULL;
    for (; folder[1]; folder = path_parent(folder)) {
        /* As in git, a stranger's .git in a shared parent does not count. */
        if (strict_lstat(path_join(folder, ".git"), &found) == 0 &&
            (found.st_uid == start.st_uid || found.st_uid == geteuid()))
            return folder;
    }
    return NULL;
}

const char *repository_follow(const char *path)
{
    struct resolved found;

    if (!path || resolve(path, &found) < 0)
        return NULL;
    list_each (link, &found.links)
        if (path_under(link->path, "/proc"))
            return NULL;
    return found.path;
}

/* The path that a one-line file holds after `prefix`, made absolute; or NULL. */
static const char *read_pointer(const char *file, const char *prefix)
{
    OWNED_FD fd = open(file, READ_FLAGS | O_CLOEXEC);
    const char *text = git_pointer_read(fd, prefix);

    return text ? path_join(path_parent(file), text) : NULL;
}

/* The git folder that a path is or names. Only its last name may be a link. */
static const char *folder_at(const char *path)
{
    struct stat status;

    if (strict_lstat(path, &status) < 0)
        return NULL;
    if (S_ISDIR(status.st_mode))
        return path;
    const char *end = repository_follow(path);
    if (!end || strict_stat(end, &status) < 0)
        return NULL;
    return S_ISDIR(status.st_mode) ? end : repository_follow(read_pointer(path, "gitdir: "));
}

const char *repository_folder(const char *work_tree)
{
    return folder_at(path_join(work_tree, ".git"));
}

const char *repository_common(const char *folder)
{
    const char *parent = path_parent(folder), *common = path_parent(parent);

    if (strcmp(path_name(parent), "worktrees") != 0)
        return folder;
    const char *named = repository_follow(read_pointer(path_join(folder, "commondir"), ""));
    return named && strcmp(named, common) == 0 ? common : folder;
}

bool repository_is_module(const char *folder)
{
    return fnmatch("*.git/*modules/*", folder, 0) == 0 ||
           fnmatch("*/.bare/*modules/*", folder, 0) == 0;
}

/* The work tree that a git folder names, with no word from the other side. */
static const char *claimed_work_tree(const char *folder, const struct git_config *config)
{
    if (repository_common(folder) != folder) {
        const char *dot_git = read_pointer(path_join(folder, "gitdir"), "");
        return dot_git ? repository_follow(path_parent(dot_git)) : NULL;
    }
    const char *named = git_config_get(config, "core", NULL, "worktree");
    if (named)
        return repository_follow(path_join(folder, named));
    return strcmp(path_name(folder), ".git") == 0 ? path_parent(folder) : NULL;
}

const char *repository_work_tree(const char *folder, const struct git_config *config)
{
    const char *work_tree = claimed_work_tree(folder, config);
    const char *back = work_tree ? repository_folder(work_tree) : NULL;

    return back && strcmp(back, folder) == 0 ? work_tree : NULL;
}

static bool has(const char *folder, const char *name)
{
    return strict_exists(path_join(folder, name));
}

static bool looks_like_git_folder(const char *path)
{
    return has(path, "HEAD") && (has(path, "objects") || has(path, "commondir"));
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

    dir_each (entry, dir) {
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
        if (checkout && can_afford(found, checkout, depth) && has(checkout, ".git"))
            add_work_tree(found, checkout, depth + 1);
    }
}

static void add_work_tree(struct repositories *found, const char *work_tree, int depth)
{
    if (strings_have(&found->work_trees, work_tree))
        return;
    list_push(&found->work_trees, work_tree);

    const char *dot_git = path_join(work_tree, ".git"), *folder = folder_at(dot_git);
    if (folder && strlen(folder) > LONGEST_FOLDER)
        folder = NULL;
    if (folder != dot_git && strict_exists(dot_git))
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
