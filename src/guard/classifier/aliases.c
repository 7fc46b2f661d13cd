/*
 * A guarded file can have a name that no rule covers: the target of the user's link at a guarded
 * name, or a hard link. They are found once, from the guarded paths that exist, at the first
 * question. A step cannot add one, since its links at guarded names are judged.
 */
#include "guard/classifier/state.h"

#include "git/obeyed.h"
#include "guard/folder_tree.h"
#include "guard/inventory.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

struct file_id {
    dev_t device;
    ino_t inode;
};

static bool is_link_target(const struct classifier *classifier, const char *path)
{
    const struct buffer *targets = &classifier->link_targets;
    const char *folded = targets->length ? name_fold(path) : NULL;

    buffer_each_field (target, targets)
        if (path_under(folded, target))
            return true;
    return targets->full;
}

static void add_tree(struct classifier *classifier, const char *path);

bool aliases_add(struct classifier *classifier, const char *target)
{
    if (!path_under_any(target, &classifier->roots) || is_link_target(classifier, target))
        return true;
    /* A package manager replaces these, and a link to a root would guard the whole project. */
    if (git_is_installed_package(target) || path_under(classifier->workspace, target))
        return false;
    buffer_add_field(&classifier->link_targets, name_fold(target));
    add_tree(classifier, target);
    return true;
}

/* Under isolation = landlock, sbx puts links to a step's grants in these. They guard nothing. */
static bool holds_private_folders(const char *folder)
{
    if (!word_is_among(path_name(folder), "boxes run"))
        return false;
    const char *spare = path_join(resolve_loosely(SPARE_PARENT), path_name(folder_spare()));
    return strcmp(path_parent(folder), resolve_loosely(folder_state())) == 0 ||
           strcmp(path_parent(folder), spare) == 0;
}

static enum walk_choice add_file(void *context, const char *path, const struct stat *status)
{
    struct classifier *classifier = context;
    bool is_newer = classifier->is_scan && !time_is_before(status->st_ctim, classifier->began);

    if (S_ISDIR(status->st_mode) && holds_private_folders(path))
        return WALK_SKIP;
    if (S_ISREG(status->st_mode) && status->st_nlink > 1)
        buffer_add(&classifier->hard_links, &(struct file_id){status->st_dev, status->st_ino},
                   sizeof(struct file_id));
    if (S_ISLNK(status->st_mode) && !is_newer)
        aliases_add(classifier, resolve_loosely(path));
    return path_is_dependency_folder(path_name(path)) ? WALK_SKIP : WALK_ON;
}

static void add_tree(struct classifier *classifier, const char *path)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return;
    add_file(classifier, path, &status);
    if (S_ISDIR(status.st_mode))
        tree_view_walk(&tree_before_change, path, add_file, classifier);
}

/* The default names in the workspace's folders. Only a spec for direct writes has listed them. */
static void add_deep_names(struct classifier *classifier, string_list *paths)
{
    struct baseline names = {0};

    list_each (rules, &classifier->rules) {
        size_t from_earlier_sets = names.items.count;
        list_each (rule, rules) {
            bool is_wanted = rule->kind == RULE_NAME;
            for (size_t i = 0; is_wanted && i < from_earlier_sets; i++)
                is_wanted = strcmp(names.items.items[i].detail, rule->glob) != 0;
            if (is_wanted)
                baseline_add(&names, BASELINE_NAME, rule->path, rule->glob);
        }
    }
    if (!names.items.count || !path_under_any(classifier->workspace, &classifier->roots))
        return;
    folder_tree_expire();
    struct inventory found = inventory_take(&names, classifier->workspace, INVENTORY_DEEP_NAMES);
    folder_tree_save(classifier->workspace);
    list_each (name, &found.names)
        if (classifier_has_guard(classifier, *name))
            list_push(paths, *name);
    list_each (link, &found.links) {
        const char *name = path_join(link->path, link->rest);
        if (!strpbrk(link->rest, "*?[") && classifier_has_guard(classifier, name))
            aliases_add(classifier, resolve_loosely(name));
    }
}

/* A baseline tells which guarded paths exist. A box's rules do not. */
static void find_aliases(struct classifier *classifier)
{
    string_list paths = {0};

    classifier->has_aliases = true;
    list_append(&paths, &classifier->present);
    if (!classifier->is_scan)
        add_deep_names(classifier, &paths);
    if (!classifier->baseline)
        list_each (rules, &classifier->rules)
            list_each (rule, rules)
                if (rule->kind != RULE_UNGUARD && !rule->glob[0])
                    list_push(&paths, rule->path);
    list_each (path, &paths)
        if (path_under_any(*path, &classifier->roots))
            add_tree(classifier, *path);
}

static bool is_hard_link(const struct classifier *classifier, const char *path)
{
    const struct file_id *files = (const void *)classifier->hard_links.data;
    size_t count = classifier->hard_links.length / sizeof *files;
    struct stat status;

    if (!count || lstat(path, &status) < 0 || status.st_nlink < 2)
        return false;
    for (size_t i = 0; i < count; i++)
        if (files[i].device == status.st_dev && files[i].inode == status.st_ino)
            return true;
    return classifier->hard_links.full;
}

bool aliases_cover(struct classifier *classifier, const struct tree_view *view, const char *path)
{
    classifier->is_scan = view == &tree_after_change;
    if (!classifier->has_aliases)
        find_aliases(classifier);
    /* An apply replaces a file, so its other names keep the old content. */
    return is_link_target(classifier, path) ||
           (!tree_view_is_stage(view) && is_hard_link(classifier, path));
}
