#include "guard/settings.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/resolve.h"
#include "base/say.h"
#include "git/files.h"
#include "git/logs.h"
#include "git/merge.h"
#include "guard/sweep.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LOCK_TRIES = 200,
    LOCK_PAUSE_US = 10000,
    MOST_NEW_ENTRIES = 2000,
};

struct judge {
    struct path_judge base;
    const struct sweep *sweep;
    const char *from; /* where a relative path starts */
};

static bool is_guarded_repository(const struct sweep *sweep, const char *path)
{
    return survey_find(sweep->survey, SURVEY_PRESENT, path_join(path, ".git/config")) ||
           survey_find(sweep->survey, SURVEY_PRESENT, path_join(path, "config"));
}

/* A push to a local repository runs that repository's hooks. */
static bool is_safe_path(const struct path_judge *self, const char *given)
{
    const struct judge *judge = OWNER_OF(self, struct judge, base);
    const struct sweep *sweep = judge->sweep;

    for (int with_suffix = 0; with_suffix < 2; with_suffix++) {
        struct resolved found;
        resolve(arena_format("%s%s", path_join(judge->from, given), with_suffix ? ".git" : ""),
                &found);
        list_each (link, &found.links)
            if (path_under(link->path, "/proc") || path_under_any(link->path, &sweep->writable))
                return false;
        if (is_guarded_repository(sweep, found.path))
            return true;
        /* A repository that a rule opened to the step is the user's own choice. */
        if (path_under(found.path, "/proc") || path_under(found.path, sweep->workspace))
            return false;
        list_each (copy, &sweep->survey->copies)
            if (path_under(found.path, copy->folder))
                return false;
    }
    return true;
}

/* With the folder's owner, since root may be acting for another user. Returns -1 and errno. */
static int write_new(int dir, const char *name, const char *text)
{
    OWNED_FD fd = open_no_links(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    struct stat status;

    if (fd < 0 || fstat(dir, &status) < 0 ||
        (geteuid() == 0 && fchown(fd, status.st_uid, status.st_gid) < 0))
        return -1;
    return fd_write_all(fd, text, strlen(text));
}

static bool is_inert(const struct git_entry *entry, const struct git_folder *folder,
                     const struct git_config *config, const struct judge *judge)
{
    /* Otherwise the host's next checkout would write wherever the step liked. */
    if (git_entry_is(entry, "core.worktree")) {
        const char *named =
            entry->value ? repository_follow(path_join(folder->path, entry->value)) : NULL;
        return named && folder->work_tree && strcmp(named, folder->work_tree) == 0;
    }
    return git_entry_is_inert(entry, config, &judge->base);
}

void settings_sanitize(struct sweep *sweep, const struct git_folder *folder, const char *name)
{
    const char *path = path_join(folder->path, name);
    struct judge judge = {
        {is_safe_path}, sweep, folder->work_tree ? folder->work_tree : folder->path};
    struct git_config config, kept = {0};
    string_list keys = {0};
    size_t held = sweep->held.count;

    if (!git_config_read(AT_FDCWD, path, &config) || config.entries.count > MOST_NEW_ENTRIES) {
        hold(sweep, path, "the step wrote it, and sbx cannot tell what it would make git do");
        return;
    }
    bool is_per_work_tree = strcmp(name, "config") != 0;
    list_each (entry, &config.entries) {
        if (is_inert(entry, folder, &config, &judge) &&
            (!is_per_work_tree || git_entry_suits_work_tree(entry)))
            list_push(&kept.entries, *entry);
        else
            list_push(&keys, git_entry_key(entry));
    }
    if (!keys.count)
        return;
    /* A branch must not go on tracking a remote that is no longer there. */
    config = kept;
    kept = (struct git_config){0};
    list_each (entry, &config.entries)
        if (is_inert(entry, folder, &config, &judge))
            list_push(&kept.entries, *entry);

    /* No lock is awaited: the step could hold it for ever. */
    hold(sweep, path,
         arena_format("it sets %s; the harmless keys stay in force", git_names_text(&keys)));
    OWNED_FD dir = open_no_links(AT_FDCWD, folder->path, O_PATH | O_DIRECTORY, 0);
    if (sweep->held.count > held && write_new(dir, name, git_config_format(&kept)) < 0)
        say_error("cannot write %s: %s", sweep_shown(sweep, path), strerror(errno));
}

static int lock(int dir, const char *name)
{
    for (int tries = 0; write_new(dir, name, "") < 0; tries++) {
        if (errno != EEXIST || tries == LOCK_TRIES)
            return -1;
        usleep(LOCK_PAUSE_US);
    }
    return 0;
}

static int merge_locked(int dir, const char *file, struct merge *merge)
{
    const char *lock_name = arena_format("%s.lock", file);
    struct git_config host;
    int result = 0;

    if (lock(dir, lock_name) < 0)
        return -1;
    if (!git_config_read(dir, file, &host)) {
        errno = EINVAL;
        result = -1;
    } else {
        merge->host = &host;
        git_merge(merge);
        merge->host = NULL;
        result = merge->text ? git_config_overwrite(dir, file, merge->text) : 0;
    }
    int saved = errno;
    unlinkat(dir, lock_name, 0);
    errno = saved;
    return result;
}

/* A guard that came off, if only for a moment, let the step write the real file. */
static void warn_of_new_keys(const struct sweep *sweep, const struct config_copy *copy, int dir,
                             const struct judge *judge)
{
    struct git_config before, now;
    string_list keys = {0};

    if (!git_config_read(dir, copy->file, &now) || strcmp(now.text, copy->host_text) == 0 ||
        !git_config_parse(copy->host_text, strlen(copy->host_text), &before))
        return;
    list_each (entry, &now.entries) {
        const char *old = git_config_get(&before, entry->section, entry->subsection, entry->name);
        if (keys.count < MOST_NEW_ENTRIES && !git_entry_is_inert(entry, &now, &judge->base) &&
            !(old && strcmp(old, git_config_get(&now, entry->section, entry->subsection,
                                                entry->name)) == 0))
            list_push(&keys, git_entry_key(entry));
    }
    if (keys.count)
        say("%s/%s was edited while the step ran, and now sets %s (if that was not you, remove "
            "it)",
            sweep_shown(sweep, copy->folder), copy->file, git_names_text(&keys));
}

/* `git mv` changes a submodule's core.worktree, `deinit` removes it, and `update` sets it again. */
static bool is_sound_work_tree(const struct sweep *sweep, const char *folder,
                               const struct git_config *base, const struct git_config *step)
{
    if (!git_config_get(step, "core", NULL, "worktree"))
        return !repository_work_tree(folder, base);
    const char *work_tree = repository_work_tree(folder, step);
    return work_tree && path_under(work_tree, sweep->workspace) &&
           (git_config_get(base, "core", NULL, "worktree") || repository_is_module(folder));
}

/* Returns whether a work tree has moved, through which git may now reach more. */
static bool merge_copy(struct sweep *sweep, const struct config_copy *copy, int copies)
{
    OWNED_FD dir = open_no_links(AT_FDCWD, copy->folder, O_PATH | O_DIRECTORY, 0);
    const char *shown = sweep_shown(sweep, path_join(copy->folder, copy->file));
    struct judge judge = {{is_safe_path}, sweep, sweep->workspace};
    struct git_config base, step;
    struct merge merge = {
        .base = &base, .step = &step, .user = &sweep->survey->user, .judge = &judge.base};

    warn_of_new_keys(sweep, copy, dir, &judge);
    bool readable = git_config_read(copies, copy->name, &step);
    if (readable && strcmp(step.text, copy->text) == 0)
        return false;
    if (!readable || !git_config_parse(copy->text, strlen(copy->text), &base) ||
        step.entries.count > base.entries.count + MOST_NEW_ENTRIES) {
        say("the step spoilt its copy of %s, so none of its changes to it are kept", shown);
        return false;
    }
    merge.is_per_work_tree = strcmp(copy->file, "config") != 0;
    judge.from = repository_work_tree(copy->folder, &step) ?: copy->folder;
    merge.work_tree_is_sound = is_sound_work_tree(sweep, copy->folder, &base, &step);
    if (merge_locked(dir, copy->file, &merge) < 0) {
        say_error(
            "cannot keep the step's changes to %s: %s", shown,
            errno == EEXIST
                ? arena_format("it is locked (remove %s.lock if no git is running)", copy->file)
                : strerror(errno));
        return false;
    }
    list_each (remote, &merge.new_remotes)
        say("the step added the git remote %s", *remote);
    if (merge.dropped.count)
        say("did not keep the step's changes to %s: %s (repeat them outside, or add --unguard %s)",
            shown, git_names_text(&merge.dropped), shown);
    list_each (key, &merge.kept)
        if (strcmp(*key, "core.worktree") == 0)
            return true;
    return false;
}

static void merge_log(const struct sweep *sweep, const struct config_copy *copy, int copies)
{
    OWNED_FD fd = open_no_links(copies, copy->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    const char *path = path_join(copy->folder, copy->file);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (git_file_read(fd, &text) < 0 || strcmp(buffer_string(&text), copy->text) == 0)
        return;
    if (git_log_update(path, copy->text, buffer_string(&text)) < 0 && errno != ENOENT)
        say_error("cannot keep the step's changes to %s: %s", sweep_shown(sweep, path),
                  strerror(errno));
}

void sweep_copies(struct sweep *sweep, int copies)
{
    bool has_moved = false;

    list_each (copy, &sweep->survey->copies) {
        if (copy->is_log)
            merge_log(sweep, copy, copies);
        else
            has_moved |= merge_copy(sweep, copy, copies);
    }
    if (has_moved)
        sweep_repositories(sweep);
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
        bool is_mask = masks && entry->subsection && strncmp(entry->subsection, "sbx-mask", 8) == 0;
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

static void refresh_copy(struct sweep *sweep, struct config_copy *copy, int copies)
{
    const char *host_path = path_join(copy->folder, copy->file);
    struct git_config host, step, old;

    if (!git_config_read(AT_FDCWD, host_path, &host))
        return;
    bool is_readable = git_config_read(copies, copy->name, &step);
    if (strcmp(host.text, copy->host_text) == 0 && is_readable &&
        strcmp(step.text, copy->text) == 0)
        return;

    const char *lock_name = arena_format("%s.lock", copy->name);
    if (write_new(copies, lock_name, "") < 0)
        return;
    if (merge_copy(sweep, copy, copies)) {
        /* Its list of held paths goes when the caller rewinds the arena. */
        struct sweep again = *sweep;
        again.held = (string_list){0};
        sweep_repositories(&again);
    }
    if (git_config_read(AT_FDCWD, host_path, &host) &&
        git_config_parse(copy->text, strlen(copy->text), &old)) {
        const char *text = settings_copy_anew(&host, &old, copy->has_safeguards);
        bool is_written = (unlinkat(copies, copy->name, 0) == 0 || errno == ENOENT) &&
                          write_new(copies, copy->name, text) == 0;
        renew(copy, is_written ? text : copy->text, host.text);
    }
    unlinkat(copies, lock_name, 0);
}

static void refresh_log(const struct sweep *sweep, struct config_copy *copy, int copies)
{
    merge_log(sweep, copy, copies);
    const char *view = git_log_view(path_join(copy->folder, copy->file)) ?: "";
    unlinkat(copies, copy->name, 0);
    renew(copy, write_new(copies, copy->name, view) == 0 ? view : "", "");
}

void sweep_refresh_copies(struct sweep *sweep, int copies)
{
    list_each (copy, &sweep->survey->copies) {
        void *mark = arena_mark();
        if (copy->is_log)
            refresh_log(sweep, copy, copies);
        else
            refresh_copy(sweep, copy, copies);
        arena_rewind(mark);
    }
}
