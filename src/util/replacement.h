/*
 * Replaces a file atomically: the content goes to a temporary file with a random name, which is
 * then renamed. Unlike file_replace(), this needs no lock. If replacement_put() is not reached, the
 * temporary file is removed at the end of the scope.
 */
#pragma once

#include <sys/types.h>

struct replacement {
    int folder; /* borrowed */
    int fd;     /* of the temporary file */
    char temporary[sizeof ".sbx-0123456789abcdef"];
};

#define REPLACEMENT(name) \
    __attribute__((cleanup(replacement_close))) struct replacement name = {.fd = -1}

/* These return -1 and errno. `folder` may be -1, from a failed open. */
int replacement_begin(struct replacement *self, int folder, mode_t mode);
int replacement_put(struct replacement *self, const char *name);
/* The same, but it first writes a text, and waits until that is on the disk. */
int replacement_save(struct replacement *self, const char *name, const char *text);

/* Keeps errno. */
void replacement_close(struct replacement *self);

/* All of the above, for a string. The file gets exactly this mode. */
int file_put(int folder, const char *name, const char *text, mode_t mode);
