/*
 * The latest output of a box's background processes, for `sbx box logs`. In the box's folder, where
 * 1 is the format's version:
 *
 *   output-1        the bytes as they were printed, with a line "==> step ID <==" in front of each
 *                   step's turn
 *   output-1.old    what that was when it last passed 1 MiB
 *   output-1.step   a link whose text is the step that wrote last
 *
 * No writer waits for another, since each also has limits to enforce or a caller to serve.
 */
#pragma once

#include "util/buffer.h"

enum {
    SHORT_STEP_ID = 8, /* characters of a step's id that are shown */
};

struct output_log {
    const char *folder; /* the box's */
    const char *step;   /* the id of the step that writes */
};

/* What cannot be written, as on a full disk, is dropped. */
void output_log_add(const struct output_log *log, const void *bytes, size_t length);

/*
 * Appends what has been written since the last call. `*file` is the reader's place: -1 at first,
 * and then the caller's to close. Returns -1 and errno.
 */
int output_log_read(const char *folder, int *file, struct buffer *out);
