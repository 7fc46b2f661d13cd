#include "plan/workspace.h"

#include "git/repository.h"
#include "util/account.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/words.h"
#include "util/written.h"

#include <limits.h>
#include <unistd.h>

/* No project is one of these, and none lies beneath the first kind. The deepest decides. */
#define SYSTEM_TREES                                                                          \
    "/bin /boot /dev /etc /lib /lib64 /nix /proc /run /sbin /sys /usr /var/backups /var/log " \
    "/var/mail /var/spool"
#define PROJECT_PARENTS                                                                  \
    "/dev/shm /home /media /mnt /opt /run/media /srv /tmp /usr/local/src /usr/src /var " \
    "/var/cache /var/lib /var/tmp"

/* Under the home folder. These hold no project at any depth, and may be links to elsewhere. */
#define SECRET_FOLDERS ".aws .config .docker .gnupg .kube .password-store .ssh"

static bool is_system_folder(const char *path)
{
    for (const char *folder = path; folder[1]; folder = path_parent(folder)) {
        if (word_is_among(folder, PROJECT_PARENTS))
            return folder == path;
        if (word_is_among(folder, SYSTEM_TREES))
            return true;
    }
    return false;
}

static bool is_configuration(const char *path, const char *home, bool work_tree)
{
    const char *rest = path_under(path, home);

    /* Tools keep checkouts in their dot folders: ~/.cache/x, ~/.codex/worktrees/x. */
    if (rest && rest[0] == '.' &&
        !(strchr(rest, '/') && (work_tree || after_prefix(rest, ".cache/"))))
        return true;
    each_word (name, SECRET_FOLDERS, " ") {
        const char *folder = path_join(home, name);
        if (path_under(path, link_read(AT_FDCWD, folder) ? resolve_loosely(folder) : folder))
            return true;
    }
    return path_under(path, folder_config()) || path_under(path, folder_state());
}

static const char *why_refused_in(const char *home, const char *path, bool work_tree)
{
    if (strcmp(path, home) == 0)
        return "the home folder";
    if (path_under(home, path))
        return "a parent of the home folder";
    return is_configuration(path, home, work_tree) ? "a credential or configuration folder" : NULL;
}

static const char *why_refused(const char *path, const char *home, bool work_tree)
{
    const char *why = path[1] ? why_refused_in(home, path, work_tree) : "the root folder";
    struct account owner;
    struct stat status;

    if (why || (home[1] && path_under(path, home)))
        return why;
    /* $HOME may have been moved, or may be root's while the folder is a user's, as under sudo. */
    if (strict_stat(path, &status) == 0 && account_find(status.st_uid, &owner) &&
        owner.home[0] == '/' && owner.home[1] &&
        path_under(path, home = resolve_loosely(owner.home)))
        return why_refused_in(home, path, work_tree);
    return is_system_folder(path) ? "a system folder" : NULL;
}

static int pin(const char *pinned, struct workspace *workspace, struct error *error)
{
    struct resolved found;

    if (resolve(path_join(workspace->cwd, pinned), &found) < 0)
        return fail_errno(error, "cannot use the workspace %s", pinned);
    if (!pinned[0] || !S_ISDIR(found.status.st_mode))
        return fail(error, "the workspace '%s' is not a folder", pinned);
    const char *link = written_link(&found, &(string_list){0});
    if (link)
        return fail(error,
                    "the workspace %s goes through the link %s, which a step could have made (if "
                    "you mean its target, use --workspace %s)",
                    pinned, link, found.path);
    workspace->path = found.path;
    workspace->pinned = true;
    return 0;
}

int workspace_find(const char *pinned, struct workspace *workspace, struct error *error)
{
    char cwd[PATH_MAX];
    bool known = strict_result(getcwd(cwd, sizeof cwd) ? 0 : -1, ".") == 0 && cwd[0] == '/';

    *workspace = (struct workspace){.cwd = known ? arena_string(cwd) : "/"};
    if (pinned && (known || pinned[0] == '/'))
        return pin(pinned, workspace, error);
    if (pinned)
        return fail(error, "the current folder is gone (give the workspace as an absolute path)");
    if (!known) {
        workspace->path = "/";
        workspace->refused = "in place of a current folder that is gone";
        return 0;
    }

    /* A home folder kept in git must not swallow, or refuse, every plain folder beneath it. */
    const char *home = resolve_loosely(folder_home());
    workspace->path = repository_enclosing(workspace->cwd);
    if (!workspace->path || why_refused(workspace->path, home, true)) {
        workspace->path = workspace->cwd;
        workspace->refused = why_refused(workspace->path, home, false);
    }
    return 0;
}
