/*
 * Reads from a program's first bytes what else the kernel needs to execute it: a script's
 * interpreter, or an ELF file's dynamic loader. No I/O.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    EXECUTABLE_HEAD = 4096, /* bytes to read: a script's first line, or the program headers */
    EXECUTABLE_LINE = 256,  /* of that line, the kernel reads this much */
};

struct executable {
    uint64_t loader_at, loader_size;   /* where in the file its name is; 0 for a static program */
    char interpreter[EXECUTABLE_LINE]; /* "" unless it is a script */
    char through_env[EXECUTABLE_LINE]; /* if the interpreter is env, what that runs; else "" */
};

void executable_parse(const void *head, size_t length, struct executable *result);
