#include "util/replacement.h"

#include "util/digest.h"
#include "util/fd.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int replacement_begin(struct replacement *self, int folder, mode_t mode)
{
    char *nonce = stpcpy(self->draft, ".sbx-");

    random_hex(nonce, self->draft + sizeof self->draft - nonce);
    self->folder = folder;
    self->fd = openat(folder, self->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return self->fd < 0 ? -1 : 0;
}

int replacement_put(struct replacement *self, const char *name)
{
    if (renameat(self->folder, self->draft, self->folder, name) < 0)
        return -1;
    fd_close(&self->fd);
    return 0;
}

void replacement_close(struct replacement *self)
{
    int problem = errno;

    if (self->fd >= 0)
        unlinkat(self->folder, self->draft, 0);
    fd_close(&self->fd);
    errno = problem;
}
