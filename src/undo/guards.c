#include "undo/guards.h"

#include "git/files.h"
#include "git/index.h"
#include "git/obeyed.h"
#include "guard/trust/held.h"
#include "util/date.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/param.h>

static bool comes_from_nothing(struct undo_changes *changes, const char *path)
{
    const struct undo_change *change = undo_change_at(changes, path);

    return change && change->earlier.mode && !change->now.mode;
}

static enum walk_choice stop_at_newer(void *context, const char *path, const struct stat *status)
{
    const struct undo_changes *changes = context;
    const struct undo_change *change = undo_change_at(changes, path);
    const struct recorded_step *first = changes->history->steps.items;

    if ((change && !change->omission) || strcmp(path_name(path), UNDO_TEMP) == 0)
        return WALK_ON;
    /* Undo has git's locks, and git obeys nothing in one. */
    if (S_ISREG(status->st_mode) && fnmatch("*.lock", path, 0) == 0)
        return WALK_ON;
    while (!first->is_chosen)
        first++;
    return time_is_before(status->st_ctim, time_split(first->header.began)) ? WALK_ON : WALK_STOP;
}

/*
 * An earlier version is what a step found at its first write to that path. If another step wrote in
 * the folder meanwhile, those versions may never have been there, and been judged, together.
 */
static bool had_other_writer(const struct undo_history *history, const char *folder)
{
    int64_t began = INT64_MAX, ended = 0;

    list_each (step, &history->steps) {
        if (!step->is_chosen)
            continue;
        began = MIN(began, step->header.began);
        ended = MAX(ended, step->header.ended);
    }
    list_each (step, &history->steps) {
        if (!step->journal)
            continue;
        journal_each (record, step->journal) {
            bool is_foreign = !step->is_chosen || record->flags & RECORD_CONTESTED;
            if (is_foreign && record->last >= began && record->first <= ended &&
                path_under(record->path, folder))
                return true;
        }
    }
    return false;
}

/* Whether it was a repository when the step began, and only this undo has added to it since. */
static bool git_folder_comes_back(struct undo_changes *changes, const char *folder)
{
    each_word (part, "HEAD objects refs", " ")
        if (!comes_from_nothing(changes, path_join(folder, part)))
            return false;
    if (had_other_writer(changes->history, folder))
        return false;
    return tree_view_walk(&tree_before_change, folder, stop_at_newer, changes);
}

/*
 * Whether git's settings name hooks, programs or included files that were not guarded while the
 * settings were gone. A `root` that comes back whole has nothing in it that a step left.
 */
static bool names_unguarded_files(struct undo_changes *changes, int settings, const char *folder,
                                  const char *root)
{
    bool is_whole = comes_from_nothing(changes, root);
    string_list named = {0};
    struct stat status;

    const struct git_config *config =
        git_config_parse_confined(git_file_text(settings, GIT_CONFIG_MOST_BYTES));
    if (!config)
        return true;
    list_each (entry, &config->entries) {
        git_obeyed_by_entry(entry, root, &named);
        if (!entry->value || !git_entry_is(entry, "include.path includeif.*.path"))
            continue;
        /* The included file may name any other. */
        if (!is_whole)
            return true;
        list_push(&named, git_expand_path(entry->value, folder));
    }
    list_each (name, &named) {
        const char *path = path_clean(*name);
        if (!path_under(path, changes->history->workspace) || (is_whole && path_under(path, root)))
            continue;
        if (lstat(path, &status) == 0 || errno != ENOENT)
            return true;
    }
    return false;
}

bool undo_version_is_users_own(struct undo_changes *changes, struct classifier *classifier,
                               const char *path, const struct guarded_content *content)
{
    const char *folder = path_parent(path), *name = path_name(path);
    const char *dot_git = strstr(path, "/.git/");
    const char *root = dot_git ? arena_slice(path, dot_git - path) : folder;

    if (S_ISDIR(content->mode)) {
        if (!word_is_among(name, "objects refs") || !git_folder_comes_back(changes, folder))
            return false;
        OWNED_FD settings = open_to_read(AT_FDCWD, path_join(folder, "config"));
        return settings < 0 || !names_unguarded_files(changes, settings, folder, root);
    }
    if (!S_ISREG(content->mode))
        return false;
    if (classifier_sensitivity(classifier, &tree_before_change, path, S_IFREG) ==
        SENSITIVITY_PROTECTED)
        return trust_has_content(path, content);
    if (!word_is_among(name, "config config.worktree"))
        return false;
    if (!git_folder_comes_back(changes, folder) && !trust_has_content(path, content))
        return false;
    return !names_unguarded_files(changes, content->fd, folder, root);
}

struct search {
    const struct classifier *classifier;
    const char *work_tree;
    held_list found;
};

static void add_if_markable(void *context, const struct index_entry *entry)
{
    struct search *search = context;
    char path[2 * PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", search->work_tree, entry->path);
    if (entry->flags & INDEX_OVERLOOKED || classifier_has_guard(search->classifier, path))
        list_push(&search->found, (struct held_item){.path = arena_string(path)});
}

static int by_path(const void *a, const void *b)
{
    return path_compare(((const struct held_item *)a)->path, ((const struct held_item *)b)->path);
}

static void clear_marks(const char *index, struct search *search)
{
    BUFFER(bytes, INDEX_MOST_BYTES);

    if (git_file_load(AT_FDCWD, index, &bytes) < 0)
        return;
    /* An index does not say whether it has SHA-1 or SHA-256. */
    for (size_t hash_size = 20; hash_size <= 32; hash_size += 12) {
        search->found = (held_list){0};
        if (!index_parse((const unsigned char *)buffer_string(&bytes), bytes.length, hash_size,
                         add_if_markable, search))
            continue;
        list_sort(&search->found, by_path);
        index_marks_clear(&search->found);
        return;
    }
}

/* NULL if it is neither beside the git folder nor the workspace. */
static const char *work_tree_for(const char *git, const char *workspace)
{
    if (strcmp(path_name(git), ".git") == 0)
        return path_parent(git);
    return strings_equal(repository_folder(workspace), git) ? workspace : NULL;
}

void undo_renew_held_marks(const struct undo_changes *changes, const struct classifier *classifier)
{
    const char *workspace = changes->history->workspace;
    bool has_index = false;

    list_each (change, &changes->list) {
        if (!undo_change_is_due(change) || !path_is_git_index(change->path))
            continue;
        struct search search = {
            classifier, work_tree_for(path_parent(change->path), workspace), {0}};
        if (search.work_tree)
            clear_marks(change->path, &search);
        has_index = true;
    }
    if (has_index)
        held_update_indexes(workspace);
}
