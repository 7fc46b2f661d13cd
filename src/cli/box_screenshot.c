/* sbx box screenshot. */
#include "cli/box.h"

#include "box/copy/cp.h"
#include "box/live.h"
#include "cli/run.h"
#include "display/xwd.h"
#include "supervisor/box/screenshot.h"
#include "util/fd.h"
#include "util/path.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A visit would make it live, with a blank screen. */
static int check_live(const struct options *options, const char *name, struct error *error)
{
    struct box box;

    if (box_verb_open(options, name, &box, error) < 0)
        return -1;
    bool is_live = box_is_live(&box);
    box_unlock(&box);
    if (is_live)
        return 0;
    error_set(error,
              "box %s has no process, and so no display (start one: sbx -b %s --display 1280x800 "
              "-c 'PROGRAM &')",
              name, name);
    return -1;
}

static int save(const struct buffer *png, const struct workspace *workspace, const char *name,
                const char *path, struct error *error)
{
    OWNED_FD file = memfd_create("screenshot", MFD_CLOEXEC);
    string_list unsafe = {0};

    if (file < 0 || fchmod(file, 0666) < 0 || fd_write_all(file, png->data, png->length) < 0)
        return fail_errno(error, "cannot hold the picture");
    if (!workspace->refused)
        list_push(&unsafe, workspace->path);
    return box_copy(&(struct copy_request){.made = &file,
                                           .from = arena_format("./%s.png", name),
                                           .to = path_join(workspace->cwd, path),
                                           .uid = geteuid(),
                                           .gid = getegid(),
                                           .unsafe = &unsafe},
                    error);
}

int box_verb_screenshot(const struct options *options, struct error *error)
{
    const char *name = options->words[0], *path = options->words[1];
    struct workspace workspace;
    struct policy policy;
    struct box_files files;
    BUFFER(png, XWD_MOST_BYTES);

    if (!path[0] || strcmp(path, "-") == 0)
        return fail(error, "`sbx box screenshot` writes a file, and no stream (name one)");
    if (check_live(options, name, error) < 0 ||
        options_load(options, &workspace, &policy, error) < 0 ||
        run_recall_image(name, &workspace, &policy, error) < 0 ||
        box_files_open(&policy, &workspace, name, &files, error) < 0)
        return -1;
    int taken = screenshot_take(&files, &png, error);
    box_files_close(&files);
    return taken < 0 ? -1 : save(&png, &workspace, name, path, error);
}
