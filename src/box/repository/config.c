#include "box/repository/config.h"

#include "git/files.h"
#include "git/logs.h"
#include "guard/classifier/classifier.h"
#include "guard/settings.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_ENTRIES_TO_REBASE = 4000,
};

typedef LIST(struct staged_config) staged_config_list;

static const char *log_path(const char *folder)
{
    return after_prefix(folder, GIT_LOG_PREFIX);
}

static const char *copy_path(const char *layer, const char *part, const char *name)
{
    return arena_format("%s/%s/%s", layer, part, name);
}

static bool load(const char *layer, const char *name, struct staged_config *config)
{
    BUFFER(given, GIT_CONFIG_MOST_BYTES + PATH_MAX);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (strchr(name, '.') ||
        file_read(AT_FDCWD, copy_path(layer, CONFIGS_GIVEN, name), &given) < 0 ||
        strlen(buffer_string(&given)) == given.length)
        return false;
    *config = (struct staged_config){.folder = arena_string(given.data),
                                     .given = arena_string(strchr(given.data, '\0') + 1)};
    if (git_file_load(AT_FDCWD, copy_path(layer, CONFIGS_EDITED, name), &text) == 0)
        config->text = buffer_keep(&text);
    return true;
}

static bool is_changed(const struct staged_config *config)
{
    return !config->text || strcmp(config->given, config->text) != 0;
}

static staged_config_list changed_in(const char *layer)
{
    OWNED_DIR dir = dir_open(path_join(layer, CONFIGS_GIVEN));
    staged_config_list configs = {0};
    struct staged_config config;

    dir_each (entry, dir)
        if (load(layer, entry->d_name, &config) && is_changed(&config))
            list_push(&configs, config);
    return configs;
}

/* Written where no step reaches, and moved in. It belongs to whoever owns its folder. */
static int put_edited(const char *layer, const char *name, const char *text)
{
    const char *temp = path_join(layer, "config.new"), *folder = path_join(layer, CONFIGS_EDITED);
    const char *path = path_join(folder, name);
    OWNED_FD file = open(temp, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    struct stat status;

    if (file < 0 || fd_write_all(file, text, strlen(text)) < 0)
        return -1;
    if (folder_make(folder) < 0 || chmod(folder, 0700) < 0)
        return -1;
    if (stat(folder, &status) < 0 || file_copy_owner(file, "", &status) < 0)
        return -1;
    if (rename(temp, path) == 0)
        return 0;
    return tree_remove(AT_FDCWD, path) < 0 ? -1 : rename(temp, path);
}

static int put_given(const char *layer, const char *folder, const char *text)
{
    BUFFER(given, GIT_CONFIG_MOST_BYTES + PATH_MAX);

    buffer_format(&given, "%s%c%s", folder, 0, text);
    if (folder_make(path_join(layer, CONFIGS_GIVEN)) < 0)
        return -1;
    return file_replace(AT_FDCWD, copy_path(layer, CONFIGS_GIVEN, digest_string(folder)),
                        buffer_string(&given), given.length);
}

static int save(const char *layer, const struct staged_config *config)
{
    if (put_edited(layer, digest_string(config->folder), config->text) < 0)
        return -1;
    return put_given(layer, config->folder, config->given);
}

int configs_discard(const struct box *box, const char *folder, struct error *error)
{
    struct staged_config config;

    if (!load(stack_top(box), digest_string(folder), &config) ||
        put_edited(stack_top(box), digest_string(folder), config.given) == 0)
        return 0;
    return fail_errno(error, "cannot reset box %s's copy of %s/config", box->name, folder);
}

int configs_copy(const char *from, const char *to)
{
    staged_config_list configs = changed_in(from);

    list_each (config, &configs)
        if (config->text && save(to, config) < 0)
            return -1;
    return 0;
}

/* Adds the entries of `from` whose keys differ, or do not differ, between the two of `pair`. */
static void take(struct git_config *out, const struct git_config *from,
                 const struct git_config pair[2], bool differing)
{
    list_each (entry, &from->entries)
        if (git_same_values(&pair[0], &pair[1], entry) != differing)
            list_push(&out->entries, *entry);
}

/* The keys that steps have changed stay as they are on both sides, so a conflict still shows. */
static void rebase(struct staged_config *config, const char *host_text)
{
    const char **texts[] = {&config->given, &config->text};
    struct git_config pair[2], host;

    if (log_path(config->folder)) {
        config->text = git_log_merge(config->folder, host_text, config->given, config->text);
        config->given = host_text;
        return;
    }
    const struct git_config *step = git_config_parse_confined(config->text);
    if (!step || !git_config_parse(config->given, strlen(config->given), &pair[0]) ||
        !git_config_parse(host_text, strlen(host_text), &host) ||
        step->entries.count + host.entries.count > MOST_ENTRIES_TO_REBASE)
        return;
    pair[1] = *step;
    for (size_t i = 0; i < COUNT(pair); i++) {
        struct git_config merged = {0};
        take(&merged, &host, pair, false);
        take(&merged, &pair[i], pair, true);
        *texts[i] = git_config_format(&merged);
    }
}

static int prepare_copy(const struct box *box, const struct config_link *wanted)
{
    const char *top = stack_top(box), *name = digest_string(wanted->folder);
    struct staged_config config = {0};
    bool known = load(top, name, &config);

    if (known && !config.text)
        say("a step spoilt box %s's copy of %s/config, so it starts afresh", box->name,
            wanted->folder);
    if (!config.text || strcmp(config.given, wanted->text) != 0) {
        if (config.text && is_changed(&config))
            rebase(&config, wanted->text);
        else
            config = (struct staged_config){wanted->folder, wanted->text, wanted->text};
        if (save(top, &config) < 0)
            return -1;
    }
    wanted->mount->source =
        S_ISLNK(wanted->mount->mode) ? path_join(SANDBOX_STAGED_GIT_COPIES, name) : config.text;
    /* No git is running, so a lock is one that a killed git left. */
    unlink(arena_format("%s.lock", copy_path(top, CONFIGS_EDITED, name)));
    return 0;
}

int configs_prepare_mounts(const struct box *box, struct spec *spec, struct error *error)
{
    list_each (wanted, &spec->staged_configs)
        if (prepare_copy(box, wanted) < 0)
            return fail_errno(error, "cannot keep a copy of %s/config in %s", wanted->folder,
                              box->folder);
    return 0;
}

static bool has_copy_of_reflog(const struct spec *spec, const char *folder)
{
    list_each (wanted, &spec->staged_configs) {
        const char *log = log_path(wanted->folder);
        if (log && path_under(log, folder) && git_log_is_reflog(path_under(log, folder)))
            return true;
    }
    return false;
}

/* What a step would be given of the host's file as it is now, or NULL. */
static const char *current_text(const struct spec *spec, const struct config_link *wanted)
{
    struct git_config host, first;

    if (log_path(wanted->folder))
        return git_log_view(log_path(wanted->folder));
    if (!git_config_read(AT_FDCWD, path_join(wanted->folder, "config"), &host) ||
        !git_config_parse(wanted->text, strlen(wanted->text), &first))
        return NULL;
    return settings_copy_anew(&host, &first, has_copy_of_reflog(spec, wanted->folder));
}

int configs_refresh(const struct box *box, const struct spec *spec, struct error *error)
{
    ARENA_SCOPE;
    list_each (wanted, &spec->staged_configs) {
        struct mount unused = *wanted->mount;
        struct config_link now = {wanted->folder, current_text(spec, wanted), &unused};
        const char *copy = copy_path(stack_top(box), CONFIGS_EDITED, digest_string(wanted->folder));
        const char *lock = arena_format("%s.lock", copy);
        /* prepare_copy() removes the lock. */
        if (!now.text || mknod(lock, S_IFREG | 0600, 0) < 0 || prepare_copy(box, &now) == 0)
            continue;
        error_set_errno(error, "cannot renew box %s's copy of git's settings", box->name);
        unlink(lock);
        return -1;
    }
    return 0;
}

#define LOCK "config.lock"

void settings_merge(const struct changes *changes, struct setting_change *setting, bool guarded,
                    bool force)
{
    const struct staged_config *config = &setting->config;
    struct git_config *host = arena_alloc(sizeof *host);

    /* A log runs nothing, and both sides' lines can stay. */
    if (log_path(config->folder)) {
        setting->merge = (struct merge){.host = host, .text = config->text};
        setting->is_unreadable = !config->text;
        list_push(&setting->merge.kept, "its entries");
        return;
    }
    setting->merge = (struct merge){
        .base = git_config_parse_confined(config->given),
        .step = git_config_parse_confined(config->text),
        .host = git_config_read(AT_FDCWD, setting->path, host) ? host : NULL,
        .takes_any_key = guarded,
        .overrides_host = force,
    };
    setting->is_unreadable = !classifier_merge_config(changes->classifier, changes->view,
                                                      config->folder, &setting->merge);
}

void settings_find(struct changes *changes)
{
    staged_config_list configs = changed_in(stack_top(changes->stage.box));

    list_each (config, &configs) {
        struct setting_change setting = {
            *config, .path = log_path(config->folder) ?: path_join(config->folder, "config")};
        settings_merge(changes, &setting, false, false);
        if (setting.is_unreadable || setting.merge.kept.count || setting.merge.dropped.count)
            list_push(&changes->settings, setting);
    }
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
    OWNED_FD dir = open_as_folder(AT_FDCWD, setting->config.folder);

    if (dir < 0 || symlinkat(ENTRY_TEMP_NAME, dir, LOCK) < 0)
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

    if (!log_path(config->folder))
        return write_config(setting, error);
    /* If it is missing, the host has deleted the ref. */
    if (git_log_update(setting->path, config->given, config->text) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot write %s", setting->path);
    return 0;
}

/* The base from which the step's copy differs by just the keys that were held back. */
static const char *base_of_dropped(const struct merge *merge)
{
    struct git_config base = {0};

    list_each (entry, &merge->step->entries)
        if (!strings_have(&merge->dropped, git_entry_key(entry)))
            list_push(&base.entries, *entry);
    list_each (entry, &merge->base->entries)
        if (strings_have(&merge->dropped, git_entry_key(entry)))
            list_push(&base.entries, *entry);
    return git_config_format(&base);
}

int settings_mark_applied(const struct box *box, const struct setting_change *setting,
                          struct error *error)
{
    const struct staged_config *config = &setting->config;
    const struct merge *merge = &setting->merge;

    if (setting->is_unreadable)
        return configs_discard(box, config->folder, error);
    const char *given = merge->dropped.count ? base_of_dropped(merge) : config->text;
    errno = EFBIG;
    if (strlen(given) <= GIT_CONFIG_MOST_BYTES &&
        put_given(stack_top(box), config->folder, given) == 0)
        return 0;
    return fail_errno(error, "cannot note that box %s's copy of %s/config is applied", box->name,
                      config->folder);
}

void settings_unlock(const struct box *box)
{
    staged_config_list configs = changed_in(stack_top(box));

    list_each (config, &configs) {
        OWNED_FD dir = open_as_folder(AT_FDCWD, config->folder);
        if (strcmp(link_read(dir, LOCK) ?: "", ENTRY_TEMP_NAME) == 0)
            unlinkat(dir, LOCK, 0);
    }
}
