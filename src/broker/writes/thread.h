/*
 * A thread of a step, seen from outside while it waits in a held call: its memory, its descriptors
 * and its status. These need sbx's own rights. All return -1 and errno.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    THREAD_STATUS_SIZE = 4096,
};

int thread_read(pid_t thread, uint64_t address, void *bytes, size_t size);
int thread_read_path(pid_t thread, uint64_t address, char path[PATH_MAX]);
/* What a descriptor of the thread's is open on, or its current folder for AT_FDCWD. */
int thread_open_descriptor(pid_t thread, int fd);
/* Whether it was opened with O_PATH, as far as that can be seen. */
bool thread_descriptor_is_bare_path(pid_t thread, int fd);
/* Whether each number beneath its limit on open files is in use, as far as that can be seen. */
bool thread_is_out_of_descriptors(pid_t thread);
/* The start of /proc/THREAD/status. */
int thread_read_status(pid_t thread, char status[THREAD_STATUS_SIZE]);
/* The last number on the line of a status that has this label, such as "\nUmask:". */
uint64_t thread_status_field(const char *status, const char *label, int base);
int thread_umask(pid_t thread, mode_t *mask);
