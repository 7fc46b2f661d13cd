/* Which of a box's files an export leaves out, as logins or secrets. No I/O. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

enum {
    CREDENTIALS_MOST_BYTES = 1 << 20,
};

enum layer_part {
    PART_HOME,
    PART_SYSTEM, /* the changes to an image, with the homes of its users */
    PART_FILES,  /* the stage */
    PARTS,
};

struct screening {
    const char *why;  /* it is left out or rewritten; NULL to keep it as it is */
    const char *text; /* what takes its place, or NULL */
    bool is_routine;  /* every box has such files, so they are not listed one by one */
};

/* Whether screen_file() looks at the content of a file at this path, which starts at its part. */
bool screen_reads(const char *path);
/* Of a regular file. `text` is NULL if it was not read, is binary, or is over the limit. */
struct screening screen_file(enum layer_part part, const char *path, const struct stat *status,
                             const char *text);
