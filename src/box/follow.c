/*
 * Overlayfs looks a name up once, and keeps the answer while the name is in use. So a process keeps
 * in view a file that the host has replaced, and a folder that the box made never gains the host's
 * files. Besides, a copy that was applied covers the host's later versions.
 *
 * This compares the view (the mounted stage) with the host at such paths. Where the box has changed
 * nothing, it writes the host's version through the mount, which keeps the kernel's caches right
 * and tells programs that watch the file. The base then says that both sides agree, so the copy
 * is no change, and goes when the box is next idle.
 */
#include "box/follow.h"

#include "box/objects.h"
#include "box/restore.h"
#include "box/transfer.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct walk {
    const struct follower *follower;
    struct touched touched;
    bool only_looks; /* it fails at the first thing that is due */
    struct error *error;
};

/* A folder in the view. */
struct place {
    const struct entry *entry;
    int view;
    bool may_differ;  /* in names that no layer has */
    bool was_applied; /* so if it hides the host's names, these are newer */
};

static int follow_folder(struct walk *walk, const struct entry *entry, int view,
                         const struct place *parent);

static int refuse(const struct walk *walk, const struct entry *entry)
{
    /* Overlayfs knows the folder under its old name, and takes no second one. */
    if (errno == ESTALE)
        return fail(walk->error, "%s was moved on the host while in use in the box", entry->path);
    return fail_errno(walk->error, "cannot show the box what has changed at %s", entry->path);
}

static bool is_copyable(mode_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode) || S_ISDIR(mode);
}

/* Whether only the host has changed it. */
static bool is_outdated(struct walk *walk, const struct entry *entry, struct file_base *file_base)
{
    struct file_base plain = *file_base;

    if (!walk->follower->is_alone)
        plain.flags &= ~FILE_BASE_OVERTAKEN;
    if (!file_base_matches(&plain, entry, SIDE_HOST))
        return file_base_matches(file_base, entry, SIDE_STAGED);
    file_base_restamp(&walk->touched.file_bases, file_base, entry);
    return false;
}

/* A step that was just starting is not stopped, and may have written it since it was listed. */
static bool is_as_listed(const struct entry *entry)
{
    struct stat now;

    if (fstatat(entry->root->layers.items[0], entry->inner, &now, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    return !S_ISREG(now.st_mode) || file_base_is_same_file(&now, &entry->staged);
}

static void agree(struct walk *walk, const struct entry *entry, const struct file_base *agreed)
{
    struct file_base *file_base = touched_file_base(&walk->touched, entry);

    file_base->flags = agreed->flags | (walk->follower->is_alone ? 0 : FILE_BASE_OVERTAKEN);
    file_base->flags |= agreed->mode ? FILE_BASE_IN_LAYER : 0;
    /* A folder that takes the place of a whiteout is opaque. If not, the next walk sees that. */
    file_base->flags |= FILE_BASE_HIDING;
    file_base->mode = agreed->mode;
    file_base->stamp = agreed->stamp;
    file_base->digest = agreed->digest;
}

/* Puts what the host has in the place of a file, an empty folder or nothing. */
static int replace(struct walk *walk, const struct place *place, const struct entry *entry,
                   mode_t seen)
{
    mode_t mode = entry->host.st_mode;
    struct file_base agreed = {0};

    if (walk->only_looks)
        return fail(walk->error, "%s is outdated", entry->path);
    file_base_agree(&walk->touched.file_bases, &agreed, entry, SIDE_HOST);
    unlinkat(place->view, ENTRY_DRAFT, 0);
    int made =
        mode && !S_ISDIR(mode) ? transfer_copy(entry, SIDE_HOST, place->view, ENTRY_DRAFT) : 0;
    int problem = errno;
    /* If the host is writing it just now, the next round or the next step sees to it. */
    bool is_racing = mode && !S_ISDIR(mode) && transfer_check(entry, walk->error) < 0;
    if (made < 0 || is_racing || !is_as_listed(entry)) {
        unlinkat(place->view, ENTRY_DRAFT, 0);
        errno = problem;
        return made < 0 && !is_racing ? refuse(walk, entry) : 0;
    }

    bool is_one_rename = mode && !S_ISDIR(mode) && !S_ISDIR(seen);
    if (seen && !is_one_rename &&
        unlinkat(place->view, entry->name, S_ISDIR(seen) ? AT_REMOVEDIR : 0) < 0) {
        unlinkat(place->view, ENTRY_DRAFT, 0);
        return S_ISDIR(seen) ? 0 : refuse(walk, entry);
    }
    if (S_ISDIR(mode) ? transfer_copy(entry, SIDE_HOST, place->view, entry->name) < 0
                      : mode && renameat(place->view, ENTRY_DRAFT, place->view, entry->name) < 0)
        return refuse(walk, entry);
    agree(walk, entry, &agreed);
    if (!S_ISDIR(mode))
        return 0;

    struct entry empty = *entry;
    empty.staged.st_mode = 0;
    empty.hides_host = false;
    return follow_folder(walk, &empty, place->view, &(struct place){.may_differ = true});
}

/* Leaves the mode 0 for a name that is missing. Returns false for a mount point, which stays. */
static bool look(const struct place *place, const char *name, struct statx *seen)
{
    if (statx(place->view, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, seen) < 0)
        *seen = (struct statx){0};
    return !(seen->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* A folder that the host has given up goes once all in it has. */
static int follow_lost_folder(struct walk *walk, const struct place *place,
                              const struct entry *entry)
{
    if (follow_folder(walk, entry, place->view, &(struct place){.may_differ = true}) < 0)
        return -1;
    OWNED_DIR dir = dir_open_no_links(place->view, entry->name);
    return dir && !dir_next(dir) ? replace(walk, place, entry, S_IFDIR) : 0;
}

/* A folder that both sides have. `base` is NULL if no layer has it. */
static int follow_mode(struct walk *walk, const struct place *place, const struct entry *entry,
                       struct file_base *file_base, mode_t seen)
{
    mode_t mode = entry_mode(&entry->host);

    if (entry_mode(&(struct stat){.st_mode = seen}) == mode ||
        (entry->layers.count && !(file_base && file_base_matches(file_base, entry, SIDE_STAGED))))
        return 0;
    if (walk->only_looks)
        return fail(walk->error, "the mode of %s is outdated", entry->path);
    OWNED_FD folder = open_no_links(place->view, entry->name, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0 || fchmod(folder, entry->host.st_mode & 07777) < 0)
        return refuse(walk, entry);
    touched_file_base(&walk->touched, entry)->mode = mode;
    return 0;
}

static int follow_staged(struct walk *walk, const struct place *place, const struct entry *entry)
{
    struct file_base *file_base = file_bases_find(&walk->touched.file_bases, entry->path);
    bool is_folder = S_ISDIR(entry->staged.st_mode);
    struct statx seen;

    if (file_base && file_base->flags & FILE_BASE_HOLDS_REFS)
        return 0;
    if (file_base && objects_are_covered(entry, file_base)) {
        if (walk->only_looks)
            return fail(walk->error, "%s covers objects", entry->path);
        objects_uncover(&walk->touched, entry);
        return 0;
    }
    /* A deletion with no whiteout, in a folder that has come to show the host's files. */
    if (!entry->layers.count && look(place, entry->name, &seen) && seen.stx_mode) {
        if (walk->only_looks)
            return fail(walk->error, "%s is back", entry->path);
        return restore_whiteout(entry) < 0 ? refuse(walk, entry) : 0;
    }
    if (is_folder && S_ISDIR(entry->host.st_mode)) {
        if (!look(place, entry->name, &seen))
            return 0;
        if (follow_folder(walk, entry, place->view, place) < 0)
            return -1;
        return follow_mode(walk, place, entry, file_base, entry->staged.st_mode);
    }
    if (!file_base || entry->is_special ||
        (entry->host.st_mode && !is_copyable(entry->host.st_mode)))
        return 0;
    if (!is_outdated(walk, entry, file_base))
        return 0;
    if (!look(place, entry->name, &seen) && !path_under_any(entry->path, &walk->follower->masked))
        return 0;
    if (is_folder)
        return follow_lost_folder(walk, place, entry);
    /* What the process went on to write would be lost. */
    if (in_use_is_written(&walk->follower->in_use, entry->path))
        return 0;
    if (entry->staged.st_mode || !restore_is_removal(entry) || walk->only_looks)
        return replace(walk, place, entry, seen.stx_mode);
    /* No process can hold a whiteout, and without it the host's shows with no copy. */
    file_base->is_kept = false;
    return is_as_listed(entry) && restore_entry(entry) < 0 ? refuse(walk, entry) : 0;
}

static bool has_same_ctime(const struct statx *seen, const struct stat *host)
{
    return seen->stx_ctime.tv_sec == host->st_ctim.tv_sec &&
           seen->stx_ctime.tv_nsec == host->st_ctim.tv_nsec;
}

/* An overlay may use the high bits of an inode number for itself. */
static bool is_same_inode(const struct statx *seen, const struct stat *host)
{
    return (seen->stx_mode & S_IFMT) == (host->st_mode & S_IFMT) &&
           (uint32_t)seen->stx_ino == (uint32_t)host->st_ino && has_same_ctime(seen, host);
}

/* While a file is in use, overlayfs checks access by the mode that it had. A chmod moves one time.
 */
static bool may_have_old_mode(const struct walk *walk, const struct entry *entry)
{
    const struct stat *host = &entry->host;

    return in_use_is_open(&walk->follower->in_use, entry->path) &&
           file_base_is_after(host->st_ctim, walk->touched.since) &&
           time_is_before(host->st_mtim, host->st_ctim);
}

/* Of a name that no layer has. */
static int follow_unstaged(struct walk *walk, const struct place *place, const char *name)
{
    const struct entry *entry = entry_on_host(place->entry, name);
    const struct stat *host = &entry->host;
    struct statx seen;

    if (!look(place, name, &seen) || (host->st_mode && !is_copyable(host->st_mode)))
        return 0;
    if (place->entry->hides_host) {
        struct file_base *file_base = file_bases_find(&walk->touched.file_bases, entry->path);
        bool is_new = file_base ? is_outdated(walk, entry, file_base) : place->was_applied;
        return is_new && host->st_mode && !seen.stx_mode ? replace(walk, place, entry, 0) : 0;
    }
    if (!S_ISDIR(seen.stx_mode)) {
        bool is_current = is_same_inode(&seen, host) && !may_have_old_mode(walk, entry);
        return is_current ? 0 : replace(walk, place, entry, seen.stx_mode);
    }
    if (!S_ISDIR(host->st_mode))
        return follow_lost_folder(walk, place, entry);

    /* A folder's number is made up, but its times are the host's. */
    struct place parent = {.may_differ = !has_same_ctime(&seen, host)};
    if (!parent.may_differ && !in_use_is_beneath(&walk->follower->in_use, entry->path))
        return 0;
    if (follow_folder(walk, entry, place->view, &parent) < 0)
        return -1;
    return follow_mode(walk, place, entry, NULL, seen.stx_mode);
}

static int add_names(int parent, const char *folder, string_list *names)
{
    OWNED_DIR dir = dir_open_no_links(parent, folder);

    if (!dir)
        return -1;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0)
        if (strcmp(entry->d_name, ENTRY_DRAFT) != 0)
            list_push(names, arena_string(entry->d_name));
    return errno ? -1 : 0;
}

/* While a process is reading a folder, all share its list, until the folder changes in the view. */
static int renew_list(struct walk *walk, const struct place *place, const string_list *names,
                      string_list *listed)
{
    bool is_stale = false;
    struct statx seen;

    strings_sort(listed);
    /* Looking up the new name of a folder that the host has renamed also frees its old one. */
    list_each (name, names) {
        bool is_listed = sorted_strings_have(listed, *name);
        look(place, *name, &seen);
        is_stale |= !is_listed != !seen.stx_mode && is_copyable(seen.stx_mode ?: S_IFREG) &&
                    in_use_is_open(&walk->follower->in_use, place->entry->path);
    }
    if (!is_stale)
        return 0;
    if (walk->only_looks)
        return fail(walk->error, "the list of %s is outdated", place->entry->path);
    mknodat(place->view, ENTRY_DRAFT, S_IFREG, 0);
    unlinkat(place->view, ENTRY_DRAFT, 0);
    return 0;
}

/* Overlayfs can neither list nor remove a folder whose lower one is gone. dir_next() hides that. */
static bool is_removed_below(const struct place *place)
{
    OWNED_FD folder = open_no_links(place->view, ".", O_RDONLY | O_DIRECTORY, 0);
    struct dirent first;

    return folder >= 0 && getdents64(folder, &first, sizeof first) < 0 && errno == ENOENT;
}

/* Adds the names that the view or the host lists. */
static int add_listed_names(struct walk *walk, const struct place *place, string_list *names)
{
    const struct entry *folder = place->entry;
    string_list listed = {0};

    if (is_removed_below(place))
        return fail(walk->error,
                    "%s was removed on the host while in use in the box, which still has the old "
                    "folder",
                    folder->path);
    if (add_names(place->view, ".", &listed) < 0)
        return refuse(walk, folder);
    list_each (name, &listed)
        list_push(names, *name);
    if (S_ISDIR(folder->host.st_mode))
        add_names(folder->root->host, folder->inner, names);
    return renew_list(walk, place, names, &listed);
}

static int follow_names(struct walk *walk, const struct place *place)
{
    string_list names = in_use_names(&walk->follower->in_use, place->entry->path);
    entry_list staged;
    size_t at = 0;

    if (touched_children(&walk->touched, place->entry, false, &staged, walk->error) < 0 ||
        (place->may_differ && add_listed_names(walk, place, &names) < 0))
        return -1;
    list_each (entry, &staged)
        if (follow_staged(walk, place, *entry) < 0)
            return -1;
    strings_sort(&names);
    list_each (name, &names) {
        while (at < staged.count && strcmp(staged.items[at]->name, *name) < 0)
            at++;
        bool is_done = (at < staged.count && strcmp(staged.items[at]->name, *name) == 0) ||
                       (name > names.items && strcmp(name[-1], *name) == 0);
        if (!is_done && follow_unstaged(walk, place, *name) < 0)
            return -1;
    }
    return 0;
}

/* `view` is the parent's, or the box's root for a staged root, which has no `parent`. */
static int follow_folder(struct walk *walk, const struct entry *entry, int view,
                         const struct place *parent)
{
    const struct file_base *file_base = file_bases_find(&walk->touched.file_bases, entry->path);
    OWNED_FD folder =
        open_no_links(view, parent ? entry->name : entry->path + 1, O_PATH | O_DIRECTORY, 0);
    struct place place = {
        .entry = entry,
        .view = folder,
        .may_differ = file_base_is_after(entry->host.st_ctim, walk->touched.since),
        .was_applied =
            file_base ? file_base->flags & FILE_BASE_APPLIED : parent && parent->was_applied,
    };

    if (folder < 0 || entry->is_too_deep)
        return folder < 0 && errno == EACCES ? refuse(walk, entry) : 0;
    /* A folder may have been swapped with all in it, which a root cannot be. */
    if (parent && parent->may_differ && (!parent->entry || parent->entry->parent))
        place.may_differ = true;
    place.may_differ |= entry->hides_host && place.was_applied;
    return follow_names(walk, &place);
}

/* The box may show something else there, or nothing. */
static bool is_in_view(const struct follower *follower, const char *root)
{
    list_each (path, &follower->roots)
        if (strcmp(*path, root) == 0)
            return true;
    return false;
}

static int follow_roots(struct follower *follower, bool only_looks, struct error *error)
{
    struct walk walk = {follower, {.lock = -1}, only_looks, error};
    int result = touched_peek(&follower->box, &walk.touched, error);
    struct error ignored;

    if (result == 0) {
        /* Sorts the new ones in, also where the disk is full. */
        touched_save(&walk.touched, &ignored);
        list_each (root, &walk.touched.roots)
            if (result == 0 && is_in_view(follower, (*root)->path))
                result = follow_folder(&walk, *root, follower->root, NULL);
        touched_save(&walk.touched, &ignored);
    }
    touched_close(&walk.touched);
    return result;
}

static int look_at_all(struct box *box, struct error *error)
{
    return follow_roots(OWNER_OF(box, struct follower, box), true, error);
}

static int follow_all(struct box *box, struct error *error)
{
    return follow_roots(OWNER_OF(box, struct follower, box), false, error);
}

bool follow_is_due(struct follower *follower)
{
    struct error error;

    return touched_insist(look_at_all, &follower->box, &error) < 0;
}

int follow_host(struct follower *follower, struct error *error)
{
    return touched_insist(follow_all, &follower->box, error);
}
