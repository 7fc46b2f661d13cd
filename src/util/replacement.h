/*
 * A file that takes another's place, whole or not at all. Its draft has a random name, so it needs
 * no lock, as file_replace() does, and it is removed at the end of its scope unless it was put.
 */
#pragma once

#include <sys/types.h>

struct replacement {
    int folder; /* borrowed */
    int fd;     /* the draft, to write to */
    char draft[sizeof ".sbx-0123456789abcdef"];
};

#define REPLACEMENT(name) \
    __attribute__((cleanup(replacement_close))) struct replacement name = {.fd = -1}

/* These return -1 and errno. */
int replacement_begin(struct replacement *self, int folder, mode_t mode);
int replacement_put(struct replacement *self, const char *name);

/* Keeps errno. */
void replacement_close(struct replacement *self);
