#include "backend/ruleset.h"

#include "plan/display.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

struct ruleset {
    int fd;
    uint64_t handled;
};

static int allow(const struct ruleset *ruleset, int fd, uint64_t access)
{
    return landlock_allow(ruleset->fd, fd, access & ruleset->handled);
}

bool landlock_covers_truncation(void)
{
    return landlock_version() >= 3;
}

bool landlock_covers_signals(void)
{
    static int version;

    if (!version)
        version = landlock_version();
    return version >= 6;
}

bool landlock_leaves_to_broker(const struct spec *spec, const struct mount *mount)
{
    if (!spec->is_checked || !mount_is_writable(mount))
        return false;
    if (spec->private_root)
        return true;
    const char *path = mount_writable_path(mount);
    const struct mount *first = spec->mounts.items, *end = first + spec->mounts.count;
    const struct mount *other = mount;
    /* All that lies beneath a path stands together. */
    while (other > first && path_under(other[-1].path, path))
        other--;
    for (; other < end && path_under(other->path, path); other++)
        if (mount_writes_host(other))
            return true;
    return false;
}

static uint64_t access_for(const struct mount *mount, bool is_brokered)
{
    uint64_t access = mount->parent ? 0 : LANDLOCK_EXECUTE | LANDLOCK_READ_FILE | LANDLOCK_READ_DIR;
    /* A copy's folder is sbx's own, and saving takes a temporary file in it. */
    const bool is_folder = S_ISDIR(mount->mode) || mount->copy;

    /* The display's server is in another domain. */
    if (mount->kind == MOUNT_PRIVATE && strcmp(mount->path, DISPLAY_FOLDER) == 0)
        access |= LANDLOCK_RESOLVE_UNIX;
    if (mount->kind == MOUNT_EMPTY && strcmp(mount->path, SANDBOX_SOCKETS) == 0)
        access |= LANDLOCK_RESOLVE_UNIX;
    /* A socket holds nothing that the host would run, and only its own process can bind it. */
    if (is_brokered)
        return access | (is_folder ? LANDLOCK_MAKE_SOCKET : 0);
    if (mount_is_writable(mount))
        return access | LANDLOCK_TRUNCATE |
               (is_folder ? LANDLOCK_UP_TO_REFER : LANDLOCK_WRITE_FILE);
    switch (mount->kind) {
    case MOUNT_DEVICE:
    case MOUNT_PTYS:
    case MOUNT_PROC:
        return LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE;
    case MOUNT_SOCKET:
        return LANDLOCK_RESOLVE_UNIX;
    default:
        return access;
    }
}

/* So that /dev/stdout and /dev/fd/N open again, for no more than they were opened for. */
static int allow_inherited(const struct ruleset *ruleset, int fd)
{
    int flags = fcntl(fd, F_GETFL);
    uint64_t access =
        ((flags & O_ACCMODE) != O_WRONLY ? LANDLOCK_READ_FILE : 0) |
        ((flags & O_ACCMODE) != O_RDONLY ? LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE : 0);

    /* Pipes and sockets have no path, and need no rule. */
    return flags < 0 || (allow(ruleset, fd, access) < 0 && errno != EBADFD) ? -1 : 0;
}

static int add_rules(const struct ruleset *ruleset, const struct spec *spec,
                     const struct exec_spec *exec, struct error *error)
{
    list_each (mount, &spec->mounts) {
        uint64_t access = access_for(mount, landlock_leaves_to_broker(spec, mount));
        if (!(access & ruleset->handled))
            continue;
        OWNED_FD place = open_no_links(AT_FDCWD, mount_writable_path(mount), O_PATH, 0);
        /* A stage may no longer have it. */
        if ((place < 0 || allow(ruleset, place, access) < 0) && !mount->is_implicit &&
            !mount->stage)
            return fail_errno(error, "cannot add a Landlock rule for %s", mount->path);
    }
    for (size_t i = 0; exec && i < exec->descriptors.count; i++) {
        const int fd = exec->descriptors.items[i].number;
        if (allow_inherited(ruleset, fd) < 0)
            return fail_errno(error, "cannot add a Landlock rule for descriptor %d", fd);
    }
    return 0;
}

static uint64_t known_rights(int version)
{
    return LANDLOCK_UP_TO_REFER | (version >= 3 ? LANDLOCK_TRUNCATE : 0) |
           (version >= 9 ? LANDLOCK_RESOLVE_UNIX : 0);
}

static uint64_t known_scopes(int version)
{
    return version >= 6 ? LANDLOCK_OWN_ABSTRACT_SOCKETS | LANDLOCK_OWN_SIGNALS : 0;
}

/* The kernel opens a program itself, which takes both rights. */
static int allow_programs(const struct ruleset *ruleset, const char *path)
{
    OWNED_FD place = open_no_links(AT_FDCWD, path, O_PATH, 0);

    return place < 0 ? -1 : allow(ruleset, place, LANDLOCK_EXECUTE | LANDLOCK_READ_FILE);
}

/* Whether a rule of the user's has left out something at or beneath a path of a read-only tree. */
static bool has_gap(const struct spec *spec, const struct mount *tree, const char *path)
{
    const struct mount *end = spec->mounts.items + spec->mounts.count;

    for (const struct mount *mount = spec_first_from(spec, path);
         mount < end && path_under(mount->path, path); mount++)
        if (!mount_is_host(mount) && !S_ISLNK(mount->mode) &&
            (mount_is_by_rule(tree) || mount_is_by_rule(mount)))
            return true;
    return false;
}

/*
 * A rule covers all beneath it, so the entries around a gap each get their own. In a writable tree
 * that would keep the step from running what it builds there.
 */
static int allow_tree(const struct ruleset *ruleset, const struct spec *spec,
                      const struct mount *tree, const char *path)
{
    const char *source = mount_source_of(tree, path);

    if (tree->kind != MOUNT_READ || !has_gap(spec, tree, path))
        return allow_programs(ruleset, source);
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, source);
    dir_each (entry, dir) {
        const char *inside = path_join(path, entry->d_name);
        if (entry->d_type != DT_LNK && spec_find(spec, inside) == tree)
            allow_tree(ruleset, spec, tree, inside);
    }
    return dir || errno == EACCES ? 0 : -1;
}

int landlock_confine_alone(const struct spec *spec, struct error *error)
{
    const int version = landlock_version();
    OWNED_FD fd = landlock_create_offline(version, known_rights(version), known_scopes(version));
    const struct ruleset ruleset = {fd, known_rights(version)};

    if (fd < 0 || allow_programs(&ruleset, spec->private_root) < 0)
        return fail_errno(error, "cannot make a Landlock ruleset");
    /* For TIOCGPTPEER, which opens the other end of the step's own terminal. No path opens so. */
    OWNED_FD ptys = open_as_folder(AT_FDCWD, "/dev/pts");
    if (ptys >= 0 && allow(&ruleset, ptys, LANDLOCK_READ_FILE | LANDLOCK_WRITE_FILE) < 0)
        return fail_errno(error, "cannot add a Landlock rule for /dev/pts");
    list_each (mount, &spec->mounts) {
        const bool holds_files = (mount_is_host(mount) || mount->kind == MOUNT_PERSISTENT) &&
                                 mount->kind != MOUNT_DEVICE && mount->kind != MOUNT_SOCKET &&
                                 !S_ISLNK(mount->mode);
        if (holds_files && allow_tree(&ruleset, spec, mount, mount->path) < 0 &&
            !mount->is_implicit)
            return fail_errno(error, "cannot add a Landlock rule for %s", mount->path);
    }
    if (landlock_enter(fd) < 0)
        return fail_errno(error, "cannot enter the Landlock ruleset");
    return 0;
}

int landlock_confine(const struct spec *spec, const struct exec_spec *exec, struct error *error)
{
    int version = landlock_version();
    uint64_t files = known_rights(version), scopes = known_scopes(version);

    if (version < 0)
        return fail_errno(error, "cannot ask the kernel for its Landlock version");
    /* A box cannot know its steps' descriptors, and only those lead to files outside the root. */
    if (!exec)
        files &= ~(uint64_t)LANDLOCK_READ_FILE;
    if (spec->is_checked && (version < 2 || spec->nested))
        return fail(error, "checked writes need Landlock (use --checked=no)");
    /* Any rule on files forbids every later mount. */
    if (spec->nested)
        files = 0;
    if (version < 2 || (!files && !scopes))
        return 0;
    OWNED_FD fd = landlock_create(files, scopes);
    struct ruleset ruleset = {fd, files};
    if (fd < 0)
        return fail_errno(error, "cannot make a Landlock ruleset");
    if (ruleset.handled && add_rules(&ruleset, spec, exec, error) < 0)
        return -1;
    if (landlock_enter(fd) < 0)
        return fail_errno(error, "cannot enter the Landlock ruleset");
    return 0;
}
