#include "box/stage/entry.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/subids.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ON_HOST SIZE_MAX

enum {
    LONGEST_FOLDER = PATH_MAX - NAME_MAX - 2,
};

/* A name in one layer, or on the host. */
struct layer_name {
    const char *name;
    size_t layer;
    struct stat status;
    bool is_opaque;
};

typedef LIST(struct layer_name *) layer_name_list;

mode_t entry_mode(const struct stat *status)
{
    return status->st_mode & (S_IFMT | (S_ISDIR(status->st_mode) ? 01777 : 0777));
}

static struct entry *refuse_root(const struct entry *entry, const char *path, struct error *error)
{
    error_set_errno(error, "cannot open %s", path);
    entry_close_root(entry);
    return NULL;
}

struct entry *entry_open_root(const char *path, const string_list *layers, bool is_git,
                              struct error *error)
{
    struct stage_root *root = arena_alloc(sizeof *root);
    struct entry *entry = arena_alloc(sizeof *entry);

    *root = (struct stage_root){path, open_as_folder(AT_FDCWD, path), {0}, is_git, false};
    *entry = (struct entry){.root = root, .path = path, .name = path_name(path), .inner = "."};
    if (root->host < 0 || fstat(root->host, &entry->host) < 0)
        return refuse_root(entry, path, error);
    entry->staged = entry->host;
    list_each (layer, layers) {
        int fd = open(*layer, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0)
            return refuse_root(entry, *layer, error);
        list_push(&entry->layers, root->layers.count);
        list_push(&root->layers, fd);
    }
    return entry;
}

struct entry *entry_open_image(const char *image, const string_list *layers, struct error *error)
{
    struct entry *entry = entry_open_root(image, layers, false, error);
    struct stage_root *root = entry ? (struct stage_root *)entry->root : NULL;

    if (root) {
        entry->path = root->path = "/";
        root->is_image = true;
    }
    return entry;
}

void entry_close_root(const struct entry *entry)
{
    close(entry->root->host);
    list_each (layer, &entry->root->layers)
        close(*layer);
}

/* The first byte of one of overlayfs's attributes: 0 if it is empty, and -1 if it is missing. */
static int read_overlay_xattr(int fd, const char *name)
{
    char value[256] = "";

    return fgetxattr(fd, name, value, sizeof value) < 0 ? -1 : (unsigned char)value[0];
}

/* Leaves the mode 0 for a whiteout. */
static int stat_in_layer(int dir, bool has_marked_whiteouts, struct layer_name *seen)
{
    struct stat *status = &seen->status;

    if (fstatat(dir, seen->name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISCHR(status->st_mode) && status->st_rdev == 0)
        status->st_mode = 0;
    if (!S_ISDIR(status->st_mode) &&
        !(has_marked_whiteouts && S_ISREG(status->st_mode) && status->st_size == 0))
        return 0;

    OWNED_FD fd = open_to_read(dir, seen->name);
    if (fd < 0)
        return -1;
    if (S_ISDIR(status->st_mode))
        seen->is_opaque = read_overlay_xattr(fd, "user.overlay.opaque") == 'y';
    else if (read_overlay_xattr(fd, "user.overlay.whiteout") >= 0)
        status->st_mode = 0;
    return 0;
}

/* In a live box a name can go at any moment. */
static bool is_gone(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

static int list_layer(const struct entry *folder, size_t layer, layer_name_list *all)
{
    const struct stage_root *root = folder->root;
    OWNED_DIR dir =
        dir_open_no_links(layer == ON_HOST ? root->host : root->layers.items[layer], folder->inner);

    if (!dir)
        return is_gone() ? 0 : -1;
    bool has_marked_whiteouts = read_overlay_xattr(dir->fd, "user.overlay.opaque") == 'x';
    string_list names = {0};
    if (dir_names(dir, &names) < 0 && !is_gone())
        return -1;
    list_each (name, &names) {
        if (strcmp(*name, ENTRY_TEMP_NAME) == 0 && !root->is_image)
            continue;
        struct layer_name *seen = arena_alloc(sizeof *seen);
        *seen = (struct layer_name){.name = *name, .layer = layer};
        if (layer == ON_HOST || stat_in_layer(dir->fd, has_marked_whiteouts, seen) == 0)
            list_push(all, seen);
        else if (!is_gone())
            return -1;
    }
    return 0;
}

static int by_name_then_layer(const void *a, const void *b)
{
    const struct layer_name *one = *(struct layer_name *const *)a,
                            *other = *(struct layer_name *const *)b;

    return strcmp(one->name, other->name)
               ?: (one->layer > other->layer) - (one->layer < other->layer);
}

/* Combines what the layers have under one name, as overlayfs does. */
static struct entry *merge_layers(const struct entry *folder, struct layer_name *const *seen,
                                  size_t count)
{
    struct entry *entry = arena_alloc(sizeof *entry);
    const char *path = path_join(folder->path, seen[0]->name);

    *entry = (struct entry){
        .root = folder->root,
        .parent = folder,
        .path = path,
        .name = path_name(path),
        .inner = path_under(path, folder->root->path),
        .staged = seen[0]->status,
        .covers_layer = count > 1 && seen[1]->layer != ON_HOST,
        .layers = {arena_alloc(count * sizeof(size_t)), 0, count},
    };
    for (size_t i = 0; i < count && seen[i]->layer != ON_HOST && !entry->hides_host; i++) {
        bool is_folder = S_ISDIR(seen[i]->status.st_mode);
        if (is_folder || i == 0)
            list_push(&entry->layers, seen[i]->layer);
        entry->hides_host = !is_folder || seen[i]->is_opaque;
    }
    entry->hides_host |= folder->hides_host;

    mode_t mode = entry->staged.st_mode;
    entry->is_special = mode && !S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode);
    if (entry->is_special)
        entry->staged.st_mode = 0;
    return entry;
}

struct entry *entry_on_host(const struct entry *folder, const char *name)
{
    struct layer_name *seen = &(struct layer_name){.name = name, .layer = ON_HOST};
    struct entry *entry = merge_layers(folder, &seen, 1);
    OWNED_FD fd = entry_open(entry, SIDE_HOST, O_PATH | O_NOFOLLOW);

    if (fd >= 0)
        fstat(fd, &entry->host);
    entry->is_too_deep = strlen(entry->inner) > LONGEST_FOLDER;
    return entry;
}

/* Not by inode number, which FUSE may make up for each name. */
static int by_host_file(const void *a, const void *b)
{
    const struct stat *one = &(*(struct entry *const *)a)->host,
                      *other = &(*(struct entry *const *)b)->host;

    return memcmp(&one->st_ctim, &other->st_ctim, sizeof one->st_ctim)
               ?: memcmp(&one->st_mtim, &other->st_mtim, sizeof one->st_mtim)
               ?: memcmp(&one->st_size, &other->st_size, sizeof one->st_size);
}

/* The entries that look alike on the host, if the box deletes some of them and keeps others. */
static entry_list find_lookalikes(const entry_list *children)
{
    entry_list found = {0}, shared = {0};

    list_each (entry, children)
        if ((*entry)->host.st_mode)
            list_push(&shared, *entry);
    list_sort(&shared, by_host_file);
    for (size_t first = 0, end; first < shared.count; first = end) {
        size_t kept = 0;
        for (end = first;
             end < shared.count && !by_host_file(shared.items + first, shared.items + end); end++)
            kept += shared.items[end]->staged.st_mode != 0;
        for (size_t i = first; kept && kept < end - first && i < end; i++)
            list_push(&found, shared.items[i]);
    }
    return found;
}

/*
 * Where the host ignores case, both names of a file that a step has respelt lead to it. It would
 * be the same under one, and deleted under the other. So only the name that is listed counts.
 */
static int forget_aliases(const struct entry *folder, const entry_list *children)
{
    entry_list suspects = find_lookalikes(children);
    layer_name_list listed = {0};

    if (suspects.count && list_layer(folder, ON_HOST, &listed) < 0)
        return -1;
    if (!listed.count)
        return 0;
    list_sort(&listed, by_name_then_layer);
    bool is_any = false;
    list_each (entry, &suspects) {
        const struct layer_name *key =
            &(struct layer_name){.name = (*entry)->name, .layer = ON_HOST};
        if (list_search(&listed, &key, by_name_then_layer))
            continue;
        (*entry)->host = (struct stat){0};
        is_any = true;
    }
    list_each (entry, &suspects)
        (*entry)->has_alias = is_any;
    return 0;
}

static int list_both_sides(const struct entry *folder, bool deleted, entry_list *children)
{
    bool host_has_it = S_ISDIR(folder->host.st_mode);
    layer_name_list all = {0};

    if (S_ISDIR(folder->staged.st_mode))
        list_each (layer, &folder->layers)
            if (list_layer(folder, *layer, &all) < 0)
                return -1;
    if (deleted && host_has_it && folder->hides_host && list_layer(folder, ON_HOST, &all) < 0)
        return -1;
    if (!all.count)
        return 0;
    list_sort(&all, by_name_then_layer);

    OWNED_FD host = host_has_it ? entry_open(folder, SIDE_HOST, O_PATH | O_DIRECTORY) : -1;
    if (host_has_it && host < 0 && !is_gone())
        return -1;
    for (size_t first = 0, end; first < all.count; first = end) {
        for (end = first + 1;
             end < all.count && strcmp(all.items[end]->name, all.items[first]->name) == 0;)
            end++;
        struct entry *entry = merge_layers(folder, all.items + first, end - first);
        if (host >= 0 && fstatat(host, entry->name, &entry->host, AT_SYMLINK_NOFOLLOW) < 0 &&
            !is_gone())
            return -1;
        entry->is_too_deep = strlen(entry->inner) > LONGEST_FOLDER &&
                             (S_ISDIR(entry->staged.st_mode) || S_ISDIR(entry->host.st_mode));
        list_push(children, entry);
    }
    return forget_aliases(folder, children);
}

int entry_children(const struct entry *folder, bool deleted, entry_list *children,
                   struct error *error)
{
    *children = (entry_list){0};
    if (!folder->is_too_deep && list_both_sides(folder, deleted, children) < 0)
        return fail_errno(error, "cannot compare %s with the box", folder->path);
    return 0;
}

int entry_open(const struct entry *entry, enum side side, int flags)
{
    const struct stage_root *root = entry->root;

    return open_no_links(side == SIDE_HOST ? root->host
                                           : root->layers.items[entry->layers.items[0]],
                         entry->inner, flags & O_PATH ? flags : flags | O_NONBLOCK | O_NOCTTY, 0);
}

int entry_read(const struct entry *entry, enum side side, struct buffer *content)
{
    mode_t mode = entry_status(entry, side)->st_mode;

    if (!S_ISREG(mode) && !S_ISLNK(mode))
        return 0;
    OWNED_FD fd = entry_open(entry, side, S_ISLNK(mode) ? O_PATH | O_NOFOLLOW : O_RDONLY);
    if (fd < 0)
        return -1;
    if (S_ISREG(mode))
        return buffer_read(content, fd);
    const char *target = link_read(fd, "");
    if (target)
        buffer_add_string(content, target);
    return target ? 0 : -1;
}

bool entry_has_on_host(const struct entry *folder, const char *name)
{
    OWNED_FD fd = S_ISDIR(folder->host.st_mode)
                      ? open_place(folder->root->host, path_join(folder->inner, name))
                      : -1;

    return fd >= 0;
}

bool entry_is_in_dot_git(const struct entry *entry)
{
    return entry->root->is_git || strstr(arena_format("/%s", entry->inner), "/.git/");
}

bool entry_was_copied(const struct entry *entry)
{
    mode_t mode = entry->staged.st_mode;
    OWNED_FD fd = S_ISREG(mode) || S_ISDIR(mode) ? entry_open(entry, SIDE_STAGED, O_RDONLY) : -1;

    return fd >= 0 && read_overlay_xattr(fd, "user.overlay.origin") >= 0;
}

/* The owner of a user namespace has every capability over the files of the ids mapped in it. */
bool entry_ignore_modes(void)
{
    static bool has_tried;

    if (has_tried || geteuid() == 0)
        return false;
    has_tried = true;
    return subids_enter_namespace();
}
