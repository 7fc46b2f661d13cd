#include "run/site.h"

#include "base/fd.h"
#include "base/folders.h"
#include "base/say.h"
#include "base/written.h"
#include "box/live.h"
#include "run/seeding.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int make_caches(const struct plan *plan, struct error *error)
{
    list_each (mount, &plan->mounts)
        if (mount->kind == MOUNT_CACHE &&
            (folder_make(mount->source) < 0 ||
             (plan->uid != geteuid() && lchown(mount->source, plan->uid, plan->gid) < 0)))
            return fail_errno(
                error, "%s: cannot make a cache in %s (set XDG_STATE_HOME to a folder of yours)",
                origin_text(&mount->origin), folder_state());
    return 0;
}

int site_prepare(const struct plan *plan, const struct workspace *workspace, struct error *error)
{
    if (make_caches(plan, error) < 0 || seeding_begin(plan, error) < 0)
        return -1;
    list_each (folder, &plan->writable) {
        written_record(*folder);
        if (strcmp(*folder, workspace->path) != 0)
            written_record_git(*folder);
    }
    if (workspace->refused)
        say("no workspace: %s is %s, so the command runs in an empty read-only folder (to grant "
            "it, add --workspace %s)",
            workspace->path, workspace->refused, workspace->path);
    list_each (mount, &plan->mounts)
        say_detail("%s %s", mount_name(mount), mount->path);
    return 0;
}

void site_raise_open_files(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

int site_give_up_streams(const struct box *box)
{
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return -1;
    OWNED_FD notices = box_open_notices(box);

    return dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
                   dup2(notices < 0 ? null : notices, STDERR_FILENO) < 0
               ? -1
               : 0;
}
