/* The views of the host's own tree, and what can be asked of any view. */
#include "guard/classifier/tree_view.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>

enum {
    MOST_VISITS = 2000000,
};

static bool host_status(const struct tree_view *view, const char *path, struct stat *status)
{
    (void)view;
    if (lstat(path, status) == 0)
        return true;
    if (errno != ENAMETOOLONG)
        return false;
    /* Git gets there by a relative path. */
    OWNED_FD folder = open(path_parent(path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && fstatat(folder, path_name(path), status, AT_SYMLINK_NOFOLLOW) == 0;
}

static int host_open(const struct tree_view *view, const char *path, int flags)
{
    (void)view;
    return open_no_links(AT_FDCWD, path, flags & O_PATH ? flags : flags | O_NONBLOCK | O_NOCTTY, 0);
}

static bool host_list(const struct tree_view *view, const char *folder, string_list *names)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    (void)view;
    return dir_names(dir, names) == 0;
}

const struct tree_view tree_before_change = {host_status, host_open, host_list, NULL};
const struct tree_view tree_after_change = {host_status, host_open, host_list, NULL};

mode_t tree_view_type(const struct tree_view *view, const char *path)
{
    struct stat status;

    return view->status(view, path, &status) ? status.st_mode & S_IFMT : 0;
}

const char *tree_view_link(const struct tree_view *view, const char *path)
{
    OWNED_FD fd = view->open(view, path, O_PATH | O_NOFOLLOW);

    return fd < 0 ? NULL : link_read(fd, "");
}

struct walk {
    const struct tree_view *view;
    tree_visitor *visit;
    void *context;
    size_t visits;
};

static bool walk_folder(struct walk *walk, const char *folder)
{
    string_list names = {0};

    if (!walk->view->list(walk->view, folder, &names))
        return false;
    list_each (name, &names) {
        ARENA_SCOPE;
        const char *path = path_join(folder, *name);
        struct stat status;
        if (++walk->visits > MOST_VISITS)
            return false;
        errno = ENOENT;
        if (walk->view->status(walk->view, path, &status)) {
            enum walk_choice choice = walk->visit(walk->context, path, &status);
            if (choice == WALK_STOP)
                return false;
            if (choice == WALK_ON && S_ISDIR(status.st_mode) && !walk_folder(walk, path))
                return false;
        } else if (errno != ENOENT) {
            return false;
        }
    }
    return true;
}

bool tree_view_walk(const struct tree_view *view, const char *folder, tree_visitor *visit,
                    void *context)
{
    return walk_folder(&(struct walk){view, visit, context, 0}, folder);
}

struct moved_view {
    struct tree_view view;
    const struct tree_view *real;
    const char *from, *to;
};

static const char *before_move(const struct moved_view *moved, const char *path)
{
    const char *rest = path_under(path, moved->to);

    if (!rest)
        return path;
    return rest[0] ? path_join(moved->from, rest) : moved->from;
}

static bool moved_status(const struct tree_view *view, const char *path, struct stat *status)
{
    const struct moved_view *moved = OWNER_OF(view, struct moved_view, view);

    return moved->real->status(moved->real, before_move(moved, path), status);
}

static int moved_open(const struct tree_view *view, const char *path, int flags)
{
    const struct moved_view *moved = OWNER_OF(view, struct moved_view, view);

    return moved->real->open(moved->real, before_move(moved, path), flags);
}

static bool moved_list(const struct tree_view *view, const char *folder, string_list *names)
{
    const struct moved_view *moved = OWNER_OF(view, struct moved_view, view);

    return moved->real->list(moved->real, before_move(moved, folder), names);
}

const struct tree_view *tree_view_moved(const struct tree_view *view, const char *from,
                                        const char *to)
{
    struct moved_view *moved = arena_alloc(sizeof *moved);

    *moved = (struct moved_view){{moved_status, moved_open, moved_list, view}, view, from, to};
    return &moved->view;
}

bool tree_view_is_stage(const struct tree_view *view)
{
    return view->base && view->status != moved_status;
}
