#include "supervisor/box/screenshot.h"

#include "display/xwd.h"
#include "plan/display.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/say.h"
#include "util/zlib.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct conversion {
    int screen;
    unsigned bits;
};

/* Confined. The answer is the PNG, or the reason for refusing, or empty if the PNG is too large. */
static bool convert(const void *input, struct buffer *answer)
{
    const struct conversion *conversion = input;
    BUFFER(dump, XWD_MOST_BYTES);
    struct error error;

    /* A copy, and no mapping: a step can change or cut the file at any moment. */
    if (lseek(conversion->screen, 0, SEEK_SET) < 0 || buffer_read(&dump, conversion->screen) < 0)
        buffer_add_string(answer, strerror(errno));
    else if (xwd_to_png(dump.data, dump.length, conversion->bits, answer, &error) < 0)
        buffer_add_string(answer, error.text);
    if (answer->full)
        buffer_free(answer);
    return true;
}

static int read_screen(int root, unsigned bits, struct buffer *png, struct error *error)
{
    OWNED_FD fd = open_to_read(root, "." DISPLAY_PIXELS);
    const struct confined job = {convert, &(struct conversion){fd, bits}, .fds = &fd,
                                 .fd_count = 1};
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(error, "it is not a regular file");
    if (fd < 0 || confined_run(&job, png) < 0)
        return fail_errno(error, DISPLAY_PIXELS);
    return png->length && png->data[0] != '\x89' ? fail(error, "%.100s", png->data) : 0;
}

int screenshot_take(const struct box_client *client, struct buffer *png, struct error *error)
{
    const char *name = client->box.name;

    if (!client->welcome.spec.has_display)
        return fail(error,
                    "box %s has no display (run `sbx box stop %s`, and start it with --display "
                    "1280x800)",
                    name, name);
    if (zlib_load("a screenshot", error) < 0)
        return -1;
    for (unsigned bits = 8; bits; bits = bits == 8 ? 5 : bits - 1) {
        if (read_screen(client->handles[HANDLE_ROOT], bits, png, error) < 0) {
            error_append(error, " (after `sbx box stop %s`, a step gets a new display)", name);
            return fail_within(error, "cannot read the screen of box %s: ", name);
        }
        if (png->length && bits < 8)
            say("the picture has %u bits of each colour, to fit in %zu KiB", bits,
                png->limit >> 10);
        if (png->length)
            return 0;
    }
    return fail(error, "the picture does not fit in %zu KiB (use a smaller display)",
                png->limit >> 10);
}
