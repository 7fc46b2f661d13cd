/*
 * What git makes of a path, from the folders above it alone. A folder is a git folder if it is
 * named .git or has HEAD and objects, and a work tree if it has a .git. No index or list of work
 * trees is read, so a step gains nothing by editing those. In a stage a name counts if either side
 * has it, since the user may apply any part.
 */
#include "guard/classifier/state.h"

#include "guard/leftovers.h"
#include "util/date.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>

enum {
    FOLDERS_A_STRIDE = 12,
};

static bool is(const char *text, const char *word)
{
    return strcmp(text, word) == 0;
}

static mode_t type_in_either(const struct tree_view *view, const char *folder, const char *name)
{
    const char *path = path_join(folder, name);
    const mode_t type = tree_view_type(view, path);

    return type || !view->base ? type : tree_view_type(view->base, path);
}

static bool has_head(const struct tree_view *view, const char *folder)
{
    mode_t type = type_in_either(view, folder, "HEAD");

    if (S_ISDIR(type) && view->base)
        return has_head(view->base, folder);
    return type && !S_ISDIR(type);
}

static bool has_store(const struct tree_view *view, const char *folder)
{
    return type_in_either(view, folder, "objects") || type_in_either(view, folder, "commondir");
}

bool repositories_is_in_baseline(const struct classifier *classifier, const char *git)
{
    return sorted_strings_have(&classifier->present, path_join(git, "config"));
}

bool repositories_is_git_folder(const struct tree_view *view, const char *folder)
{
    if (is(name_fold(path_name(folder)), ".git"))
        return true;
    if (has_head(view, folder) && has_store(view, folder))
        return true;
    /* A linked work tree's folder, which git fills one file at a time. */
    const char *nest = path_parent(folder);
    return is(path_name(nest), "worktrees") && repositories_is_git_folder(view, path_parent(nest));
}

const char *repositories_earlier_pointer(const struct classifier *classifier, const char *work_tree)
{
    const char *dot_git = path_join(work_tree, ".git");

    if (!sorted_strings_have(&classifier->pointers, dot_git))
        return NULL;
    return baseline_find(classifier->baseline, BASELINE_POINTER, dot_git)->detail;
}

static bool had_dot_git(const struct classifier *classifier, const char *work_tree)
{
    return repositories_earlier_pointer(classifier, work_tree) ||
           repositories_is_in_baseline(classifier, path_join(work_tree, ".git"));
}

bool repositories_is_work_tree(const struct question *question, const char *folder)
{
    return had_dot_git(question->classifier, folder) ||
           type_in_either(question->view, folder, ".git");
}

const char *repositories_git_folder_of(const struct tree_view *view, const char *work_tree)
{
    const char *dot_git = path_join(work_tree, ".git");
    mode_t type = tree_view_type(view, dot_git);

    if (S_ISREG(type)) {
        OWNED_FD fd = view->open(view, dot_git, O_RDONLY);
        return content_pointer(fd, work_tree, "gitdir: ") ?: dot_git;
    }
    return S_ISLNK(type) ? repository_folder(work_tree) ?: dot_git : dot_git;
}

bool repositories_is_new(const struct classifier *classifier, const char *path)
{
    struct statx status;

    return file_examine(AT_FDCWD, path, &status) == 0 && status.stx_btime.tv_sec &&
           nanoseconds(status.stx_btime) >= time_in_nanoseconds(classifier->began);
}

/* For the scan. To make or rename a file changes both the file and its folder. */
static bool may_have_arrived(const struct classifier *classifier, const char *path)
{
    struct stat file, folder;

    if (lstat(path, &file) < 0 || lstat(path_parent(path), &folder) < 0)
        return true;
    return !time_is_before(file.st_ctim, classifier->began) &&
           !time_is_before(folder.st_ctim, classifier->began);
}

static bool makes_git_folder(const struct question *question, const char *folder, const char *name)
{
    const struct tree_view *view = question->view;

    if (is(name, "head")) {
        if (S_ISDIR(question->change->mode) || !has_store(view, folder))
            return false;
    } else if (!(is(name, "objects") || is(name, "commondir")) || !has_head(view, folder)) {
        return false;
    }
    if (view != &tree_after_change)
        return !repositories_is_git_folder(view->base ?: view, folder);
    if (is(name_fold(path_name(folder)), ".git"))
        return false;
    return !repositories_is_in_baseline(question->classifier, folder) &&
           may_have_arrived(question->classifier, question->change->path);
}

static bool makes_work_tree(const struct question *question, const char *folder)
{
    const struct proposed_change *change = question->change;
    const struct tree_view *view = question->view;

    if (view == &tree_after_change)
        return !had_dot_git(question->classifier, folder) &&
               may_have_arrived(question->classifier, change->path);
    return !S_ISDIR(change->mode) || !S_ISDIR(tree_view_type(view->base ?: view, change->path));
}

static void add_role(role_list *roles, enum git_role kind, const char *folder, const char *rest)
{
    list_push(roles, (struct role){kind, folder, rest});
}

static void add_obeyed(const struct question *question, const char *git, const char *from,
                       role_list *roles)
{
    string_list paths = obeyed_paths(question->classifier, question->view, git, from);

    if (obeyed_cover(&paths, question->change->path, S_ISLNK(question->change->mode)))
        add_role(roles, ROLE_OBEYED, from, "");
}

/* A bare repository may have the workspace inside it. */
static bool is_across_workspace(const struct question *question, const char *git)
{
    const char *workspace = question->classifier->workspace;

    return path_under(question->change->path, workspace) && !path_under(git, workspace);
}

static bool is_in_inner_git_folder(const struct question *question, const char *git)
{
    const char *folder = path_parent(question->change->path);

    for (; !is(folder, git); folder = path_parent(folder))
        if (repositories_is_git_folder(question->view, folder))
            return true;
    return false;
}

void repositories_roles_in(const struct question *question, const char *git, role_list *roles)
{
    const struct proposed_change *change = question->change;
    const char *rest = name_fold(path_under(change->path, git));

    if (S_ISLNK(change->mode) && !is_across_workspace(question, git))
        add_role(roles, ROLE_LINK, git, rest);
    for (const struct git_name *name = git_names; name->path; name++)
        if (path_under(rest, name->path))
            add_role(roles, name->role, git, rest);
    if (S_ISREG(change->mode) && path_under(rest, "modules")) {
        bool is_inner = is_in_inner_git_folder(question, git);
        add_role(roles, is_inner ? ROLE_INNER_MODULE : ROLE_MODULE, git, rest);
    }
    /* A fetch in a submodule runs in its git folder. */
    add_obeyed(question, git, git, roles);
}

static void add_work_tree_roles(const struct question *question, const char *work_tree,
                                role_list *roles)
{
    const struct tree_view *view = question->view;
    const char *git = repositories_git_folder_of(view, work_tree);
    const char *earlier = view->base
                              ? repositories_git_folder_of(view->base, work_tree)
                              : repositories_earlier_pointer(question->classifier, work_tree);

    add_obeyed(question, git, work_tree, roles);
    if (earlier && earlier[0] && !is(earlier, git))
        add_obeyed(question, earlier, work_tree, roles);
}

static const char *outermost_root(const struct classifier *classifier, const char *path)
{
    const char *found = NULL;

    list_each (root, &classifier->roots)
        if (path_under(path, *root) && (!found || path_under(found, *root)))
            found = *root;
    return found;
}

/*
 * Where to go on looking for repositories, from `folder` upwards. A stage does not change while it
 * is judged, so the folders that the last path shares with this one need no second look.
 */
static const char *past_ordinary_folders(const struct question *question, const char *folder,
                                         const char *root)
{
    struct ordinary_folders *known = &question->classifier->ordinary;
    const char *above = folder;

    if (!tree_view_is_stage(question->view))
        return folder;
    for (; !is(above, root); above = path_parent(above)) {
        if (strlen(above) > known->top_length && path_under(buffer_string(&known->path), above)) {
            above = arena_slice(above, known->top_length);
            break;
        }
        if (repositories_is_git_folder(question->view, above) ||
            repositories_is_work_tree(question, above))
            break;
    }
    buffer_free(&known->path);
    buffer_add_string(&known->path, folder);
    known->top_length = strlen(above);
    return path_under(above, root) ? above : root;
}

static bool lacks_entry(int start, const char *folder, const char *name)
{
    struct stat status;

    return fstatat(start, path_join(folder, name), &status, AT_SYMLINK_NOFOLLOW) < 0 &&
           errno == ENOENT;
}

/* Whether a folder of the host's is surely no git folder or work tree. `rest` leads there too. */
static bool is_ordinary(const struct classifier *classifier, const char *folder, int start,
                        const char *rest)
{
    return lacks_entry(start, rest, "HEAD") && lacks_entry(start, rest, ".git") &&
           !is(name_fold(path_name(folder)), ".git") &&
           !is(path_name(path_parent(folder)), "worktrees") && !had_dot_git(classifier, folder);
}

/*
 * The folders from `root` down to `last` that may be a repository's. To look at each by its whole
 * path takes the square of the depth, so deep ones are sifted from a descriptor that moves along.
 */
static string_list folders_to_judge(const struct question *question, const char *root,
                                    const char *last)
{
    char *path = arena_string(last);
    const char *rest = path;
    string_list folders = {0};
    OWNED_FD start = -1;
    size_t depth = 0;

    list_push(&folders, root);
    for (char *end = path + strlen(root); *end;) {
        end = strchrnul(end + 1, '/');
        const char after = *end;
        bool is_wanted = !after || start < 0;
        *end = '\0';
        if (!is_wanted) {
            ARENA_SCOPE;
            is_wanted = !is_ordinary(question->classifier, path, start, rest);
        }
        if (is_wanted)
            list_push(&folders, arena_string(path));
        if (after && ++depth % FOLDERS_A_STRIDE == 0 && !question->view->base) {
            OWNED_FD above = start;
            start = openat(above, rest, O_PATH | O_DIRECTORY | O_CLOEXEC);
            rest = start < 0 ? path : end + 1;
        }
        *end = after;
    }
    return folders;
}

role_list repositories_roles(const struct question *question)
{
    const struct proposed_change *change = question->change;
    const struct tree_view *view = question->view;
    const char *root = outermost_root(question->classifier, change->path);
    const char *name = name_fold(path_name(change->path)), *parent = path_parent(change->path);
    role_list roles = {0};

    if (!root || is(root, change->path))
        return roles;
    bool is_completed = change->mode && makes_git_folder(question, parent, name);
    const char *first = is_completed ? parent : past_ordinary_folders(question, parent, root);
    for (string_list folders = folders_to_judge(question, root, first); folders.count;) {
        const char *folder = folders.items[--folders.count];
        /* To delete a whole repository plants nothing. */
        bool is_deleted = !change->mode && view->base && !S_ISDIR(tree_view_type(view, folder));
        bool is_git =
            (is_completed && is(folder, parent)) || repositories_is_git_folder(view, folder);
        if (!is_deleted && is_git)
            repositories_roles_in(question, folder, &roles);
        if (!is_deleted && repositories_is_work_tree(question, folder))
            add_work_tree_roles(question, folder, &roles);
    }
    if (is_completed)
        add_role(&roles, ROLE_GIT_FOLDER, parent, name);
    if (change->mode && is(name, ".git") && !S_ISDIR(change->mode))
        add_role(&roles, ROLE_POINTER, parent, name);
    if (change->mode && is(name, ".git") && makes_work_tree(question, parent))
        add_role(&roles, ROLE_WORK_TREE, parent, name);
    return roles;
}
