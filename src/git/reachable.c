/* Finds every git folder that the host's git could consult. What it cannot follow, it lists. */
#include "git/repository.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/look.h"
#include "base/path.h"
#include "base/resolve.h"
#include "git/files.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_EFFORT = 10000,    /* places looked at, in all */
    MOST_SEARCHED = 100000, /* entries that search_modules() reads, in all */
    MOST_DEPTH = 32,
    LONGEST_FOLDER = PATH_MAX - 512, /* so that all that git keeps in it has a path */
};

static const char *unlocked(const struct repositories *found, const char *folder, const char *name)
{
    const char *path = path_join(folder, name);

    if (found->unlock)
        found->unlock(path);
    return path;
}

static bool exists(const char *folder, const char *name)
{
    struct stat status;

    return look_lstat(path_join(folder, name), &status) == 0;
}

static bool looks_like_git_folder(const char *path)
{
    return exists(path, "HEAD") && (exists(path, "objects") || exists(path, "commondir"));
}

static bool can_afford(struct repositories *found, const char *path, int depth)
{
    return ++found->effort <= MOST_EFFORT && depth <= MOST_DEPTH && strlen(path) <= LONGEST_FOLDER;
}

static bool is_within(const struct repositories *found, const char *path)
{
    return path_under_any(path, found->within);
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
static void add_gitlinks(struct repositories *found, const char *work_tree, const char *folder,
                         int depth);

/* Where git expects its folder. Returns the folder, or NULL. */
static const char *add_place(struct repositories *found, const char *place, int depth)
{
    const char *folder = repository_folder_at(place);

    if (folder && strlen(folder) > LONGEST_FOLDER)
        folder = NULL;
    if (folder != place && exists(place, ""))
        list_push(&found->pointers, (struct git_pointer){place, folder});
    if (folder)
        add_folder(found, folder, depth);
    return folder;
}

/* A fetch runs in a submodule's git folder, which is the work tree unless core.worktree counts. */
static void add_fetched(struct repositories *found, const char *path, int depth)
{
    if (!path)
        return;
    list_each (known, &found->fetched)
        if (strcmp(*known, path) == 0)
            return;
    list_push(&found->fetched, path);
    const struct git_folder *folder = repositories_folder(found, path);
    /* One that is not linked and has no work tree has been taken so already. */
    if (folder &&
        (folder->common != folder->path ||
         (folder->work_tree && !git_config_get(&folder->config, "core", NULL, "worktree"))))
        add_gitlinks(found, path, path, depth);
}

/* Git follows no file that begins otherwise. */
static bool is_plain_file(const struct dir *dir, const struct dirent *entry)
{
    static const char start[] = "gitdir: ";
    char found[sizeof start] = "";
    OWNED_FD fd = dir_entry_type(dir, entry) == DT_REG
                      ? open_no_links(dir->fd, entry->d_name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0)
                      : -1;

    return fd >= 0 && read(fd, found, sizeof found - 1) >= 0 && strcmp(found, start) != 0;
}

/* A submodule's name may hold slashes, so its git folder can lie at any depth of modules/. */
static bool add_folders_in(struct repositories *found, const char *parent, int depth)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, parent);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *path = unlocked(found, parent, entry->d_name);
        if (!can_afford(found, path, depth))
            return false;
        if (is_plain_file(dir, entry))
            continue;
        bool is_folder = dir_entry_type(dir, entry) == DT_DIR;
        if (!is_folder && fnmatch("*" HELD_SUFFIX, entry->d_name, 0) == 0) {
            /* It counts as a pointer again only if a submodule names it. */
            const char *folder = repository_folder_at(path);
            if (folder && strlen(folder) <= LONGEST_FOLDER)
                add_folder(found, folder, depth + 1);
        } else if (!is_folder || looks_like_git_folder(path) || exists(path, "commondir")) {
            add_place(found, path, depth + 1);
        } else if (!add_folders_in(found, path, depth + 1)) {
            return false;
        }
    }
    return true;
}

/* For want of names: every git folder, inside another too. Gives up at a link or a pointer. */
static bool search_modules(struct repositories *found, const char *parent, int depth)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, parent);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *path = unlocked(found, parent, entry->d_name);
        if (++found->searched > MOST_SEARCHED || depth > MOST_DEPTH ||
            strlen(path) > LONGEST_FOLDER)
            return false;
        if (is_plain_file(dir, entry))
            continue;
        if (!search_modules(found, path, depth + 1))
            return false;
        if (!looks_like_git_folder(path))
            continue;
        if (!can_afford(found, path, depth))
            return false;
        add_fetched(found, add_place(found, path, depth + 1), depth + 1);
    }
    return dir;
}

/* Git fetches in modules/NAME for a gitlink that is not checked out. NAME may lead anywhere in it.
 */
static bool add_named_modules(struct repositories *found, const char *work_tree,
                              const char *modules, int depth)
{
    struct git_config names;

    /* Git also takes them from the index or a commit. */
    if (!git_config_read(AT_FDCWD, unlocked(found, work_tree, ".gitmodules"), &names))
        return search_modules(found, modules, depth);
    list_each (entry, &names.entries) {
        if (!git_entry_is(entry, "submodule.*.path"))
            continue;
        const char *path =
            unlocked(found, modules, &entry->subsection[strspn(entry->subsection, "/")]);
        struct resolved way;
        if (!can_afford(found, path, depth))
            return false;
        if (resolve_is_missing(path))
            continue;
        if (resolve(path, &way) < 0 || way.links.count)
            return false;
        add_fetched(found, add_place(found, way.path, depth + 1), depth + 1);
    }
    return true;
}

static bool has_sound_head(const char *folder)
{
    OWNED_FD fd =
        open_no_links(AT_FDCWD, path_join(folder, "HEAD"), O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    char text[41] = "";

    return fd >= 0 && read(fd, text, sizeof text - 1) > 0 &&
           (strncmp(text, "ref: refs/", 10) == 0 || strspn(text, "0123456789abcdef") == 40);
}

static bool has_first_format(const struct git_config *config)
{
    list_each (entry, &config->entries)
        if (git_entry_is(entry, "core.repositoryformatversion")
                ? !entry->value || strcmp(entry->value, "0") != 0
                : strcmp(entry->section, "extensions") == 0 &&
                      !git_entry_is(entry, "extensions.worktreeconfig"))
            return false;
    return true;
}

/* To git, a gitlink whose folder it cannot open is not checked out. */
static bool every_git_opens(const struct repositories *found, const char *path)
{
    const struct git_folder *folder = repositories_folder(found, path);

    return folder && folder->config_is_readable && has_first_format(&folder->config) &&
           has_sound_head(path) && look_access(path_join(folder->common, "objects"), X_OK) == 0 &&
           look_access(path_join(folder->common, "refs"), X_OK) == 0;
}

/* Returns 1 if the gitlink is checked out, 0 if it may not be, and -1 if it cannot be followed. */
static int add_gitlink(struct repositories *found, const char *path, int depth)
{
    struct resolved way;

    if (resolve(path, &way) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
    if (strlen(way.path) > LONGEST_FOLDER)
        return -1;
    if (!exists(unlocked(found, way.path, ""), ".git"))
        return 0;
    if (!repository_follow(path) || !can_afford(found, way.path, depth))
        return -1;
    list_push(&found->checkouts, way.path);
    add_work_tree(found, way.path, depth + 1);
    const char *folder = repository_folder(way.path);
    add_fetched(found, folder, depth + 1);
    return folder && every_git_opens(found, folder);
}

static bool matters(const struct repositories *found, const char *work_tree)
{
    list_each (open, found->within)
        if (path_under(*open, work_tree))
            return true;
    return is_within(found, work_tree);
}

static size_t hash_size_of(const struct repositories *found, const char *path)
{
    const struct git_folder *known = repositories_folder(found, path);
    struct git_config config;

    if (known)
        return git_hash_size(&known->config);
    git_config_read(AT_FDCWD, path_join(repository_common(path), "config"), &config);
    return git_hash_size(&config);
}

static void add_gitlinks(struct repositories *found, const char *work_tree, const char *folder,
                         int depth)
{
    const char *index = unlocked(found, folder, "index"),
               *modules = unlocked(found, folder, "modules");
    string_list gitlinks = {0};

    if (!matters(found, work_tree))
        return;
    bool all_seen =
        git_gitlinks(folder, hash_size_of(found, folder), found->distrust_from, &gitlinks);
    bool names_matter = false;
    list_each (gitlink, &gitlinks) {
        int added = add_gitlink(found, unlocked(found, work_tree, *gitlink), depth);
        all_seen &= added >= 0;
        names_matter |= added == 0;
    }
    if (!all_seen)
        list_push(&found->unchecked, index);
    if (names_matter && exists(modules, "") && !add_named_modules(found, work_tree, modules, depth))
        list_push(&found->unchecked, modules);
}

/* Run in its own folder, git needs no .git in the work tree. With none named, it takes that one. */
static void add_gitlinks_from_inside(struct repositories *found, const struct git_folder *folder,
                                     int depth)
{
    const char *named = git_config_get(&folder->config, "core", NULL, "worktree");
    const char *work_tree = folder->path;

    /* It gives up on a missing one only if the path is relative. */
    if (named)
        work_tree = named[0] == '/' ? resolve_loosely(named)
                                    : repository_follow(path_join(folder->path, named));
    if (work_tree)
        add_gitlinks(found, work_tree, folder->path, depth);
}

static void add_folder(struct repositories *found, const char *path, int depth)
{
    static const char *const nests[] = {"worktrees", "modules"};

    if (repositories_folder(found, path) || !is_within(found, path))
        return;

    struct git_folder folder = {.path = unlocked(found, path, "")};
    folder.common = repository_common(folder.path);
    folder.config_is_readable =
        git_config_read(AT_FDCWD, unlocked(found, folder.common, "config"), &folder.config);
    folder.work_tree = repository_work_tree(folder.path, &folder.config);
    list_push(&found->folders, folder);

    if (folder.common != folder.path)
        add_folder(found, folder.common, depth);
    if (folder.work_tree)
        add_work_tree(found, folder.work_tree, depth + 1);
    else if (folder.common == folder.path)
        add_gitlinks_from_inside(found, &folder, depth);
    for (size_t i = 0; i < COUNT(nests); i++)
        if (!add_folders_in(found, unlocked(found, path, nests[i]), depth + 1))
            list_push(&found->unchecked, path_join(path, nests[i]));
}

static void add_work_tree(struct repositories *found, const char *work_tree, int depth)
{
    list_each (known, &found->work_trees)
        if (strcmp(*known, work_tree) == 0)
            return;
    list_push(&found->work_trees, work_tree);

    const char *folder = add_place(found, unlocked(found, work_tree, ".git"), depth);
    if (folder)
        add_gitlinks(found, work_tree, folder, depth);
    /* Where .git is missing or spoilt, git takes the folder itself for a bare repository. */
    if (looks_like_git_folder(work_tree))
        add_folder(found, work_tree, depth);
}

void repositories_find(struct repositories *found, const char *work_tree)
{
    add_work_tree(found, work_tree, 0);
}
