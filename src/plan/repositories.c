/* What git needs inside, and what must be kept from it: its folders and their guards. */
#include "plan/draft.h"

#include "git/files.h"
#include "git/keys.h"
#include "git/logs.h"
#include "git/obeyed.h"
#include "plan/git_user.h"
#include "plan/stand_ins.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_IGNORE_BYTES = 1 << 20,
};

/* Git dies on this file as a setting, and names it in its message. */
#define ABSENT_CHECKOUT SANDBOX_GIT_COPIES "/this-checkout-is-outside-the-workspace"

#define NEW_REPOSITORY_IGNORE SANDBOX_GIT_COPIES "/new.ignore"

struct repository_draft {
    struct git_folder folder;  /* its `config` is that of `file` */
    const char *log;           /* the view, if `file` is a log */
    const char *file;          /* in the git folder */
    const char *copy, *ignore; /* the seeds' paths; `ignore` only where something can be hidden */
    bool guarded_by_rule;
};

struct git_draft {
    LIST(struct repository_draft) repositories;
    const struct repositories *found;
    LIST(struct git_folder) checkouts; /* in whose work trees hidden files are kept from git */
    struct git_user *user;
};

static const struct origin git_origin = {.file = "git", .is_default = true};

static void guard(struct draft *draft, const char *path)
{
    draft_restrict(draft, MOUNT_GUARD, path, git_origin, RANK_BUILT_IN);
}

static bool exists(const char *path)
{
    struct stat status;

    return strict_lstat(path, &status) == 0;
}

/* What is missing is left to the sweep, which can tell git's own new files from a step's. */
static void guard_if_there(struct draft *draft, const char *folder, const char *name)
{
    if (exists(path_join(folder, name)))
        guard(draft, path_join(folder, name));
}

static void seed(struct draft *draft, const char *path, const char *text)
{
    draft_add(draft, (struct mount){
                         .kind = MOUNT_SEED, .path = path, .source = text, .mode = S_IFREG | 0644});
}

/*
 * The git folder of a linked work tree or a submodule lies outside the workspace. A step can write
 * a .git file, so the folder has to point back. It could also have built both ends in a folder that
 * was once its own, so the place must be one that only git would make.
 */
static const char *believed_common_folder(const char *workspace, const char *folder)
{
    const char *common = repository_common(folder), *name = path_name(common);
    struct git_config config;

    git_config_read(AT_FDCWD, path_join(common, "config"), &config);
    const char *work_tree = repository_work_tree(folder, &config);
    if (!work_tree || strcmp(work_tree, workspace) != 0 || !exists(path_join(common, "objects")) ||
        exists(path_join(common, ".git")))
        return NULL;
    if (fnmatch("*.git", name, 0) == 0 || strcmp(name, ".bare") == 0)
        return common;
    return repository_is_module(common) ? common : NULL;
}

static void grant_outside_folder(struct draft *draft, string_list *within)
{
    const char *workspace = draft->workspace->path, *folder = repository_folder(workspace);
    bool writable = draft->policy->workspace >= WORKSPACE_STAGE;

    if (!folder || path_under(folder, workspace))
        return;
    const char *common = believed_common_folder(workspace, folder);
    if (!common) {
        if (!path_under_any(folder, within))
            say("%s/.git names %s, which does not name it back, so git will not find it (if it is "
                "yours, add --write %s)",
                workspace, folder, folder);
        return;
    }
    draft_add(draft, (struct mount){.kind = writable ? MOUNT_WRITE : MOUNT_READ,
                                    .path = common,
                                    .source = common,
                                    .mode = S_IFDIR,
                                    .origin = git_origin});
    list_push(within, common);
    if (draft->spec->stages.count)
        draft_stage(draft, common);
    if (writable)
        list_push(&draft->spec->writable, common);
}

static void guard_unless_empty(struct draft *draft, const char *folder, const char *name)
{
    OWNED_DIR dir = strict_opendir(path_join(folder, name));

    if (dir && dir_next(dir))
        guard(draft, path_join(folder, name));
}

static bool hides_something_in(const struct draft *draft, const char *work_tree)
{
    list_each (wish, &draft->wishes)
        if (wish->mount.kind == MOUNT_HIDDEN && path_under(wish->mount.path, work_tree))
            return true;
    return false;
}

/* Whether the step sees, at a path beneath a bind, what a deeper or later bind shows instead. */
static bool is_outbid(const struct draft *draft, const struct mount *bind, const char *path)
{
    list_each (other, &draft->binds)
        if (path_under(path, other->path) && path_under(other->path, bind->path) &&
            (other > bind || strcmp(other->path, bind->path) != 0))
            return true;
    return false;
}

static void link_everywhere(struct draft *draft, const char *config, const char *copy)
{
    struct mount link = {
        .kind = MOUNT_TEXT, .path = config, .source = copy, .mode = S_IFLNK, .origin = git_origin};

    draft_add(draft, link);
    list_each (bind, &draft->binds) {
        const char *rest = path_under(config, bind->source);
        /* A bind of the file itself asks for the real one. */
        if (!rest || !rest[0])
            continue;
        link.path = path_join(bind->path, rest);
        if (!is_outbid(draft, bind, link.path))
            draft_add(draft, link);
    }
}

/* Git locks and renames at a link's target, so with a link over the file it edits the copy. */
static void redirect(struct draft *draft, struct repository_draft repository)
{
    const char *path = path_join(repository.folder.path, repository.file);

    if (baseline_is_unguarded(draft->spec->baseline, NULL, path))
        return;
    repository.copy =
        arena_format(SANDBOX_GIT_COPIES "/config-%zu", draft->git->repositories.count);
    link_everywhere(draft, path, repository.copy);
    seed(draft, repository.copy, "");
    list_push(&draft->git->repositories, repository);
}

static void redirect_config(struct draft *draft, const struct git_folder *folder, const char *file)
{
    const char *config = path_join(folder->path, file);
    bool guarded_by_rule = baseline_find(draft->spec->baseline, BASELINE_PRESENT, config);

    /* Unlike git's other guards this one holds in a stage too, since the copy goes over it. */
    if (exists(config))
        draft_restrict(draft, MOUNT_GUARD, config, (struct origin){.file = git_origin.file},
                       RANK_BUILT_IN);
    if (folder->config_is_readable)
        redirect(draft, (struct repository_draft){
                            .folder = *folder, .file = file, .guarded_by_rule = guarded_by_rule});
}

/* This tells the baseline nothing: a step may have made the file, and the sweep must not trust it.
 */
static void redirect_outside_baseline(struct draft *draft, struct repository_draft repository)
{
    const char *path = path_join(repository.folder.path, repository.file);
    struct mount beneath = {
        .kind = MOUNT_GUARD, .source = path, .mode = S_IFREG, .origin = git_origin};

    list_each (known, &draft->git->repositories)
        if (strcmp(path_join(known->folder.path, known->file), path) == 0)
            return;
    if (baseline_is_unguarded(draft->spec->baseline, NULL, path))
        return;
    repository.guarded_by_rule = baseline_find(draft->spec->baseline, BASELINE_PRESENT, path);
    draft_add_everywhere(draft, (struct wish){.mount = beneath});
    redirect(draft, repository);
}

static void redirect_logs(struct draft *draft, const struct git_folder *folder)
{
    /* Without a copy of the configuration, git could not be given the safeguards. */
    if (!folder->config_is_readable ||
        baseline_is_unguarded(draft->spec->baseline, NULL, path_join(folder->common, "config")))
        return;
    git_log_list logs = git_logs_with_logins(folder->path, folder->common);

    list_each (log, &logs)
        redirect_outside_baseline(
            draft, (struct repository_draft){.folder.path = folder->common,
                                             .file = path_under(log->path, folder->common),
                                             .log = log->view});
}

static bool has_copy_of_reflog(const struct draft *draft, const char *folder)
{
    list_each (copy, &draft->git->repositories)
        if (copy->log && git_log_is_reflog(copy->file) && strcmp(copy->folder.path, folder) == 0)
            return true;
    return false;
}

/* A file of settings that git inside only reads. */
static void mask_credentials(struct draft *draft, const char *path)
{
    const char *workspace = draft->workspace->path;
    struct git_config config;
    struct resolved found;

    /* One elsewhere is seen only if a rule grants it. */
    if (resolve_if_there(path, &found) < 0 || !found.reached ||
        !(path_under(found.path, workspace) || strstr(found.path, ".git/") ||
          path_under(found.path, "/etc")) ||
        baseline_is_unguarded(draft->spec->baseline, NULL, found.path) ||
        !git_config_read(AT_FDCWD, found.path, &config) || !git_config_has_secrets(&config))
        return;
    config = git_config_without_secrets(&config);
    draft_add_everywhere(draft, (struct wish){.mount = {.kind = MOUNT_HIDDEN,
                                                        .source = found.path,
                                                        .mode = found.status.st_mode,
                                                        .origin = git_origin,
                                                        .view = git_config_format(&config)}});
}

/* Sees to what a repository's settings name. Returns the files that git would read or run. */
static string_list follow_settings(struct draft *draft, const struct git_folder *folder,
                                   const struct git_settings *user)
{
    const char *hooks = path_join(folder->path, "hooks");
    struct git_needs *needs = &draft->git->user->needs;
    struct git_settings own = {0};
    string_list paths = {0};
    struct stat status;

    git_settings_add_folder(folder, &own);
    git_user_add_repository(draft->git->user, folder, &own);
    git_obeyed_by_settings(folder, user, &paths);
    git_obeyed_by_settings(folder, &own, &paths);
    if (folder->common == folder->path && strict_lstat(hooks, &status) == 0) {
        git_obeyed_hooks(hooks, &paths);
        if (S_ISLNK(status.st_mode))
            git_need_hooks(needs, hooks);
    }
    list_each (path, &paths)
        if (strcmp(*path, hooks) != 0)
            git_need_program(needs, *path);
    list_each (file, &own.files) {
        mask_credentials(draft, *file);
        list_push(&paths, *file);
    }
    return paths;
}

/* `git sparse-checkout` writes this file. In a stage, apply judges it among the other files. */
static void protect_work_tree_config(struct draft *draft, const struct git_folder *folder)
{
    const char *path = path_join(folder->path, "config.worktree");
    struct git_folder own = *folder;

    if (!exists(path))
        return;
    own.config_is_readable = git_config_read(AT_FDCWD, path, &own.config);
    if (spec_stage_of(draft->spec, path))
        mask_credentials(draft, path);
    else
        redirect_config(draft, &own, "config.worktree");
}

static void protect_other_work_tree(struct draft *draft, const struct git_folder *folder)
{
    guard(draft, path_join(folder->path, "gitdir"));
    /* From inside it would look deleted, and `git worktree prune` would believe that. */
    draft_add(draft, (struct mount){.kind = MOUNT_LINK,
                                    .path = path_join(folder->work_tree, ".git"),
                                    .source = folder->path,
                                    .mode = S_IFLNK});
    if (path_under(folder->work_tree, folder->common) &&
        !path_under(draft->workspace->path, folder->work_tree))
        draft_restrict(draft, MOUNT_HIDDEN, folder->work_tree, git_origin, RANK_BUILT_IN);
}

static void protect_folder(struct draft *draft, const struct git_folder *folder,
                           const struct git_settings *user)
{
    const char *workspace = draft->workspace->path;
    bool is_linked = folder->common != folder->path;

    protect_work_tree_config(draft, folder);
    redirect_logs(draft, folder);
    if (folder->work_tree && !path_under(folder->work_tree, workspace))
        seed(draft, ABSENT_CHECKOUT, "!\n");
    if (is_linked && folder->work_tree && !path_under(folder->work_tree, workspace)) {
        protect_other_work_tree(draft, folder);
        return;
    }
    string_list obeyed = follow_settings(draft, folder, user);
    list_each (path, &obeyed)
        guard(draft, *path);
    if (!is_linked || (folder->work_tree && strcmp(folder->work_tree, workspace) == 0)) {
        guard_if_there(draft, folder->path, "commondir");
        guard_if_there(draft, folder->path, "gitdir");
    }
    if (is_linked)
        return;
    guard_unless_empty(draft, folder->path, "remotes");
    guard_unless_empty(draft, folder->path, "branches");
    redirect_config(draft, folder, "config");
}

/*
 * A repository that git does not reach from the workspace's gets no guard. It gets a copy of its
 * configuration only if that has a credential, or git must be told of hidden files.
 */
static void protect_unrelated(struct draft *draft, const struct git_folder *folder,
                              const struct git_settings *user)
{
    bool has_hidden_files = folder->work_tree && hides_something_in(draft, folder->work_tree);

    if (has_hidden_files)
        list_push(&draft->git->checkouts, *folder);
    if (folder->common == folder->path &&
        (has_hidden_files || git_config_has_secrets(&folder->config) ||
         has_copy_of_reflog(draft, folder->path)))
        redirect_outside_baseline(draft,
                                  (struct repository_draft){.folder = *folder, .file = "config"});
    mask_credentials(draft, path_join(folder->path, "config.worktree"));
    follow_settings(draft, folder, user);
}

/* Repositories that lie in the workspace, or at the root of a granted folder. */
static void protect_others(struct draft *draft, string_list within, const struct git_settings *user)
{
    struct repositories others = {.within = &within};
    string_list roots = {0};

    list_each (wish, &draft->wishes) {
        const struct mount *mount = &wish->mount;
        bool is_grant = (mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE) &&
                        !wish->restricts && !mount->is_implicit && mount->origin.file &&
                        !mount->origin.is_default;
        if (is_grant && S_ISDIR(mount->mode) &&
            strcmp(mount->source, draft->workspace->path) != 0) {
            list_push(&roots, mount->source);
            list_push(&within, mount->source);
        }
    }
    list_each (root, &draft->project.repositories)
        list_push(&roots, *root);
    list_each (root, &roots)
        repositories_find(&others, *root);
    list_each (folder, &others.folders)
        if (!repositories_folder(draft->git->found, folder->path))
            redirect_logs(draft, folder);
    list_each (folder, &others.folders)
        if (!repositories_folder(draft->git->found, folder->path))
            protect_unrelated(draft, folder, user);
}

/* The folder whose configuration a work tree uses must know what is hidden in that work tree. */
static void plan_ignore_files(struct draft *draft)
{
    list_each (repository, &draft->git->repositories) {
        list_each (folder, &draft->git->checkouts) {
            if (repository->ignore || strcmp(repository->file, "config") != 0 ||
                strcmp(folder->common, repository->folder.path) != 0 || !folder->work_tree ||
                !path_under(folder->work_tree, draft->workspace->path) ||
                !(draft->is_box || hides_something_in(draft, folder->work_tree)))
                continue;
            repository->ignore = arena_format("%s.ignore", repository->copy);
            seed(draft, repository->ignore, "");
            seed(draft, arena_format("%s.attributes", repository->copy), "");
        }
    }
}

/* Or `git init; git add -A` would commit a mask's view, which a later checkout would restore. */
static const char *plan_ignore_for_new_repository(struct draft *draft)
{
    if (draft->git->found->folders.count || (!draft->is_box && !draft->spec->masked.count))
        return NULL;
    seed(draft, NEW_REPOSITORY_IGNORE, "");
    return NEW_REPOSITORY_IGNORE;
}

void draft_repositories(struct draft *draft)
{
    const char *workspace = draft->workspace->path;
    string_list within = {0};
    struct repositories *found = arena_alloc(sizeof *found);
    struct git_settings user;

    draft->git = arena_alloc(sizeof *draft->git);
    draft->git->found = found;
    list_each (folder, &draft->spec->writable)
        list_push(&within, *folder);
    if (!draft->workspace->refused && draft->policy->workspace != WORKSPACE_NONE) {
        list_push(&within, workspace);
        grant_outside_folder(draft, &within);
    }
    found->within = &within;
    repositories_find(found, workspace);
    found->within = NULL;

    git_settings_of_user(found->folders.count ? found->folders.items : NULL, &user);
    draft->spec->baseline->user = user.possible;
    draft->git->user = git_user_begin(draft, &user);
    list_each (file, &user.files)
        guard(draft, *file);
    list_each (entry, &user.possible.entries)
        if (entry->file && git_entry_has_secret(entry))
            mask_credentials(draft, entry->file);
    list_each (pointer, &found->pointers) {
        baseline_add(draft->spec->baseline, BASELINE_POINTER, pointer->path, pointer->target);
        if (strcmp(path_parent(pointer->path), workspace) == 0)
            guard(draft, pointer->path);
    }
    list_each (folder, &found->folders) {
        protect_folder(draft, folder, &user);
        list_push(&draft->git->checkouts, *folder);
    }
    protect_others(draft, within, &user);
    plan_ignore_files(draft);
    git_user_write(draft->git->user, plan_ignore_for_new_repository(draft));
}

static struct mount *mount_at(struct spec *spec, const char *path, enum mount_kind kind)
{
    struct mount *mount = &spec->mounts.items[spec_find(spec, path) - spec->mounts.items];

    return mount->kind == kind && strcmp(mount->path, path) == 0 ? mount : NULL;
}

static void fill_patterns(struct spec *spec, struct git_patterns patterns)
{
    struct mount *file = mount_at(spec, patterns.path, MOUNT_SEED);

    if (!file)
        return;
    file->source = stand_ins_with_masks(&patterns, &spec->masked);
    list_push(&spec->git_patterns, patterns);
}

static void conceal_hidden_files(struct draft *draft, const struct repository_draft *repository,
                                 struct git_config *config)
{
    const struct git_user *user = draft->git->user;
    BUFFER(ignore, (size_t)64 * MOST_IGNORE_BYTES);
    BUFFER(attributes, (size_t)64 * MOST_IGNORE_BYTES);
    size_t index_stats = draft->spec->index_stats.count;
    string_list work_trees = {0};

    buffer_add_string(&ignore, git_user_patterns(user, &repository->folder, "excludesfile"));
    list_each (folder, &draft->git->checkouts) {
        if (strcmp(folder->common, repository->folder.path) != 0 || !folder->work_tree ||
            !path_under(folder->work_tree, draft->workspace->path))
            continue;
        list_push(&work_trees, folder->work_tree);
        if (hides_something_in(draft, folder->work_tree)) {
            stand_ins_for_git(draft->spec, folder, &ignore);
            stand_ins_attributes(draft->spec, folder, &attributes);
        }
    }
    fill_patterns(draft->spec,
                  (struct git_patterns){repository->ignore, arena_string(buffer_string(&ignore)),
                                        work_trees, false});
    if (attributes.length || draft->is_box || draft->spec->masked.count) {
        const char *path = arena_format("%s.attributes", repository->copy);
        const char *text =
            arena_format("%s%s", git_user_patterns(user, &repository->folder, "attributesfile"),
                         buffer_string(&attributes));
        fill_patterns(draft->spec, (struct git_patterns){path, text, work_trees, true});
        stand_ins_add_filter(config, path);
    }
    list_push(
        &config->entries,
        (struct git_entry){.section = "core", .name = "excludesfile", .value = repository->ignore});
    /* A stand-in can have the size and time that the index expects, but not the inode. */
    if (draft->spec->index_stats.count > index_stats)
        list_push(&config->entries,
                  (struct git_entry){.section = "core", .name = "checkstat", .value = "minimal"});
}

/*
 * The step has the git folders of the repository's other work trees, but none of their files. Git
 * would take those for deleted, and `git commit -a` there would commit that.
 */
static void stop_git_in_absent_checkouts(const struct draft *draft,
                                         const struct repository_draft *repository,
                                         struct git_config *config)
{
    list_each (folder, &draft->git->found->folders) {
        if (strcmp(folder->common, repository->folder.path) != 0 || !folder->work_tree ||
            path_under(folder->work_tree, draft->workspace->path) ||
            spec_shows(draft->spec, folder->work_tree))
            continue;
        /* The user has granted a folder that the workspace's own .git names. */
        if (strcmp(folder->path, repository_folder(draft->workspace->path) ?: "") == 0)
            continue;
        const char *condition = arena_format("gitdir:%s", glob_escape(folder->path));
        list_push(&config->entries, (struct git_entry){.section = "includeif",
                                                       .subsection = condition,
                                                       .name = "path",
                                                       .value = ABSENT_CHECKOUT});
    }
}

/* Where the step may not edit the copy, it gets the text. Returns whether it may somewhere. */
static bool settle_links(struct spec *spec, const struct repository_draft *repository,
                         const char *text)
{
    const char *folder = repository->folder.path, *path = path_join(folder, repository->file);
    const char *name = repository->log ? arena_format(GIT_LOG_PREFIX "%s", path) : folder;
    bool is_staged = spec_stage_of(spec, folder), is_edited = false;

    list_each (link, &spec->mounts) {
        if (link->kind != MOUNT_TEXT || link->source != repository->copy)
            continue;
        bool is_bound = strcmp(link->path, path) != 0;
        if (is_staged && !is_bound)
            list_push(&spec->staged_configs, (struct config_link){name, text, link});
        if (link->parent->kind != MOUNT_WRITE || repository->guarded_by_rule ||
            (is_staged && is_bound)) {
            link->source = text;
            link->mode = S_IFREG | 0644;
        } else {
            is_edited = !is_staged;
        }
    }
    return is_edited;
}

void draft_finish_repositories(struct draft *draft)
{
    string_list workspace = {0};

    git_user_finish(draft->git->user);
    list_push(&workspace, draft->workspace->path);
    if (mount_at(draft->spec, NEW_REPOSITORY_IGNORE, MOUNT_SEED))
        fill_patterns(draft->spec, (struct git_patterns){
                                       NEW_REPOSITORY_IGNORE,
                                       git_user_patterns(draft->git->user, NULL, "excludesfile"),
                                       workspace, false});
    list_each (repository, &draft->git->repositories) {
        const struct git_folder *folder = &repository->folder;
        struct mount *copy = mount_at(draft->spec, repository->copy, MOUNT_SEED);
        if (!copy ||
            (!draft->binds.count &&
             !mount_at(draft->spec, path_join(folder->path, repository->file), MOUNT_TEXT)))
            continue;

        struct git_config config = git_config_without_secrets(&folder->config);
        if (repository->ignore)
            conceal_hidden_files(draft, repository, &config);
        stop_git_in_absent_checkouts(draft, repository, &config);
        bool has_safeguards =
            strcmp(repository->file, "config") == 0 && has_copy_of_reflog(draft, folder->path);
        if (has_safeguards)
            git_log_add_safeguards(&config);
        const char *text = repository->log ?: git_config_format(&config);
        if (!settle_links(draft->spec, repository, text))
            continue;
        copy->source = text;
        list_push(&draft->spec->baseline->copies,
                  (struct config_copy){folder->path, repository->file, repository->log != NULL,
                                       has_safeguards, path_name(copy->path), text,
                                       folder->config.text, NULL});
    }
}
