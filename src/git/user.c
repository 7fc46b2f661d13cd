#include "git/user.h"

#include "git/files.h"
#include "git/keys.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>

enum {
    MOST_DEPTH = 10,
    MOST_FILES = 200,
};

const char *git_expand_path(const char *value, const char *base)
{
    const char *rest = after_prefix(value, "%(prefix)/");

    /* Where git is installed. Only running it would tell that this is elsewhere. */
    if (rest)
        return path_join("/usr", rest);
    if (value[0] != '~')
        return path_join(base, value);
    rest = strchrnul(value, '/');
    if (rest == value + 1)
        return arena_format("%s%s", folder_home(), rest);
    const struct passwd *user = getpwnam(arena_slice(value + 1, rest - value - 1));
    return user && user->pw_dir[0] == '/' ? arena_format("%s%s", user->pw_dir, rest)
                                          : path_join(base, value);
}

const char *git_path_in(const char *value)
{
    return after_prefix(value, ":(optional)") ?: value;
}

const char *git_absolute_path(const char *value)
{
    const char *path = git_expand_path(git_path_in(value), ".");

    return path[0] == '/' ? path : NULL;
}

static bool matches(const char *pattern, const char *text, bool any_case)
{
    char *wanted = arena_format("%s%s", pattern,
                                pattern[0] && pattern[strlen(pattern) - 1] == '/' ? "**" : "");
    char *given = arena_string(text);

    for (char *at = wanted; any_case && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    for (char *at = given; any_case && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return glob_matches(wanted, given);
}

/* The pattern of a condition on a folder, as git completes it; or NULL. */
static const char *folder_pattern(const char *condition)
{
    if (!after_prefix(condition, "gitdir") && !after_prefix(condition, "worktree"))
        return NULL;
    const char *pattern = strchr(condition, ':'), *rest;
    if (!pattern++)
        return NULL;
    if ((rest = after_prefix(pattern, "~/")))
        return arena_format("%s/%s", resolve_loosely(folder_home()), rest);
    return pattern[0] == '/' ? pattern : arena_format("**/%s", pattern);
}

/* A pattern that starts at the including file's folder would mean something else in a copy. */
static const char *anchored(const char *condition, const char *file)
{
    const char *colon = strchr(condition, ':');

    if (!folder_pattern(condition) || !after_prefix(colon, ":./"))
        return condition;
    return arena_format("%.*s:%s%s", (int)(colon - condition), condition,
                        path_parent(resolve_loosely(file)), colon + 2);
}

bool git_condition_may_hold(const char *condition, const char *folder)
{
    const char *pattern = folder_pattern(condition);

    if (!pattern)
        return true;
    size_t fixed = strcspn(pattern, "*?[\\");
    const char *inside = path_join(folder, "");
    return strncasecmp(pattern, inside, fixed < strlen(inside) ? fixed : strlen(inside)) == 0;
}

/* A condition on the branch or the work tree is left to git: a step can change both. */
static bool is_met(const char *condition, const struct git_folder *folder)
{
    const char *pattern = after_prefix(condition, "hasconfig:remote.*.url:");

    if (after_prefix(condition, "gitdir:") || after_prefix(condition, "gitdir/i:"))
        return matches(folder_pattern(condition), folder->path, condition[6] == '/');
    list_each (entry, &folder->config.entries)
        if (pattern && git_entry_is(entry, "remote.*.url") && entry->value &&
            glob_matches(pattern, entry->value))
            return true;
    return false;
}

struct reading {
    struct git_settings *settings;
    const struct git_folder *folder;
    struct git_config *into;
    int depth;
};

static void add_file(struct reading reading, const char *file);

static void add_entries(struct reading reading, const struct git_config *config, const char *file)
{
    list_each (each, &config->entries) {
        struct git_entry entry = *each;
        struct reading deeper = reading;
        entry.file = file;
        list_push(&reading.settings->possible.entries, entry);
        if (!entry.value || !git_entry_is(&entry, "include.path includeif.*.path")) {
            list_push(&reading.into->entries, entry);
            continue;
        }
        entry.value = git_expand_path(entry.value, path_parent(file));
        if (entry.subsection)
            entry.subsection = anchored(entry.subsection, file);
        if (entry.subsection && !(reading.folder && is_met(entry.subsection, reading.folder))) {
            entry.included = deeper.into = arena_alloc(sizeof *deeper.into);
            list_push(&reading.into->entries, entry);
        }
        deeper.depth++;
        if (deeper.depth > MOST_DEPTH || reading.settings->files.count > MOST_FILES)
            continue;
        list_push(&reading.settings->files, entry.value);
        add_file(deeper, entry.value);
    }
}

static void add_file(struct reading reading, const char *file)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);
    const struct git_config *config = NULL;
    struct git_config parsed;

    if (strict_result(file_read(AT_FDCWD, file, &text), file) < 0)
        return;
    if (reading.settings->is_unjudged)
        config = git_config_parse_confined(buffer_string(&text));
    else if (git_config_parse(buffer_string(&text), text.length, &parsed))
        config = &parsed;
    if (config)
        add_entries(reading, config, file);
}

static void add_user_file(struct reading reading, const char *file)
{
    list_push(&reading.settings->files, file);
    add_file(reading, file);
}

void git_settings_of_user(const struct git_folder *folder, struct git_settings *settings)
{
    const char *system = getenv("GIT_CONFIG_SYSTEM");
    const char *only = getenv("GIT_CONFIG_GLOBAL"), *templates = getenv("GIT_TEMPLATE_DIR");
    struct reading reading = {settings, folder, &settings->config, 0};

    *settings = (struct git_settings){0};
    bool reads_system = !git_value_is_true(getenv("GIT_CONFIG_NOSYSTEM"));
    if (reads_system && !system)
        add_file(reading, "/etc/gitconfig");
    else if (reads_system && system[0] == '/')
        add_user_file(reading, system);
    if (only && only[0] == '/') {
        add_user_file(reading, only);
    } else {
        add_user_file(reading, path_join(folder_from("XDG_CONFIG_HOME", ".config"), "git/config"));
        add_user_file(reading, path_join(folder_home(), ".gitconfig"));
    }
    if (templates) {
        struct git_entry entry = {.section = "init", .name = "templatedir", .value = templates};
        list_push(&settings->config.entries, entry);
        list_push(&settings->possible.entries, entry);
    }
}

void git_settings_add_folder(const struct git_folder *folder, struct git_settings *settings)
{
    struct reading reading = {settings, folder, &settings->config, 0};

    add_entries(reading, &folder->config, path_join(folder->common, "config"));
    add_file(reading, path_join(folder->path, "config.worktree"));
}
