/*
 * Writes what git inside reads in place of a repository's own settings, once it is known what is
 * hidden. Credentials are left out, and hidden files are kept from troubling git: an untracked one
 * is ignored, and a tracked one looks unchanged.
 */
#include "plan/git.h"

#include "git/files.h"
#include "git/index.h"
#include "git/keys.h"
#include "git/logs.h"
#include "plan/masks.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_PATTERN_BYTES = 64 << 20,
};

struct search {
    struct spec *spec;
    const char *work_tree;
    time_t newest;
};

/* Git must not take such a file for unchanged, or `commit -a` would silently omit its edit. */
static bool has_uncommitted_edit(const struct spec *spec, const struct mount *mount)
{
    list_each (file, &spec->masked)
        if (mount->is_default_mask && file->path == mount->source)
            return file->is_uncommitted;
    return false;
}

static void note_if_hidden(void *context, const struct index_entry *entry)
{
    struct search *search = context;
    char path[PATH_MAX];

    if (!entry->path[0] || index_entry_is_gitlink(entry) || S_ISDIR(entry->mode) ||
        snprintf(path, sizeof path, "%s/%s", search->work_tree, entry->path) >= (int)sizeof path)
        return;
    const struct mount *mount = spec_find(search->spec, path);
    /* The step writes the index, and the path is about to be made in sbx's own tmpfs. */
    if (mount->kind != MOUNT_HIDDEN || strcmp(path_clean(path), path) != 0 ||
        S_ISDIR(mount->mode) == (strcmp(mount->path, path) == 0) ||
        has_uncommitted_edit(search->spec, mount))
        return;
    mode_t mode =
        S_ISLNK(entry->mode) && S_ISDIR(mount->mode) ? S_IFLNK : S_IFREG | (entry->mode & S_IXUSR);
    list_push(&search->spec->index_stats,
              (struct index_stat){arena_string(path), mode, entry->size, entry->modified});
    if (entry->modified > search->newest)
        search->newest = entry->modified;
}

static void add_pattern(struct buffer *ignore, const char *path)
{
    buffer_add_string(ignore, "/");
    for (; *path; path++) {
        if (strchr("*?[\\ ", *path))
            buffer_add_string(ignore, "\\");
        buffer_add(ignore, strchr("\n\r", *path) ? "?" : path, 1);
    }
    buffer_add_string(ignore, "\n");
}

/* Lists what the index says of each hidden file, and adds a pattern for each hidden path. */
static void note_hidden_files(struct spec *spec, const struct git_folder *folder,
                              struct buffer *ignore)
{
    struct search search = {spec, folder->work_tree, 0};
    string_list hidden = {0};
    struct stat status;

    list_each (mount, &spec->mounts) {
        const char *rest = path_under(mount->path, folder->work_tree);
        if (mount->kind != MOUNT_HIDDEN || !rest || !rest[0])
            continue;
        list_push(&hidden, rest);
        if (!mount->is_default_mask)
            add_pattern(ignore, rest);
    }
    if (spec_find(spec, folder->work_tree)->kind == MOUNT_HIDDEN)
        list_push(&hidden, "");
    git_index_find(folder->path, git_hash_size(&folder->config), "hidden", &hidden, note_if_hidden,
                   &search);
    if (!search.newest || lstat(path_join(folder->path, "index"), &status) < 0)
        return;
    if (search.newest >= status.st_mtime && path_under_any(folder->path, &spec->writable))
        list_push(&spec->baseline->racy_indexes, *folder);
}

static void add_attribute(struct buffer *attributes, const char *path, bool is_folder,
                          const char *filter)
{
    buffer_add_string(attributes, "/");
    for (; *path; path++)
        buffer_add(attributes, strchr("*[\\ \t\r\n", *path) ? "?" : path, 1);
    buffer_format(attributes, "%s filter=%s\n", is_folder ? "/**" : "", filter);
}

/* A line for each stand-in that can be read in the folder's work tree. */
static void add_attributes(const struct spec *spec, const struct git_folder *folder,
                           struct buffer *attributes)
{
    list_each (mount, &spec->mounts) {
        /* Root inside can read any stand-in, and git would store its zeros. */
        bool can_read = mount->view || (spec->is_root && mount->kind == MOUNT_HIDDEN);
        const char *rest = path_under(mount->path, folder->work_tree);
        if (can_read && !mount->is_default_mask && rest && rest[0])
            add_attribute(attributes, rest, S_ISDIR(mount->mode), "sbx-mask");
    }
}

const char *git_patterns_text(const struct git_patterns *patterns, const masked_file_list *masked)
{
    BUFFER(text, SIZE_MAX / 2);

    buffer_add_string(&text, patterns->text);
    list_each (work_tree, &patterns->work_trees) {
        list_each (file, masked) {
            const char *rest = path_under(file->path, *work_tree);
            if (rest && patterns->is_attributes)
                add_attribute(&text, rest, false,
                              file->is_uncommitted ? "sbx-mask-edited" : "sbx-mask");
            else if (rest)
                add_pattern(&text, rest);
        }
    }
    return buffer_keep(&text);
}

/* A view can be read, so git would store it. By this filter git takes the file from its index. */
static void add_mask_filter(struct git_config *config, const char *name, const char *warning)
{
    /*
     * A file that can be written is no view, but its namesake in another work tree. Under gVisor
     * only opening it tells, since access(2) there does not know the host's read-only mounts.
     */
    static const char clean[] =
        "if test -w ./%f && true 2>/dev/null >>./%f; then cat; else git cat-file blob :0:%f; fi";

    git_setting_add(config, "filter", name, "clean", arena_format("%s%s", warning, clean));
    git_setting_add(config, "filter", name, "smudge", "cat");
    git_setting_add(config, "filter", name, "required", "true");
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
    file->source = git_patterns_text(&patterns, &spec->masked);
    list_push(&spec->git_patterns, patterns);
}

static void conceal_hidden_files(struct builder *builder, const struct git_copy *repository,
                                 struct git_config *config)
{
    BUFFER(ignore, MOST_PATTERN_BYTES);
    BUFFER(attributes, MOST_PATTERN_BYTES);
    size_t index_stats = builder->spec->index_stats.count;
    string_list work_trees = {0};

    buffer_add_string(&ignore, git_user_patterns(builder, &repository->folder, "excludesfile"));
    list_each (folder, &builder->git->checkouts) {
        if (!is_checkout_in_workspace(builder, repository, folder))
            continue;
        list_push(&work_trees, folder->work_tree);
        if (hides_something_in(builder, folder->work_tree)) {
            note_hidden_files(builder->spec, folder, &ignore);
            add_attributes(builder->spec, folder, &attributes);
        }
    }
    fill_patterns(builder->spec, (struct git_patterns){repository->ignore, buffer_keep(&ignore),
                                                       work_trees, false});
    if (attributes.length || builder->inputs->staged || builder->spec->masked.count) {
        const char *path = arena_format("%s.attributes", repository->copy);
        const char *text =
            arena_format("%s%s", git_user_patterns(builder, &repository->folder, "attributesfile"),
                         buffer_string(&attributes));
        fill_patterns(builder->spec, (struct git_patterns){path, text, work_trees, true});
        git_setting_add(config, "core", NULL, "attributesfile", path);
        add_mask_filter(config, "sbx-mask", "");
        add_mask_filter(
            config, "sbx-mask-edited",
            arena_format("echo sbx: git leaves out the changes to %%f, which is masked: %s >&2; ",
                         remedy_profile() ? "ask the user to commit it"
                                          : "commit it outside, or add --unmask %f"));
    }
    git_setting_add(config, "core", NULL, "excludesfile", repository->ignore);
    /* A stand-in can have the size and time that the index expects, but not the inode. */
    if (builder->spec->index_stats.count > index_stats)
        git_setting_add(config, "core", NULL, "checkstat", "minimal");
}

/*
 * The step has the git folders of the repository's other work trees, but none of their files. Git
 * would take those for deleted, and `git commit -a` there would commit that.
 */
static void stop_git_in_absent_checkouts(const struct builder *builder,
                                         const struct git_copy *repository,
                                         struct git_config *config)
{
    list_each (folder, &builder->git->found.folders) {
        if (strcmp(folder->common, repository->folder.path) != 0 || !folder->work_tree ||
            path_under(folder->work_tree, builder->workspace->path) ||
            spec_shows(builder->spec, folder->work_tree))
            continue;
        /* The user has granted a folder that the workspace's own .git names. */
        if (strcmp(folder->path, repository_folder(builder->workspace->path) ?: "") == 0)
            continue;
        const char *condition = arena_format("gitdir:%s", glob_escape(folder->path));
        git_setting_add(config, "includeif", condition, "path", ABSENT_CHECKOUT);
    }
}

/* The user's own line stays, since the step's edits are merged back. */
static void repeat_includes_of_home(const struct builder *builder, const struct git_config *own,
                                    struct git_config *config)
{
    list_each (entry, &own->entries) {
        if (!entry->value || !git_entry_is(entry, "includeif.*.path"))
            continue;
        const char *condition = git_condition_inside(builder, entry->subsection);
        if (condition != entry->subsection)
            git_setting_add(config, "includeif", condition, "path", entry->value);
    }
}

/* Where the step may not edit the copy, it gets the text. Returns whether it may somewhere. */
static bool finish_links(struct spec *spec, const struct git_copy *repository, const char *text)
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

void plan_finish_repositories(struct builder *builder)
{
    string_list workspace = {0};

    list_each (path, &builder->git->ignore_files)
        if (!spec_shows(builder->spec, *path))
            say("git inside will not ignore what %s lists (%s)", *path,
                remedy_grant("read", *path));
    list_push(&workspace, builder->workspace->path);
    if (mount_at(builder->spec, NEW_REPOSITORY_IGNORE, MOUNT_SEED)) {
        const char *text = git_user_patterns(builder, NULL, "excludesfile");
        fill_patterns(builder->spec,
                      (struct git_patterns){NEW_REPOSITORY_IGNORE, text, workspace, false});
    }
    list_each (repository, &builder->git->repositories) {
        const struct git_folder *folder = &repository->folder;
        struct mount *copy = mount_at(builder->spec, repository->copy, MOUNT_SEED);
        if (!copy ||
            (!builder->binds.count &&
             !mount_at(builder->spec, path_join(folder->path, repository->file), MOUNT_TEXT)))
            continue;

        struct git_config config = git_config_without_secrets(&folder->config);
        const struct git_config given = config;
        repeat_includes_of_home(builder, &given, &config);
        if (repository->ignore)
            conceal_hidden_files(builder, repository, &config);
        stop_git_in_absent_checkouts(builder, repository, &config);
        bool has_safeguards =
            strcmp(repository->file, "config") == 0 && has_copy_of_reflog(builder, folder->path);
        if (has_safeguards)
            git_log_add_safeguards(&config);
        const char *text = repository->log ?: git_config_format(&config);
        if (!finish_links(builder->spec, repository, text))
            continue;
        copy->source = text;
        list_push(&builder->spec->baseline->copies,
                  (struct config_copy){folder->path, repository->file, repository->log != NULL,
                                       has_safeguards, path_name(copy->path), text,
                                       folder->config.text, NULL});
    }
}
