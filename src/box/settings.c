#include "box/settings.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/resolve.h"
#include "box/configs.h"
#include "git/files.h"
#include "git/logs.h"
#include "git/user.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define LOCK "config.lock"

enum {
    MOST_NEW_ENTRIES = 2000,
};

struct judge {
    struct path_judge base;
    const struct changes *changes;
};

static bool is_staged(const struct changes *changes, const char *path)
{
    list_each (root, &changes->touched.roots)
        if (path_under(path, (*root)->path))
            return true;
    return path_under(path, "/proc");
}

/* A push to a local repository runs its hooks, so it must be one that no step has made. */
static bool is_safe_path(const struct path_judge *self, const char *given)
{
    const struct changes *changes = OWNER_OF(self, struct judge, base)->changes;
    const char *workspace = changes->touched.box->workspace;

    if (given[0] != '/')
        return false;
    for (int with_suffix = 0; with_suffix < 2; with_suffix++) {
        struct resolved found;
        resolve(arena_format("%s%s", given, with_suffix ? ".git" : ""), &found);
        list_each (link, &found.links)
            if (is_staged(changes, link->path))
                return false;
        if (strstr(given, "/..") || is_staged(changes, found.path))
            return !strstr(given, "/..") && strcmp(found.path, workspace) == 0 &&
                   repository_folder(workspace);
    }
    return true;
}

const char *settings_plain_path(const char *folder, const char *text)
{
    const char *rest = text;

    while (strncmp(rest, "../", 3) == 0)
        rest += 3;
    if (!text[0] || strstr(arena_format("%s/", rest), "/../"))
        return NULL;
    return path_clean(path_join(folder, text));
}

/* A submodule's: a real folder in the workspace, with a .git file. */
static bool is_sound_work_tree(const struct changes *changes, const char *folder, const char *value)
{
    const char *path = value ? settings_plain_path(folder, value) : NULL;
    const char *inner = path ? path_under(path, changes->touched.box->workspace) : NULL;

    if (!inner || !inner[0] || strcasestr(inner, ".git"))
        return false;
    const struct change *pointer = changes_at(changes, path_join(path, ".git"));
    if (pointer)
        return S_ISREG(pointer->entry->staged.st_mode);
    OWNED_FD fd = open_no_links(AT_FDCWD, path_join(path, ".git"), O_PATH, 0);
    return fd >= 0 && strcmp(repository_folder(path) ?: "", folder) == 0;
}

/* `git mv` changes a submodule's core.worktree, `deinit` removes it, and `update` sets it again. */
static bool is_sound_change_of_work_tree(const struct changes *changes, const char *folder,
                                         const struct merge *merge)
{
    const char *old = git_config_get(merge->base, "core", NULL, "worktree");
    const char *new = git_config_get(merge->step, "core", NULL, "worktree");

    if (!new)
        return !is_sound_work_tree(changes, folder, old);
    return (old || repository_is_module(folder)) && is_sound_work_tree(changes, folder, new);
}

static struct git_config *parse(const char *text, size_t length)
{
    struct git_config *config = arena_alloc(sizeof *config);

    return git_config_parse(text, length, config) ? config : NULL;
}

static bool merge_keys(const struct changes *changes, const char *folder, struct merge *merge)
{
    struct judge judge = {{is_safe_path}, changes};
    struct git_settings user;

    if (!merge->base || !merge->step || !merge->host ||
        merge->step->entries.count > merge->base->entries.count + MOST_NEW_ENTRIES)
        return false;
    git_settings_of_user(NULL, &user);
    merge->user = &user.possible;
    merge->judge = &judge.base;
    merge->work_tree_is_sound = is_sound_change_of_work_tree(changes, folder, merge);
    git_merge(merge);
    merge->user = NULL;
    merge->judge = NULL;
    return true;
}

void settings_merge(const struct changes *changes, struct setting_change *setting, bool guarded,
                    bool force)
{
    const struct staged_config *config = &setting->config;
    struct git_config *host = arena_alloc(sizeof *host);

    /* A log runs nothing, and both sides' lines can stay. */
    if (configs_log_path(config->folder)) {
        setting->merge = (struct merge){.host = host, .text = config->text};
        setting->is_spoilt = !config->text;
        list_push(&setting->merge.kept, "its entries");
        return;
    }
    setting->merge = (struct merge){
        .base = parse(config->given, strlen(config->given)),
        .step = config->text ? parse(config->text, strlen(config->text)) : NULL,
        .host = git_config_read(AT_FDCWD, setting->path, host) ? host : NULL,
        .takes_any_key = guarded,
        .overrides_host = force,
    };
    setting->is_spoilt = !merge_keys(changes, config->folder, &setting->merge);
}

void settings_find(struct changes *changes)
{
    staged_config_list configs = layers_configs(changes->touched.box);

    list_each (config, &configs) {
        struct setting_change setting = {*config,
                                         .path = configs_log_path(config->folder)
                                                     ?: path_join(config->folder, "config")};
        settings_merge(changes, &setting, false, false);
        if (setting.is_spoilt || setting.merge.kept.count || setting.merge.dropped.count)
            list_push(&changes->settings, setting);
    }
}

static struct git_config *read_side(const struct entry *entry, enum side side)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (!S_ISREG(entry_status(entry, side)->st_mode) || entry_read(entry, side, &text) < 0)
        return NULL;
    return parse(buffer_string(&text), text.length);
}

const char *settings_reason(const struct changes *changes, const struct change *change)
{
    const struct entry *entry = change->entry;
    const struct git_config *config = read_side(entry, SIDE_STAGED);
    const char *unknown = "sbx cannot tell what it would make git do";
    struct judge judge = {{is_safe_path}, changes};
    struct merge merge = {.step = config,
                          .is_per_work_tree = strcasecmp(entry->name, "config") != 0};

    if (!config || config->entries.count > MOST_NEW_ENTRIES)
        return entry->staged.st_mode ? unknown : "it holds git's settings";
    if (entry->host.st_mode) {
        merge.base = merge.host = read_side(entry, SIDE_HOST);
        if (!merge_keys(changes, entry->parent->path, &merge))
            return unknown;
    } else {
        list_each (key, &config->entries)
            if (git_entry_is(key, "core.worktree")
                    ? !is_sound_work_tree(changes, entry->parent->path, key->value)
                    : !git_entry_is_inert(key, config, &judge.base) ||
                          (merge.is_per_work_tree && !git_entry_suits_work_tree(key)))
                list_push(&merge.dropped, git_entry_key(key));
    }
    return merge.dropped.count ? arena_format("it sets %s", git_names_text(&merge.dropped)) : NULL;
}

static int overwrite(int dir, const struct merge *merge)
{
    struct git_config now;

    if (git_config_read(dir, "config", &now) && strcmp(now.text, merge->host->text) == 0)
        return git_config_overwrite(dir, "config", merge->text);
    errno = EBUSY;
    return -1;
}

/* The lock is a link, so that the next apply can tell it from one of git's. */
static int write_config(const struct setting_change *setting, struct error *error)
{
    OWNED_FD dir = open_no_links(AT_FDCWD, setting->config.folder, O_PATH | O_DIRECTORY, 0);

    if (dir < 0 || symlinkat(ENTRY_DRAFT, dir, LOCK) < 0)
        return fail_errno(error, "cannot lock %s%s", setting->path,
                          errno == EEXIST ? " (remove " LOCK " if no git is running)" : "");
    int result = overwrite(dir, &setting->merge);
    if (result < 0)
        error_set_errno(error, "cannot write %s", setting->path);
    unlinkat(dir, LOCK, 0);
    return result;
}

int settings_write(const struct setting_change *setting, struct error *error)
{
    const struct staged_config *config = &setting->config;

    if (!configs_log_path(config->folder))
        return write_config(setting, error);
    /* If it is missing, the host has deleted the ref. */
    if (git_log_update(setting->path, config->given, config->text) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot write %s", setting->path);
    return 0;
}

static bool is_dropped(const struct merge *merge, const struct git_entry *entry)
{
    const char *key = git_entry_key(entry);

    list_each (dropped, &merge->dropped)
        if (strcmp(*dropped, key) == 0)
            return true;
    return false;
}

int settings_settle(const struct box *box, const struct setting_change *setting,
                    struct error *error)
{
    const struct staged_config *config = &setting->config;
    const struct merge *merge = &setting->merge;
    struct git_config base = {0};

    if (setting->is_spoilt)
        return layers_drop_config(box, config->folder, error);
    if (!merge->dropped.count)
        return layers_settle_config(box, config->folder, config->text, error);
    list_each (entry, &merge->step->entries)
        if (!is_dropped(merge, entry))
            list_push(&base.entries, *entry);
    list_each (entry, &merge->base->entries)
        if (is_dropped(merge, entry))
            list_push(&base.entries, *entry);
    return layers_settle_config(box, config->folder, git_config_format(&base), error);
}

void settings_unlock(const struct box *box)
{
    staged_config_list configs = layers_configs(box);

    list_each (config, &configs) {
        OWNED_FD dir = open_no_links(AT_FDCWD, config->folder, O_PATH | O_DIRECTORY, 0);
        char text[sizeof ENTRY_DRAFT + 1] = "";
        if (readlinkat(dir, LOCK, text, sizeof text - 1) > 0 && strcmp(text, ENTRY_DRAFT) == 0)
            unlinkat(dir, LOCK, 0);
    }
}
