#include "broker/permissions.h"

#include "backend/namespace/identity.h"
#include "broker/checked.h"
#include "broker/unmapped.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    SETID_BITS = S_ISUID | S_ISGID,
    ACL_SIZE_BIT = 4, /* an ACL is a header of four bytes, and entries of eight */
    MOST_REPORTED = 16,
};

struct permissions {
    struct call_service service;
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

static int set_mode(struct permissions *self, const struct change *change)
{
    mode_t mode = change->values[0] & ALLPERMS;

    if (S_ISLNK(change->found.status.stx_mode)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (!self->spec->real_root || S_ISDIR(change->found.status.stx_mode) || !(mode & SETID_BITS))
        return chmod(change->path, mode);
    /* tar, cp -a and dpkg would stop at a refusal. */
    if (chmod(change->path, mode & ~SETID_BITS) < 0)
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

/* What a call on attributes has in the step's memory. */
struct attribute {
    char name[PATH_MAX];
    void *value;
    size_t size;
};

static int read_attribute(const struct change *change, struct attribute *attribute)
{
    if (change->kind != CHANGE_SET_ATTRIBUTE && change->kind != CHANGE_REMOVE_ATTRIBUTE)
        return 0;
    if (call_read_path(change->call, change->values[0], attribute->name) < 0)
        return -1;
    attribute->size = change->kind == CHANGE_SET_ATTRIBUTE ? change->values[2] : 0;
    if (attribute->size > XATTR_SIZE_MAX) {
        errno = E2BIG;
        return -1;
    }
    attribute->value = arena_alloc(attribute->size + 1);
    return call_read(change->call, change->values[1], attribute->value, attribute->size);
}

static bool is_acl(const char *name)
{
    return strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0 ||
           strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0;
}

static int set_group(const struct permissions *self, const struct change *change, bool *is_lost)
{
    const struct spec *spec = self->spec;
    gid_t group = (gid_t)change->values[1];

    if (group == identity_inside(spec, spec->gid))
        return fchownat(change->found.file, "", (uid_t)-1, spec->gid, AT_EMPTY_PATH);
    if (!self->lacks_groups)
        return unmapped_set_group(change, is_lost);
    if (group == change->found.status.stx_gid)
        return 0;
    *is_lost = true;
    errno = EPERM;
    return -1;
}

static int apply(struct permissions *self, const struct change *change,
                 const struct attribute *attribute, bool *is_lost)
{
    switch (change->kind) {
    case CHANGE_MODE:
        return set_mode(self, change);
    case CHANGE_OWNER:
        return set_group(self, change, is_lost);
    case CHANGE_SET_ATTRIBUTE:
        if (is_acl(attribute->name))
            return unmapped_set_acl(change, attribute->name, attribute->value, attribute->size,
                                    (int)change->values[3], is_lost);
        return setxattr(change->path, attribute->name, attribute->value, attribute->size,
                        (int)change->values[3]);
    default:
        return removexattr(change->path, attribute->name);
    }
}

struct attempt {
    struct permissions *self;
    struct change *change;
    struct attribute attribute;
    bool is_lost;
};

/* These return an errno value, or 0, or -1 as broker_change_mode() does. */
static int apply_as_step(void *context)
{
    struct attempt *attempt = context;

    if (identity_act_as_step(attempt->self->spec) < 0)
        return errno;
    int result = apply(attempt->self, attempt->change, &attempt->attribute, &attempt->is_lost);
    identity_act_as_self();
    return result < 0 ? errno : 0;
}

/* The kernel takes a file's mode from its ACL, in which the mask comes after the group's entry. */
static mode_t mode_from_acl(const struct attribute *acl, mode_t mode)
{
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

static int apply_checked(struct attempt *attempt, struct broker *broker)
{
    struct change *change = attempt->change;
    mode_t mode = (mode_t)change->values[0];

    if (change->kind == CHANGE_SET_ATTRIBUTE &&
        strcmp(attempt->attribute.name, XATTR_NAME_POSIX_ACL_ACCESS) == 0)
        mode = mode_from_acl(&attempt->attribute, change->found.status.stx_mode);
    else if (change->kind != CHANGE_MODE)
        return apply_as_step(attempt);
    return broker_change_mode(broker, change->call->thread, &change->found, mode & ALLPERMS,
                              apply_as_step, attempt);
}

static int make_change(struct permissions *self, struct change *change)
{
    const struct checked *checked = change->call->listener->checked;
    struct attempt attempt = {.self = self, .change = change};

    if (read_attribute(change, &attempt.attribute) < 0 || change_open(change) < 0)
        return errno;
    if (is_passed(self, &change->found.status))
        return EPERM;
    int problem =
        checked ? apply_checked(&attempt, checked_broker(checked)) : apply_as_step(&attempt);
    if (attempt.is_lost)
        note_incomplete(self, change);
    return problem;
}

/* Whatever must be enforced is decided by registers, which the step cannot change meanwhile. */
static bool is_left_to_kernel(const struct permissions *self, const struct change *change)
{
    const struct spec *spec = self->spec;
    char name[PATH_MAX];

    if (change->kind == CHANGE_OWNER) {
        uid_t owner = (uid_t)change->values[0];
        gid_t group = (gid_t)change->values[1];
        if (owner != (uid_t)-1 && owner != identity_inside(spec, spec->uid))
            return true;
        if (group == identity_inside(spec, spec->gid))
            return !self->protects_group;
        if (self->lacks_groups)
            return owner == (uid_t)-1 || group == (gid_t)-1;
        return group != UNMAPPED_GROUP || !self->carries_group;
    }
    if (self->passed.count || spec->is_checked)
        return false;
    if (change->kind == CHANGE_MODE)
        return !(change->values[0] & SETID_BITS);
    return call_read_path(change->call, change->values[0], name) < 0 || !is_acl(name);
}

static void take(struct call_service *service, const struct call *call)
{
    struct permissions *self = OWNER_OF(service, struct permissions, service);
    struct change change = change_of(call);

    if (call->listener->checked)
        broker_catch_up(checked_broker(call->listener->checked));
    void *mark = arena_mark();
    bool goes_on = is_left_to_kernel(self, &change);
    int problem = goes_on ? 0 : make_change(self, &change);
    change_close(&change);
    arena_rewind(mark);
    if (goes_on)
        call_answer(call, 0);
    else if (problem < 0)
        checked_postpone(call->listener->checked, call);
    else
        call_finish(call, problem);
}

static const char *name_of(int fd)
{
    char *path = arena_alloc(PATH_MAX);

    return readlink(fd_path(fd).text, path, PATH_MAX - 1) > 0 ? path : "/";
}

static bool is_at(int fd, const char *path)
{
    struct stat ours, named;

    return fstat(fd, &ours) == 0 && lstat(path, &named) == 0 && ours.st_dev == named.st_dev &&
           ours.st_ino == named.st_ino;
}

/* Where the step's writes to a path inside land on the host, or NULL. A box's spec is not here. */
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
    const char *inside = name_of(file), *path = written_through(spec, inside) ?: inside;

    return is_at(file, path) ? path : NULL;
}

bool descriptor_is_granted(const struct spec *spec, int fd)
{
    const char *path = written_through(spec, name_of(fd));

    return path && is_at(fd, path);
}

/* At the end, since editors try their rights on a file that they then remove. */
static void stop(struct call_service *service, bool has_successor)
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

static void hold_calls(struct permissions *self, struct notify *notify)
{
    const struct held_call always = {0};
    struct call_service *service = &self->service;

    if (self->passed.count) {
        changes_hold(service, notify, CHANGE_MODE, always);
        changes_hold(service, notify, CHANGE_SET_ATTRIBUTE, always);
        changes_hold(service, notify, CHANGE_REMOVE_ATTRIBUTE, always);
    }
    if (self->protects_group || self->lacks_groups)
        changes_hold(service, notify, CHANGE_OWNER, always);
    if (self->spec->real_root)
        changes_hold(service, notify, CHANGE_MODE,
                     (struct held_call){.bits = SETID_BITS, .if_set = true});
    if (self->spec->is_checked)
        changes_hold(service, notify, CHANGE_MODE, always);
    if (self->carries_unmapped || self->spec->is_checked)
        changes_hold(service, notify, CHANGE_SET_ATTRIBUTE,
                     (struct held_call){.argument = 2, .bits = ACL_SIZE_BIT, .if_set = true});
    if (self->carries_group)
        changes_hold(service, notify, CHANGE_OWNER,
                     (struct held_call){.argument = 1, .bits = UNMAPPED_GROUP, .if_equal = true});
}

struct call_service *permissions_new(const struct listener *listener)
{
    struct notify *notify = listener->notify;
    struct permissions *self = arena_alloc(sizeof *self);

    self->spec = listener->spec;
    self->service = (struct call_service){.take = take, .stop = stop, .holds_its_own = true};
    find_passed(self, &listener->exposed);
    /* Root has every id inside. A sandbox within the step needs the one listener for itself. */
    self->carries_unmapped = geteuid() != 0 && !listener->policy->nested;
    self->carries_group = self->carries_unmapped && has_other_groups(self->spec->gid);
    self->lacks_groups = self->spec->uid != geteuid() && !listener->policy->nested;
    hold_calls(self, notify);
    notify->enforces |= self->passed.count || self->spec->real_root;
    if (self->passed.count)
        self->service.loss = "the step can change the mode of the files and devices that it was "
                             "given as descriptors (pass a pipe instead)";
    return self->service.count ? &self->service : NULL;
}
