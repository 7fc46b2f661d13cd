/*
 * zlib, for screenshots and for git's reftables. It is loaded with dlopen() by the process that
 * needs it, so that no start pays for it. The declarations are zlib.h's, whose ABI is fixed.
 */
#pragma once

#include "util/error.h"

#include <stdint.h>

/* The first three return 0 for success. */
extern struct zlib {
    int (*uncompress2)(uint8_t *to, unsigned long *size, const uint8_t *from, unsigned long *used);
    int (*compress)(uint8_t *to, unsigned long *size, const uint8_t *from, unsigned long length);
    int (*compress2)(uint8_t *to, unsigned long *size, const uint8_t *from, unsigned long length,
                     int level);
    unsigned long (*crc32)(unsigned long crc, const uint8_t *bytes, unsigned size);
} zlib;

/* Fills `zlib`. `user` says what needs it, for the error. */
int zlib_load(const char *user, struct error *error);
