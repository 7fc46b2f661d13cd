#include "guard/settings.h"

#include "git/files.h"
#include "git/keys.h"
#include "git/logs.h"
#include "guard/classifier/classifier.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LOCK_WAIT_MS = 2000,
};

/* With the folder's owner. Returns -1 and errno. */
static int write_new(int dir, const char *name, const char *text)
{
    OWNED_FD fd = open_no_links(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    struct stat status;

    if (fd < 0 || fstat(dir, &status) < 0)
        return -1;
    if (file_copy_owner(fd, "", &status) < 0)
        return -1;
    return fd_write_all(fd, text, strlen(text));
}

static int merge_locked(const struct baseline *baseline, const struct config_copy *copy,
                        struct git_config *host, struct merge *merge)
{
    OWNED_FD dir = open_as_folder(AT_FDCWD, copy->folder);
    LOCK_FILE(lock, dir, copy->file, LOCK_WAIT_MS);

    if (lock.fd < 0)
        return -1;
    if (!git_config_read(dir, copy->file, host)) {
        errno = EINVAL;
        return -1;
    }
    struct classifier *classifier = classifier_from_baseline(baseline);
    classifier_merge_config(classifier, &tree_before_change, copy->folder, merge);
    classifier_close(classifier);
    return merge->text ? git_config_overwrite(dir, copy->file, merge->text) : 0;
}

/* Returns false if the copy could not be looked at. */
static bool merge_copy(const struct baseline *baseline, const struct config_copy *copy, int copies)
{
    const char *shown = baseline_shown(baseline, path_join(copy->folder, copy->file));
    const char *text = git_config_text(copies, copy->name);
    struct git_config base, host;

    if (text && strcmp(text, copy->text) == 0)
        return true;
    struct merge merge = {.base = &base, .host = &host, .step = git_config_parse_confined(text)};
    if (!merge.step && errno != EBADMSG) {
        say_error("cannot parse the step's changes to %s: %s", shown, strerror(errno));
        return false;
    }
    if (!merge.step || !git_config_parse(copy->text, strlen(copy->text), &base) ||
        merge.step->entries.count > base.entries.count + MOST_NEW_ENTRIES) {
        say("the step spoilt its copy of %s, so none of its changes to it are kept", shown);
        return true;
    }
    merge.is_per_work_tree = strcmp(copy->file, "config") != 0;
    if (merge_locked(baseline, copy, &host, &merge) < 0) {
        say_error(
            "cannot keep the step's changes to %s: %s", shown,
            errno == EEXIST
                ? arena_format("it is locked (remove %s.lock if no git is running)", copy->file)
                : strerror(errno));
        return true;
    }
    list_each (remote, &merge.new_remotes)
        say("the step added the git remote %s", *remote);
    if (merge.dropped.count)
        say("did not keep the step's changes to %s: %s (%s)", shown, git_names_text(&merge.dropped),
            remedy_profile() ? "ask the user to repeat them outside the sandbox"
                             : arena_format("repeat them outside, or add --unguard %s", shown));
    return true;
}

static void merge_log(const struct baseline *baseline, const struct config_copy *copy, int copies)
{
    const char *path = path_join(copy->folder, copy->file);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (git_file_load(copies, copy->name, &text) < 0 ||
        strcmp(buffer_string(&text), copy->text) == 0)
        return;
    if (git_log_update(path, copy->text, buffer_string(&text)) < 0 && errno != ENOENT)
        say_error("cannot keep the step's changes to %s: %s", baseline_shown(baseline, path),
                  strerror(errno));
}

void settings_merge_copies(const struct baseline *baseline, int copies)
{
    list_each (copy, &baseline->copies) {
        if (copy->is_log)
            merge_log(baseline, copy, copies);
        else
            merge_copy(baseline, copy, copies);
    }
}

static bool names_own_file(const struct git_config *config, const char *key)
{
    return path_under(git_config_get(config, "core", NULL, key) ?: "/", "/dev");
}

const char *settings_copy_anew(const struct git_config *host, const struct git_config *old,
                               bool has_safeguards)
{
    struct git_config config = git_config_without_secrets(host);
    bool hides = names_own_file(old, "excludesfile"), masks = names_own_file(old, "attributesfile");

    list_each (entry, &old->entries) {
        bool is_own_file =
            git_entry_is(entry, "core.excludesfile core.attributesfile includeif.*.path") &&
            entry->value && path_under(entry->value, "/dev");
        bool is_mask = masks && entry->subsection && after_prefix(entry->subsection, "sbx-mask");
        if (is_own_file || is_mask || (hides && git_entry_is(entry, "core.checkstat")))
            list_push(&config.entries, *entry);
    }
    if (has_safeguards)
        git_log_add_safeguards(&config);
    return git_config_format(&config);
}

/* Outside the arena, since a box may do this at each of its steps. */
static void renew(struct config_copy *copy, const char *text, const char *host_text)
{
    char *both;

    if (asprintf(&both, "%s%c%s", text, 0, host_text) < 0)
        return;
    free(copy->renewed);
    copy->text = copy->renewed = both;
    copy->host_text = both + strlen(both) + 1;
}

static void refresh_copy(const struct baseline *baseline, struct config_copy *copy, int copies)
{
    const char *host_path = path_join(copy->folder, copy->file);
    const char *host_text = git_config_text(AT_FDCWD, host_path);
    const char *step_text = git_config_text(copies, copy->name);
    struct git_config host, old;

    if (!host_text)
        return;
    if (strcmp(host_text, copy->host_text) == 0 && step_text && strcmp(step_text, copy->text) == 0)
        return;
    LOCK_FILE(lock, copies, copy->name, 0);
    if (lock.fd < 0 || !merge_copy(baseline, copy, copies))
        return;
    if (git_config_read(AT_FDCWD, host_path, &host) &&
        git_config_parse(copy->text, strlen(copy->text), &old)) {
        const char *text = settings_copy_anew(&host, &old, copy->has_safeguards);
        bool is_written = (unlinkat(copies, copy->name, 0) == 0 || errno == ENOENT) &&
                          write_new(copies, copy->name, text) == 0;
        renew(copy, is_written ? text : copy->text, host.text);
    }
}

static void refresh_log(const struct baseline *baseline, struct config_copy *copy, int copies)
{
    merge_log(baseline, copy, copies);
    const char *view = git_log_view(path_join(copy->folder, copy->file)) ?: "";
    unlinkat(copies, copy->name, 0);
    renew(copy, write_new(copies, copy->name, view) == 0 ? view : "", "");
}

void settings_refresh_copies(const struct baseline *baseline, int copies)
{
    list_each (copy, &baseline->copies) {
        ARENA_SCOPE;
        if (copy->is_log)
            refresh_log(baseline, copy, copies);
        else
            refresh_copy(baseline, copy, copies);
    }
}
