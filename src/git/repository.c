#include "git/repository.h"

#include "git/files.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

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

const char *repository_folder_at(const char *path)
{
    struct stat status;

    if (strict_lstat(path, &status) < 0)
        return NULL;
    if (S_ISDIR(status.st_mode))
        return path;
    const char *end = repository_follow(path);
    if (!end || strict_stat(end, &status) < 0)
        return NULL;
    return S_ISDIR(status.st_mode) ? end : repository_follow(git_pointer_read(path, "gitdir: "));
}

const char *repository_folder(const char *work_tree)
{
    return repository_folder_at(path_join(work_tree, ".git"));
}

const char *repository_common(const char *folder)
{
    const char *parent = path_parent(folder), *common = path_parent(parent);

    if (strcmp(path_name(parent), "worktrees") != 0)
        return folder;
    const char *named = repository_follow(git_pointer_read(path_join(folder, "commondir"), ""));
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
        const char *dot_git = git_pointer_read(path_join(folder, "gitdir"), "");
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
