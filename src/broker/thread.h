/*
 * Reads the memory, descriptors and status of a step's thread from outside the sandbox, through
 * process_vm_readv() and /proc. That needs sbx's own rights. Those that fail return -1 and errno.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    THREAD_STATUS_SIZE = 4096,
};

/* As with fd_path(), `.text` lasts to the end of the statement. */
struct proc_path {
    char text[48];
};

/* /proc/THREAD/NAME */
struct proc_path thread_path(pid_t thread, const char *name);
/* The link in /proc for one of its descriptors, or for its current folder if `fd` is AT_FDCWD. */
struct proc_path thread_fd_path(pid_t thread, int fd);

int thread_read(pid_t thread, uint64_t address, void *bytes, size_t size);
int thread_write(pid_t thread, uint64_t address, const void *bytes, size_t size);
int thread_read_path(pid_t thread, uint64_t address, char path[PATH_MAX]);
/* Opens what that link leads to, as O_PATH. */
int thread_open_descriptor(pid_t thread, int fd);
/* Whether it was opened with O_PATH, as far as that can be seen. */
bool thread_descriptor_is_bare_path(pid_t thread, int fd);
/* Whether each number beneath its limit on open files is in use, as far as that can be seen. */
bool thread_is_out_of_descriptors(pid_t thread);
/* The start of /proc/THREAD/fdinfo/FD, or an empty text. */
void thread_read_descriptor_info(pid_t thread, int fd, char *text, size_t size);
/* The start of /proc/THREAD/status. */
int thread_read_status(pid_t thread, char status[THREAD_STATUS_SIZE]);
/* The last number on the line of a status that has this label, such as "\nUmask:". */
uint64_t thread_status_field(const char *status, const char *label, int base);
int thread_umask(pid_t thread, mode_t *mask);
/* Whether a signal is pending that would interrupt its call. */
bool thread_has_signal(pid_t thread);
