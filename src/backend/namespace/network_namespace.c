#include "backend/namespace/network_namespace.h"

#include "util/fd.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    STACK_BYTES = 16 << 10,
};

/* Shares init's memory and descriptors. Its exit status is an errno value, or 0. */
__attribute__((no_sanitize("address"))) static int make(void *context)
{
    struct network_namespace *self = context;

    if (unshare(CLONE_NEWNET) < 0)
        return errno ?: EIO;
    self->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return self->socket < 0 ? errno ?: EIO : 0;
}

int network_namespace_begin(struct network_namespace *self)
{
    static _Alignas(16) char stack[STACK_BYTES];

    *self = (struct network_namespace){.socket = -1};
    self->sysctls = open("/proc/sys", O_PATH | O_CLOEXEC);
    self->maker = clone(make, stack + sizeof stack, CLONE_VM | CLONE_FILES, self);
    return self->maker < 0 ? -1 : 0;
}

int network_namespace_join(struct network_namespace *self)
{
    OWNED_FD sysctls = fd_take(&self->sysctls);
    int status;

    if (waitpid(self->maker, &status, __WALL) < 0)
        return -1;
    self->maker = 0;
    OWNED_FD inside = fd_take(&self->socket);
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    OWNED_FD namespace = status ? -1 : ioctl(inside, SIOCGSKNS);
    if (namespace < 0 || setns(namespace, CLONE_NEWNET) < 0)
        return -1;
    /* This belongs to the new namespace. Where /proc/sys is read-only, port 80 stays root's. */
    file_write(sysctls, "net/ipv4/ip_unprivileged_port_start", "0");
    return 0;
}
