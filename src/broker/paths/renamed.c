/*
 * A mount follows a hidden file that the host renames, as an editor does to keep a backup. A path
 * in the spec does not, so such files are held open, and are known by their inodes under any name.
 */
#include "broker/paths/paths.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_FOLDERS = 16, /* each costs a system call in every lookup */
    ROUND_MS = 100,
};

struct hidden {
    int fd; /* O_PATH */
    char *path;
    struct statx status;
};

#define hidden_each(item, self)                             \
    array_each (item, (struct hidden *)(self)->hidden.data, \
                (self)->hidden.length / sizeof(struct hidden))

/* The system's and the tools' own files stay where they are. */
static bool may_be_renamed(const struct mount *mount)
{
    return mount->kind == MOUNT_HIDDEN && mount->parent && mount_is_host(mount->parent) &&
           (mount->parent->kind == MOUNT_WRITE || mount->view || mount_is_by_rule(mount));
}

static void add(struct translator *self, const char *path)
{
    struct hidden new = {open_place(AT_FDCWD, path), strdup(path), {0}};
    bool is_wanted = new.fd >= 0 && new.path &&lookup_status(new.fd, "", &new.status) == 0;
    const bool is_folder = S_ISDIR(new.status.stx_mode);
    size_t folders = 0;

    /* A hide does not cover a file's other hard links. */
    is_wanted &= is_folder || (S_ISREG(new.status.stx_mode) && new.status.stx_nlink == 1);
    hidden_each(known, self)
    {
        is_wanted &= !is_same_inode(&known->status, &new.status);
        folders += S_ISDIR(known->status.stx_mode);
    }
    if (is_wanted && (!is_folder || folders < MOST_FOLDERS)) {
        buffer_add(&self->hidden, &new, sizeof new);
        if (!self->hidden.full)
            return;
    }
    fd_close(&new.fd);
    free(new.path);
}

static void forget(struct translator *self, bool forgets_all)
{
    struct hidden *kept = (struct hidden *)self->hidden.data;
    size_t count = 0;
    struct stat now;

    hidden_each(each, self)
    {
        if (!forgets_all && fstat(each->fd, &now) == 0 && now.st_nlink &&
            spec_find(self->listener->spec, each->path)->kind == MOUNT_HIDDEN) {
            kept[count++] = *each;
            continue;
        }
        fd_close(&each->fd);
        free(each->path);
    }
    self->hidden.length = count * sizeof *kept;
}

/* The host may put a new file at a hidden path, and rename that one too. Masks come first. */
static void renew(struct timer *timer)
{
    struct translator *self = OWNER_OF(timer, struct translator, hidden_timer);
    size_t left = MOST_KEPT_DESCRIPTORS;
    ARENA_SCOPE;

    forget(self, false);
    for (int has_view = 1; has_view >= 0; has_view--)
        list_each (mount, &self->listener->spec->mounts)
            if (left && may_be_renamed(mount) && !!mount->view == has_view) {
                left--;
                if (self->hidden.length < MOST_KEPT_DESCRIPTORS * sizeof(struct hidden))
                    add(self, mount->path);
            }
    if (left < MOST_KEPT_DESCRIPTORS || self->listener->box)
        loop_after(self->listener->loop, timer, ROUND_MS);
}

void renamed_open(struct translator *self)
{
    self->hidden.limit = SIZE_MAX / 2;
    self->hidden_timer.expired = renew;
    renew(&self->hidden_timer);
}

int renamed_hide(const struct translator *self, struct found *found)
{
    static const struct mount stranded = {MOUNT_HIDDEN, "/", .mode = S_IFREG};

    if (!mount_is_host(found->mount))
        return 0;
    hidden_each(each, self)
    {
        if (strcmp(each->path, found->inside) == 0)
            continue;
        if (found->status.stx_mode && is_same_inode(&each->status, &found->status)) {
            found->mount = &stranded;
            return 0;
        }
        const char *now = S_ISDIR(each->status.stx_mode) ? lookup_path_of(each->fd) : NULL;
        if (now && strcmp(now, each->path) != 0 && path_under(found->inside, now)) {
            errno = EACCES;
            return -1;
        }
    }
    return 0;
}

void renamed_close(struct translator *self)
{
    loop_cancel(&self->hidden_timer);
    forget(self, true);
    buffer_free(&self->hidden);
}
