#include "supervisor/file_sync.h"

#include "box/copy/access.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ROUND_MS = 50,
    MAX_BYTES = 1 << 30,
};

struct parcel {
    const struct mount *mount;
    int root;                  /* the step's */
    const char *folder, *name; /* on the host */
    const char *temporary;
    struct buffer agreed;      /* what the copy held when it was last carried, either way */
    struct stat inner, outer;  /* as they were last dealt with */
    const char *rescue_folder; /* set once both sides have changed */
    const char *rescue_name;
};

static bool is_unchanged(const struct stat *now, const struct stat *then)
{
    return now->st_ino == then->st_ino && now->st_size == then->st_size &&
           memcmp(&now->st_ctim, &then->st_ctim, sizeof now->st_ctim) == 0;
}

static bool starts_with(const struct buffer *whole, const struct buffer *part)
{
    return whole->length >= part->length &&
           memcmp(buffer_string(whole), buffer_string(part), part->length) == 0;
}

static bool is_equal(const struct buffer *one, const struct buffer *other)
{
    return one->length == other->length && starts_with(one, other);
}

static void agree_on(struct parcel *parcel, struct buffer *content)
{
    struct buffer old = parcel->agreed;

    parcel->agreed = *content;
    *content = old;
}

static int open_regular(int dir, const char *path, int flags, struct stat *status)
{
    OWNED_FD file = open_no_links(dir, path, flags | O_NONBLOCK | O_NOCTTY, 0);

    if (file < 0 || fstat(file, status) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status->st_mode) ? fd_take(&file) : -1;
}

static int overwrite(int file, const struct buffer *content)
{
    if (lseek(file, 0, SEEK_SET) < 0 || fd_write_all(file, content->data, content->length) < 0)
        return -1;
    return ftruncate(file, (off_t)content->length);
}

/* All or nothing, with the owner and mode of `like`, and the ACL of `old` unless that is -1. */
static int replace(const struct parcel *parcel, const char *folder, const char *name,
                   const struct buffer *content, const struct stat *like, int old)
{
    OWNED_FD dir = open_no_links(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0);
    OWNED_FD file = open_no_links(dir, parcel->temporary, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (file < 0)
        return -1;
    if (old >= 0)
        access_copy_attributes(old, file);
    if (overwrite(file, content) == 0 && fchown(file, like->st_uid, like->st_gid) == 0 &&
        (old < 0 || access_copy(old, file) == 0) && fchmod(file, like->st_mode & 0777) == 0 &&
        renameat(dir, parcel->temporary, dir, name) == 0)
        return 0;
    int problem = errno;
    unlinkat(dir, parcel->temporary, 0);
    errno = problem;
    return -1;
}

/* Neither side's edit may be lost, so the step's goes beside the host's, for its owner alone. */
static int rescue(struct parcel *parcel, const struct buffer *content)
{
    struct stat like = parcel->mount->copy->status;

    like.st_gid = (gid_t)-1;
    like.st_mode &= S_IRWXU;
    if (!parcel->rescue_folder)
        parcel->rescue_folder = access(parcel->folder, W_OK) == 0 ? parcel->folder : folder_state();
    return replace(parcel, parcel->rescue_folder, parcel->rescue_name, content, &like, -1);
}

/* What has been written is agreed on at once, or a full disk would have it written again. */
static int append(int file, struct buffer *agreed, const struct buffer *content)
{
    if (fcntl(file, F_SETFL, O_APPEND) < 0)
        return -1;
    while (agreed->length < content->length && !agreed->full) {
        const char *rest = content->data + agreed->length;
        ssize_t written = TEMP_FAILURE_RETRY(write(file, rest, content->length - agreed->length));
        if (written <= 0)
            return -1;
        buffer_add(agreed, rest, written);
    }
    errno = ENOMEM;
    return agreed->full ? -1 : 0;
}

/* Does to the host's file what the step did to the copy: append, rewrite or replace. */
static int deliver(struct parcel *parcel, const struct buffer *content, bool replaced)
{
    const struct buffer *agreed = &parcel->agreed;
    struct stat status;
    OWNED_FD file = open_regular(AT_FDCWD, parcel->mount->source, O_RDWR, &status);
    BUFFER(present, MAX_BYTES);

    if (file < 0 || parcel->rescue_folder || status.st_uid != parcel->mount->copy->status.st_uid)
        return rescue(parcel, content);
    if (!replaced && starts_with(content, agreed))
        return append(file, &parcel->agreed, content);
    if (buffer_read(&present, file) < 0)
        return -1;
    if (is_equal(&present, content))
        return 0;
    if (!is_equal(&present, agreed))
        return rescue(parcel, content);
    if (replaced && status.st_nlink == 1 &&
        replace(parcel, parcel->folder, parcel->name, content, &status, file) == 0)
        return 0;
    /* Room first, so that a full disk does not leave half of each version. */
    if (content->length && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, (off_t)content->length) < 0 &&
        errno != EOPNOTSUPP)
        return -1;
    return overwrite(file, content);
}

static void touch_host(const struct parcel *parcel, const struct stat *inner)
{
    struct stat status;
    OWNED_FD file = open_regular(AT_FDCWD, parcel->mount->source, O_WRONLY, &status);

    if (file >= 0)
        futimens(file, (struct timespec[]){inner->st_atim, inner->st_mtim});
}

static int carry_out(struct parcel *parcel, bool last)
{
    struct stat status;
    OWNED_FD file = open_regular(parcel->root, parcel->mount->path + 1, O_RDONLY, &status);
    BUFFER(content, MAX_BYTES);

    if (file < 0)
        return -1;
    if (!last && is_unchanged(&status, &parcel->inner))
        return 0;
    /* A lease is refused while the file is open for writing, when only an addition is whole. */
    bool busy = !last && fcntl(file, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
    bool replaced = status.st_ino != parcel->inner.st_ino;
    if (status.st_size > MAX_BYTES) {
        errno = EFBIG;
        return -1;
    }
    if (buffer_read(&content, file) < 0)
        return -1;
    fd_close(&file);
    if (busy && (replaced || !starts_with(&content, &parcel->agreed)))
        return 0;
    if (!is_equal(&content, &parcel->agreed)) {
        if (deliver(parcel, &content, replaced) < 0)
            return -1;
    } else if (memcmp(&status.st_mtim, &parcel->inner.st_mtim, sizeof status.st_mtim) != 0) {
        touch_host(parcel, &status);
    }
    agree_on(parcel, &content);
    parcel->inner = status;
    return 0;
}

/* Under a lease, which is had only while the step has the copy closed, and makes it wait. */
static void carry_in(struct parcel *parcel)
{
    struct stat outer, inner;
    OWNED_FD host = open_regular(AT_FDCWD, parcel->mount->source, O_RDONLY, &outer);
    BUFFER(content, MAX_BYTES);
    BUFFER(present, MAX_BYTES);

    if (host < 0 || parcel->rescue_folder || is_unchanged(&outer, &parcel->outer) ||
        outer.st_uid != parcel->mount->copy->status.st_uid || buffer_read(&content, host) < 0)
        return;
    if (!is_equal(&content, &parcel->agreed)) {
        OWNED_FD copy = open_regular(parcel->root, parcel->mount->path + 1, O_RDWR, &inner);
        if (copy < 0 || fcntl(copy, F_SETLEASE, F_WRLCK) < 0 || buffer_read(&present, copy) < 0 ||
            !is_equal(&present, &parcel->agreed))
            return;
        if (overwrite(copy, &content) < 0) {
            overwrite(copy, &present);
            return;
        }
        fstat(copy, &parcel->inner);
        agree_on(parcel, &content);
    }
    parcel->outer = outer;
}

/*
 * At the end, when the file need no longer be writable. A copy that was written afresh has its mode
 * from the umask, so no one else gains the right to read or write.
 */
static int carry_mode(const struct parcel *parcel)
{
    const struct stat *original = &parcel->mount->copy->status;
    mode_t before = original->st_mode & ACCESSPERMS;
    mode_t mode = parcel->inner.st_mode & (before | S_IRWXU | S_IXGRP | S_IXOTH);
    struct stat status;

    if (mode == before || parcel->rescue_folder)
        return 0;
    OWNED_FD file = open_regular(AT_FDCWD, parcel->mount->source, O_RDONLY, &status);
    if (file < 0)
        return -1;
    errno = EPERM;
    return status.st_uid == original->st_uid ? fchmod(file, mode) : -1;
}

/* Returns false if changes are lost. */
static bool finish(struct parcel *parcel)
{
    const char *path = parcel->mount->source;

    if (carry_out(parcel, true) == 0 && carry_mode(parcel) == 0) {
        if (parcel->rescue_folder)
            say_error("%s changed on the host while the step was changing it: the host's version "
                      "stays, and the step's is in %s/%s",
                      path, parcel->rescue_folder, parcel->rescue_name);
    } else if (errno == ENOENT || errno == ELOOP || errno == EINVAL) {
        say("the step removed %s or left no plain file there, and the host's file stays (to allow "
            "that, add --write %s)",
            path, parcel->folder);
    } else {
        say_error("cannot save the step's changes to %s: %s", path, strerror(errno));
        return false;
    }
    return true;
}

static struct parcel new_parcel(const struct mount *mount, int root)
{
    struct parcel parcel = {
        .mount = mount,
        .root = root,
        .folder = path_parent(mount->source),
        .name = path_name(mount->source),
        .temporary = arena_format(".sbx-saving-%d", getpid()),
        .agreed.limit = MAX_BYTES,
        .inner.st_mtim = mount->copy->status.st_mtim,
        .outer = mount->copy->status,
    };
    struct stat status;

    parcel.rescue_name = arena_format("%.200s.sbx-conflict", parcel.name);
    if (lstat(path_join(parcel.folder, parcel.rescue_name), &status) == 0)
        parcel.rescue_name = arena_format("%s-%d", parcel.rescue_name, getpid());
    buffer_add(&parcel.agreed, mount->copy->content, mount->copy->status.st_size);
    /* The step may have replaced it already, and its content is then written in place. */
    OWNED_FD copy = open_regular(root, mount->path + 1, O_RDONLY, &status);
    if (copy >= 0)
        parcel.inner.st_ino = status.st_ino;
    return parcel;
}

__attribute__((noreturn)) static void file_sync_main(const struct spec *spec, int init,
                                                     const int handles[HANDLES])
{
    const int kept[] = {STDERR_FILENO, init, handles[HANDLE_ROOT], handles[HANDLE_MOUNT_NAMESPACE]};
    struct pollfd ended = {init, POLLIN, 0};
    LIST(struct parcel) parcels = {0};
    bool is_saved = true;

    setsid();
    prctl(PR_SET_NAME, "sbx-courier", 0, 0, 0);
    signal(SIGIO, SIG_IGN); /* from a lease */
    fd_close_others(0, kept, COUNT(kept));
    list_each (mount, &spec->mounts)
        if (mount->copy)
            list_push(&parcels, new_parcel(mount, handles[HANDLE_ROOT]));
    while (poll(&ended, 1, ROUND_MS) <= 0)
        list_each (parcel, &parcels)
            if (carry_out(parcel, false) == 0)
                carry_in(parcel);
    list_each (parcel, &parcels)
        is_saved &= finish(parcel);
    say_flush();
    _exit(!is_saved);
}

pid_t file_sync_start(const struct spec *spec, pid_t init, const int handles[HANDLES],
                      struct error *error)
{
    bool needed = false;

    list_each (mount, &spec->mounts)
        needed |= mount->copy != NULL;
    if (!needed)
        return 0;
    OWNED_FD process = (int)syscall(SYS_pidfd_open, init, 0);
    pid_t pid = process < 0 ? -1 : fork();
    if (pid == 0)
        file_sync_main(spec, process, handles);
    return pid < 0 ? fail_errno(error, "cannot start the process that saves granted files") : pid;
}
