/* Walks each writable root, and then wherever its repositories could lead git. */
#include "guard/inventory_walk.h"

#include "git/files.h"
#include "git/index.h"
#include "git/obeyed.h"
#include "guard/folder_tree.h"
#include "util/date.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/words.h"

#include <ctype.h>
#include <fcntl.h>

/* Adds what is left, beneath `root`, of a glob under `base`. */
static void add_guard(pattern_list *patterns, const char *root, const char *base, const char *glob)
{
    const char *inside = path_under(base, root), *way = path_under(root, base);
    pattern_list above = {0};

    if (inside && inside[0]) {
        const char *text = strpbrk(inside, "*?[\\") ? glob_escape(inside) : inside;
        list_push(patterns,
                  (struct pattern){glob[0] ? path_join(text, glob) : text, INVENTORY_NAME, true});
        return;
    }
    if (!way || !glob[0])
        return;
    list_push(&above, (struct pattern){glob, INVENTORY_NAME, true});
    each_word (name, way, "/") {
        pattern_list next = {0};
        list_each (pattern, &above)
            pattern_advance(*pattern, name, &next);
        above = next;
    }
    list_append(patterns, &above);
}

static void visit_root(struct walk *walk, const char *root)
{
    struct position at = {
        .path = root, .is_root = true, .has_no_names = !path_under(root, walk->workspace)};

    if (walk->scope != INVENTORY_DEEP_NAMES)
        list_each (item, &walk->baseline->items)
            if (item->kind == BASELINE_ABSENT || item->kind == BASELINE_GLOB)
                add_guard(&at.patterns, root, item->path, item->detail);
    list_each (path, &walk->exposed)
        add_guard(&at.patterns, root, *path, "");
    walk_tree(walk, at);
}

static bool is_writable(const struct walk *walk, const char *path)
{
    for (; path[1] && !sorted_strings_have(&walk->mounted, path); path = path_parent(path))
        if (sorted_strings_have(&walk->roots, path))
            return true;
    return !path[1] && sorted_strings_have(&walk->roots, path);
}

/*
 * For a resolved folder that git may be led to from a work tree. A work tree that was not fully
 * walked is not in the baseline, so what is old there may be the user's. Then only what has changed
 * is listed in the folder that it leads to.
 */
static void visit_if_missed(struct walk *walk, const char *work_tree, const char *path)
{
    bool is_missed = false;

    if (!path || !is_writable(walk, path))
        return;
    for (const char *part = path; !sorted_strings_have(&walk->roots, part);
         part = path_parent(part))
        is_missed |= walk_is_large(&(struct position){0}, true, path_name(part));
    if (!is_missed || strings_have(&walk->fully_walked, path))
        return;
    const struct position at = {.path = path,
                                .has_no_names = true,
                                .only_changed = !strings_have(&walk->fully_walked, work_tree)};
    if (at.only_changed &&
        (strings_have(&walk->work_trees, path) || strings_have(&walk->git_folders, path)))
        return;
    walk_tree(walk, at);
}

/* A repository's configuration as the step found it. Empty for one that the step made. */
static struct git_config earlier_config(const struct walk *walk, const char *common)
{
    const char *path = path_join(common, "config");
    const struct baseline_item *earlier = baseline_find(walk->baseline, BASELINE_CONFIG, path);
    const char *text = earlier ? earlier->detail : NULL;
    struct git_config config = {0};

    if (!text && walk->scope == INVENTORY_BASELINE)
        text = git_config_text(AT_FDCWD, path);
    if (text && !git_config_parse(text, strlen(text), &config))
        config.entries.count = 0;
    return config;
}

/* Returns false if the index cannot be read. */
static bool follow_gitlinks(struct walk *walk, const char *work_tree, const char *git)
{
    const struct timespec began = baseline_began(walk->baseline);
    const struct timespec *distrust_from = walk->scope == INVENTORY_AFTERWARDS ? &began : NULL;
    string_list gitlinks = {0};

    bool is_whole =
        git_gitlinks(git, git_hash_size_in(repository_common(git)), distrust_from, &gitlinks);
    list_each (gitlink, &gitlinks)
        visit_if_missed(walk, work_tree, repository_follow(path_join(work_tree, *gitlink)));
    return is_whole;
}

static void visit_obeyed_path(struct walk *walk, const char *path)
{
    const struct pattern gits = {"", INVENTORY_GIT, true};
    struct position at = {.has_no_names = true};
    struct resolved way;
    bool exists = resolve(path, &way) == 0;

    list_each (link, &way.links)
        if (is_writable(walk, link->path))
            walk_add_item(walk, &at, link->path, gits);
    if (!exists || !is_writable(walk, way.path))
        return;
    at.path = way.path;
    list_push(&at.patterns, gits);
    if (S_ISDIR(way.status.st_mode))
        walk_tree(walk, at);
    else
        walk_add_item(walk, &at, at.path, gits);
}

/* The hooks, programs and included files that settings name, for a git that runs in `from`. */
static void visit_obeyed(struct walk *walk, const char *git, const char *from)
{
    /* The spec has seen to these. */
    if ((from == git || strcmp(from, walk->workspace) == 0) &&
        baseline_find(walk->baseline, BASELINE_PRESENT, path_join(git, "config")))
        return;

    struct git_folder folder = {.path = git, .common = repository_common(git)};
    struct git_settings own = {.is_unjudged = walk->scope != INVENTORY_BASELINE};
    folder.config = earlier_config(walk, folder.common);
    if (folder.config.entries.count)
        git_settings_add_folder(&folder, &own);
    const string_list paths = git_obeyed(&own, &walk->relative_settings, from);
    list_each (path, &paths)
        visit_obeyed_path(walk, *path);
}

/* Returns false if git could be led anywhere. Both lists grow meanwhile. */
static bool follow_repositories(struct walk *walk)
{
    bool is_whole = true;

    for (size_t trees = 0, gits = 0;
         trees < walk->work_trees.count || gits < walk->git_folders.count;) {
        if (gits < walk->git_folders.count) {
            const char *git = walk->git_folders.items[gits++];
            visit_obeyed(walk, git, git);
            continue;
        }
        const char *work_tree = walk->work_trees.items[trees++];
        const char *git = repository_folder(work_tree);
        if (!git)
            continue;
        visit_if_missed(walk, work_tree, git);
        visit_obeyed(walk, git, work_tree);
        if (walk->scope != INVENTORY_BASELINE || walk->has_skipped_dependency)
            is_whole &= follow_gitlinks(walk, work_tree, git);
    }
    return is_whole;
}

static void add_name(struct walk *walk, const char *pattern)
{
    const unsigned char first = (unsigned char)pattern[0];
    const unsigned char last = (unsigned char)pattern[strcspn(pattern, "/") - 1];

    list_push(&walk->names, (struct pattern){pattern, INVENTORY_NAME, false});
    if (!strchr("*?[\\", first))
        walk->starts_name[tolower(first)] = true;
    else if (!strchr("*?]", last))
        walk->ends_name[tolower(last)] = true;
    else
        memset(walk->starts_name, true, sizeof walk->starts_name);
}

/* A mount protects a path until the host removes it, or renames another file onto it. */
static void note_mount(struct walk *walk, const struct baseline_item *item)
{
    bool is_intact = !item->detail[0] || walk->scope == INVENTORY_BASELINE ||
                     strcmp(item->detail, inventory_identity(item->path) ?: "") == 0;

    if (is_intact)
        list_push(&walk->mounted, item->path);
    else if (baseline_find(walk->baseline, BASELINE_PRESENT, item->path))
        list_push(&walk->exposed, item->path);
}

static void visit_all(struct walk *walk)
{
    walk->work_trees = walk->git_folders = walk->fully_walked = (string_list){0};
    walk->found.items.count = 0;
    list_each (root, &walk->roots)
        visit_root(walk, *root);
}

struct inventory inventory_take(struct baseline *baseline, const char *workspace,
                                enum inventory_scope scope)
{
    struct walk walk = {.baseline = baseline,
                        .workspace = workspace,
                        .scope = scope,
                        .began = time_in_nanoseconds(baseline_began(baseline))};

    list_each (item, &baseline->items) {
        if (item->kind == BASELINE_NAME && item->detail[0] && item->detail[0] != '/')
            add_name(&walk, item->detail);
        else if (item->kind == BASELINE_MOUNTED)
            note_mount(&walk, item);
        else if (item->kind == BASELINE_WRITABLE)
            list_push(&walk.roots, item->path);
        else if (item->kind == BASELINE_PRESENT && scope == INVENTORY_DEEP_NAMES)
            list_push(&walk.mounted, item->path);
    }
    if (scope == INVENTORY_DEEP_NAMES)
        list_push(&walk.roots, workspace);
    list_each (entry, &baseline->user.entries)
        if (entry->value && !git_absolute_path(entry->value))
            list_push(&walk.relative_settings.entries, *entry);
    strings_sort_unique(&walk.roots);
    strings_sort(&walk.mounted);
    if (scope > INVENTORY_BASELINE)
        folder_tree_expire();
    visit_all(&walk);
    if (scope == INVENTORY_DEEP_NAMES || scope == INVENTORY_ROOTS || follow_repositories(&walk))
        return walk.found;
    walk.enters_everything = true;
    visit_all(&walk);
    follow_repositories(&walk);
    return walk.found;
}
