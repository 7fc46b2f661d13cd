#include "guard/sweep.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/resolve.h"
#include "git/obeyed.h"
#include "guard/links.h"
#include "guard/settings.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MOST_PASSES = 6,
};

static const string_list *unlockable;

static void unlock(const char *path)
{
    hold_unlock(unlockable, path);
}

/* While the step runs, an empty file may be git's own, about to be written. */
static bool is_ripe(const struct sweep *sweep, const char *path)
{
    struct stat status;

    return sweep_is_exposed(sweep, path) &&
           (!sweep->step_is_running || (lstat(path, &status) == 0 && status.st_size));
}

static bool is_from_template(const char *path)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);

    return strcmp(path_name(path_parent(path)), "hooks") == 0 &&
           git_is_template_hook(path_name(path), fd);
}

static void hold_entries(struct sweep *sweep, const char *path, const char *why)
{
    if (!sweep_is_exposed(sweep, path))
        return;
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, path);
    string_list names = {0};
    if (!dir)
        hold(sweep, path, why);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (fnmatch("*" HELD_SUFFIX, entry->d_name, 0) != 0 &&
            (strcmp(path_name(path), "hooks") != 0 || fnmatch("*.sample", entry->d_name, 0) != 0))
            list_push(&names, path_join(path, entry->d_name));
    list_each (name, &names)
        if (sweep_is_exposed(sweep, *name) && !is_from_template(*name))
            hold(sweep, *name, why);
}

static void sweep_folder(struct sweep *sweep, const struct git_folder *folder)
{
    static const char *const configs[] = {"config", "config.worktree"};
    const char *commondir = path_join(folder->path, "commondir");

    links_sweep(sweep, folder);
    if (folder->common == folder->path && is_ripe(sweep, commondir))
        hold(sweep, commondir, "it would make git take its settings and hooks from elsewhere");
    for (size_t i = 0; i < COUNT(configs); i++)
        if (sweep_is_exposed(sweep, path_join(folder->path, configs[i])))
            settings_sanitize(sweep, folder, configs[i]);
    hold_entries(sweep, path_join(folder->path, "hooks"), "git on the host would run it");
    hold_entries(sweep, path_join(folder->path, "remotes"), "git would take it for a remote");
    hold_entries(sweep, path_join(folder->path, "branches"), "git would take it for a remote");
}

/* A relative path to the user's own hooks or filters starts wherever git runs for a submodule. */
static void sweep_hooks_path(struct sweep *sweep, const struct repositories *found,
                             const char *path, const char *from)
{
    const struct git_folder *folder = path ? repositories_folder(found, path) : NULL;
    struct git_settings settings;
    string_list obeyed = {0};

    if (!folder)
        return;
    /* These were guarded when the step began. */
    if (survey_find(sweep->survey, SURVEY_PRESENT, path_join(path, "config")) &&
        (from == path || (folder->work_tree && strcmp(from, folder->work_tree) == 0)))
        return;
    git_settings_of_user(folder, &settings);
    if (survey_find(sweep->survey, SURVEY_PRESENT, path_join(folder->common, "config")))
        git_settings_add_folder(folder, &settings);
    list_each (key, &settings.possible.entries)
        if (key->value && !git_absolute_path(key->value))
            git_obeyed_by_entry(key, from, &obeyed);
    list_each (each, &obeyed) {
        struct resolved way;
        hold_unlock(&sweep->writable, *each);
        resolve(*each, &way);
        const char *hooks = way.links.count ? way.links.items[0].path : way.path;
        /* The git folder's own are swept one by one. */
        if (!path_under(hooks, path_join(path, "hooks")) && sweep_is_exposed(sweep, hooks))
            hold(sweep, hooks, "your git settings would make git on the host run it");
    }
}

static void sweep_pointer(struct sweep *sweep, const struct git_pointer *pointer)
{
    const struct survey_item *before = survey_find(sweep->survey, SURVEY_POINTER, pointer->path);

    /* What it leads to is swept in its turn, if a step could write there. */
    if (pointer->target && ((before && strcmp(before->detail, pointer->target) == 0) ||
                            path_under_any(pointer->target, &sweep->writable)))
        return;
    if (is_ripe(sweep, pointer->path))
        hold(sweep, pointer->path, "it leads git to a folder that sbx cannot check");
}

/* `git clone` puts a repository beside the workspace's files, where no index names it. */
static void find_new_clones(const struct sweep *sweep, struct repositories *found)
{
    struct stat root;
    struct statx status;

    if (lstat(sweep->workspace, &root) < 0 || !sweep_is_since(sweep, root.st_ctim))
        return;
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, sweep->workspace);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (entry->d_type == DT_DIR &&
            statx(dir->fd, path_join(entry->d_name, ".git"), AT_SYMLINK_NOFOLLOW, STATX_BTIME,
                  &status) == 0 &&
            status.stx_mask & STATX_BTIME &&
            sweep_is_since(sweep,
                           (struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec}))
            repositories_find(found, path_join(sweep->workspace, entry->d_name));
}

/* Returns whether it held anything. */
static bool sweep_once(struct sweep *sweep, bool holds_indexes)
{
    size_t held = sweep->held.count;
    struct repositories found = {
        .within = &sweep->writable,
        .unlock = unlock,
        .distrust_from = sweep->step_is_running ? NULL : &sweep->began,
    };

    unlockable = &sweep->writable;
    repositories_find(&found, sweep->workspace);
    if (!sweep->step_is_running)
        find_new_clones(sweep, &found);
    unlockable = NULL;

    list_each (folder, &found.folders) {
        sweep_folder(sweep, folder);
        if (holds_indexes)
            list_push(&found.unchecked, path_join(folder->path, "index"));
    }
    list_each (path, &found.fetched)
        sweep_hooks_path(sweep, &found, *path, *path);
    list_each (path, &found.checkouts)
        sweep_hooks_path(sweep, &found, repository_folder(*path), *path);
    list_each (pointer, &found.pointers)
        sweep_pointer(sweep, pointer);
    list_each (path, &found.unchecked)
        if (!sweep->step_is_running && sweep_is_exposed(sweep, *path))
            hold(sweep, *path, "it could lead git to repositories that sbx cannot check");
    return sweep->held.count > held;
}

/*
 * A hold can change what git reaches: a submodule may name NAME.sbx-held, and a folder that loses
 * its settings may gain a work tree. Where that does not end, git is left no gitlink to follow.
 */
void sweep_repositories(struct sweep *sweep)
{
    for (int pass = 1; pass <= MOST_PASSES && sweep_once(sweep, pass == MOST_PASSES); pass++)
        sweep->at_random = true;
    sweep->at_random = false;
}
