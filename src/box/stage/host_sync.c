/*
 * The "view" is the mounted stage. Where the box has not changed a path, the host's version is
 * written through the mount, which keeps the kernel's caches right and tells programs that watch
 * the file. The merge base then says that both sides agree, so the copy is no change, and is
 * dropped when the box is next idle.
 */
#include "box/stage/host_sync.h"

#include "box/apply/transfer.h"
#include "box/stage/revert.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct walk {
    const struct host_sync *sync;
    struct stage_state stage;
    bool is_dry_run; /* it writes nothing, and fails at the first outdated path */
    struct error *error;
};

/* A folder in the view. */
struct mounted_folder {
    const struct entry *entry;
    int view;
    bool may_differ;  /* in names that no layer has */
    bool was_applied; /* so if it hides the host's names, these are newer */
};

static int sync_folder(struct walk *walk, const struct entry *entry, int view,
                       const struct mounted_folder *parent);

static int refuse(const struct walk *walk, const struct entry *entry)
{
    /* Overlayfs knows the folder under its old name, and takes no second one. */
    if (errno == ESTALE)
        return fail(walk->error, "%s was moved on the host while in use in the box", entry->path);
    return fail_errno(walk->error, "cannot show the box what has changed at %s", entry->path);
}

/* Ends a dry run. */
static int outdated(const struct walk *walk)
{
    return fail(walk->error, "the box shows something outdated");
}

static bool is_copyable(mode_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode) || S_ISDIR(mode);
}

/* Whether only the host has changed it. */
static bool is_outdated(struct walk *walk, const struct entry *entry, struct merge_base *base)
{
    struct merge_base plain = *base;

    if (!walk->sync->is_alone)
        plain.flags &= ~MERGE_BASE_RACED;
    if (!merge_base_matches(&plain, entry, SIDE_HOST))
        return merge_base_matches(base, entry, SIDE_STAGED);
    merge_base_renew_signature(&walk->stage.bases, base, entry);
    return false;
}

/* A step that was just starting is not stopped, and may have written it since it was listed. */
static bool is_as_listed(const struct entry *entry)
{
    struct stat now;

    if (fstatat(entry->root->layers.items[0], entry->inner, &now, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    return !S_ISREG(now.st_mode) || file_is_unchanged(&now, &entry->staged);
}

static void record_base(struct walk *walk, const struct entry *entry,
                        const struct merge_base *synced)
{
    struct merge_base *base = stage_edit_base(&walk->stage, entry);

    base->flags = synced->flags | (walk->sync->is_alone ? 0 : MERGE_BASE_RACED);
    base->flags |= synced->mode ? MERGE_BASE_IN_LAYER : 0;
    /* A folder that takes the place of a whiteout is opaque. If not, the next walk sees that. */
    base->flags |= MERGE_BASE_HIDING;
    base->mode = synced->mode;
    base->signature = synced->signature;
    base->digest = synced->digest;
}

/* Puts what the host has in the place of a file, an empty folder or nothing. */
static int replace(struct walk *walk, const struct mounted_folder *mounted,
                   const struct entry *entry, mode_t seen)
{
    mode_t mode = entry->host.st_mode;
    struct merge_base synced = {0};

    if (walk->is_dry_run)
        return outdated(walk);
    merge_base_reset(&walk->stage.bases, &synced, entry, SIDE_HOST);
    unlinkat(mounted->view, ENTRY_TEMP_NAME, 0);
    int made = mode && !S_ISDIR(mode)
                   ? transfer_copy(entry, SIDE_HOST, mounted->view, ENTRY_TEMP_NAME)
                   : 0;
    int problem = errno;
    /* If the host is writing it just now, the next round or the next step sees to it. */
    bool is_racing = mode && !S_ISDIR(mode) && transfer_check(entry, walk->error) < 0;
    if (made < 0 || is_racing || !is_as_listed(entry)) {
        unlinkat(mounted->view, ENTRY_TEMP_NAME, 0);
        errno = problem;
        return made < 0 && !is_racing ? refuse(walk, entry) : 0;
    }

    bool is_one_rename = mode && !S_ISDIR(mode) && !S_ISDIR(seen);
    if (seen && !is_one_rename &&
        unlinkat(mounted->view, entry->name, S_ISDIR(seen) ? AT_REMOVEDIR : 0) < 0) {
        unlinkat(mounted->view, ENTRY_TEMP_NAME, 0);
        return S_ISDIR(seen) ? 0 : refuse(walk, entry);
    }
    if (S_ISDIR(mode)
            ? transfer_copy(entry, SIDE_HOST, mounted->view, entry->name) < 0
            : mode && renameat(mounted->view, ENTRY_TEMP_NAME, mounted->view, entry->name) < 0)
        return refuse(walk, entry);
    record_base(walk, entry, &synced);
    if (!S_ISDIR(mode))
        return 0;

    struct entry empty = *entry;
    empty.staged.st_mode = 0;
    empty.hides_host = false;
    return sync_folder(walk, &empty, mounted->view, &(struct mounted_folder){.may_differ = true});
}

/* Leaves the mode 0 for a name that is missing. Returns false for a mount point, which stays. */
static bool stat_in_view(const struct mounted_folder *mounted, const char *name, struct statx *seen)
{
    if (statx(mounted->view, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, seen) < 0)
        *seen = (struct statx){0};
    return !(seen->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* A folder that the host has deleted is removed once it is empty. */
static int sync_deleted_folder(struct walk *walk, const struct mounted_folder *mounted,
                               const struct entry *entry)
{
    if (sync_folder(walk, entry, mounted->view, &(struct mounted_folder){.may_differ = true}) < 0)
        return -1;
    OWNED_DIR dir = dir_open_no_links(mounted->view, entry->name);
    return dir && !dir_next(dir) ? replace(walk, mounted, entry, S_IFDIR) : 0;
}

/* A folder that both sides have. `base` is NULL if no layer has it. */
static int sync_mode(struct walk *walk, const struct mounted_folder *mounted,
                     const struct entry *entry, struct merge_base *base, mode_t seen)
{
    mode_t mode = entry_mode(&entry->host);

    if (entry_mode(&(struct stat){.st_mode = seen}) == mode ||
        (entry->layers.count && !(base && merge_base_matches(base, entry, SIDE_STAGED))))
        return 0;
    if (walk->is_dry_run)
        return outdated(walk);
    OWNED_FD folder = open_no_links(mounted->view, entry->name, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0 || fchmod(folder, entry->host.st_mode & 07777) < 0)
        return refuse(walk, entry);
    stage_edit_base(&walk->stage, entry)->mode = mode;
    return 0;
}

static int sync_staged(struct walk *walk, const struct mounted_folder *mounted,
                       const struct entry *entry)
{
    struct merge_base *base = merge_bases_find(&walk->stage.bases, entry->path);
    bool is_folder = S_ISDIR(entry->staged.st_mode);
    struct statx seen;

    if (base && base->flags & MERGE_BASE_MERGED_REFS)
        return 0;
    if (base && objects_are_covered(entry, base)) {
        if (walk->is_dry_run)
            return outdated(walk);
        objects_uncover(&walk->stage, entry);
        return 0;
    }
    /* A deletion with no whiteout, in a folder that has come to show the host's files. */
    if (!entry->layers.count && stat_in_view(mounted, entry->name, &seen) && seen.stx_mode) {
        if (walk->is_dry_run)
            return outdated(walk);
        return stage_whiteout(entry) < 0 ? refuse(walk, entry) : 0;
    }
    if (is_folder && S_ISDIR(entry->host.st_mode)) {
        if (!stat_in_view(mounted, entry->name, &seen))
            return 0;
        if (sync_folder(walk, entry, mounted->view, mounted) < 0)
            return -1;
        return sync_mode(walk, mounted, entry, base, entry->staged.st_mode);
    }
    if (!base || entry->is_special || (entry->host.st_mode && !is_copyable(entry->host.st_mode)))
        return 0;
    if (!is_outdated(walk, entry, base))
        return 0;
    if (!stat_in_view(mounted, entry->name, &seen) &&
        !path_under_any(entry->path, &walk->sync->masked))
        return 0;
    if (is_folder)
        return sync_deleted_folder(walk, mounted, entry);
    /* What the process went on to write would be lost. */
    if (in_use_is_written(&walk->sync->in_use, entry->path))
        return 0;
    if (entry->staged.st_mode || !revert_is_removal(entry) || walk->is_dry_run)
        return replace(walk, mounted, entry, seen.stx_mode);
    /* No process can have a whiteout open, and without it the host's shows with no copy. */
    base->is_kept = false;
    return is_as_listed(entry) && revert_entry(entry) < 0 ? refuse(walk, entry) : 0;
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

    return in_use_is_open(&walk->sync->in_use, entry->path) &&
           file_time_is_after(host->st_ctim, walk->stage.since) &&
           time_is_before(host->st_mtim, host->st_ctim);
}

/* Of a name that no layer has. */
static int sync_unstaged(struct walk *walk, const struct mounted_folder *mounted, const char *name)
{
    const struct entry *entry = entry_on_host(mounted->entry, name);
    const struct stat *host = &entry->host;
    struct statx seen;

    if (!stat_in_view(mounted, name, &seen) || (host->st_mode && !is_copyable(host->st_mode)))
        return 0;
    if (mounted->entry->hides_host) {
        struct merge_base *base = merge_bases_find(&walk->stage.bases, entry->path);
        bool is_new = base ? is_outdated(walk, entry, base) : mounted->was_applied;
        return is_new && host->st_mode && !seen.stx_mode ? replace(walk, mounted, entry, 0) : 0;
    }
    if (!S_ISDIR(seen.stx_mode)) {
        bool is_current = is_same_inode(&seen, host) && !may_have_old_mode(walk, entry);
        return is_current ? 0 : replace(walk, mounted, entry, seen.stx_mode);
    }
    if (!S_ISDIR(host->st_mode))
        return sync_deleted_folder(walk, mounted, entry);

    /* A folder's number is made up, but its times are the host's. */
    struct mounted_folder parent = {.may_differ = !has_same_ctime(&seen, host)};
    if (!parent.may_differ && !in_use_is_beneath(&walk->sync->in_use, entry->path))
        return 0;
    if (sync_folder(walk, entry, mounted->view, &parent) < 0)
        return -1;
    return sync_mode(walk, mounted, entry, NULL, seen.stx_mode);
}

static int add_names(int parent, const char *folder, string_list *names)
{
    OWNED_DIR dir = dir_open_no_links(parent, folder);

    if (dir_names(dir, names) < 0)
        return -1;
    list_keep(name, names, strcmp(*name, ENTRY_TEMP_NAME) != 0);
    return 0;
}

/* While a process is reading a folder, all share its list, until the folder changes in the view. */
static int renew_list(struct walk *walk, const struct mounted_folder *mounted,
                      const string_list *names, string_list *listed)
{
    bool is_stale = false;
    struct statx seen;

    strings_sort(listed);
    /* Looking up the new name of a folder that the host has renamed also frees its old one. */
    list_each (name, names) {
        bool is_listed = sorted_strings_have(listed, *name);
        stat_in_view(mounted, *name, &seen);
        is_stale |= !is_listed != !seen.stx_mode && is_copyable(seen.stx_mode ?: S_IFREG) &&
                    in_use_is_open(&walk->sync->in_use, mounted->entry->path);
    }
    if (!is_stale)
        return 0;
    if (walk->is_dry_run)
        return outdated(walk);
    mknodat(mounted->view, ENTRY_TEMP_NAME, S_IFREG, 0);
    unlinkat(mounted->view, ENTRY_TEMP_NAME, 0);
    return 0;
}

/* Overlayfs can neither list nor remove a folder whose lower one is gone. dir_next() hides that. */
static bool is_removed_below(const struct mounted_folder *mounted)
{
    OWNED_FD folder = open_no_links(mounted->view, ".", O_RDONLY | O_DIRECTORY, 0);
    struct dirent first;

    return folder >= 0 && getdents64(folder, &first, sizeof first) < 0 && errno == ENOENT;
}

/* Adds the names that the view or the host lists. */
static int add_listed_names(struct walk *walk, const struct mounted_folder *mounted,
                            string_list *names)
{
    const struct entry *folder = mounted->entry;
    string_list listed = {0};

    if (is_removed_below(mounted))
        return fail(walk->error,
                    "%s was removed on the host while in use in the box, which still has the old "
                    "folder",
                    folder->path);
    if (add_names(mounted->view, ".", &listed) < 0)
        return refuse(walk, folder);
    list_append(names, &listed);
    if (S_ISDIR(folder->host.st_mode))
        add_names(folder->root->host, folder->inner, names);
    return renew_list(walk, mounted, names, &listed);
}

static int sync_names(struct walk *walk, const struct mounted_folder *mounted)
{
    string_list names = in_use_names(&walk->sync->in_use, mounted->entry->path);
    entry_list staged;
    size_t at = 0;

    if (stage_children(&walk->stage, mounted->entry, false, &staged, walk->error) < 0 ||
        (mounted->may_differ && add_listed_names(walk, mounted, &names) < 0))
        return -1;
    list_each (entry, &staged)
        if (sync_staged(walk, mounted, *entry) < 0)
            return -1;
    strings_sort_unique(&names);
    list_each (name, &names) {
        while (at < staged.count && strcmp(staged.items[at]->name, *name) < 0)
            at++;
        bool is_done = at < staged.count && strcmp(staged.items[at]->name, *name) == 0;
        if (!is_done && sync_unstaged(walk, mounted, *name) < 0)
            return -1;
    }
    return 0;
}

/* `view` is the parent's, or the box's root for a staged root, which has no `parent`. */
static int sync_folder(struct walk *walk, const struct entry *entry, int view,
                       const struct mounted_folder *parent)
{
    const struct merge_base *base = merge_bases_find(&walk->stage.bases, entry->path);
    OWNED_FD folder = open_as_folder(view, parent ? entry->name : entry->path + 1);
    struct mounted_folder mounted = {
        .entry = entry,
        .view = folder,
        .may_differ = file_time_is_after(entry->host.st_ctim, walk->stage.since),
        .was_applied = base ? base->flags & MERGE_BASE_APPLIED : parent && parent->was_applied,
    };

    if (folder < 0 || entry->is_too_deep)
        return folder < 0 && errno == EACCES ? refuse(walk, entry) : 0;
    /* A folder may have been swapped with all in it, which a root cannot be. */
    if (parent && parent->may_differ && (!parent->entry || parent->entry->parent))
        mounted.may_differ = true;
    mounted.may_differ |= entry->hides_host && mounted.was_applied;
    return sync_names(walk, &mounted);
}

static int sync_roots(void *context, struct error *error)
{
    struct walk *walk = context;
    const struct host_sync *sync = walk->sync;
    int result = stage_open_unlocked(&sync->box, &walk->stage, error);
    struct error ignored;

    if (result == 0) {
        /* This sorts the new bases in, also where the disk is full. */
        stage_save(&walk->stage, &ignored);
        /* The box may show something else at a root, or nothing. */
        list_each (root, &walk->stage.roots)
            if (result == 0 && strings_have(&sync->roots, (*root)->path))
                result = sync_folder(walk, *root, sync->root, NULL);
        stage_save(&walk->stage, &ignored);
    }
    stage_close(&walk->stage);
    return result;
}

bool host_sync_is_due(struct host_sync *sync)
{
    struct error error;

    return retry_ignoring_modes(sync_roots, &(struct walk){sync, {.lock = -1}, true, &error},
                                &error) < 0;
}

int host_sync_run(struct host_sync *sync, struct error *error)
{
    return retry_ignoring_modes(sync_roots, &(struct walk){sync, {.lock = -1}, false, error},
                                error);
}
