/* Resolves a path against the spec's mounts. */
#include "backend/landlock/private_root.h"
#include "backend/landlock/scratch.h"
#include "backend/landlock/stand_ins.h"
#include "backend/namespace/identity.h"
#include "broker/guarded/guarded_writes.h"
#include "broker/paths/paths.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/words.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/statfs.h>

enum {
    MOST_LINKS = 40, /* as in the kernel */
    /* Each name costs memory as long as its folder's path, and links may hold 80,000 names. */
    MOST_WALKED_BYTES = 8 << 20,
    SHORTEST_LEAP = 48, /* bytes of a path. Fewer are walked a name at a time. */
};

#define REMOVED_SUFFIX " (deleted)"

struct walk {
    const struct lookup *lookup;
    enum last_link last;
    const char *at;    /* a folder, with no link in its path. It may be in the private root. */
    const char *rest;  /* of the path */
    const char *top;   /* where "/" leads and ".." stops */
    int from;          /* the descriptor at which a relative path starts, */
    const char *start; /* and its path; else NULL */
    int links;
    size_t bytes;
    bool goes_by_names; /* a link lies somewhere ahead */
};

static int refuse(int problem)
{
    errno = problem;
    return -1;
}

/*
 * The kernel's path for a descriptor need not be one: a memfd's holds any name that the step chose.
 * With ".." in it, a path would be judged by one mount and lead out of that.
 */
static bool is_clean(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        const char *end = slash + 1 + (slash[1] == '.' ? 1 + (slash[2] == '.') : 0);
        if (*end == '/' || (!*end && end != path + 1))
            return false;
    }
    return path[0] == '/';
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
    if (mount->kind == MOUNT_SYS && !sys_is_shown(spec, mount, inside))
        return NULL;
    if (mount->kind == MOUNT_EMPTY && spec_leads_through(spec, inside) &&
        spec_find(spec, inside) == mount && private_root_add_folder(spec, inside, false) < 0)
        return NULL;
    if (private_root_makes_on_use(spec, mount) &&
        private_root_add_folder(spec, mount->path, false) < 0)
        return NULL;
    return real ?: stand_in_path(spec, mount, inside);
}

static int open_real_folder(const struct lookup *lookup, const char *real)
{
    const int root = lookup->translator->host_root;

    if (strlen(real) >= PATH_MAX)
        return lookup_open_exactly(root, real);
    return lookup_open(root, real[1] ? real + 1 : ".", O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

/* A relative path needs no right to search the folders above its start. */
static int open_from_start(const struct walk *walk, const char *real)
{
    OWNED_FD start = walk->start ? thread_open_descriptor(walk->lookup->thread, walk->from) : -1;
    const char *path = start < 0 ? NULL : lookup_path_of(start);
    const char *rest = path ? path_under(real, path) : NULL;

    if (!rest)
        return refuse(EACCES);
    return lookup_open(start, *rest ? rest : ".", O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

/* Gives `found` its folder, name and status. */
static int look_at(const struct walk *walk, const char *real, struct found *found)
{
    const char *name = real[1] ? path_name(real) : ".";

    found->folder = open_real_folder(walk->lookup, path_parent(real));
    if (found->folder < 0 && errno == EACCES)
        found->folder = open_from_start(walk, path_parent(real));
    if (found->folder < 0 && errno != EACCES)
        return -1;
    if (found->folder >= 0 && strlen(name) > NAME_MAX)
        return refuse(ENAMETOOLONG);
    int result = found->folder < 0 ? -1 : lookup_status(found->folder, name, &found->status);
    if (result < 0 && errno == EACCES && found->ends_in_dots) {
        fd_close(&found->folder);
        found->folder = open_from_start(walk, real);
        name = ".";
        result = found->folder < 0 ? -1 : lookup_status(found->folder, name, &found->status);
    }
    if (found->folder >= 0)
        memcpy(found->name, name, strlen(name) + 1);
    if (result < 0)
        found->status.stx_mode = 0;
    return result < 0 && errno != ENOENT ? -1 : 0;
}

/* A granted folder may hold another mount of /proc, in which sbx could open its own memory. */
static bool is_in_other_proc(const struct found *found)
{
    const struct statx *status = &found->status;
    struct statfs system;

    if (!status->stx_mode || status->stx_dev_major || S_ISDIR(status->stx_mode) ||
        status->stx_blocks)
        return false;
    return fstatfs(found->folder, &system) < 0 || system.f_type == PROC_SUPER_MAGIC;
}

/*
 * A process's number and a terminal's are given out again. So each is judged after it has been
 * opened: what was opened is then the one that was judged, or is dead.
 */
static int check_owner(const struct lookup *lookup, struct found *found)
{
    if (found->mount->kind == MOUNT_PROC)
        return proc_is_shown(lookup, found->inside) ? 0 : refuse(ENOENT);
    if (found->mount->kind != MOUNT_PTYS)
        return is_in_other_proc(found) ? refuse(EACCES) : 0;
    if (!S_ISCHR(found->status.stx_mode) || strcmp(found->name, "ptmx") == 0)
        return 0;
    found->file = lookup_open(found->folder, found->name, O_NOFOLLOW, 0);
    return terminal_is_own(lookup, found->file) ? 0 : refuse(ENOENT);
}

/* Fills in all of `found` for a path whose folders hold no link. ELOOP says that they do. */
static int examine(const struct walk *walk, const char *path, struct found *found)
{
    if (!is_clean(path))
        return refuse(ENOENT);
    const struct lookup *lookup = walk->lookup;
    const char *inside = real_to_inside(lookup->spec, path);
    const struct mount *mount = scratch_find_mount(lookup->spec, inside);
    const char *real = locate(lookup, mount, inside);

    found_close(found);
    found->mount = mount;
    found->inside = inside;
    found->is_anonymous = false;
    found->status.stx_mode = 0;
    if (!real || look_at(walk, real, found) < 0)
        return -1;
    if (check_owner(lookup, found) < 0 || renamed_hide(lookup->translator, found) < 0) {
        found_close(found);
        found->status.stx_mode = 0;
        return -1;
    }
    const struct statx at_path = found->status;
    if (mount->kind == MOUNT_WRITE &&
        guarded_writes_show(lookup->translator->listener->guards, real, found) < 0)
        return -1;
    found->is_in_place = (mount_is_host(found->mount) || found->mount->kind == MOUNT_PRIVATE) &&
                         strcmp(real, path) == 0 && is_same_inode(&at_path, &found->status);
    found->status.stx_attributes &= ~(uint64_t)STATX_ATTR_MOUNT_ROOT;
    if (strcmp(inside, mount->path) == 0)
        found->status.stx_attributes |= STATX_ATTR_MOUNT_ROOT;
    return 0;
}

/* For a path that the kernel gave. */
static const char *path_for_step(const struct spec *spec, const char *path)
{
    const bool is_stand_in = strcmp(path_parent(path), path_parent(spec->private_root)) == 0;

    list_each (mount, &spec->mounts)
        if (is_stand_in && (mount->view || mount->kind == MOUNT_TEXT) &&
            strings_equal(stand_in_path(spec, mount, mount->path), path))
            return mount->path;
    return spelling_of_path(spec, real_to_step(spec, path));
}

/* Goes on with a link's text in place of its name. */
static int follow_text(struct walk *walk, const char *text)
{
    if (!text)
        return -1;
    if (++walk->links > MOST_LINKS || walk->lookup->resolve & RESOLVE_NO_SYMLINKS)
        return refuse(ELOOP);
    if (text[0] == '/' && walk->lookup->resolve & RESOLVE_BENEATH)
        return refuse(EXDEV);
    if (text[0] == '/' && !walk->top[1])
        text = real_to_step(walk->lookup->spec, text);
    walk->rest = arena_format("%s%s", text, walk->rest);
    walk->goes_by_names = false;
    if (text[0] == '/')
        walk->at = walk->top;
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

    if (!real || !is_clean(real))
        return NULL;
    const char *inside = real_to_inside(spec, path_for_step(spec, real));
    const struct mount *mount = real_mount(spec, inside);
    if (mount->kind == MOUNT_PROC || mount->kind == MOUNT_SYS || mount->kind == MOUNT_PTYS)
        return NULL;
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
    const struct walk walk = {.lookup = lookup};
    if (!is_clean(path) || examine(&walk, path_for_step(lookup->spec, path), found) < 0 ||
        !found->status.stx_mode || !is_same_inode(&found->status, &status)) {
        found_close(found);
        found->is_anonymous =
            path[0] != '/' || (!status.stx_nlink && after_prefix(path, "/memfd:"));
        found->mount = found->is_anonymous ? NULL : mount_of_removed(lookup->spec, path);
        found->inside = NULL;
        found->status = status;
    }
    fd_close(&found->file);
    found->file = fd_take(&file);
    return 0;
}

/* Whether the descriptor that has this name in a process's fd/ is that file, and more than O_PATH.
 */
static bool is_open_for_use(int descriptors, const char *name, int file)
{
    char theirs[256], ours[256];

    proc_read(descriptors, "../fdinfo", name, theirs, sizeof theirs);
    proc_read(AT_FDCWD, "/proc/self/fdinfo", arena_format("%d", file), ours, sizeof ours);
    return *theirs && !(thread_status_field(theirs, "\nflags:", 8) & O_PATH) &&
           proc_field(theirs, "mnt_id:") == proc_field(ours, "mnt_id:") &&
           proc_field(theirs, "ino:") == proc_field(ours, "ino:");
}

/*
 * A step can get any file as O_PATH. The host may then move a hidden one and remove it, as an
 * editor does with its backup, so its last path does not show that the step could ever read it.
 */
static int follow_to_open_file(const struct lookup *lookup, struct found *found)
{
    OWNED_FD folder = fd_take(&found->folder);
    const char *name = arena_string(found->name);

    if (examine_open_file(lookup, lookup_open(folder, name, 0, 0), found) < 0)
        return -1;
    if (found->mount && !found->inside && !S_ISDIR(found->status.stx_mode) &&
        strcmp(name, "exe") != 0 && !is_open_for_use(folder, name, found->file))
        found->mount = NULL;
    return 1;
}

/* Returns 1 if the walk ends with this link, and 0 if it goes on. */
static int follow_link(struct walk *walk, struct found *found, bool is_last)
{
    const struct lookup *lookup = walk->lookup;
    const bool is_in_proc = found->mount->kind == MOUNT_PROC;
    const char *own = is_in_proc ? proc_own_link(lookup, found->inside) : NULL;

    if (own)
        return follow_text(walk, own);
    if (!is_in_proc || !proc_is_of_process(found->inside))
        return follow_text(walk, link_read(found->folder, found->name));
    if (lookup->resolve & (RESOLVE_NO_SYMLINKS | RESOLVE_NO_MAGICLINKS))
        return refuse(ELOOP);
    if (lookup->resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT | RESOLVE_NO_XDEV))
        return refuse(EXDEV);
    /* These two may be folders of the host's that stand for the step's own. */
    if (is_last && !word_is_among(found->name, "root cwd"))
        return follow_to_open_file(lookup, found);
    const char *text = link_read(found->folder, found->name);
    if (text && text[0] != '/')
        return refuse(ENOTDIR);
    return follow_text(walk, text ? path_for_step(lookup->spec, text) : NULL);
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

/* The slash before the first name that is ".", ".." or empty between two slashes; or NULL. */
static const char *first_odd_name(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        const char *end = slash + 1 + (slash[1] == '.' ? 1 + (slash[2] == '.') : 0);
        if (*end == '/' || (!*end && end != slash + 1))
            return slash;
    }
    return NULL;
}

/* Whether the rest is plain names, so that one call can pass them all. */
static bool may_skip_ahead(const struct walk *walk, const char *path)
{
    const struct spec *spec = walk->lookup->spec;
    const struct mount *mount = real_mount(spec, real_to_inside(spec, path));

    return !walk->goes_by_names && mount->kind != MOUNT_PROC && !first_odd_name(walk->rest);
}

/*
 * Where dots or a link lie far ahead: passes many of the plain folders after `path` in one call. A
 * leap that meets anything but folders is halved. Returns whether the walk has moved.
 */
static bool leap_over_folders(struct walk *walk, const char *path, struct found *found)
{
    const char *end = first_odd_name(walk->rest) ?: strrchr(walk->rest, '/');

    /* The last name is left to visit(). */
    if (end && !end[strspn(end, "/")])
        end = memrchr(walk->rest, '/', (size_t)(end - walk->rest));
    while (end && end - walk->rest >= SHORTEST_LEAP) {
        const size_t length = (size_t)(end - walk->rest);
        const char *folder = arena_format("%s%.*s", path, (int)length, walk->rest);
        walk->bytes += strlen(folder);
        if (examine(walk, folder, found) == 0 && S_ISDIR(found->status.stx_mode)) {
            walk->at = folder;
            walk->rest = end;
            return true;
        }
        end = memrchr(walk->rest, '/', length / 2);
    }
    return false;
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
        const int result = examine(walk, whole, found);
        /* A private file that is a link covers a placeholder, which is no folder. */
        if (result < 0 && errno != ELOOP && errno != ENOTDIR) {
            walk->rest = "";
            return -1;
        }
        walk->goes_by_names = result < 0;
        if (result == 0) {
            walk->at = path_parent(whole);
            walk->rest = strcmp(strrchr(walk->rest, '/') ?: "", "/") == 0 ? "/" : "";
            return S_ISLNK(found->status.stx_mode) || *walk->rest ? visit(walk, whole, found) : 1;
        }
    }
    if (!is_last && mount->kind != MOUNT_PROC && leap_over_folders(walk, path, found))
        return 0;
    if (examine(walk, path, found) < 0)
        return -1;
    if (S_ISLNK(found->status.stx_mode) && follows)
        return follow_link(walk, found, is_last);
    if (!is_last && !S_ISDIR(found->status.stx_mode))
        return refuse(found->status.stx_mode ? ENOTDIR : ENOENT);
    walk->at = path;
    return is_last;
}

static bool leaves_mount(const struct walk *walk)
{
    const struct spec *spec = walk->lookup->spec;

    return walk->lookup->resolve & RESOLVE_NO_XDEV &&
           real_mount(spec, real_to_inside(spec, walk->at)) !=
               real_mount(spec, real_to_inside(spec, walk->start ?: "/"));
}

static int step_up(struct walk *walk)
{
    const struct spec *spec = walk->lookup->spec;
    const struct mount *mount = real_mount(spec, real_to_inside(spec, walk->at));

    if (mount->kind == MOUNT_HIDDEN && !mount->is_decoy && !mount_has_children(spec, mount))
        return refuse(EACCES);
    if (strcmp(walk->at, walk->top) != 0)
        walk->at = path_parent(walk->at);
    else if (walk->lookup->resolve & RESOLVE_BENEATH)
        return refuse(EXDEV);
    return 0;
}

/* For a path that ends in ".", ".." or nothing but slashes. */
static int end_in_folder(const struct walk *walk, struct found *found)
{
    found->ends_in_dots = true;
    if (walk->at == walk->start && without_removed_suffix(walk->at) &&
        translate_descriptor(walk->lookup, walk->from, found) == 0 && found->mount)
        return S_ISDIR(found->status.stx_mode) ? 0 : refuse(ENOTDIR);
    if (examine(walk, walk->at, found) < 0)
        return -1;
    if (!S_ISDIR(found->status.stx_mode))
        return refuse(found->status.stx_mode ? ENOTDIR : ENOENT);
    return 0;
}

static int walk_names(struct walk *walk, struct found *found)
{
    const struct spec *spec = walk->lookup->spec;

    for (int result = 0;;) {
        if (leaves_mount(walk))
            return refuse(EXDEV);
        if (result)
            return 0;
        walk->rest += strspn(walk->rest, "/");
        const size_t length = strcspn(walk->rest, "/");
        if (!length)
            return end_in_folder(walk, found);
        if ((walk->bytes += strlen(walk->at)) > MOST_WALKED_BYTES)
            return refuse(ENAMETOOLONG);
        const char *name = arena_slice(walk->rest, length);
        walk->rest += length;
        if (strcmp(name, "..") == 0)
            result = step_up(walk);
        else if (strcmp(name, ".") != 0)
            result =
                visit(walk, path_join(walk->at, spelling_of_name(spec, walk->at, name)), found);
        if (result < 0)
            return -1;
    }
}

/* The kernel's path of the folder at which a relative path starts, or NULL and errno. */
static const char *starting_folder(const struct lookup *lookup, int from)
{
    READING_STEP;
    const char *path = link_read(AT_FDCWD, thread_fd_path(lookup->thread, from).text);

    if (!path) {
        OWNED_FD folder = thread_open_descriptor(lookup->thread, from);
        path = folder < 0 ? NULL : lookup_path_of(folder);
    }
    if (!path || is_clean(path))
        return path;
    errno = ENOTDIR;
    return NULL;
}

int translate_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                   struct found *found)
{
    const bool is_scoped = lookup->resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT);
    struct walk walk = {lookup, last, .at = "/", .rest = path, .top = "/", .from = from};

    if (!path[0])
        return refuse(ENOENT);
    if (path[0] == '/' && lookup->resolve & RESOLVE_BENEATH)
        return refuse(EXDEV);
    const char *start = "/";
    if (path[0] != '/' || is_scoped) {
        start = starting_folder(lookup, from);
        walk.at = walk.start = start ? path_for_step(lookup->spec, start) : NULL;
    }
    if (is_scoped)
        walk.top = walk.start;
    /* getcwd() gives the kernel's path for a folder that sbx keeps, such as a box's home. */
    else if (path[0] == '/')
        walk.rest = real_to_step(lookup->spec, path);
    if (!walk.at || identity_act_as_step(lookup->spec) < 0)
        return -1;
    const bool is_plain = walk.rest == path && strings_equal(walk.at, start) && !strstr(path, "..");
    const int result = walk_names(&walk, found);
    identity_act_as_self();
    found->is_in_place &= result == 0 && is_plain && !walk.links && found->status.stx_mode;
    found->rest = walk.rest;
    return result;
}

bool translate_is_on_way_home(const struct lookup *lookup, int from, const char *name)
{
    READING_STEP;
    const char *folder = !*name || strchr(name, '/')
                             ? NULL
                             : link_read(AT_FDCWD, thread_fd_path(lookup->thread, from).text);

    return folder && real_leads_to_own_folder(lookup->spec, path_join(folder, name));
}

int translate_descriptor(const struct lookup *lookup, int fd, struct found *found)
{
    return examine_open_file(lookup, thread_open_descriptor(lookup->thread, fd), found);
}

bool found_is_changeable(const struct found *found)
{
    if (found->mount && found->mount->kind == MOUNT_PTYS)
        return S_ISCHR(found->status.stx_mode) && strcmp(found->name, "ptmx") != 0;
    return found->is_anonymous || (found->mount && mount_is_writable(found->mount));
}

struct translator *translator_open(const struct listener *listener)
{
    struct translator *self = arena_alloc(sizeof *self);

    identity_prepare_reading(listener->spec);
    self->listener = listener;
    self->host_root = open("/", O_PATH | O_CLOEXEC);
    self->terminals.limit = self->readers.limit = self->instances.limit = SIZE_MAX / 2;
    if (self->host_root < 0)
        return NULL;
    renamed_open(self);
    return self;
}

void translator_close(struct translator *self)
{
    fd_close(&self->host_root);
    terminals_close(self);
    fifos_close(self);
    inotify_close(self);
    renamed_close(self);
}
