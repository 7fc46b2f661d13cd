#include "plan/display.h"

#include <string.h>

int display_check_spec(const struct policy *policy, const struct spec *spec, struct error *error)
{
    if (!spec->has_display)
        return 0;
    const struct mount *folder = spec_find(spec, DISPLAY_FOLDER);
    const struct mount *clash =
        folder->kind != MOUNT_PRIVATE || strcmp(folder->path, DISPLAY_FOLDER) != 0 ? folder
        : mount_is_host(folder->parent)                                            ? folder->parent
                                                                                   : NULL;

    list_each (mount, &spec->mounts)
        if (mount->parent == folder && !clash)
            clash = mount;
    if (!clash)
        return 0;
    return fail(error,
                "%s: a display needs a private " DISPLAY_FOLDER ", and the step would get the "
                "host's %s (drop that grant, or grant a folder beneath /tmp)",
                origin_text(&policy->display.origin), clash->path);
}

/* A client makes the server run xkbcomp, and in an image a step can put anything in its place. */
int display_check_step(const struct policy *policy, const struct spec *spec, bool is_box,
                       struct error *error)
{
    static const enum limit_kind kinds[] = {LIMIT_CPU,       LIMIT_PROCESSES, LIMIT_MEMORY,
                                            LIMIT_CORES,     LIMIT_DISK,      LIMIT_FILE_SIZE,
                                            LIMIT_OPEN_FILES};

    if (!spec->has_display || !spec->image)
        return 0;
    if (policy->programs.count)
        return fail(error, "display cannot be had with both rootfs and exec: a step could replace "
                           "the programs that the X server runs (drop one of the three)");
    for (size_t i = 0; is_box && i < COUNT(kinds); i++) {
        const struct limit *limit = &policy->limits[kinds[i]];
        if (limit->value && !limit->origin.is_default)
            return fail(error,
                        "%s: a box with both display and rootfs cannot hold this limit, since a "
                        "step could replace the programs that the X server runs (drop one of them)",
                        origin_text(&limit->origin));
    }
    return 0;
}
