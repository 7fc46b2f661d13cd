#include "git/obeyed.h"

#include "git/files.h"
#include "git/keys.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/program.h"
#include "util/strict_stat.h"

#include <string.h>

enum {
    MOST_HOOK_BYTES = 1 << 20,
};

void git_obeyed_hooks(const char *hooks, string_list *paths)
{
    OWNED_DIR dir = strict_opendir(hooks);

    list_push(paths, hooks);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            list_push(paths, path_join(hooks, entry->d_name));
}

bool git_is_installed_package(const char *program)
{
    return strstr(program, "/node_modules/") || strstr(program, "venv/");
}

static void add_command(const char *command, const char *from, string_list *paths)
{
    string_list programs = git_command_programs(command, from);

    list_each (program, &programs)
        if (!git_is_installed_package(*program))
            list_push(paths, *program);
}

void git_obeyed_by_entry(const struct git_entry *entry, const char *from, string_list *paths)
{
    const char *value = entry->value;

    if (!value || !value[0])
        return;
    if (git_entry_is(entry, "core.hookspath")) {
        git_obeyed_hooks(git_expand_path(git_path_in(value), from), paths);
        /* To a git before 2.52, ":(optional)" is part of the name. */
        if (git_path_in(value) != value)
            git_obeyed_hooks(path_join(from, value), paths);
    } else if (git_entry_is(entry, "init.templatedir") && git_absolute_path(value)) {
        list_push(paths, git_absolute_path(value));
    } else if (git_entry_is(entry, "core.fsmonitor")) {
        add_command(git_path_in(value), from, paths);
    } else if (git_entry_is(entry, GIT_COMMAND_KEYS " core.sshcommand diff.external "
                                                    "diff.*.command diff.*.textconv")) {
        add_command(value, from, paths);
    }
}

void git_obeyed_by_settings(const struct git_folder *folder, const struct git_settings *settings,
                            string_list *paths)
{
    list_each (entry, &settings->possible.entries) {
        git_obeyed_by_entry(entry, folder->work_tree ?: folder->path, paths);
        /* A fetch in a submodule runs in its git folder. */
        if (folder->work_tree && entry->value && !git_absolute_path(entry->value))
            git_obeyed_by_entry(entry, folder->path, paths);
    }
}

string_list git_obeyed_in(const char *work_tree, struct git_settings *settings)
{
    struct git_folder folder = {.path = repository_folder(work_tree), .work_tree = work_tree};
    struct git_settings own = {0};

    if (!folder.path) {
        git_settings_of_user(NULL, settings);
        return own.files;
    }
    folder.common = repository_common(folder.path);
    git_config_read(AT_FDCWD, path_join(folder.common, "config"), &folder.config);
    git_settings_of_user(&folder, settings);
    git_settings_add_folder(&folder, &own);

    string_list paths = own.files;
    git_obeyed_by_settings(&folder, settings, &paths);
    git_obeyed_by_settings(&folder, &own, &paths);
    git_obeyed_hooks(path_join(folder.common, "hooks"), &paths);
    return paths;
}

bool git_is_template_hook(const char *name, int fd)
{
    BUFFER(text, MOST_HOOK_BYTES);
    struct git_settings user;
    struct stat status;

    /* Through a second name, a later step could change it. */
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1 ||
        buffer_read(&text, fd) < 0)
        return false;
    git_settings_of_user(NULL, &user);
    list_each (entry, &user.possible.entries) {
        const char *folder = git_entry_is(entry, "init.templatedir") && entry->value
                                 ? git_absolute_path(entry->value)
                                 : NULL;
        if (!folder)
            continue;
        const char *path = arena_format("%s/hooks/%s", folder, name);
        BUFFER(original, MOST_HOOK_BYTES);
        if (file_read(AT_FDCWD, path, &original) == 0 && original.length == text.length &&
            memcmp(buffer_string(&original), buffer_string(&text), text.length) == 0 &&
            (!(status.st_mode & 0111) || program_is_runnable(path)))
            return true;
    }
    return false;
}
