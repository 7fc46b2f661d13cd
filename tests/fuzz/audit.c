/* Any file can be read as a log and told as a timeline, and its lines are those of the file. */
#include "audit/reader.h"
#include "audit/timeline.h"
#include "util/arena.h"
#include "util/fd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void take_line(const char *line)
{
    if (strlen(line) > (size_t)8 * CHAIN_LONGEST_LINE)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_FD fd = memfd_create("log", MFD_CLOEXEC);
    struct timeline *timeline = timeline_new(take_line, size % 4 == 0);
    LOG_LINES(lines, fd);
    size_t at = 0;

    if (fd < 0 || fd_write_all(fd, data, size) < 0)
        abort();
    while (log_lines_next(&lines) > 0) {
        if (memcmp(lines.text, data + at, lines.length + 1) != 0)
            abort();
        at += lines.length + 1;
        if (log_lines_position(&lines) != at)
            abort();
        /* Also what is no link, which the fuzzer finds sooner. */
        json_t *event = json_loadb(lines.text, lines.length, 0, NULL);
        if (json_is_object(event)) {
            if (json_object_get(event, "workspace"))
                timeline_note_start(timeline, event);
            timeline_add(timeline, event);
        }
        json_decref(event);
    }
    timeline_flush(timeline);
    timeline_free(timeline);
    arena_release();
    return 0;
}
