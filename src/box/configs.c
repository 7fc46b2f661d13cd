#include "box/configs.h"

#include "box/layers.h"
#include "box/stack.h"
#include "git/config.h"
#include "git/files.h"
#include "git/logs.h"
#include "guard/settings.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/tree.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES_TO_REBASE = 4000,
};

static const char *name_of(const char *folder)
{
    return digest_hex(folder, strlen(folder));
}

const char *configs_log_path(const char *folder)
{
    return strncmp(folder, GIT_LOG_PREFIX, strlen(GIT_LOG_PREFIX)) == 0
               ? folder + strlen(GIT_LOG_PREFIX)
               : NULL;
}

static const char *place(const char *layer, const char *part, const char *name)
{
    return arena_format("%s/%s/%s", layer, part, name);
}

static bool load(const char *layer, const char *name, struct staged_config *config)
{
    BUFFER(given, GIT_CONFIG_MOST_BYTES + PATH_MAX);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (strchr(name, '.') || file_read(AT_FDCWD, place(layer, CONFIGS_GIVEN, name), &given) < 0 ||
        strlen(buffer_string(&given)) == given.length)
        return false;
    *config = (struct staged_config){.folder = arena_string(given.data),
                                     .given = arena_string(strchr(given.data, '\0') + 1)};
    OWNED_FD file = open_no_links(AT_FDCWD, place(layer, CONFIGS_EDITED, name),
                                  O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
        buffer_read(&text, file) == 0)
        config->text = arena_string(buffer_string(&text));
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

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (load(layer, entry->d_name, &config) && is_changed(&config))
            list_push(&configs, config);
    return configs;
}

/* Written where no step reaches, and moved in. It belongs to whoever owns its folder. */
static int put_edited(const char *layer, const char *name, const char *text)
{
    const char *spare = path_join(layer, "config.new"), *path = place(layer, CONFIGS_EDITED, name);
    OWNED_FD file = open(spare, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    struct stat folder;

    if (file < 0 || fd_write_all(file, text, strlen(text)) < 0 ||
        folder_make(path_parent(path)) < 0 || chmod(path_parent(path), 0700) < 0 ||
        stat(path_parent(path), &folder) < 0 ||
        (geteuid() == 0 && fchown(file, folder.st_uid, folder.st_gid) < 0))
        return -1;
    if (rename(spare, path) == 0)
        return 0;
    return tree_remove(AT_FDCWD, path) < 0 ? -1 : rename(spare, path);
}

static int put_given(const char *layer, const char *folder, const char *text)
{
    BUFFER(given, GIT_CONFIG_MOST_BYTES + PATH_MAX);

    buffer_format(&given, "%s%c%s", folder, 0, text);
    if (folder_make(path_join(layer, CONFIGS_GIVEN)) < 0)
        return -1;
    return file_replace(AT_FDCWD, place(layer, CONFIGS_GIVEN, name_of(folder)),
                        buffer_string(&given), given.length);
}

static int save(const char *layer, const struct staged_config *config)
{
    if (put_edited(layer, name_of(config->folder), config->text) < 0)
        return -1;
    return put_given(layer, config->folder, config->given);
}

staged_config_list layers_configs(const struct box *box)
{
    return changed_in(stack_top(box));
}

int layers_drop_config(const struct box *box, const char *folder, struct error *error)
{
    struct staged_config config;

    if (!load(stack_top(box), name_of(folder), &config) ||
        put_edited(stack_top(box), name_of(folder), config.given) == 0)
        return 0;
    return fail_errno(error, "cannot reset box %s's copy of %s/config", box->name, folder);
}

int layers_settle_config(const struct box *box, const char *folder, const char *given,
                         struct error *error)
{
    errno = EFBIG;
    if (strlen(given) <= GIT_CONFIG_MOST_BYTES && put_given(stack_top(box), folder, given) == 0)
        return 0;
    return fail_errno(error, "cannot note that box %s's copy of %s/config is applied", box->name,
                      folder);
}

int configs_carry(const char *from, const char *to)
{
    staged_config_list configs = changed_in(from);

    list_each (config, &configs)
        if (config->text && save(to, config) < 0)
            return -1;
    return 0;
}

static const char *values_of(const struct git_config *config, const struct git_entry *key)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    list_each (entry, &config->entries)
        if (git_entry_same_key(entry, key))
            git_entry_write(&text, entry);
    return arena_string(buffer_string(&text));
}

/* Adds the entries of `from` whose keys differ, or do not differ, between the two of `pair`. */
static void take(struct git_config *out, const struct git_config *from,
                 const struct git_config pair[2], bool differing)
{
    list_each (entry, &from->entries) {
        void *mark = arena_mark();
        bool differs = strcmp(values_of(&pair[0], entry), values_of(&pair[1], entry)) != 0;
        arena_rewind(mark);
        if (differs == differing)
            list_push(&out->entries, *entry);
    }
}

/* The keys that steps have changed stay as they are on both sides, so a conflict still shows. */
static void rebase(struct staged_config *config, const char *host_text)
{
    const char **texts[] = {&config->given, &config->text};
    struct git_config pair[2], host;

    if (configs_log_path(config->folder)) {
        config->text = git_log_merge(config->folder, host_text, config->given, config->text);
        config->given = host_text;
        return;
    }
    if (!git_config_parse(config->given, strlen(config->given), &pair[0]) ||
        !git_config_parse(config->text, strlen(config->text), &pair[1]) ||
        !git_config_parse(host_text, strlen(host_text), &host) ||
        pair[1].entries.count + host.entries.count > MOST_ENTRIES_TO_REBASE)
        return;
    for (size_t i = 0; i < COUNT(pair); i++) {
        struct git_config merged = {0};
        take(&merged, &host, pair, false);
        take(&merged, &pair[i], pair, true);
        *texts[i] = git_config_format(&merged);
    }
}

static int furnish(const struct box *box, const struct config_wish *wish)
{
    const char *top = stack_top(box), *name = name_of(wish->folder);
    struct staged_config config = {0};
    bool known = load(top, name, &config);

    if (known && !config.text)
        say("a step spoilt box %s's copy of %s/config, so it starts afresh", box->name,
            wish->folder);
    if (!config.text || strcmp(config.given, wish->text) != 0) {
        if (config.text && is_changed(&config))
            rebase(&config, wish->text);
        else
            config = (struct staged_config){wish->folder, wish->text, wish->text};
        if (save(top, &config) < 0)
            return -1;
    }
    wish->mount->source =
        S_ISLNK(wish->mount->mode) ? path_join(SANDBOX_STAGED_GIT_COPIES, name) : config.text;
    /* No git is running, so a lock is one that a killed git left. */
    unlink(arena_format("%s.lock", place(top, CONFIGS_EDITED, name)));
    return 0;
}

int configs_prepare_mounts(const struct box *box, struct spec *spec, struct error *error)
{
    list_each (wish, &spec->staged_configs)
        if (furnish(box, wish) < 0)
            return fail_errno(error, "cannot keep a copy of %s/config in %s", wish->folder,
                              box->folder);
    return 0;
}

static bool has_copy_of_reflog(const struct spec *spec, const char *folder)
{
    list_each (wish, &spec->staged_configs) {
        const char *log = configs_log_path(wish->folder);
        if (log && path_under(log, folder) && git_log_is_reflog(path_under(log, folder)))
            return true;
    }
    return false;
}

/* What a step would be given of the host's file as it is now, or NULL. */
static const char *current_text(const struct spec *spec, const struct config_wish *wish)
{
    struct git_config host, first;

    if (configs_log_path(wish->folder))
        return git_log_view(configs_log_path(wish->folder));
    if (!git_config_read(AT_FDCWD, path_join(wish->folder, "config"), &host) ||
        !git_config_parse(wish->text, strlen(wish->text), &first))
        return NULL;
    return settings_copy_anew(&host, &first, has_copy_of_reflog(spec, wish->folder));
}

int configs_refresh(const struct box *box, const struct spec *spec, struct error *error)
{
    list_each (wish, &spec->staged_configs) {
        struct mount unused = *wish->mount;
        struct config_wish now = {wish->folder, current_text(spec, wish), &unused};
        const char *copy = place(stack_top(box), CONFIGS_EDITED, name_of(wish->folder));
        const char *lock = arena_format("%s.lock", copy);
        /* furnish() removes the lock. */
        if (!now.text || mknod(lock, S_IFREG | 0600, 0) < 0 || furnish(box, &now) == 0)
            continue;
        error_set_errno(error, "cannot renew box %s's copy of git's settings", box->name);
        unlink(lock);
        return -1;
    }
    return 0;
}
