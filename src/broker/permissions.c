/*
 * Changes of mode, group and ACL that the kernel alone would get wrong for a step:
 *
 * - Root's step may make a setgid folder, but no setuid or setgid file. A filter cannot tell which.
 * - A file that the step has only as an inherited descriptor keeps its permissions.
 * - Under checked writes the broker must see every change of mode, which Landlock does not cover.
 * - With no mounts, only sbx keeps the modes, owners, times and attributes outside the grants.
 * - A copy keeps a group or an ACL that has no number inside (broker/unmapped.h).
 *
 * Only calls that could be one of these are trapped. sbx makes the change itself, to the file that
 * it has checked, so the step gains nothing by swapping a path or a descriptor meanwhile.
 */
#include "backend/landlock/scratch.h"
#include "backend/namespace/identity.h"
#include "broker/guarded/guarded_writes.h"
#include "broker/paths/paths.h"
#include "broker/unmapped.h"
#include "broker/writes/broker.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    SETID_BITS = S_ISUID | S_ISGID,
    ACL_SIZE_BIT = 4, /* an ACL is a header of four bytes, and entries of eight */
    MOST_REPORTED = 16,
};

struct permissions {
    struct service service;
    const struct spec *spec;
    LIST(struct statx) passed; /* the files that the step has as descriptors, and could change */
    bool protects_group;       /* one of them has another group than the step */
    bool carries_unmapped, carries_group;
    bool lacks_groups; /* root runs it as the workspace's owner, without that user's other groups */
    bool has_dropped_setid;
    int incomplete[MOST_REPORTED]; /* the latest files that were left without a group or an ACL */
    size_t incomplete_count;
};

/* The same file at a path that is granted lies on another mount, and may be changed there. */
static bool is_passed(const struct permissions *self, const struct statx *file)
{
    list_each (passed, &self->passed)
        if (!passed->stx_mask || /* it could not be examined */
            (passed->stx_mnt_id == file->stx_mnt_id && passed->stx_ino == file->stx_ino))
            return true;
    return false;
}

static int set_mode(struct permissions *self, const struct change *change, const char *path)
{
    mode_t mode = change->call->values[0] & ALLPERMS;

    if (S_ISLNK(change->found.status.stx_mode)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (!self->spec->real_root || S_ISDIR(change->found.status.stx_mode) || !(mode & SETID_BITS))
        return chmod(path, mode);
    /* tar, cp -a and dpkg would stop at a refusal. */
    if (chmod(path, mode & ~SETID_BITS) < 0)
        return -1;
    if (!self->has_dropped_setid)
        say("a step that runs as root can make no file setuid or setgid, so those bits were left "
            "out (set them outside sbx)");
    self->has_dropped_setid = true;
    return 0;
}

static void note_incomplete(struct permissions *self, struct change *change)
{
    int *place = &self->incomplete[self->incomplete_count % MOST_REPORTED];

    if (self->incomplete_count++ >= MOST_REPORTED)
        fd_close(place);
    *place = fd_take(&change->found.file);
}

/* The older calls take whole seconds, or microseconds. */
static int read_times(const struct call *call, struct timespec times[2])
{
#ifdef SYS_utime
    time_t seconds[2];

    if (call->number == SYS_utime) {
        if (thread_read(call->thread, call->values[0], seconds, sizeof seconds) < 0)
            return -1;
        times[0].tv_sec = seconds[0];
        times[1].tv_sec = seconds[1];
        return 0;
    }
#endif
    if (thread_read(call->thread, call->values[0], times, 2 * sizeof *times) < 0)
        return -1;
    errno = EINVAL;
    for (int i = 0; i < 2 && call->number != SYS_utimensat; i++) {
        if (times[i].tv_nsec < 0 || times[i].tv_nsec >= 1000000)
            return -1;
        times[i].tv_nsec *= 1000;
    }
    return 0;
}

static int read_attribute(struct change *change)
{
    const struct call *call = change->call;

    if (call->operation == OP_UTIMES && call->values[0]) {
        change->value = arena_alloc(2 * sizeof(struct timespec));
        return read_times(call, change->value);
    }
    if (call->operation != OP_SETXATTR && call->operation != OP_REMOVEXATTR)
        return 0;
    if (thread_read_path(call->thread, call->values[0], change->name) < 0)
        return -1;
    change->size = call->values[2];
    errno = E2BIG;
    if (change->size > XATTR_SIZE_MAX)
        return -1;
    change->value = arena_alloc(change->size + 1);
    return thread_read(call->thread, call->values[1], change->value, change->size);
}

/* Finds the file as the kernel would for the step. */
static int find_file(const struct lookup *lookup, const struct call *call, struct found *found)
{
    const int from = call->target.from;
    char path[PATH_MAX];

    if (call->by_descriptor || (call->operation == OP_UTIMES && !call->target.address)) {
        bool is_usable = from >= 0 && !thread_descriptor_is_bare_path(call->thread, from);
        errno = EBADF;
        return is_usable ? lookup_descriptor(lookup, from, found) : -1;
    }
    errno = EINVAL;
    if (call->flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
        return -1;
    if (thread_read_path(call->thread, call->target.address, path) < 0)
        return -1;
    if (!path[0] && call->flags & AT_EMPTY_PATH)
        return lookup_descriptor(lookup, from, found);
    bool follows = !(call->flags & AT_SYMLINK_NOFOLLOW);
    return lookup_path(lookup, from, path, follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE,
                       found);
}

/* A sandbox within the step has a root of its own. */
static int open_root(pid_t thread)
{
    READING_STEP;

    return open(thread_path(thread, "root").text, O_PATH | O_CLOEXEC);
}

static int open_file(const struct call *call, struct found *found)
{
    OWNED_FD root = open_root(call->thread);
    const struct lookup lookup = {call->listener->spec, root, call->thread, 0,
                                  call->listener->translator};

    if (root < 0 || find_file(&lookup, call, found) < 0)
        return -1;
    return found_open(&lookup, found) < 0 || !call_is_waiting(call) ? -1 : 0;
}

static bool is_acl(const char *name)
{
    return strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0 ||
           strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0;
}

static int set_group(const struct permissions *self, struct change *change)
{
    const struct spec *spec = self->spec;
    gid_t group = (gid_t)change->call->values[1];

    if (group == spec_gid_inside(spec))
        return fchownat(change->found.file, "", (uid_t)-1, spec->gid, AT_EMPTY_PATH);
    if (!self->lacks_groups)
        return unmapped_set_group(change);
    if (group == change->found.status.stx_gid)
        return 0;
    change->is_incomplete = true;
    errno = EPERM;
    return -1;
}

/* Where the step has no user namespace, and so names ids as they are. */
static int set_owner(const struct permissions *self, struct change *change)
{
    const uid_t owner = (uid_t)change->call->values[0];
    const int result =
        fchownat(change->found.file, "", owner, (gid_t)change->call->values[1], AT_EMPTY_PATH);

    change->is_incomplete =
        result < 0 && errno == EPERM && self->lacks_groups && owner == self->spec->uid;
    return result;
}

static int apply(struct permissions *self, struct change *change)
{
    const struct fd_path path = fd_path(change->found.file);
    const struct call *call = change->call;

    if (call->operation == OP_CHMOD)
        return set_mode(self, change, path.text);
    if (call->operation == OP_UTIMES)
        return utimensat(AT_FDCWD, path.text, change->value, 0);
    if (call->operation == OP_CHOWN && self->spec->private_root)
        return set_owner(self, change);
    if (call->operation == OP_CHOWN)
        return set_group(self, change);
    if (call->operation == OP_REMOVEXATTR)
        return removexattr(path.text, change->name);
    if (is_acl(change->name) && !self->spec->private_root)
        return unmapped_set_acl(change);
    return setxattr(path.text, change->name, change->value, change->size, (int)call->values[3]);
}

/* Of a `struct change`. Returns an errno value, or 0. */
static int apply_as_step(void *context)
{
    struct change *change = context;

    if (identity_act_as_step(change->service->spec) < 0)
        return errno;
    int result = apply(change->service, change);
    identity_act_as_self();
    return result < 0 ? errno : 0;
}

/* The kernel takes a file's mode from its ACL, in which the mask comes after the group's entry. */
static mode_t mode_from_acl(const struct change *acl)
{
    mode_t mode = acl->found.status.stx_mode;
    const size_t header = sizeof(struct posix_acl_xattr_header);
    struct posix_acl_xattr_entry entry;

    for (size_t at = header; at + sizeof entry <= acl->size; at += sizeof entry) {
        memcpy(&entry, (const char *)acl->value + at, sizeof entry);
        if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP)
            continue;
        int shift = entry.e_tag == ACL_USER_OBJ ? 6 : entry.e_tag == ACL_OTHER ? 0 : 3;
        mode = (mode & ~(07U << shift)) | (entry.e_perm & 07U) << shift;
    }
    return mode;
}

/* Returns as broker_change_mode() does. */
static int make_change(struct permissions *self, struct change *change)
{
    const struct call *call = change->call;
    struct broker *broker = call->listener->broker;

    if (read_attribute(change) < 0 || open_file(call, &change->found) < 0)
        return errno;
    if (self->spec->private_root && !found_is_changeable(&change->found)) {
        const char *inside = change->found.inside;
        if (!scratch_takes_writes(self->spec, inside))
            return EROFS;
        /* A descriptor stays on the host's file, so the copy is found by its path. */
        const struct lookup lookup = listener_lookup(call->listener, call->thread);
        if (scratch_copy_up(self->spec, inside, false) < 0 ||
            lookup_path(&lookup, AT_FDCWD, inside, LAST_LINK_KEPT, &change->found) < 0 ||
            found_open(&lookup, &change->found) < 0)
            return errno;
        if (!found_is_changeable(&change->found))
            return EROFS;
    }
    if (!self->spec->private_root && is_passed(self, &change->found.status))
        return EPERM;
    const bool sets_acl =
        call->operation == OP_SETXATTR && strcmp(change->name, XATTR_NAME_POSIX_ACL_ACCESS) == 0;
    if (!broker || (!sets_acl && call->operation != OP_CHMOD))
        return apply_as_step(change);
    mode_t mode = sets_acl ? mode_from_acl(change) : (mode_t)call->values[0];
    return broker_change_mode(broker, call, &change->found, mode & ALLPERMS, apply_as_step, change);
}

/* Whatever must be enforced is decided by registers, which the step cannot change meanwhile. */
static bool is_left_to_kernel(const struct permissions *self, const struct call *call)
{
    const struct spec *spec = self->spec;
    char name[PATH_MAX];

    if (spec->private_root)
        return false;
    if (call->operation == OP_CHOWN) {
        uid_t owner = (uid_t)call->values[0];
        gid_t group = (gid_t)call->values[1];
        if (owner != (uid_t)-1 && owner != spec_uid_inside(spec))
            return true;
        if (group == spec_gid_inside(spec))
            return !self->protects_group;
        if (self->lacks_groups)
            return owner == (uid_t)-1 || group == (gid_t)-1;
        return group != UNMAPPED_GROUP || !self->carries_group;
    }
    if (self->passed.count || spec->is_checked)
        return false;
    if (call->operation == OP_CHMOD)
        return !(call->values[0] & SETID_BITS);
    return thread_read_path(call->thread, call->values[0], name) < 0 || !is_acl(name);
}

static void take(struct service *service, const struct call *call)
{
    struct permissions *self = OWNER_OF(service, struct permissions, service);
    struct change change = {call, self, .found = {.folder = -1, .file = -1}};

    if (call->listener->guards)
        guarded_writes_catch_up(call->listener->guards);
    if (is_left_to_kernel(self, call)) {
        call_continue(call);
        return;
    }
    int problem = make_change(self, &change);
    if (change.is_incomplete)
        note_incomplete(self, &change);
    found_close(&change.found);
    if (problem < 0)
        call_postpone(call);
    else
        call_finish(call, problem);
}

static bool is_at(int fd, const char *path)
{
    struct stat ours, named;

    return fstat(fd, &ours) == 0 && lstat(path, &named) == 0 && ours.st_dev == named.st_dev &&
           ours.st_ino == named.st_ino;
}

/* Where the step's writes to a path inside land on the host, or NULL. A box may lack `mounts`. */
static const char *written_through(const struct spec *spec, const char *inside)
{
    const struct mount *mount =
        spec->mounts.count && inside[0] == '/' ? spec_find(spec, inside) : NULL;

    if (!mount || mount->kind != MOUNT_WRITE || mount->stage || mount->copy)
        return NULL;
    return path_join(mount->source, path_under(inside, mount->path));
}

/* The file's path on the host, or NULL if it has been removed or is private to the step. */
static const char *descriptor_host_path(const struct spec *spec, int file)
{
    const char *inside = lookup_path_of(file) ?: "/",
               *path = written_through(spec, inside) ?: inside;

    return is_at(file, path) ? path : NULL;
}

bool descriptor_is_granted(const struct spec *spec, int fd)
{
    const char *path = written_through(spec, lookup_path_of(fd) ?: "/");

    return path && is_at(fd, path);
}

/* At the end, since editors try their rights on a file that they then remove. */
static void stop(struct service *service, bool has_successor)
{
    struct permissions *self = OWNER_OF(service, struct permissions, service);
    size_t count = self->incomplete_count < MOST_REPORTED ? self->incomplete_count : MOST_REPORTED;

    (void)has_successor;
    for (size_t i = 0; i < count; i++) {
        const char *path = descriptor_host_path(self->spec, self->incomplete[i]);
        if (path)
            say_error("%s lacks the group or the ACL entries that the step meant to copy to it "
                      "(check it with getfacl)",
                      path);
        fd_close(&self->incomplete[i]);
    }
    if (self->incomplete_count > count)
        say_error("%zu earlier copies may lack their group or ACL entries too",
                  self->incomplete_count - count);
    self->incomplete_count = 0;
}

static void find_passed(struct permissions *self, const descriptor_list *exposed)
{
    list_each (fd, exposed) {
        struct statx place = {0};
        statx(*fd, "", AT_EMPTY_PATH, STATX_INO | STATX_GID | STATX_MNT_ID, &place);
        list_push(&self->passed, place);
        self->protects_group |= place.stx_gid != self->spec->gid;
    }
}

static bool has_other_groups(gid_t own)
{
    gid_t only = own;

    return getgroups(1, &only) < 0 || only != own;
}

static void trap(struct permissions *self, struct traps *traps, unsigned operations,
                 struct trapped_call condition)
{
    self->service.operations |= operations;
    operations_trap(traps, operations, 'v', condition);
}

static void trap_calls(struct permissions *self, struct traps *traps)
{
    const struct trapped_call always = {0};
    const struct trapped_call if_setid = {.bits = SETID_BITS, .if_set = true};
    const struct trapped_call if_acl = {.argument = 2, .bits = ACL_SIZE_BIT, .if_set = true};
    const struct trapped_call if_unmapped = {
        .argument = 1, .bits = UNMAPPED_GROUP, .if_equal = true};

    if (self->spec->private_root)
        trap(self, traps, (1U << OP_STAT) - (1U << OP_CHMOD), always);
    if (self->passed.count)
        trap(self, traps, 1U << OP_CHMOD | 1U << OP_SETXATTR | 1U << OP_REMOVEXATTR, always);
    if (self->protects_group || self->lacks_groups)
        trap(self, traps, 1U << OP_CHOWN, always);
    if (self->spec->real_root || self->spec->is_checked)
        trap(self, traps, 1U << OP_CHMOD, self->spec->is_checked ? always : if_setid);
    if (self->carries_unmapped || self->spec->is_checked)
        trap(self, traps, 1U << OP_SETXATTR, if_acl);
    if (self->carries_group)
        trap(self, traps, 1U << OP_CHOWN, if_unmapped);
}

struct service *permissions_new(struct listener *listener)
{
    struct traps *traps = listener->traps;
    struct permissions *self = arena_alloc(sizeof *self);

    self->spec = listener->spec;
    self->service = (struct service){.take = take, .stop = stop};
    find_passed(self, &listener->exposed);
    /* Root has every id inside. A sandbox within the step needs the one listener for itself. */
    self->carries_unmapped = geteuid() != 0 && !listener->policy->nested;
    self->carries_group = self->carries_unmapped && has_other_groups(self->spec->gid);
    self->lacks_groups = self->spec->uid != geteuid() && !listener->policy->nested;
    trap_calls(self, traps);
    traps->enforces |= self->passed.count || self->spec->real_root;
    if (self->passed.count)
        self->service.loss = "the step can change the mode of the files and devices that it was "
                             "given as descriptors (pass a pipe instead)";
    return self->service.operations ? &self->service : NULL;
}
