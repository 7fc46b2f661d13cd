/* System calls by name, from a table that libseccomp writes at build time. */
#pragma once

#include <stddef.h>

struct syscall_name {
    char name[32];
    int number;
};

/* Every call that this architecture has. */
extern const struct syscall_name syscall_names[];
extern const size_t syscall_name_count;
