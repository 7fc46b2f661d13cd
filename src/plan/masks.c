#include "plan/masks.h"

#include "secret/masked_file.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <unistd.h>

/* The top-most layer that has the name decides. ENOENT if none has. */
static int open_staged(const struct spec *spec, const char *path)
{
    const struct stage *stage = spec_stage_of(spec, path);
    const int flags = O_PATH | O_NOFOLLOW;

    for (size_t i = 0; stage && i < stage->layers.count; i++) {
        int file = open_no_links(
            AT_FDCWD, path_join(stage->layers.items[i], path_under(path, stage->path)), flags, 0);
        if (file >= 0 || errno != ENOENT)
            return file;
    }
    errno = ENOENT;
    return -1;
}

static int open_current(const struct spec *spec, const char *path)
{
    int file = open_staged(spec, path);

    if (file >= 0 || errno != ENOENT)
        return file;
    return open_no_links(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0);
}

bool mask_is_needless(const struct spec *spec, const char *path)
{
    OWNED_FD file = open_staged(spec, path);
    struct stat status;

    /* The same has happened to a folder on the way. */
    if (file < 0)
        return errno == ENOTDIR || errno == ELOOP;
    return fstat(file, &status) == 0 && !S_ISREG(status.st_mode);
}

int mask_read(const struct spec *spec, const char *path, struct buffer *text)
{
    OWNED_FD file = open_current(spec, path);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    /* Overlayfs's whiteout: a step has deleted the file, so there is nothing to mask. */
    if (S_ISCHR(status.st_mode) && status.st_rdev == 0)
        return 0;
    errno = EINVAL;
    if (!S_ISREG(status.st_mode))
        return -1;
    /* A root caller can read more than its step may. */
    errno = EACCES;
    if (spec->uid != geteuid() && status.st_uid != spec->uid && !(status.st_mode & S_IROTH))
        return -1;
    return file_read(AT_FDCWD, fd_path(file).text, text);
}

const char *mask_view(const struct spec *spec, const char *path)
{
    BUFFER(text, MASK_MOST_BYTES);
    BUFFER(view, (size_t)16 * MASK_MOST_BYTES);

    if (mask_read(spec, path, &text) < 0)
        return NULL;
    mask_text(path_name(path), buffer_string(&text), text.length, &spec->placeholders, &view);
    return view.full ? NULL : arena_string(buffer_string(&view));
}
