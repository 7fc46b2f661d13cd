/*
 * inotify. Landlock does not cover it, so the broker must add each watch itself. It cannot take a
 * descriptor from the step where pidfd_getfd is refused, so it makes each instance and keeps a
 * copy.
 *
 * All instances share one inode. To tell them apart, each gets a read lock on a byte of its own,
 * which /proc/PID/fdinfo shows for every descriptor of that instance.
 */
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "broker/processes.h"
#include "util/fd.h"
#include "util/process_list.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define INOTIFY_LINK "anon_inode:inotify"

enum {
    FEW_INSTANCES = 4,
};

struct instance {
    int copy;
    long byte;
    /* Where it was last seen. Reading fdinfo takes as long as the instance has watches. */
    pid_t process;
    int number;
};

#define each_instance(instance, self)                                        \
    array_each (instance, (struct instance *)(void *)(self)->instances.data, \
                (self)->instances.length / sizeof(struct instance))

/* The byte that a descriptor has locked, or 0. */
static long byte_of(const struct listener *listener, pid_t process, int fd)
{
    char text[512];
    READING_STEP;

    proc_read(listener->handles[HANDLE_PROC], arena_format("%d/fdinfo", process),
              arena_format("%d", fd), text, sizeof text);
    char *line = strstr(text, "OFDLCK");
    if (!line)
        return 0;
    *strchrnul(line, '\n') = '\0';
    return strtol(strrchr(line, ' ') ?: "", NULL, 10);
}

/* A user may have only so many instances and watches, and a copy keeps them. */
static void close_unused(struct translator *self)
{
    const open_file_list files = proc_open_files(self->listener, INOTIFY_LINK);
    struct instance *kept = (void *)self->instances.data;
    LIST(long) used = {0};

    list_each (file, &files)
        list_push(&used, byte_of(self->listener, file->process, file->fd));
    each_instance(instance, self)
    {
        bool is_used = false;
        list_each (byte, &used)
            is_used |= *byte == instance->byte;
        if (is_used)
            *kept++ = *instance;
        else
            close(instance->copy);
    }
    self->instances.length = (size_t)((char *)kept - (char *)self->instances.data);
}

void inotify_serve_init(const struct call *call)
{
    struct translator *self = call->listener->translator;
    const pid_t process = thread_process(call->thread);

    if (self->instances.length / sizeof(struct instance) >= FEW_INSTANCES)
        close_unused(self);
    if (self->instances.length / sizeof(struct instance) >= MOST_KEPT_DESCRIPTORS) {
        call_finish(call, EMFILE);
        return;
    }
    OWNED_FD copy = inotify_init1(call->flags | IN_CLOEXEC);
    const struct flock lock = {.l_type = F_RDLCK, .l_start = ++self->instances_made, .l_len = 1};
    if (copy < 0 || fcntl(copy, F_OFD_SETLK, &lock) < 0) {
        call_finish(call, errno);
        return;
    }
    /* The number that it gets may have been another instance's. */
    each_instance(instance, self) if (instance->process == process) instance->process = 0;
    const struct instance made = {fcntl(copy, F_DUPFD_CLOEXEC, 0), lock.l_start, 0, -1};
    if (made.copy < 0) {
        call_finish(call, errno);
        return;
    }
    buffer_add(&self->instances, &made, sizeof made);
    call_return_descriptor(call, fd_take(&copy), call->flags & IN_CLOEXEC);
}

/* The broker's copy of the caller's instance, or -1 and errno. */
static int find_copy(const struct call *call, int fd)
{
    const struct translator *self = call->listener->translator;
    const pid_t process = thread_process(call->thread);
    READING_STEP;
    const char *text = fd < 0 ? NULL : link_read(AT_FDCWD, thread_fd_path(call->thread, fd).text);

    errno = text ? EINVAL : EBADF;
    if (!text || strcmp(text, INOTIFY_LINK) != 0)
        return -1;
    each_instance(instance, self) if (instance->process == process &&
                                      instance->number == fd) return instance->copy;
    const long byte = byte_of(self->listener, call->thread, fd);
    each_instance(instance, self) if (instance->byte == byte)
    {
        instance->process = process;
        instance->number = fd;
        return instance->copy;
    }
    errno = EINVAL;
    return -1;
}

long inotify_add(const struct call *call, int file)
{
    const int copy = find_copy(call, (int)call->values[0]);

    if (copy < 0 || identity_act_as_step(call->listener->spec) < 0)
        return -1;
    const int watch =
        inotify_add_watch(copy, fd_path(file).text, (uint32_t)call->values[1] & ~IN_DONT_FOLLOW);
    identity_act_as_self();
    return watch;
}

void inotify_close(struct translator *self)
{
    each_instance(instance, self) close(instance->copy);
    buffer_free(&self->instances);
}
