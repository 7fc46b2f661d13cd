#include "supervisor/box/files.h"

#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/openat2.h>
#include <string.h>

int box_files_find(const void *context, const char *path, bool follows, struct box_place *place)
{
    const struct spec *spec = context;
    OWNED_FD root = open("/", O_PATH | O_CLOEXEC);
    int handles[HANDLES];
    FOUND(found);

    /* With no /proc, no process counts as the box's. */
    memset(handles, -1, sizeof handles);
    const struct listener listener = {.spec = spec, .handles = handles};
    const struct translator translator = {.listener = &listener, .host_root = root};
    const struct lookup lookup = {spec, -1, 0, RESOLVE_NO_MAGICLINKS, &translator};

    if (root < 0 || translate_path(&lookup, -1, path, follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT,
                                   &found) < 0)
        return -1;
    const struct mount *mount = found.mount;
    errno = EACCES;
    if (!mount || !found.inside || found.folder < 0)
        return -1;
    errno = ENOTDIR;
    if (found.has_final_slash && found.status.stx_mode && !S_ISDIR(found.status.stx_mode))
        return -1;
    const bool is_in_scratch = real_mount(spec, found.inside)->kind == MOUNT_SCRATCH;
    *place = (struct box_place){
        .inside = found.inside,
        .is_mount_point = strcmp(found.inside, mount->path) == 0,
        .is_hidden = mount->kind == MOUNT_HIDDEN && !mount->view,
        .is_writable = mount_is_writable(mount) && !is_in_scratch,
        .is_plain = !is_in_scratch && !spec_leads_through(spec, found.inside),
    };
    if (mount->kind == MOUNT_EMPTY && opens_prepare_listing(&lookup, &found) < 0)
        return -1;
    place->name = arena_string(found.name);
    place->folder = fd_take(&found.folder);
    return 0;
}
