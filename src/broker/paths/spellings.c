/*
 * On a file system that folds case, as a Mac's shared folders do, `.ENV` opens `.env`. A mount
 * covers every spelling of its name, so each is turned into the one that the spec has.
 */
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/dir.h"
#include "util/path.h"

#include <string.h>

/* Unicode has many ways to fold. FAT and NTFS have short names, and drop a final dot or space. */
static bool has_rare_spellings(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (name[i] & 0x80 || name[i] == '~')
            return true;
    return length && (name[length - 1] == '.' || name[length - 1] == ' ');
}

static bool lists_both(const char *folder, const char *one, const char *other)
{
    OWNED_DIR dir = dir_open(folder);
    int count = 0;

    dir_each (entry, dir)
        count += strcmp(entry->d_name, one) == 0 || strcmp(entry->d_name, other) == 0;
    return count == 2;
}

/* Two hard links are both listed. FUSE may give each spelling an inode number of its own. */
static bool is_same_entry(const char *folder, const char *one, const char *other)
{
    struct statx first, second;

    if (lookup_status(AT_FDCWD, path_join(folder, one), &first) < 0 ||
        lookup_status(AT_FDCWD, path_join(folder, other), &second) < 0)
        return false;
    return (is_same_inode(&first, &second) || strcasecmp(one, other) == 0) &&
           !lists_both(folder, one, other);
}

const char *spelling_of_name(const struct spec *spec, const char *at, const char *name)
{
    const char *folder = real_to_inside(spec, at);
    const struct mount *end = spec->mounts.items + spec->mounts.count;
    const struct mount *own = real_mount(spec, folder);
    const size_t length = strlen(name);

    if (!mount_is_host(own) || spec_leads_through(spec, path_join(folder, name)))
        return name;
    const bool is_rare = has_rare_spellings(name, length);
    for (const struct mount *mount = spec_first_from(spec, folder); mount < end; mount++) {
        const char *rest = path_under(mount->path, folder);
        if (!rest)
            break;
        const size_t size = strcspn(rest, "/");
        const bool is_alike = size == length && strncasecmp(rest, name, size) == 0;
        if (size && (is_alike || is_rare || has_rare_spellings(rest, size)) &&
            is_same_entry(mount_source_of(own, folder), name, arena_slice(rest, size)))
            return arena_slice(rest, size);
    }
    return name;
}

const char *spelling_of_path(const struct spec *spec, const char *path)
{
    const char *at = path_under(path, spec->private_root) ? spec->private_root : "/";
    const char *rest = path_under(path, at);

    while (*rest && spec_leads_through(spec, real_to_inside(spec, at))) {
        const size_t length = strcspn(rest, "/");
        at = path_join(at, spelling_of_name(spec, at, arena_slice(rest, length)));
        rest += length + (rest[length] == '/');
    }
    return *rest ? path_join(at, rest) : at;
}
