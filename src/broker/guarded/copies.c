/*
 * Copies of single files and links. Content reaches a guarded name only as a new copy, since a step
 * may still have the original open, mapped, or linked under another name.
 */
#include "backend/namespace/identity.h"
#include "broker/guarded/state.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool step_rights_take(const struct spec *spec)
{
    if (identity_act_as_step(spec) == 0)
        return true;
    say_error("cannot take the step's rights: %s", strerror(errno));
    say_flush();
    _exit(EXIT_ERROR);
}

void step_rights_leave(const bool *has_step_rights)
{
    if (*has_step_rights)
        identity_act_as_self();
}

void original_close(struct original *original)
{
    fd_close(&original->content.fd);
}

int file_reopen(int place, int flags)
{
    return open(fd_path(place).text, (flags & ~O_NOFOLLOW) | O_CLOEXEC, 0);
}

/* A step may make a file that its owner cannot read. */
static int open_as_owner(int place, mode_t mode)
{
    int fd = file_reopen(place, O_RDONLY | O_NONBLOCK);

    if (fd >= 0 || errno != EACCES || chmod(fd_path(place).text, (mode & 07777) | S_IRUSR) < 0)
        return fd;
    fd = file_reopen(place, O_RDONLY | O_NONBLOCK);
    chmod(fd_path(place).text, mode & 07777);
    return fd;
}

int original_open(const struct spec *spec, struct original *original, int folder, const char *name)
{
    AS_STEP(spec);
    OWNED_FD opened = name[0] ? open_place(folder, name) : -1;
    int place = name[0] ? opened : folder;

    if (place < 0 || fstat(place, &original->status) < 0)
        return -1;
    mode_t mode = original->status.st_mode;
    original->content = (struct guarded_content){.mode = mode & (S_IFMT | 0777), .fd = -1};
    if (S_ISREG(mode)) {
        original->content.fd = open_as_owner(place, mode);
        return original->content.fd < 0 ? -1 : 0;
    }
    errno = EPERM;
    original->content.text = S_ISLNK(mode) ? link_read(place, "") : NULL;
    return original->content.text ? 0 : -1;
}

int original_freeze(struct original *original)
{
    if (original->content.text)
        return 0;
    errno = EFBIG;
    if (original->status.st_size > GUARDED_MOST_BYTES)
        return -1;
    OWNED_FD frozen = memfd_create("guarded", MFD_CLOEXEC);
    if (frozen < 0 || fd_copy_sparse(original->content.fd, frozen, original->status.st_size) < 0)
        return -1;
    if (fchmod(frozen, original->content.mode & 0777) < 0)
        return -1;
    original_close(original);
    original->content.fd = fd_take(&frozen);
    return 0;
}

bool originals_are_alike(const struct original *one, const struct original *other)
{
    LOADED_CONTENT(first);
    LOADED_CONTENT(second);

    if (one->content.mode != other->content.mode || one->status.st_size != other->status.st_size)
        return false;
    if (guarded_content_load(&one->content, &first) < 0)
        return false;
    if (guarded_content_load(&other->content, &second) < 0)
        return false;
    return first.bytes.length == second.bytes.length &&
           !memcmp(buffer_string(&first.bytes), buffer_string(&second.bytes), first.bytes.length);
}

static int fill_file(const struct guarded_content *content, int fd)
{
    struct stat now;

    if (content->text)
        return fd_write_all(fd, content->text, strlen(content->text));
    return fstat(content->fd, &now) < 0 ? -1 : fd_copy_sparse(content->fd, fd, now.st_size);
}

static int copy_file(const struct original *original, int folder, const char *name)
{
    OWNED_FD fd = open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (fd < 0)
        return -1;
    if (fill_file(&original->content, fd) < 0 || fchmod(fd, original->content.mode & 0777) < 0)
        return file_abandon(folder, name);
    return 0;
}

int original_copy(const struct spec *spec, const struct original *original, int folder,
                  const char *name)
{
    AS_STEP(spec);
    const struct stat *status = &original->status;
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    int made = S_ISLNK(original->content.mode) ? symlinkat(original->content.text, folder, name)
                                               : copy_file(original, folder, name);

    if (made < 0)
        return -1;
    if (fchownat(folder, name, (uid_t)-1, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        errno = 0; /* as with cp -p, the copy then keeps the group that it got */
    utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
    return 0;
}

bool file_has_writers(int fd)
{
    return fd >= 0 && file_find_writer(fd) != 0 && errno == EAGAIN;
}

bool name_has_writers(const struct spec *spec, int folder, const char *name)
{
    ORIGINAL(original);

    return original_open(spec, &original, folder, name) == 0 &&
           file_has_writers(original.content.fd);
}
