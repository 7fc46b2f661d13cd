/*
 * The latest output of a box's background processes, for `sbx box logs`. In the box's folder, where
 * 1 is the format's version:
 *
 *   output-1        what they printed, redacted as the audit log is, with a line "==> step ID <=="
 *                   in front of each step's turn
 *   output-1.old    what that was when it last passed 1 MiB
 *   output-1.step   a link whose text is the step that wrote last
 *
 * No writer waits for another, since each also has limits to enforce or a caller to serve. Only
 * whole lines are redacted and written, since a read may end in the middle of a secret. That takes
 * a confined child, so the lines are gathered for a moment first.
 */
#pragma once

#include "util/buffer.h"

enum {
    SHORT_STEP_ID = 8,              /* characters of a step's id that are shown */
    OUTPUT_LONGEST_LINE = 64 << 10, /* a longer one is left out */
    OUTPUT_GATHER_BYTES = 64 << 10, /* so many are written at once */
    OUTPUT_GATHER_MS = 100,         /* how long lines may wait for output_log_write() */
};

struct output_log {
    const char *folder;                         /* the box's */
    const char *step;                           /* the id of the step that writes */
    void (*conceal)(char *text, size_t length); /* overwrites the values of lent secrets */
    struct buffer lines;                        /* that wait to be written */
    bool is_in_key; /* the last line written was part of a private key */
};

/* The line that one stream has begun. It can be sent to another process, up to its `length`. */
struct output_line {
    size_t length; /* over OUTPUT_LONGEST_LINE if it is too long */
    char bytes[OUTPUT_LONGEST_LINE];
};

/* Takes what was read from a stream. */
void output_log_add(struct output_log *log, struct output_line *line, const char *bytes,
                    size_t length);
/* For a stream that has ended: takes its last line as it is. */
void output_log_end(struct output_log *log, struct output_line *line);
/* Drops the oldest of the lines that wait, until they have at most `most` bytes. */
void output_log_trim(struct output_log *log, size_t most);
/* What cannot be redacted or written, as on a full disk, is dropped. */
void output_log_write(struct output_log *log);

/*
 * Appends what has been written since the last call. `*file` is the reader's place: -1 at first,
 * and then the caller's to close. Returns -1 and errno.
 */
int output_log_read(const char *folder, int *file, struct buffer *out);
