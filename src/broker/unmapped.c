#include "broker/unmapped.h"

#include "backend/namespace/identity.h"
#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NO_ID UINT32_MAX

struct acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[];
};

struct source {
    const char *path;
    gid_t group;
};

typedef LIST(struct source) source_list;

/* The other files of the same type that the caller has open for reading alone. */
static source_list find_sources(const struct change *change)
{
    const char *folder = arena_format("/proc/%d/fd", change->call->thread);
    OWNED_DIR dir = change->call->by_descriptor ? dir_open(folder) : NULL;
    source_list sources = {0};

    dir_each (entry, dir) {
        struct stat link, file;
        if (fstatat(dir->fd, entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0 ||
            fstatat(dir->fd, entry->d_name, &file, 0) < 0)
            continue;
        /* The link's mode tells how the file was opened. */
        if ((link.st_mode & (S_IRUSR | S_IWUSR)) == S_IRUSR &&
            (file.st_mode & S_IFMT) == (change->found.status.stx_mode & S_IFMT) &&
            file.st_ino != change->found.status.stx_ino)
            list_push(&sources,
                      (struct source){arena_format("%s/%s", folder, entry->d_name), file.st_gid});
    }
    return sources;
}

/* Returns NO_ID if no source has another group than `own`, or if two differ. */
static gid_t find_group(const struct change *change, gid_t own)
{
    source_list sources = find_sources(change);
    gid_t found = NO_ID;

    list_each (source, &sources) {
        if (source->group == own)
            continue;
        if (found != NO_ID && found != source->group)
            return NO_ID;
        found = source->group;
    }
    return found;
}

int unmapped_set_group(struct change *change)
{
    const gid_t own = change->call->listener->spec->gid;
    gid_t group = find_group(change, own);

    if (group != NO_ID)
        return fchownat(change->found.file, "", NO_ID, group, AT_EMPTY_PATH);
    /* With no owner given, the source is mostly another user's, and outside would fail too. */
    change->is_incomplete =
        change->found.status.stx_gid == own && (uid_t)change->call->values[0] != NO_ID;
    errno = EINVAL;
    return -1;
}

static bool is_named(const struct posix_acl_xattr_entry *entry)
{
    return entry->e_tag == ACL_USER || entry->e_tag == ACL_GROUP;
}

static uint32_t own_id(const struct spec *spec, const struct posix_acl_xattr_entry *entry)
{
    return entry->e_tag == ACL_USER ? spec->uid : spec->gid;
}

/* Turns the step's numbers into the host's. Returns how many have none, or -1. */
static int map_out(const struct spec *spec, struct acl *acl, size_t count)
{
    int unmapped = 0;

    for (struct posix_acl_xattr_entry *entry = acl->entries; count--; entry++) {
        if (!is_named(entry))
            continue;
        if (entry->e_id == NO_ID)
            unmapped++;
        else if (entry->e_id ==
                 (entry->e_tag == ACL_USER ? spec_uid_inside(spec) : spec_gid_inside(spec)))
            entry->e_id = own_id(spec, entry);
        else if (geteuid() != 0 || spec->is_root || spec->account)
            return -1;
    }
    return unmapped;
}

/* The new ACL with the ids from a file's ACL, if the step would read the same named entries there.
 */
static struct acl *complete_from(const char *path, const struct change *change)
{
    const struct acl *wanted = change->value;
    const size_t size = change->size;
    struct acl *found = arena_alloc(size);

    if (getxattr(path, change->name, found, size) != (ssize_t)size)
        return NULL;
    for (size_t i = 0; i < (size - sizeof *found) / sizeof *found->entries; i++) {
        const struct posix_acl_xattr_entry *want = &wanted->entries[i];
        struct posix_acl_xattr_entry *have = &found->entries[i];
        if (have->e_tag != want->e_tag)
            return NULL;
        if (is_named(want) && want->e_id == NO_ID && have->e_perm != want->e_perm)
            return NULL;
        if (is_named(want) && want->e_id != NO_ID && have->e_id != want->e_id)
            return NULL;
        have->e_perm = want->e_perm;
    }
    return found;
}

static struct acl *complete(const struct change *change)
{
    source_list sources = find_sources(change);
    struct acl *found = NULL;

    list_each (source, &sources) {
        struct acl *other = complete_from(source->path, change);
        if (found && other && memcmp(found, other, change->size) != 0)
            return NULL;
        found = other ?: found;
    }
    /* It may have the entries already, as from its folder's default ACL. */
    return found ?: complete_from(fd_path(change->found.file).text, change);
}

/* The mask stays, so the chmod with which a program falls back gives the group nothing more. */
static size_t drop_unmapped(struct acl *acl, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (!is_named(&acl->entries[i]) || acl->entries[i].e_id != NO_ID)
            acl->entries[kept++] = acl->entries[i];
    return sizeof *acl + kept * sizeof *acl->entries;
}

static int set_acl(const struct change *change, const struct acl *acl, size_t size)
{
    const int flags = (int)change->call->values[3];

    return setxattr(fd_path(change->found.file).text, change->name, acl, size, flags);
}

int unmapped_set_acl(struct change *change)
{
    struct acl *acl = change->value;
    const size_t size = change->size;
    size_t count = size < sizeof *acl ? 0 : (size - sizeof *acl) / sizeof *acl->entries;
    int unmapped = map_out(change->call->listener->spec, acl, count);

    if (unmapped == 0)
        return set_acl(change, acl, size);
    if (unmapped > 0) {
        const struct acl *whole = complete(change);
        if (whole && set_acl(change, whole, size) == 0)
            return 0;
        if (set_acl(change, acl, drop_unmapped(acl, count)) < 0)
            return -1;
        change->is_incomplete = true;
    }
    errno = EINVAL;
    return -1;
}
