/* Resolves a path against the spec's mounts. */
#include "backend/landlock/private_root.h"
#include "backend/namespace/identity.h"
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <linux/openat2.h>
#include <string.h>

enum {
    MOST_LINKS = 40, /* as in the kernel */
};

#define REMOVED_SUFFIX " (deleted)"

struct walk {
    const struct lookup *lookup;
    enum last_link last;
    const char *at;   /* a folder, with no link in its path. It may be in the private root. */
    const char *rest; /* of the path */
    int links;
    bool goes_by_names; /* a link lies somewhere ahead */
};

static int refuse(int problem)
{
    errno = problem;
    return -1;
}

static bool is_link_of_spec(const struct mount *mount)
{
    return S_ISLNK(mount->mode) && (mount->kind == MOUNT_LINK || mount->kind == MOUNT_TEXT);
}

/* Where the step's `inside` is stored, or NULL and errno. */
static const char *locate(const struct lookup *lookup, const struct mount *mount,
                          const char *inside)
{
    const struct spec *spec = lookup->spec;
    const char *real = real_path(spec, mount, inside);

    errno = ENOENT;
    if (mount->kind == MOUNT_PROC && !proc_is_shown(lookup, inside))
        return NULL;
    if (mount->kind == MOUNT_EMPTY && spec_leads_through(spec, inside) &&
        spec_find(spec, inside) == mount && private_root_add_folder(spec, inside, false) < 0)
        return NULL;
    if (real)
        return real;
    if (strcmp(inside, mount->path) == 0 || spec_leads_through(spec, inside))
        return private_root_stand_in(spec, mount);
    errno = S_ISDIR(mount->mode) ? EACCES : ENOTDIR;
    return NULL;
}

static int open_real_folder(const struct lookup *lookup, const char *real)
{
    const int root = lookup->translator->host_root;

    if (strlen(real) >= PATH_MAX)
        return lookup_open_exactly(root, real);
    return lookup_open(root, real[1] ? real + 1 : ".", O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

/* Fills in all of `found` for a path whose folders hold no link. ELOOP says that they do. */
static int examine(const struct lookup *lookup, const char *path, struct found *found)
{
    const char *inside = real_to_inside(lookup->spec, path);
    const struct mount *mount = real_mount(lookup->spec, inside);
    const char *real = locate(lookup, mount, inside);

    found_close(found);
    found->mount = mount;
    found->inside = inside;
    found->status.stx_mode = 0;
    if (!real)
        return -1;
    const char *name = real[1] ? path_name(real) : ".";
    if (strlen(name) > NAME_MAX)
        return refuse(ENAMETOOLONG);
    memcpy(found->name, name, strlen(name) + 1);
    if ((found->folder = open_real_folder(lookup, path_parent(real))) < 0)
        return -1;
    if (lookup_status(found->folder, name, &found->status) < 0) {
        found->status.stx_mode = 0;
        return errno == ENOENT ? 0 : -1;
    }
    found->status.stx_attributes &= ~(uint64_t)STATX_ATTR_MOUNT_ROOT;
    if (strcmp(inside, mount->path) == 0)
        found->status.stx_attributes |= STATX_ATTR_MOUNT_ROOT;
    return 0;
}

/* Goes on with a link's text in place of its name. */
static int follow_text(struct walk *walk, const char *text)
{
    if (!text)
        return -1;
    if (++walk->links > MOST_LINKS)
        return refuse(ELOOP);
    walk->rest = arena_format("%s%s", text, walk->rest);
    walk->goes_by_names = false;
    if (text[0] == '/')
        walk->at = "/";
    return 0;
}

static const char *without_removed_suffix(const char *path)
{
    const size_t length = strlen(path), suffix = strlen(REMOVED_SUFFIX);

    if (length <= suffix || strcmp(path + length - suffix, REMOVED_SUFFIX) != 0)
        return NULL;
    return arena_slice(path, length - suffix);
}

/* The mount that a file lay in when its name was removed, or NULL. */
static const struct mount *mount_of_removed(const struct spec *spec, const char *path)
{
    const char *real = without_removed_suffix(path);

    if (!real)
        return NULL;
    const char *inside = real_to_inside(spec, real_to_step(spec, real));
    const struct mount *mount = real_mount(spec, inside);
    /* That ending may be a part of its name. */
    if (real_mount(spec, arena_format("%s" REMOVED_SUFFIX, inside)) != mount)
        return NULL;
    return strcmp(real_path(spec, mount, inside) ?: "", real) == 0 ? mount : NULL;
}

/* For a file that a process has open. It gets a mount only if the step could name it, or once
 * could.
 */
static int examine_open_file(const struct lookup *lookup, int opened, struct found *found)
{
    OWNED_FD file = opened;
    const char *path = file < 0 ? NULL : lookup_path_of(file);
    struct statx status;

    if (!path || lookup_status(file, "", &status) < 0)
        return -1;
    if (path[0] != '/' || examine(lookup, real_to_step(lookup->spec, path), found) < 0 ||
        !found->status.stx_mode || !is_same_inode(&found->status, &status)) {
        found_close(found);
        found->is_anonymous =
            path[0] != '/' || (!status.stx_nlink && after_prefix(path, "/memfd:"));
        found->mount = found->is_anonymous ? NULL : mount_of_removed(lookup->spec, path);
        found->inside = NULL;
        found->status = status;
    }
    found->file = fd_take(&file);
    return 0;
}

/* Returns 1 if the walk ends with this link, and 0 if it goes on. */
static int follow_link(struct walk *walk, struct found *found, bool is_last)
{
    const struct lookup *lookup = walk->lookup;
    const bool is_in_proc = found->mount->kind == MOUNT_PROC;
    const char *own = is_in_proc ? proc_own_link(lookup, found->inside) : NULL;

    if (own)
        return follow_text(walk, own);
    if (!is_in_proc || !proc_is_magic_link(found->inside))
        return follow_text(walk, link_read(found->folder, found->name));
    if (is_last) {
        const int file = lookup_open(found->folder, found->name, 0, 0);
        return examine_open_file(lookup, file, found) < 0 ? -1 : 1;
    }
    const char *text = link_read(found->folder, found->name);
    if (text && text[0] != '/')
        return refuse(ENOTDIR);
    return follow_text(walk, text ? real_to_step(lookup->spec, text) : NULL);
}

/* Whether the spec says that this is a folder, so that the disk need not be asked. */
static bool is_known_folder(const struct spec *spec, const char *path)
{
    const char *inside = real_to_inside(spec, path);
    const struct mount *first = spec_first_from(spec, inside);

    if (path_under(spec->private_root, path))
        return true;
    if (!spec_leads_through(spec, inside))
        return false;
    return strcmp(first->path, inside) != 0 || S_ISDIR(first->mode);
}

/* Whether the rest is plain names, so that one call can pass them all. */
static bool may_skip_ahead(const struct walk *walk, const char *path)
{
    const struct spec *spec = walk->lookup->spec;
    const struct mount *mount = real_mount(spec, real_to_inside(spec, path));

    return !walk->goes_by_names && mount->kind != MOUNT_PROC && !strstr(walk->rest, "/.") &&
           !strstr(walk->rest, "//");
}

/* Returns 1 if the walk ends at `path`, and 0 if it goes on. */
static int visit(struct walk *walk, const char *path, struct found *found)
{
    const struct spec *spec = walk->lookup->spec;
    const bool is_last = !walk->rest[strspn(walk->rest, "/")];
    const struct mount *mount = real_mount(spec, real_to_inside(spec, path));

    found->has_final_slash = is_last && *walk->rest;
    const bool follows = !is_last || walk->last == LAST_LINK_FOLLOWED ||
                         (walk->last == LAST_LINK_KEPT_IF_BARE && found->has_final_slash);
    if (follows && is_link_of_spec(mount))
        return follow_text(walk, mount->source);
    if (!is_last && is_known_folder(spec, path)) {
        walk->at = path;
        return 0;
    }
    if (!is_last && may_skip_ahead(walk, path)) {
        const char *whole = path_clean(arena_format("%s%s", path, walk->rest));
        const int result = examine(walk->lookup, whole, found);
        if (result < 0 && errno != ELOOP)
            return -1;
        walk->goes_by_names = result < 0;
        if (result == 0) {
            walk->at = path_parent(whole);
            walk->rest = walk->rest[strlen(walk->rest) - 1] == '/' ? "/" : "";
            return S_ISLNK(found->status.stx_mode) || *walk->rest ? visit(walk, whole, found) : 1;
        }
    }
    if (examine(walk->lookup, path, found) < 0)
        return -1;
    if (S_ISLNK(found->status.stx_mode) && follows)
        return follow_link(walk, found, is_last);
    if (!is_last && !S_ISDIR(found->status.stx_mode))
        return refuse(found->status.stx_mode ? ENOTDIR : ENOENT);
    walk->at = path;
    return is_last;
}

static int walk_names(struct walk *walk, struct found *found)
{
    for (;;) {
        walk->rest += strspn(walk->rest, "/");
        found->rest = walk->rest;
        const size_t length = strcspn(walk->rest, "/");
        if (!length) {
            found->ends_in_dots = true;
            return examine(walk->lookup, walk->at, found);
        }
        const char *name = arena_slice(walk->rest, length);
        walk->rest += length;
        if (strcmp(name, "..") == 0)
            walk->at = path_parent(walk->at);
        if (strcmp(name, "..") == 0 || strcmp(name, ".") == 0)
            continue;
        const int result = visit(walk, path_join(walk->at, name), found);
        if (result)
            return result < 0 ? -1 : 0;
    }
}

/* The path of the folder at which a relative path starts, or NULL and errno. */
static const char *starting_folder(const struct lookup *lookup, int from)
{
    READING_STEP;
    const char *path = link_read(AT_FDCWD, thread_fd_path(lookup->thread, from).text);

    if (!path) {
        OWNED_FD folder = thread_open_descriptor(lookup->thread, from);
        path = folder < 0 ? NULL : lookup_path_of(folder);
    }
    if (!path || path[0] == '/')
        return path ? real_to_step(lookup->spec, path) : NULL;
    errno = ENOTDIR;
    return NULL;
}

int translate_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                   struct found *found)
{
    if (!path[0])
        return refuse(ENOENT);
    struct walk walk = {lookup, last, path[0] == '/' ? "/" : starting_folder(lookup, from),
                        .rest = path};
    if (!walk.at || identity_act_as_step(lookup->spec) < 0)
        return -1;
    const int result = walk_names(&walk, found);
    identity_act_as_self();
    return result;
}

int translate_descriptor(const struct lookup *lookup, int fd, struct found *found)
{
    return examine_open_file(lookup, thread_open_descriptor(lookup->thread, fd), found);
}

bool found_is_changeable(const struct found *found)
{
    return found->is_anonymous || (found->mount && mount_is_writable(found->mount));
}
