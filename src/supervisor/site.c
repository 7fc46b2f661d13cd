#include "supervisor/site.h"

#include "box/live.h"
#include "supervisor/sync/sync.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/say.h"
#include "util/written.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int make_caches(const struct spec *spec, struct error *error)
{
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_CACHE &&
            (folder_make(mount->source) < 0 ||
             (spec->uid != geteuid() && lchown(mount->source, spec->uid, spec->gid) < 0)))
            return fail_errno(
                error, "%s: cannot make a cache in %s (set XDG_STATE_HOME to a folder of yours)",
                origin_text(&mount->origin), folder_state());
    return 0;
}

int site_prepare(const struct spec *spec, const struct workspace *workspace, struct error *error)
{
    if (make_caches(spec, error) < 0 || file_sync_seed(spec, error) < 0)
        return -1;
    list_each (folder, &spec->writable) {
        written_record(*folder);
        if (strcmp(*folder, workspace->path) != 0)
            written_record_git(*folder);
    }
    if (workspace->refused)
        say("no workspace: %s is %s, so the command runs in an empty read-only folder (to grant "
            "it, add --workspace %s)",
            workspace->path, workspace->refused, workspace->path);
    list_each (mount, &spec->mounts)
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
