#include "git/obeyed.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/look.h"
#include "base/path.h"
#include "git/files.h"

#include <string.h>

void git_obeyed_hooks(const char *hooks, string_list *paths)
{
    OWNED_DIR dir = look_opendir(hooks);

    list_push(paths, hooks);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            list_push(paths, path_join(hooks, entry->d_name));
}

void git_obeyed_by_settings(const struct git_folder *folder, const struct git_settings *user,
                            string_list *paths)
{
    static const char *const programs[] = {"hookspath", "fsmonitor"};
    struct git_settings own = {0};
    struct git_config per_tree;

    git_settings_add_folder(folder, &own);
    git_config_read(AT_FDCWD, path_join(folder->path, "config.worktree"), &per_tree);
    list_each (file, &own.files)
        list_push(paths, *file);

    const struct git_config *layers[] = {&user->config, &own.config, &per_tree};
    for (size_t layer = 0; layer < COUNT(layers); layer++) {
        for (size_t i = 0; i < COUNT(programs); i++) {
            const char *value = git_config_get(layers[layer], "core", NULL, programs[i]);
            if (!value || !value[0] || (i > 0 && !strchr(value, '/')))
                continue;
            git_obeyed_hooks(git_expand_path(value, folder->work_tree ?: folder->path), paths);
            /* A fetch in a submodule runs in its git folder. */
            if (folder->work_tree && !strchr("/~", value[0]))
                git_obeyed_hooks(git_expand_path(value, folder->path), paths);
        }
    }
}

string_list git_obeyed_in(const char *work_tree)
{
    struct git_folder folder = {.path = repository_folder(work_tree), .work_tree = work_tree};
    string_list paths = {0};
    struct git_settings user;

    if (!folder.path)
        return paths;
    folder.common = repository_common(folder.path);
    git_config_read(AT_FDCWD, path_join(folder.common, "config"), &folder.config);
    git_settings_of_user(&folder, &user);
    git_obeyed_by_settings(&folder, &user, &paths);
    git_obeyed_hooks(path_join(folder.common, "hooks"), &paths);
    return paths;
}
