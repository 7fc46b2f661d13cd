#include "undo/git_settings.h"

#include "git/repository.h"
#include "guard/trust/trust.h"
#include "undo/recorder.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <string.h>

enum {
    MOST_DEPTH = 16,
    MOST_FILES = 1000,
};

static bool add_file(settings_file_list *files, const char *path)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, path);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || buffer_read(&text, fd) < 0)
        return false;
    list_push(files, (struct settings_file){path, buffer_keep(&text), state_from(&status)});
    return true;
}

/* A submodule's name may have slashes, so a folder here is a git folder or leads to some. */
static void add_modules(settings_file_list *files, const char *folder, int depth)
{
    OWNED_DIR dir = depth < MOST_DEPTH ? dir_open_no_links(AT_FDCWD, folder) : NULL;

    for (const struct dirent *entry; dir && files->count < MOST_FILES && (entry = dir_next(dir));) {
        const char *path = path_join(folder, entry->d_name);
        bool is_module = add_file(files, path_join(path, "config"));
        add_modules(files, is_module ? path_join(path, "modules") : path, depth + 1);
    }
}

settings_file_list undo_settings_read(const char *workspace)
{
    const char *folder = repository_folder(workspace);
    settings_file_list files = {0};

    if (!folder)
        return files;
    add_file(&files, path_join(repository_common(folder), "config"));
    add_file(&files, path_join(folder, "config.worktree"));
    add_modules(&files, path_join(folder, "modules"), 0);
    return files;
}

void undo_settings_record(const settings_file_list *files)
{
    list_each (file, files) {
        settings_file_list now = {0};
        if (!add_file(&now, file->path) || strcmp(now.items->text, file->text) == 0)
            continue;
        /* Both are the host's own settings, with at most the step's inert keys added. */
        trust_remember(file->path, &(struct guarded_content){file->state.mode, file->text, -1});
        trust_remember(file->path,
                       &(struct guarded_content){now.items->state.mode, now.items->text, -1});
        undo_was_rewritten(file->path, &file->state, file->text);
    }
}
