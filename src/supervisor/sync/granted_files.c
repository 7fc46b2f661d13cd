/*
 * Syncs single files that are granted writable. Both sides are polled, and the agreed version is
 * kept in memory. What the step did to its copy is done to the host's file: an append, a rewrite or
 * a replacement. In a conflict the step's version is saved beside the host's.
 */
#include "supervisor/sync/pair.h"

#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    ROUND_MS = 50,
    MAX_BYTES = 1 << 30,
};

struct pair {
    const struct mount *mount;
    int root;         /* the sandbox's */
    const char *path; /* of the copy, from there */
    struct version agreed;
    struct stat host_seen, copy_seen; /* as they were last dealt with */
    char rescue_path[PATH_MAX];       /* set once both sides have changed */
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

static void agree_on(struct pair *pair, struct version *version)
{
    const struct buffer old = pair->agreed.content;

    pair->agreed.content = version->content;
    version->content = old;
}

/* Fails for a file that has another owner than at the start. */
static int open_host(const struct pair *pair, struct version *host, int flags)
{
    OWNED_FD file = version_open(host, AT_FDCWD, pair->mount->source, flags);

    if (file < 0)
        return -1;
    errno = EPERM;
    return host->status.st_uid == pair->mount->copy->status.st_uid ? fd_take(&file) : -1;
}

static int open_copy(const struct pair *pair, struct version *copy, int flags)
{
    return version_open(copy, pair->root, pair->path, flags);
}

static int overwrite(int file, const struct buffer *content)
{
    if (lseek(file, 0, SEEK_SET) < 0 || fd_write_all(file, content->data, content->length) < 0)
        return -1;
    return ftruncate(file, (off_t)content->length);
}

/* Neither side's edit may be lost, so the step's goes beside the host's, for its owner alone. */
static int rescue(struct pair *pair, const struct buffer *content)
{
    struct stat like = pair->mount->copy->status, status;

    like.st_gid = (gid_t)-1;
    like.st_mode &= S_IRWXU;
    if (!*pair->rescue_path) {
        const char *folder = path_parent(pair->mount->source);
        const char *path =
            path_join(access(folder, W_OK) == 0 ? folder : folder_state(),
                      arena_format("%.200s.sbx-conflict", path_name(pair->mount->source)));
        snprintf(pair->rescue_path, sizeof pair->rescue_path, "%s",
                 lstat(path, &status) == 0 ? arena_format("%s-%d", path, getpid()) : path);
    }
    return pair_replace_host(pair->rescue_path, content, &like, -1, NULL);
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

static int save(struct pair *pair, const struct version *copy, bool replaced)
{
    const struct buffer *content = &copy->content;
    VERSION(host, MAX_BYTES);
    OWNED_FD file = open_host(pair, &host, O_RDWR);

    if (file < 0 || *pair->rescue_path)
        return rescue(pair, content);
    if (!replaced && starts_with(content, &pair->agreed.content))
        return append(file, &pair->agreed.content, content);
    if (version_load(&host, file) < 0)
        return -1;
    const enum pair_state state = pair_compare(&host, copy, &pair->agreed);
    if (state != PAIR_STEP_CHANGED)
        return state == PAIR_ALIKE ? 0 : rescue(pair, content);
    if (replaced && host.status.st_nlink == 1) {
        if (pair_replace_host(pair->mount->source, content, &host.status, file, &pair->agreed) == 0)
            return 0;
        if (errno == ESTALE)
            return rescue(pair, content);
    }
    /* Room first, so that a full disk does not leave half of each version. */
    if (content->length && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, (off_t)content->length) < 0 &&
        errno != EOPNOTSUPP)
        return -1;
    return overwrite(file, content);
}

static int copy_to_host(struct pair *pair, bool last)
{
    VERSION(copy, MAX_BYTES);
    OWNED_FD file = open_copy(pair, &copy, O_RDONLY);
    const struct stat *status = &copy.status;

    if (file < 0)
        return -1;
    if (!last && is_unchanged(status, &pair->copy_seen))
        return 0;
    /* A lease is refused while the file is open for writing, when only an addition is whole. */
    bool busy = !last && fcntl(file, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
    bool replaced = status->st_ino != pair->copy_seen.st_ino;
    if (version_load(&copy, file) < 0)
        return -1;
    fd_close(&file);
    if (busy && (replaced || !starts_with(&copy.content, &pair->agreed.content)))
        return 0;
    if (!version_equal(&copy, &pair->agreed)) {
        if (save(pair, &copy, replaced) < 0)
            return -1;
    } else if (memcmp(&status->st_mtim, &pair->copy_seen.st_mtim, sizeof status->st_mtim) != 0) {
        OWNED_FD host = open_host(pair, &(struct version){0}, O_WRONLY);
        if (host >= 0)
            futimens(host, (struct timespec[]){status->st_atim, status->st_mtim});
    }
    agree_on(pair, &copy);
    pair->copy_seen = *status;
    return 0;
}

static void copy_from_host(struct pair *pair)
{
    VERSION(host, MAX_BYTES);
    VERSION(copy, MAX_BYTES);
    OWNED_FD source = open_host(pair, &host, O_RDONLY);

    if (source < 0 || *pair->rescue_path || is_unchanged(&host.status, &pair->host_seen) ||
        version_load(&host, source) < 0)
        return;
    if (!version_equal(&host, &pair->agreed)) {
        /* This lease is had only while the step has the copy closed, and makes its opens wait. */
        OWNED_FD file = open_copy(pair, &copy, O_RDWR);
        if (file < 0 || fcntl(file, F_SETLEASE, F_WRLCK) < 0)
            return;
        if (version_load(&copy, file) < 0 ||
            pair_compare(&host, &copy, &pair->agreed) != PAIR_HOST_CHANGED)
            return;
        if (overwrite(file, &host.content) < 0) {
            overwrite(file, &copy.content);
            return;
        }
        fstat(file, &pair->copy_seen);
        agree_on(pair, &host);
    }
    pair->host_seen = host.status;
}

/*
 * At the end, when the file need no longer be writable. A copy that was written afresh has its mode
 * from the umask, so no one else gains the right to read or write.
 */
static int copy_mode(const struct pair *pair)
{
    const mode_t before = pair->mount->copy->status.st_mode & ACCESSPERMS;
    const mode_t mode = pair->copy_seen.st_mode & (before | S_IRWXU | S_IXGRP | S_IXOTH);

    if (mode == before || *pair->rescue_path)
        return 0;
    OWNED_FD file = open_host(pair, &(struct version){0}, O_RDONLY);
    return file < 0 ? -1 : fchmod(file, mode);
}

/* Returns false if changes are lost. */
static bool finish(struct pair *pair)
{
    const char *path = pair->mount->source;

    if (copy_to_host(pair, true) == 0 && copy_mode(pair) == 0) {
        if (*pair->rescue_path)
            say_error("%s changed on the host while the step was changing it: the host's version "
                      "stays, and the step's is in %s",
                      path, pair->rescue_path);
    } else if (errno == ENOENT || errno == ELOOP || errno == EINVAL) {
        say("the step removed %s or left no plain file there, and the host's file stays (to allow "
            "that, %s)",
            path, remedy_grant("write", path_parent(path)));
    } else {
        say_error("cannot save the step's changes to %s: %s", path, strerror(errno));
        return false;
    }
    return true;
}

static struct pair new_pair(const struct spec *spec, const struct mount *mount, int root)
{
    const char *path =
        spec->private_root ? real_path(spec, mount->parent, mount->path) : mount->path + 1;
    const struct stat *first = &mount->copy->status;
    struct pair pair = {mount,
                        root,
                        path,
                        .agreed = {VERSION_PRESENT, .content.limit = MAX_BYTES},
                        .host_seen = *first,
                        .copy_seen.st_mtim = first->st_mtim};
    struct version copy = {0};

    buffer_add(&pair.agreed.content, mount->copy->content, first->st_size);
    /* The step may have replaced it already, and its content is then written in place. */
    OWNED_FD file = open_copy(&pair, &copy, O_RDONLY);
    if (file >= 0)
        pair.copy_seen.st_ino = copy.status.st_ino;
    return pair;
}

bool granted_files_sync(const struct spec *spec, int root, int init)
{
    LIST(struct pair) pairs = {0};
    bool is_saved = true;

    list_each (mount, &spec->mounts)
        if (mount->copy)
            list_push(&pairs, new_pair(spec, mount, root));
    while (!fd_is_ready(init, POLLIN, ROUND_MS)) {
        ARENA_SCOPE;
        list_each (pair, &pairs)
            if (copy_to_host(pair, false) == 0)
                copy_from_host(pair);
    }
    list_each (pair, &pairs)
        is_saved &= finish(pair);
    return is_saved;
}
