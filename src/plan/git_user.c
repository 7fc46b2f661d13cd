#include "plan/git_user.h"

#include "git/keys.h"
#include "git/obeyed.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <string.h>
#include <unistd.h>

enum {
    MOST_PATTERN_BYTES = 1 << 20,
};

static void seed(struct git_user *user, const char *path, const char *text)
{
    draft_add(
        user->needs.offers.draft,
        (struct mount){.kind = MOUNT_SEED, .path = path, .source = text, .mode = S_IFREG | 0644});
}

/* The same subject has the same name at each start, since a box's ~/.gitconfig may outlast one. */
static const char *seed_for(struct git_user *user, const char *subject, const char *text)
{
    const char *path =
        arena_format(SANDBOX_GIT_COPIES "/user-%.16s", digest_hex(subject, strlen(subject)));

    seed(user, path, text);
    return path;
}

static void add(struct git_config *config, const char *section, const char *subsection,
                const char *name, const char *value)
{
    list_push(&config->entries,
              (struct git_entry){
                  .section = section, .subsection = subsection, .name = name, .value = value});
}

/* In a filter's or a merge driver's command, git gives a meaning to %. */
static const char *failing_command(const struct git_entry *entry, const char *reason,
                                   const char *path)
{
    const char *command = git_failing_command(reason, path);
    char *escaped = arena_alloc(2 * strlen(command) + 1), *end = escaped;

    if (!git_entry_is(entry, "filter.*.clean filter.*.smudge merge.*.driver"))
        return command;
    for (; *command; command++) {
        if (*command == '%')
            *end++ = '%';
        *end++ = *command;
    }
    return escaped;
}

/* Attributes that make git refuse to store any file, since it cannot know which need a filter. */
static const char *failing_attributes(struct git_user *user, const char *path)
{
    struct git_entry filter = {
        .section = "filter",
        .subsection = arena_format("sbx-missing-%.16s", digest_hex(path, strlen(path))),
        .name = "clean",
    };

    filter.value = failing_command(
        &filter, arena_format("git must read %s, which the step cannot see", path), path);
    list_push(&user->filters.entries, filter);
    add(&user->filters, "filter", filter.subsection, "required", "true");
    return arena_format("* filter=%s\n", filter.subsection);
}

static bool find_unseen(const struct git_user *user, const char *path, struct resolved *found)
{
    if (!path || resolve_if_there(path, found) < 0 || !found->reached ||
        !S_ISREG(found->status.st_mode))
        return false;
    return !git_needs_sees(&user->needs, found->path);
}

/* Where the step cannot see it, git fails or the user is told. */
static void need_file(struct git_user *user, const struct git_entry *entry)
{
    struct resolved found;

    if (!find_unseen(user, git_absolute_path(entry->value), &found))
        return;
    if (git_entry_is(entry, "core.attributesfile"))
        git_needs_replace(&user->needs, &found, failing_attributes(user, found.path));
    if (git_entry_is(entry, "core.excludesfile"))
        list_push(&user->ignore_files, found.path);
}

/* Returns the value that names the step's copy. */
static const char *copy_file(struct git_user *user, const struct git_entry *entry)
{
    const char *path = git_absolute_path(entry->value);
    BUFFER(text, MOST_PATTERN_BYTES);
    struct resolved found;

    if (!path || resolve(path, &found) < 0)
        return entry->value;
    if (!written_link(&found, &user->needs.offers.unsafe) &&
        file_read(AT_FDCWD, found.path, &text) == 0)
        return seed_for(user, path, arena_format("%s\n", buffer_string(&text)));
    need_file(user, entry);
    return entry->value;
}

static bool names_file(const struct git_entry *entry)
{
    return git_entry_is(entry, "core.excludesfile core.attributesfile") ||
           strcmp(entry->name, "skiplist") == 0;
}

/* Makes what a safety setting names exist inside. Returns its value there. */
static const char *bring_named(struct git_user *user, const struct git_entry *entry)
{
    const char *path = git_absolute_path(entry->value);

    if (names_file(entry))
        return copy_file(user, entry);
    if (path && git_entry_is(entry, "core.hookspath"))
        git_bring_folder(&user->needs, path, path);
    if (path && git_entry_is(entry, "init.templatedir"))
        git_bring_folder(&user->needs, path, path_join(path, "hooks"));
    if (git_entry_is(entry, GIT_COMMAND_KEYS)) {
        string_list programs = git_command_programs(entry->value, NULL);
        list_each (program, &programs)
            git_bring_program(&user->needs, *program);
    }
    return entry->value;
}

/* Takes the credential out of a safety setting. Returns false if the setting must go with it. */
static bool withhold_credential(struct git_entry *entry)
{
    if (!entry->value || !git_entry_is(entry, GIT_COMMAND_KEYS " secrets.*") ||
        !git_script_has_credential(entry->value))
        return true;
    const char *key = git_entry_key(entry);
    if (git_entry_is(entry, "secrets.patterns secrets.providers"))
        say("git inside lacks a value of %s, which looks like a credential (add --read %s)", key,
            entry->file);
    if (git_entry_is(entry, "secrets.*"))
        return false;
    entry->value = failing_command(
        entry, arena_format("%s stays outside, since it may hold a credential", key), entry->file);
    return true;
}

/* The habits or the safety settings in the user's configuration. Git inside tests the conditions.
 */
static struct git_config select_entries(struct git_user *user, const struct git_config *config,
                                        bool safety)
{
    const char *workspace = user->needs.offers.draft->workspace->path;
    struct git_config kept = {0};

    list_each (each, &config->entries) {
        struct git_entry entry = *each;
        if (entry.included) {
            if (!git_condition_may_hold(entry.subsection, workspace) ||
                looks_secret("", entry.subsection))
                continue;
            struct git_config inner = select_entries(user, entry.included, safety);
            if (!inner.entries.count)
                continue;
            entry.value = seed_for(user, arena_format("%d %s", safety, entry.value),
                                   git_config_format(&inner));
        } else if (safety ? !git_entry_is_safety(&entry) || !withhold_credential(&entry)
                          : !git_entry_is_preference(&entry)) {
            continue;
        } else if (safety && entry.value && entry.value == each->value) {
            entry.value = bring_named(user, &entry);
        }
        list_push(&kept.entries, entry);
    }
    return kept;
}

/* Git passes a file on unfiltered when a filter that is not `required` fails. */
static void require_filters(struct git_user *user, const struct git_config *config)
{
    list_each (entry, &config->entries) {
        const char *name = entry->subsection;
        if (!git_entry_is(entry, "filter.*.clean filter.*.process") || !entry->value ||
            !entry->value[0] || git_config_get(&user->filters, "filter", name, "required") ||
            git_value_is_true(git_config_get(config, "filter", name, "required")))
            continue;
        add(&user->filters, "filter", name, "required", "true");
        /* A required filter needs both. These yield to the real ones, and change nothing. */
        add(&user->filters, "filter", name, "clean", "cat");
        add(&user->filters, "filter", name, "smudge", "cat");
    }
}

static void add_default_file(struct git_config *config, const char *key, const char *name)
{
    const char *path = path_join(folder_from("XDG_CONFIG_HOME", ".config"), name);

    if (strict_access(path, F_OK) == 0)
        add(config, "core", NULL, key, path);
}

struct git_user *git_user_begin(struct draft *draft, const struct git_settings *settings)
{
    struct git_user *user = arena_alloc(sizeof *user);
    struct git_config all = {0};

    user->needs = git_needs_new(draft);
    add_default_file(&all, "excludesfile", "git/ignore");
    add_default_file(&all, "attributesfile", "git/attributes");
    list_each (entry, &settings->config.entries)
        if (!git_entry_is(entry, "filter.*.required") || git_value_is_true(entry->value ?: "true"))
            list_push(&all.entries, *entry);
    user->habits = select_entries(user, &all, false);
    user->safety = select_entries(user, &all, true);
    require_filters(user, &settings->possible);
    return user;
}

static bool is_among(const char *path, const string_list *paths)
{
    list_each (known, paths)
        if (strcmp(*known, path) == 0)
            return true;
    return false;
}

/*
 * The includes that the project's own files choose, by a link or by an include of theirs, and so a
 * clone or a step may have chosen.
 */
static string_list untrusted_includes(const struct git_user *user, const struct git_settings *own)
{
    const string_list *writable = &user->needs.offers.unsafe;
    string_list untrusted = {0}, in_project = {0};

    list_each (entry, &own->possible.entries) {
        if (!entry->value || !git_entry_is(entry, "include.path includeif.*.path"))
            continue;
        const char *path = git_expand_path(entry->value, path_parent(entry->file));
        struct resolved found;
        if (!is_among(path, &own->files) || is_among(path, &untrusted) || resolve(path, &found) < 0)
            continue;
        if (is_among(entry->file, &untrusted) || is_among(entry->file, &in_project) ||
            written_link(&found, writable))
            list_push(&untrusted, path);
        else if (path_under_any(found.path, writable) && !is_among(path, &in_project))
            list_push(&in_project, path);
    }
    return untrusted;
}

/* Nothing of the file is shown. It may set a filter, so git refuses to store any file. */
static void withhold_include(struct git_user *user, const char *path)
{
    struct git_config config = {0};
    struct resolved found;

    if (!find_unseen(user, path, &found))
        return;
    const char *subject = arena_format("withheld %s", found.path);
    add(&config, "core", NULL, "attributesfile",
        seed_for(user, subject, failing_attributes(user, found.path)));
    git_needs_replace(&user->needs, &found, git_config_format(&config));
}

/* Git skips an include that is not there, and with it the hooks and filters that it sets. */
static void need_include(struct git_user *user, const char *path)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);
    struct git_config config, kept = {0};
    struct resolved found;

    if (!find_unseen(user, path, &found) || file_read(AT_FDCWD, found.path, &text) < 0 ||
        !git_config_parse(buffer_string(&text), text.length, &config))
        return;
    config = git_config_without_secrets(&config);
    list_each (entry, &config.entries) {
        entry->file = found.path;
        if (git_entry_is(entry, "include.path includeif.*.path") ||
            git_entry_is_preference(entry) ||
            (git_entry_is_safety(entry) && withhold_credential(entry)))
            list_push(&kept.entries, *entry);
    }
    git_needs_replace(&user->needs, &found, git_config_format(&kept));
}

void git_user_add_repository(struct git_user *user, const struct git_folder *folder,
                             const struct git_settings *own)
{
    const string_list untrusted = untrusted_includes(user, own);

    list_each (file, &own->files) {
        if (is_among(*file, &untrusted))
            withhold_include(user, *file);
        else
            need_include(user, *file);
    }
    list_each (entry, &own->possible.entries) {
        if (entry->value && names_file(entry))
            need_file(user, entry);
        if (entry->value && git_entry_is(entry, "core.hookspath") && entry->value[0])
            git_need_hooks(&user->needs, git_expand_path(git_path_in(entry->value),
                                                         folder->work_tree ?: folder->path));
    }
    require_filters(user, &own->possible);
}

void git_user_write(struct git_user *user, const char *ignore)
{
    const char *safety =
        arena_format("%s%s%s", git_config_format(&user->filters), git_config_format(&user->safety),
                     ignore ? arena_format("[core]\n\texcludesfile = %s\n", ignore) : "");

    if (safety[0])
        seed(user, SANDBOX_GIT_COPIES "/safety", safety);
    if (!safety[0] && !user->habits.entries.count)
        return;
    /* First, so that `git config --global` in a step has the last word. */
    const char *text = arena_format("[include]\n\tpath = " SANDBOX_GIT_COPIES "/safety\n%s",
                                    git_config_format(&user->habits));
    seed(user, path_join(user->needs.offers.home, ".gitconfig"), text);
}

void git_user_finish(const struct git_user *user)
{
    list_each (path, &user->ignore_files)
        if (!spec_shows(user->needs.offers.draft->spec, *path))
            say("git inside will not ignore what %s lists (add --read %s)", *path, *path);
}

const char *git_user_patterns(const struct git_user *user, const struct git_folder *folder,
                              const char *name)
{
    const struct spec *spec = user->needs.offers.draft->spec;
    struct git_settings own = {0};
    BUFFER(text, MOST_PATTERN_BYTES);

    if (folder)
        git_settings_add_folder(folder, &own);
    const char *value = git_config_get(&own.config, "core", NULL, name)
                            ?: git_config_get(&user->safety, "core", NULL, name);
    if (!value)
        return "";
    const char *path = git_expand_path(git_path_in(value),
                                       folder ? folder->work_tree ?: folder->path : folder_home());
    if (!path_under(path, SANDBOX_GIT_COPIES))
        path = resolve_loosely(path);
    const struct mount *mount = spec_find(spec, path);
    if (mount->kind == MOUNT_LINK && path_under(mount->source, SANDBOX_OWN_FOLDER))
        mount = spec_find(spec, mount->source);
    if (path_under(mount->path, SANDBOX_OWN_FOLDER) &&
        (mount->kind == MOUNT_SEED || mount->kind == MOUNT_TEXT))
        return mount->source;
    if (spec_shows(spec, path))
        file_read(AT_FDCWD, path, &text);
    return arena_format("%s\n", buffer_string(&text));
}
