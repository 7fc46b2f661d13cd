#include "box/image.h"

#include "box/layers.h"
#include "box/mounts.h"
#include "box/stack.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static const char *note_of(const struct box *box)
{
    return path_join(layers_notes(box), "image");
}

/* Leaves `image` NULL if there is none. */
static int read_note(const struct box *box, const char **image, struct error *error)
{
    BUFFER(text, PATH_MAX);

    *image = NULL;
    if (file_read(AT_FDCWD, note_of(box), &text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", note_of(box));
    *image = arena_string(buffer_string(&text));
    return 0;
}

int box_keep_image(struct box *box, const char *image, struct error *error)
{
    const char *before;

    if (read_note(box, &before, error) < 0)
        return -1;
    /* One image's changes over another would make a system that is neither. */
    if (before && strcmp(before, image) != 0)
        return fail(error, "box %s holds changes to the image %s (name that one, or another box)",
                    box->name, before);
    if (before)
        return 0;
    if (box_check_disk(box->folder, error) < 0)
        return -1;
    if (file_replace(AT_FDCWD, note_of(box), image, strlen(image)) < 0)
        return fail_errno(error, "cannot write %s", note_of(box));
    return 0;
}

int box_recall_image(struct box *box, struct policy *policy, struct error *error)
{
    if (policy->rootfs || box_is_new(box))
        return 0;
    if (stack_settle(box, error) < 0 || read_note(box, &policy->rootfs, error) < 0)
        return -1;
    if (policy->rootfs)
        policy->rootfs_origin =
            (struct origin){.file = arena_format("the image of box %s", box->name)};
    return 0;
}
