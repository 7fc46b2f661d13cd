#include "backend/landlock/private_root.h"

#include "backend/namespace/identity.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/tree.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The last file that sbx makes before the step starts. What has a later time is the step's. */
#define MARKER "built"

static const char *beside_root(const struct spec *spec, const char *name)
{
    return path_join(path_parent(spec->private_root), name);
}

static const char *in_root(const struct spec *spec, const char *inside)
{
    return inside[1] ? path_join(spec->private_root, inside + 1) : spec->private_root;
}

/* A mount that lies in a private folder is a link there, so that the kernel finds it too. */
static int place(const struct spec *spec, const struct mount *mount)
{
    const char *path = in_root(spec, mount->path);

    /* With no workspace, the command starts in an empty folder, which the kernel must find. */
    if (mount->kind == MOUNT_PRIVATE ||
        (mount->kind == MOUNT_EMPTY && strcmp(mount->path, spec->start) == 0))
        return folder_make(path);
    if (mount->kind != MOUNT_SEED && (!mount->parent || mount->parent->kind != MOUNT_PRIVATE))
        return 0;
    if (folder_make(path_parent(path)) < 0)
        return -1;
    if (mount->kind == MOUNT_SEED)
        return file_create(AT_FDCWD, path, mount->source, 0644);
    if (mount->kind == MOUNT_EMPTY || !mount->source)
        return S_ISDIR(mount->mode) ? folder_make(path) : 0;
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_TEXT ? 0
                                                                    : symlink(mount->source, path);
}

/*
 * For root's step as the workspace's owner. The folders above stay root's. Beneath them root makes
 * nothing with its own rights, since any process of that user could put a link in its way.
 */
static int make_for_owner(const struct spec *spec)
{
    const char *own = path_parent(spec->private_root);

    if (folder_make(folder_spare()) < 0 || !folder_spare_is_own() || folder_make(own) < 0)
        return -1;
    for (const char *above = path_parent(own); path_under(above, resolve_loosely(folder_spare()));
         above = path_parent(above))
        if (chmod(above, 0711) < 0)
            return -1;
    return chown(own, spec->uid, spec->gid);
}

int private_root_make(const struct sandbox *sandbox, struct error *error)
{
    const struct spec *spec = sandbox->spec;

    if (spec->uid != spec->caller && make_for_owner(spec) < 0)
        return fail_errno(error,
                          "cannot make the step's private folders in %s (remove that, or run sbx "
                          "as user %u)",
                          folder_spare(), spec->uid);
    AS_OWNER(spec);
    if (folder_make(spec->private_root) < 0)
        return fail_errno(error,
                          "cannot make the step's private folders in %s (set XDG_STATE_HOME to a "
                          "folder of yours)",
                          folder_state());
    list_each (mount, &spec->mounts)
        if (place(spec, mount) < 0)
            return fail_errno(error, "cannot make %s in the sandbox", mount->path);
    /* Two variables may name the same bundle of certificates. */
    list_each (file, &sandbox->files) {
        const char *path = in_root(spec, file->path);
        if (folder_make(path_parent(path)) < 0 ||
            (file_create(AT_FDCWD, path, file->text, 0444) < 0 && errno != EEXIST))
            return fail_errno(error, "cannot write %s in the sandbox", file->path);
    }
    if (mknod(beside_root(spec, MARKER), S_IFREG, 0) < 0)
        return fail_errno(error, "cannot write in %s", folder_state());
    return 0;
}

void private_root_remove(const struct spec *spec)
{
    if (spec->private_root)
        tree_remove(AT_FDCWD, path_parent(spec->private_root));
}

static int make_stand_in(const struct mount *mount, const char *path)
{
    const char *text = mount->view ?: mount->kind == MOUNT_TEXT ? mount->source : NULL;

    if (S_ISLNK(mount->mode) && mount->kind != MOUNT_HIDDEN)
        return symlink(mount->source, path);
    if (S_ISDIR(mount->mode))
        return mkdir(path, 0);
    OWNED_FD file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, text ? 0644 : 0);
    if (file < 0)
        return -1;
    return text ? fd_write_all(file, text, mount->size ?: strlen(text)) : 0;
}

const char *private_root_stand_in(const struct spec *spec, const struct mount *mount)
{
    const char *path = beside_root(spec, arena_format("stand-in-%td", mount - spec->mounts.items));
    AS_OWNER(spec);

    return make_stand_in(mount, path) == 0 || errno == EEXIST ? path : NULL;
}

static int add_entry(const struct spec *spec, const char *folder, const struct mount *mount)
{
    const char *rest = path_under(mount->path, folder);
    const size_t length = strcspn(rest, "/");
    const char *path = path_join(in_root(spec, folder), arena_slice(rest, length));
    int result;

    if (rest[length] || S_ISDIR(mount->mode))
        result = mkdir(path, 0755);
    else if (mount->kind == MOUNT_LINK)
        result = symlink(mount->source, path);
    else
        result = mknod(path, S_IFREG, 0);
    return result < 0 && errno != EEXIST ? -1 : 0;
}

int private_root_add_folder(const struct spec *spec, const char *inside, bool with_entries)
{
    const struct mount *own = real_mount(spec, inside);
    AS_OWNER(spec);

    if (folder_make(in_root(spec, inside)) < 0)
        return -1;
    list_each (mount, &spec->mounts)
        if (with_entries && mount->parent == own && path_under(mount->path, inside) &&
            add_entry(spec, inside, mount) < 0)
            return -1;
    return 0;
}

struct leftovers private_root_leftovers(const struct spec *spec, int base)
{
    struct leftovers leftovers = {.base = base};
    private_folder_list folders = {0};
    struct statx marker;

    if (file_examine(base, MARKER, &marker) < 0) {
        leftovers.problem = errno;
        return leftovers;
    }
    leftovers.began = nanoseconds(marker.stx_ctime);
    list_each (mount, &spec->mounts) {
        const char *stored = arena_format("%s%s", path_name(spec->private_root), mount->path);
        /* One that lies in another is found there. */
        if (mount->kind == MOUNT_PRIVATE && mount->parent->kind != MOUNT_PRIVATE &&
            !path_under(mount->path, SANDBOX_OWN_FOLDER))
            list_push(&folders, (struct private_folder){
                                    .path = mount->path, .stored = stored, .host = mount->path});
    }
    leftovers_list(&leftovers, &folders);
    return leftovers;
}
