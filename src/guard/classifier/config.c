/*
 * Judges a repository's configuration key by key. Which keys are inert is in git/keys.c. This file
 * answers what those need of the tree: whether a local URL or a core.worktree is safe.
 */
#include "guard/classifier/state.h"

#include "git/files.h"
#include "git/user.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

struct judge {
    struct path_judge base;
    const struct classifier *classifier;
    const struct tree_view *view;
    const char *git;
};

static bool is_users_repository(const struct classifier *classifier, const char *path)
{
    if (!classifier->baseline)
        return strcmp(path, classifier->workspace) == 0 && repository_folder(path);
    return repositories_is_in_baseline(classifier, path) ||
           repositories_is_in_baseline(classifier, path_join(path, ".git"));
}

/* One that a rule opened to a direct step is the user's own choice. */
static bool could_be_steps(const struct classifier *classifier, const char *path)
{
    if (path_under(path, "/proc") || path_under(path, classifier->workspace))
        return true;
    if (!classifier->baseline)
        return path_under_any(path, &classifier->roots);
    list_each (copy, &classifier->baseline->copies)
        if (path_under(path, copy->folder))
            return true;
    return false;
}

/* A push to a local repository runs its hooks, so it must be one that no step has made. */
static bool is_safe_path(const struct path_judge *self, const char *given)
{
    const struct judge *judge = OWNER_OF(self, struct judge, base);
    const struct classifier *classifier = judge->classifier;
    bool is_dot_git = strcmp(path_name(judge->git), ".git") == 0;
    const char *path = content_plain_path(is_dot_git ? path_parent(judge->git) : judge->git, given);

    /* Only a .git folder tells for certain where git runs. */
    if (!path || (given[0] != '/' && !is_dot_git))
        return false;
    for (int with_suffix = 0; with_suffix < 2; with_suffix++) {
        struct resolved found;
        resolve(arena_format("%s%s", path, with_suffix ? ".git" : ""), &found);
        list_each (link, &found.links)
            if (path_under(link->path, "/proc") || path_under_any(link->path, &classifier->roots))
                return false;
        if (is_users_repository(classifier, found.path))
            return true;
        if (could_be_steps(classifier, found.path))
            return false;
    }
    return true;
}

/* A real folder in the workspace whose .git leads back. Else a checkout would write anywhere. */
static bool is_sound_work_tree(const struct judge *judge, const char *value)
{
    const char *path = value ? content_plain_path(judge->git, value) : NULL;
    const char *inner = path ? path_under(path, judge->classifier->workspace) : NULL;

    if (!inner || strstr(arena_format("/%s/", name_fold(inner)), "/.git/"))
        return false;
    OWNED_FD dot_git = judge->view->open(judge->view, path_join(path, ".git"), O_PATH);
    return dot_git >= 0 && strcmp(repositories_git_folder_of(judge->view, path), judge->git) == 0;
}

/* `git mv` changes a submodule's core.worktree, `deinit` removes it, and `update` sets it again. */
static bool is_sound_change_of_work_tree(const struct judge *judge, const struct merge *merge)
{
    const char *old = git_config_get(merge->base, "core", NULL, "worktree");
    const char *new = git_config_get(merge->step, "core", NULL, "worktree");

    if (!new)
        return !is_sound_work_tree(judge, old);
    return (old || repository_is_module(judge->git)) && is_sound_work_tree(judge, new);
}

bool classifier_merge_config(struct classifier *classifier, const struct tree_view *view,
                             const char *folder, struct merge *merge)
{
    struct judge judge = {{is_safe_path}, classifier, view, folder};
    struct git_settings user;

    if (!merge->base || !merge->step || !merge->host ||
        merge->step->entries.count > merge->base->entries.count + MOST_NEW_ENTRIES)
        return false;
    git_settings_of_user(NULL, &user);
    merge->user = &user.possible;
    merge->judge = &judge.base;
    merge->work_tree_is_sound = is_sound_change_of_work_tree(&judge, merge);
    git_merge(merge);
    merge->user = NULL;
    merge->judge = NULL;
    return true;
}

static bool has_entry(const struct git_config *config, const struct git_entry *wanted)
{
    list_each (entry, &config->entries)
        if (git_entry_same_key(entry, wanted) && strings_equal(entry->value, wanted->value))
            return true;
    return false;
}

struct filter {
    struct judge judge;
    const struct git_config *old; /* what is live on the host, and so is the user's or inert */
    bool is_per_work_tree;
    string_list dropped;
};

static bool is_inert(const struct filter *filter, const struct git_config *config,
                     const struct git_entry *entry)
{
    if (filter->is_per_work_tree && !git_entry_suits_work_tree(entry))
        return false;
    if (git_entry_is(entry, "core.worktree"))
        return is_sound_work_tree(&filter->judge, entry->value);
    return git_entry_is_inert(entry, config, &filter->judge.base);
}

static struct git_config keep_inert(struct filter *filter, const struct git_config *config)
{
    struct git_config kept = {0};

    list_each (entry, &config->entries) {
        if (is_inert(filter, config, entry) || has_entry(filter->old, entry))
            list_push(&kept.entries, *entry);
        else
            list_push(&filter->dropped, git_entry_key(entry));
    }
    return kept;
}

/* The user's own keys, such as core.hooksPath, may be all that keeps git from a step's file. */
static void restore_users_keys(struct filter *filter, struct git_config *kept)
{
    list_each (entry, &filter->old->entries) {
        if (git_entry_is(entry, "core.worktree branch.*.remote remote.*.url submodule.*.url") ||
            is_inert(filter, filter->old, entry) || has_entry(kept, entry))
            continue;
        list_push(&kept->entries, *entry);
        list_push(&filter->dropped, git_entry_key(entry));
    }
}

/* A new URL for a remote of the user's would redirect their next push. */
static struct git_config with_old_urls(struct filter *filter, const struct git_config *config)
{
    struct git_config result = {0};

    list_each (entry, &config->entries) {
        if (!git_entry_is(entry, "remote.*.url") ||
            !git_has_remote(filter->old, entry->subsection) || has_entry(filter->old, entry)) {
            list_push(&result.entries, *entry);
            continue;
        }
        list_push(&filter->dropped, git_entry_key(entry));
        list_each (old, &filter->old->entries)
            if (git_entry_same_key(old, entry) && !has_entry(config, old) &&
                !has_entry(&result, old))
                list_push(&result.entries, *old);
    }
    return result;
}

static const char *reason_of(const string_list *dropped)
{
    return dropped->count ? arena_format("it sets %s", git_names_text(dropped)) : NULL;
}

/* The host's repository, in a stage: a step may change less there than in one of its own. */
static const char *reason_of_merge(const struct question *question, const char *git,
                                   struct merge *merge)
{
    struct git_config host;

    if (!git_config_read(AT_FDCWD, question->change->path, &host))
        return UNKNOWN_EFFECT;
    merge->base = merge->host = &host;
    bool is_merged = classifier_merge_config(question->classifier, question->view, git, merge);
    merge->base = merge->host = NULL;
    return is_merged ? reason_of(&merge->dropped) : UNKNOWN_EFFECT;
}

const char *config_reason(const struct question *question, const char **inert_part)
{
    const struct proposed_change *change = question->change;
    const char *git = path_parent(change->path);
    const struct git_config *config =
        git_config_parse_confined(git_file_text(change->content, GIT_CONFIG_MOST_BYTES));
    struct git_config old = {0};
    struct filter filter = {
        .judge = {{is_safe_path}, question->classifier, question->view, git},
        .old = &old,
        .is_per_work_tree = strcmp(name_fold(path_name(change->path)), "config") != 0,
    };

    if (!config || config->entries.count > MOST_NEW_ENTRIES)
        return UNKNOWN_EFFECT;
    if (question->replaces && question->view->base)
        return reason_of_merge(
            question, git,
            &(struct merge){.step = config, .is_per_work_tree = filter.is_per_work_tree});
    if (question->replaces)
        git_config_read(AT_FDCWD, change->path, &old);
    else
        old = *(git_config_parse_confined(change->earlier_settings) ?: &old);

    bool is_new = repositories_is_new(question->classifier, git);
    struct git_config kept = is_new ? *config : with_old_urls(&filter, config);
    kept = keep_inert(&filter, &kept);
    size_t dropped = filter.dropped.count;
    /* A branch must not go on tracking a remote that is no longer there. */
    if (dropped)
        kept = keep_inert(&filter, &kept);
    filter.dropped.count = dropped;
    restore_users_keys(&filter, &kept);
    if (filter.dropped.count)
        *inert_part = git_config_format(&kept);
    return reason_of(&filter.dropped);
}
