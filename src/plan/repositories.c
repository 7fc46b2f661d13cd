/* Finds the git folders that a step can reach, and guards what git would run. See git.h. */
#include "plan/git.h"

#include "git/files.h"
#include "git/keys.h"
#include "git/logs.h"
#include "git/obeyed.h"
#include "util/dir.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <fcntl.h>

static const struct origin git_origin = {.file = "git", .is_default = true};

static void guard(struct builder *builder, const char *path)
{
    builder_restrict(builder, MOUNT_GUARD, path, git_origin, RANK_BUILT_IN);
}

/* What is missing is left to the scan, which can tell git's own new files from a step's. */
static void guard_if_there(struct builder *builder, const char *folder, const char *name)
{
    if (strict_exists(path_join(folder, name)))
        guard(builder, path_join(folder, name));
}

/*
 * The git folder of a linked work tree or a submodule lies outside the workspace. A step can write
 * a .git file, so the folder has to point back. It could also have built both ends in a folder that
 * was once its own, so the place must be one that only git would make.
 */
static const char *believed_common_folder(const char *workspace, const char *folder)
{
    const char *common = repository_common(folder);
    struct git_config config;

    git_config_read(AT_FDCWD, path_join(common, "config"), &config);
    const char *work_tree = repository_work_tree(folder, &config);
    if (!work_tree || strcmp(work_tree, workspace) != 0 ||
        !strict_exists(path_join(common, "objects")) || strict_exists(path_join(common, ".git")))
        return NULL;
    return word_matches(path_name(common), "*.git .bare", 0) || repository_is_module(common)
               ? common
               : NULL;
}

static void grant_outside_folder(struct builder *builder, string_list *within)
{
    const char *workspace = builder->workspace->path, *folder = repository_folder(workspace);
    bool writable = builder->policy->workspace >= WORKSPACE_STAGE;

    if (!folder || path_under(folder, workspace))
        return;
    const char *common = believed_common_folder(workspace, folder);
    if (!common) {
        if (!path_under_any(folder, within))
            say("%s/.git names %s, which does not name it back, so git will not find it (if it is "
                "yours, %s)",
                workspace, folder, remedy_grant("write", folder));
        return;
    }
    builder_add(builder, (struct mount){writable ? MOUNT_WRITE : MOUNT_READ, common, common,
                                        .mode = S_IFDIR, .origin = git_origin});
    list_push(within, common);
    if (builder->spec->stages.count)
        builder_stage(builder, common);
    if (writable) {
        list_push(&builder->spec->writable, common);
        list_push(&builder->unsafe, common);
    }
}

static void guard_unless_empty(struct builder *builder, const char *folder, const char *name)
{
    OWNED_DIR dir = strict_opendir(path_join(folder, name));

    if (dir && dir_next(dir))
        guard(builder, path_join(folder, name));
}

bool hides_something_in(const struct builder *builder, const char *work_tree)
{
    list_each (candidate, &builder->candidates)
        if (candidate->mount.kind == MOUNT_HIDDEN && path_under(candidate->mount.path, work_tree))
            return true;
    return false;
}

/* Whether the step sees, at a path beneath a bind, what a deeper or later bind shows instead. */
static bool is_shadowed(const struct builder *builder, const struct mount *bind, const char *path)
{
    list_each (other, &builder->binds)
        if (path_under(path, other->path) && path_under(other->path, bind->path) &&
            (other > bind || strcmp(other->path, bind->path) != 0))
            return true;
    return false;
}

static void link_everywhere(struct builder *builder, const char *config, const char *copy)
{
    struct mount link = {MOUNT_TEXT, config, copy, .mode = S_IFLNK, .origin = git_origin};

    builder_add(builder, link);
    list_each (bind, &builder->binds) {
        const char *rest = path_under(config, bind->source);
        /* A bind of the file itself asks for the real one. */
        if (!rest || !rest[0])
            continue;
        link.path = path_join(bind->path, rest);
        if (!is_shadowed(builder, bind, link.path))
            builder_add(builder, link);
    }
}

/* Git locks and renames at a link's target, so with a link over the file it edits the copy. */
static void redirect(struct builder *builder, struct git_copy repository)
{
    const char *path = path_join(repository.folder.path, repository.file);

    if (baseline_is_unguarded(builder->spec->baseline, NULL, path))
        return;
    repository.copy =
        arena_format(SANDBOX_GIT_COPIES "/config-%zu", builder->git->repositories.count);
    link_everywhere(builder, path, repository.copy);
    builder_add_text(builder, MOUNT_SEED, repository.copy, "");
    list_push(&builder->git->repositories, repository);
}

static void redirect_config(struct builder *builder, const struct git_folder *folder,
                            const char *file)
{
    const char *config = path_join(folder->path, file);
    bool guarded_by_rule = baseline_find(builder->spec->baseline, BASELINE_PRESENT, config);

    /* Unlike git's other guards this one holds in a stage too, since the copy goes over it. */
    if (strict_exists(config))
        builder_restrict(builder, MOUNT_GUARD, config, (struct origin){.file = git_origin.file},
                         RANK_BUILT_IN);
    if (folder->config_is_readable)
        redirect(builder, (struct git_copy){
                              .folder = *folder, .file = file, .guarded_by_rule = guarded_by_rule});
}

/* The baseline is not told: a step may have made the file, and the scan must not trust it. */
static void redirect_outside_baseline(struct builder *builder, struct git_copy repository)
{
    const char *path = path_join(repository.folder.path, repository.file);
    struct mount beneath = {
        .kind = MOUNT_GUARD, .source = path, .mode = S_IFREG, .origin = git_origin};

    list_each (known, &builder->git->repositories)
        if (strcmp(path_join(known->folder.path, known->file), path) == 0)
            return;
    if (baseline_is_unguarded(builder->spec->baseline, NULL, path))
        return;
    repository.guarded_by_rule = baseline_find(builder->spec->baseline, BASELINE_PRESENT, path);
    builder_add_everywhere(builder, (struct candidate){.mount = beneath});
    redirect(builder, repository);
}

static void redirect_logs(struct builder *builder, const struct git_folder *folder)
{
    /* Without a copy of the configuration, git could not be given the safeguards. */
    if (!folder->config_is_readable ||
        baseline_is_unguarded(builder->spec->baseline, NULL, path_join(folder->common, "config")))
        return;
    git_log_list logs = git_logs_with_logins(folder->path, folder->common);

    list_each (log, &logs)
        redirect_outside_baseline(builder,
                                  (struct git_copy){.folder.path = folder->common,
                                                    .file = path_under(log->path, folder->common),
                                                    .log = log->view});
}

bool has_copy_of_reflog(const struct builder *builder, const char *folder)
{
    list_each (copy, &builder->git->repositories)
        if (copy->log && git_log_is_reflog(copy->file) && strcmp(copy->folder.path, folder) == 0)
            return true;
    return false;
}

/* A file of settings that git inside only reads. */
static void mask_credentials(struct builder *builder, const char *path)
{
    const char *workspace = builder->workspace->path;
    struct git_config config;
    struct resolved found;

    /* One elsewhere is seen only if a rule grants it. */
    if (resolve_if_there(path, &found) < 0 || !found.reached ||
        !(path_under(found.path, workspace) || strstr(found.path, ".git/") ||
          path_under(found.path, "/etc")) ||
        baseline_is_unguarded(builder->spec->baseline, NULL, found.path) ||
        !git_config_read(AT_FDCWD, found.path, &config) || !git_config_has_secrets(&config))
        return;
    config = git_config_without_secrets(&config);
    struct mount mask = {MOUNT_HIDDEN, .source = found.path, .mode = found.status.st_mode,
                         .origin = git_origin, .view = git_config_format(&config)};
    builder_add_everywhere(builder, (struct candidate){.mount = mask});
}

/* Provides for what a repository's settings name. Returns the files that git would read or run. */
static string_list follow_settings(struct builder *builder, const struct git_folder *folder,
                                   const struct git_settings *user)
{
    const char *hooks = path_join(folder->path, "hooks");
    struct git_settings own = {0};
    string_list paths = {0};
    struct stat status;

    git_settings_add_folder(folder, &own);
    git_user_add_repository(builder, folder, &own);
    git_obeyed_by_settings(folder, user, &paths);
    git_obeyed_by_settings(folder, &own, &paths);
    if (folder->common == folder->path && strict_lstat(hooks, &status) == 0) {
        git_obeyed_hooks(hooks, &paths);
        if (S_ISLNK(status.st_mode))
            git_need_hooks(builder, hooks);
    }
    list_each (path, &paths)
        if (strcmp(*path, hooks) != 0)
            git_need_program(builder, *path);
    list_each (file, &own.files) {
        mask_credentials(builder, *file);
        list_push(&paths, *file);
    }
    return paths;
}

/* `git sparse-checkout` writes this file. In a stage, apply judges it among the other files. */
static void protect_work_tree_config(struct builder *builder, const struct git_folder *folder)
{
    const char *path = path_join(folder->path, "config.worktree");
    struct git_folder own = *folder;

    if (!strict_exists(path))
        return;
    own.config_is_readable = git_config_read(AT_FDCWD, path, &own.config);
    if (spec_stage_of(builder->spec, path))
        mask_credentials(builder, path);
    else
        redirect_config(builder, &own, "config.worktree");
}

static void protect_other_work_tree(struct builder *builder, const struct git_folder *folder)
{
    guard(builder, path_join(folder->path, "gitdir"));
    /* From inside it would look deleted, and `git worktree prune` would believe that. */
    builder_add_link(builder, path_join(folder->work_tree, ".git"), folder->path);
    if (path_under(folder->work_tree, folder->common) &&
        !path_under(builder->workspace->path, folder->work_tree))
        builder_restrict(builder, MOUNT_HIDDEN, folder->work_tree, git_origin, RANK_BUILT_IN);
}

static void protect_folder(struct builder *builder, const struct git_folder *folder,
                           const struct git_settings *user)
{
    const char *workspace = builder->workspace->path;
    bool is_linked = folder->common != folder->path;

    protect_work_tree_config(builder, folder);
    redirect_logs(builder, folder);
    if (folder->work_tree && !path_under(folder->work_tree, workspace))
        builder_add_text(builder, MOUNT_SEED, ABSENT_CHECKOUT, "!\n");
    if (is_linked && folder->work_tree && !path_under(folder->work_tree, workspace)) {
        protect_other_work_tree(builder, folder);
        return;
    }
    string_list obeyed = follow_settings(builder, folder, user);
    list_each (path, &obeyed)
        guard(builder, *path);
    if (!is_linked || (folder->work_tree && strcmp(folder->work_tree, workspace) == 0)) {
        guard_if_there(builder, folder->path, "commondir");
        guard_if_there(builder, folder->path, "gitdir");
    }
    if (is_linked)
        return;
    guard_unless_empty(builder, folder->path, "remotes");
    guard_unless_empty(builder, folder->path, "branches");
    redirect_config(builder, folder, "config");
}

/*
 * A repository that git does not reach from the workspace's gets no guard. It gets a copy of its
 * configuration only if that has a credential, or git must be told of hidden files.
 */
static void protect_unrelated(struct builder *builder, const struct git_folder *folder,
                              const struct git_settings *user)
{
    bool has_hidden_files = folder->work_tree && hides_something_in(builder, folder->work_tree);

    if (has_hidden_files)
        list_push(&builder->git->checkouts, *folder);
    if (folder->common == folder->path &&
        (has_hidden_files || git_config_has_secrets(&folder->config) ||
         has_copy_of_reflog(builder, folder->path)))
        redirect_outside_baseline(builder, (struct git_copy){.folder = *folder, .file = "config"});
    mask_credentials(builder, path_join(folder->path, "config.worktree"));
    follow_settings(builder, folder, user);
}

/* Repositories that lie in the workspace, or at the root of a granted folder. */
static void protect_others(struct builder *builder, string_list within,
                           const struct git_settings *user)
{
    struct repositories others = {.within = &within};
    string_list roots = {0};

    list_each (candidate, &builder->candidates) {
        const struct mount *mount = &candidate->mount;
        bool is_grant = (mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE) &&
                        !candidate->restricts && mount_is_by_rule(mount);
        if (is_grant && S_ISDIR(mount->mode) &&
            strcmp(mount->source, builder->workspace->path) != 0) {
            list_push(&roots, mount->source);
            list_push(&within, mount->source);
        }
    }
    list_append(&roots, &builder->nested_repositories);
    list_each (root, &roots)
        repositories_find(&others, *root);
    list_each (folder, &others.folders)
        if (!repositories_folder(&builder->git->found, folder->path))
            redirect_logs(builder, folder);
    list_each (folder, &others.folders)
        if (!repositories_folder(&builder->git->found, folder->path))
            protect_unrelated(builder, folder, user);
}

bool is_checkout_in_workspace(const struct builder *builder, const struct git_copy *repository,
                              const struct git_folder *folder)
{
    return strcmp(folder->common, repository->folder.path) == 0 && folder->work_tree &&
           path_under(folder->work_tree, builder->workspace->path);
}

/* The folder whose configuration a work tree uses must know what is hidden in that work tree. */
static void plan_ignore_files(struct builder *builder)
{
    list_each (repository, &builder->git->repositories) {
        list_each (folder, &builder->git->checkouts) {
            if (repository->ignore || strcmp(repository->file, "config") != 0 ||
                !is_checkout_in_workspace(builder, repository, folder) ||
                !(builder->inputs->staged || hides_something_in(builder, folder->work_tree)))
                continue;
            repository->ignore = arena_format("%s.ignore", repository->copy);
            builder_add_text(builder, MOUNT_SEED, repository->ignore, "");
            builder_add_text(builder, MOUNT_SEED, arena_format("%s.attributes", repository->copy),
                             "");
        }
    }
}

/* Or `git init; git add -A` would commit a mask's view, which a later checkout would restore. */
static const char *plan_ignore_for_new_repository(struct builder *builder)
{
    if (builder->git->found.folders.count ||
        (!builder->inputs->staged && !builder->spec->masked.count))
        return NULL;
    builder_add_text(builder, MOUNT_SEED, NEW_REPOSITORY_IGNORE, "");
    return NEW_REPOSITORY_IGNORE;
}

void plan_repositories(struct builder *builder)
{
    const char *workspace = builder->workspace->path;
    string_list within = {0};
    struct git_settings user;

    builder->git = arena_alloc(sizeof *builder->git);
    struct repositories *found = &builder->git->found;
    list_append(&within, &builder->spec->writable);
    if (!builder->workspace->refused && builder->policy->workspace != WORKSPACE_NONE) {
        list_push(&within, workspace);
        grant_outside_folder(builder, &within);
    }
    found->within = &within;
    repositories_find(found, workspace);
    found->within = NULL;

    git_settings_of_user(found->folders.count ? found->folders.items : NULL, &user);
    builder->spec->baseline->user = user.possible;
    git_user_begin(builder, &user);
    list_each (file, &user.files)
        guard(builder, *file);
    list_each (entry, &user.possible.entries)
        if (entry->file && git_entry_has_secret(entry))
            mask_credentials(builder, entry->file);
    list_each (pointer, &found->pointers) {
        baseline_add(builder->spec->baseline, BASELINE_POINTER, pointer->path, pointer->target);
        if (strcmp(path_parent(pointer->path), workspace) == 0)
            guard(builder, pointer->path);
    }
    list_each (folder, &found->folders) {
        protect_folder(builder, folder, &user);
        list_push(&builder->git->checkouts, *folder);
    }
    protect_others(builder, within, &user);
    plan_ignore_files(builder);
    git_user_write(builder, plan_ignore_for_new_repository(builder));
}
