#include "supervisor/box/screenshot.h"

#include "display/xwd.h"
#include "executor/display.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>

/* A copy, and no mapping: a step can change or cut the file at any moment. */
static int read_pixels(int root, struct buffer *dump, struct error *error)
{
    OWNED_FD fd = open_no_links(root, "." DISPLAY_PIXELS, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(error, "it is not a regular file");
    return fd < 0 || buffer_read(dump, fd) < 0 ? fail_errno(error, DISPLAY_PIXELS) : 0;
}

int screenshot_take(const struct box_files *files, struct buffer *png, struct error *error)
{
    const char *name = files->client->box.name;
    struct picture picture;
    BUFFER(dump, XWD_MOST_BYTES);

    if (!files->client->spec.has_display)
        return fail(error,
                    "box %s has no display (run `sbx box stop %s`, and start it with --display "
                    "1280x800)",
                    name, name);
    if (read_pixels(files->root, &dump, error) < 0 ||
        xwd_parse(dump.data, dump.length, &picture, error) < 0) {
        error_append(error, " (after `sbx box stop %s`, a step gets a new display)", name);
        return fail_within(error, "cannot read the screen of box %s: ", name);
    }
    for (unsigned bits = 8; bits; bits = bits == 8 ? 5 : bits - 1) {
        png_write(&picture, bits, png);
        if (!png->full && bits < 8)
            say("the picture has %u bits of each colour, to fit in %zu KiB", bits,
                png->limit >> 10);
        if (!png->full)
            return 0;
        buffer_free(png);
    }
    return fail(error, "the picture does not fit in %zu KiB (use a smaller display)",
                png->limit >> 10);
}
