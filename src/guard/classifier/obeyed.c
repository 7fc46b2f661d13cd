/*
 * The hooks, programs and included files that git's settings name, for a git that runs in one
 * folder. Every write in a work tree asks, so the answer is cached until the repository's
 * configuration changes, and for a second at most, since the user may edit any other file of it.
 */
#include "guard/classifier/state.h"

#include "git/files.h"
#include "git/obeyed.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/resolve.h"

#include <fcntl.h>

enum {
    FRESH_MS = 1000,
    MOST_BYTES = 64 << 20,
};

/* By place and not by the commondir file, which a step can delete. */
static const char *common_folder(const char *git)
{
    const char *nest = path_parent(git);

    return strcmp(path_name(nest), "worktrees") == 0 ? path_parent(nest) : git;
}

static string_list named_paths(const struct classifier *classifier, const struct tree_view *view,
                               const char *git, const char *from)
{
    struct git_folder folder = {.path = git, .common = common_folder(git)};
    const char *config = path_join(folder.common, "config");
    const char *hooks = path_join(folder.common, "hooks");
    const bool is_scan = view == &tree_after_change;
    const bool is_judged = !is_scan || repositories_is_in_baseline(classifier, folder.common);
    struct git_settings user, own = {.is_unjudged = is_scan};

    if (is_judged)
        git_config_read(AT_FDCWD, config, &folder.config);
    git_settings_of_user(&folder, &user);
    /* A step's own file is held if it includes another, so its includes are not followed. */
    if (is_judged)
        git_settings_add_folder(&folder, &own);
    else
        own.possible =
            *(git_config_parse_confined(git_config_text(AT_FDCWD, config)) ?: &own.config);
    string_list named = git_obeyed(&own, &user.possible, from);
    list_append(&named, &user.files);
    git_obeyed_hooks(hooks, &named);
    /* The git folder's own hooks are judged one by one, unless they are elsewhere. */
    list_keep(path, &named,
              strcmp(*path, hooks) != 0 || strcmp(resolve_loosely(hooks), hooks) != 0);
    return named;
}

/* A link that the step has just made is held. What it leads to must not be held with it. */
static void add_resolved(const struct classifier *classifier, const struct tree_view *view,
                         const char *path, struct buffer *paths)
{
    struct resolved found;
    struct stat status;

    resolve(path, &found);
    list_each (link, &found.links) {
        buffer_add_field(paths, name_fold(link->path));
        if (view == &tree_after_change && lstat(link->path, &status) == 0 &&
            !time_is_before(status.st_ctim, classifier->began))
            return;
    }
    buffer_add_field(paths, name_fold(found.path));
}

static const char *cache_key(const struct tree_view *view, const char *git, const char *from)
{
    struct stat config = {0};

    lstat(path_join(common_folder(git), "config"), &config);
    return arena_format("%d %ju %jd.%ld %zu %s%s", view == &tree_after_change,
                        (uintmax_t)config.st_ino, (intmax_t)config.st_ctim.tv_sec,
                        config.st_ctim.tv_nsec, strlen(git), git, from);
}

static struct obeyed_cache *find_cache(struct classifier *classifier, const char *key)
{
    for (size_t i = 0; i < OBEYED_CACHE_SIZE; i++)
        if (strcmp(buffer_string(&classifier->obeyed[i].key), key) == 0)
            return &classifier->obeyed[i];

    struct obeyed_cache *cache = &classifier->obeyed[classifier->next_obeyed++ % OBEYED_CACHE_SIZE];
    buffer_free(&cache->key);
    buffer_free(&cache->paths);
    *cache = (struct obeyed_cache){.key.limit = MOST_BYTES, .paths.limit = MOST_BYTES};
    buffer_add_string(&cache->key, key);
    return cache;
}

string_list obeyed_paths(struct classifier *classifier, const struct tree_view *view,
                         const char *git, const char *from)
{
    struct obeyed_cache *cache = find_cache(classifier, cache_key(view, git, from));
    string_list paths = {0};

    if (!cache->made_ms || clock_ms() - cache->made_ms > FRESH_MS) {
        string_list named = named_paths(classifier, view, git, from);
        buffer_free(&cache->paths);
        list_each (path, &named)
            add_resolved(classifier, view, *path, &cache->paths);
        cache->made_ms = clock_ms();
    }
    buffer_each_field (path, &cache->paths)
        list_push(&paths, arena_string(path));
    /* With some of them lost, any file there could be one. */
    if (cache->paths.full)
        list_push(&paths, name_fold(from));
    return paths;
}

bool obeyed_cover(const string_list *obeyed, const char *path, bool may_lead)
{
    const char *folded = name_fold(path);

    list_each (each, obeyed)
        if (path_under(folded, *each) || (may_lead && path_under(*each, folded)))
            return true;
    return false;
}
