#include "box/settings.h"

#include "box/configs.h"
#include "git/files.h"
#include "git/logs.h"
#include "guard/classifier/classifier.h"
#include "guard/classifier/content.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define LOCK "config.lock"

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
        .base = content_config_of_text(config->given),
        .step = config->text ? content_config_of_text(config->text) : NULL,
        .host = git_config_read(AT_FDCWD, setting->path, host) ? host : NULL,
        .takes_any_key = guarded,
        .overrides_host = force,
    };
    setting->is_spoilt = !classifier_merge_config(changes->classifier, changes->view,
                                                  config->folder, &setting->merge);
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
