#include "util/replacement.h"

#include "util/digest.h"
#include "util/fd.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int replacement_begin(struct replacement *self, int folder, mode_t mode)
{
    char *nonce = stpcpy(self->temporary, ".sbx-");

    random_hex(nonce, self->temporary + sizeof self->temporary - nonce);
    self->folder = folder;
    self->fd = folder < 0
                   ? -1
                   : openat(folder, self->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return self->fd < 0 ? -1 : 0;
}

int replacement_put(struct replacement *self, const char *name)
{
    if (renameat(self->folder, self->temporary, self->folder, name) < 0)
        return -1;
    fd_close(&self->fd);
    return 0;
}

int replacement_save(struct replacement *self, const char *name, const char *text)
{
    if (fd_write_all(self->fd, text, strlen(text)) < 0 || fsync(self->fd) < 0)
        return -1;
    return replacement_put(self, name);
}

void replacement_close(struct replacement *self)
{
    if (self->fd >= 0)
        file_abandon(self->folder, self->temporary);
    fd_close(&self->fd);
}

int file_put(int folder, const char *name, const char *text, mode_t mode)
{
    REPLACEMENT(file);

    if (replacement_begin(&file, folder, mode) < 0 || fchmod(file.fd, mode) < 0)
        return -1;
    return fd_write_all(file.fd, text, strlen(text)) < 0 ? -1 : replacement_put(&file, name);
}
