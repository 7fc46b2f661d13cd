#include "util/workspaces.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#define LOCAL_DISKS "ext2 ext3 ext4 xfs btrfs f2fs zfs tmpfs overlay bcachefs vfat exfat ntfs3"
/* Large, and no place for a workspace. */
#define UNSEARCHED "/usr/lib /usr/share /usr/include /nix/store"

enum {
    MOST_DEPTH = 200,
    BILLION = 1000000000,
};

static const char *all_records(void)
{
    return path_join(folder_state(), "workspaces/1");
}

const char *workspace_record_path(const char *workspace)
{
    return path_join(all_records(), digest_string(workspace));
}

static int look_at(int dir, const char *path, struct statx *status)
{
    return statx(dir, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
                 STATX_TYPE | STATX_INO | STATX_BTIME, status);
}

static struct folder_identity identity_of(const struct statx *status)
{
    const int64_t born = status->stx_btime.tv_sec * BILLION + status->stx_btime.tv_nsec;

    return (struct folder_identity){status->stx_ino, status->stx_mask & STATX_BTIME ? born : 0};
}

static bool is_same(struct folder_identity one, struct folder_identity other)
{
    return one.inode == other.inode && one.born == other.born;
}

static int find_place(const char *path, struct workspace_place *place)
{
    struct statx status;
    struct statfs disk;

    if (look_at(AT_FDCWD, path, &status) < 0 || statfs(path, &disk) < 0)
        return -1;
    *place = (struct workspace_place){.folder = identity_of(&status),
                                      .is_local = folder_is_local(path),
                                      .is_in_memory = disk.f_type == TMPFS_MAGIC};
    memcpy(&place->disk, &disk.f_fsid, sizeof place->disk);
    while (path[1] && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        if (look_at(AT_FDCWD, path = path_parent(path), &status) < 0)
            return -1;
    place->mount = identity_of(&status);
    place->mount_length = (uint32_t)strlen(path);
    return 0;
}

/* Prune may remove the record while this waits. */
static int lock_record(const char *workspace, int operation)
{
    for (struct stat status;;) {
        OWNED_FD fd = state_file_open(workspace_record_path(workspace), O_RDWR | O_CREAT);
        if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) < 0 || fstat(fd, &status) < 0)
            return -1;
        if (status.st_nlink)
            return fd_take(&fd);
    }
}

int workspace_claim(const char *workspace)
{
    return lock_record(workspace, LOCK_EX | LOCK_NB);
}

/* Steps that start together write the same bytes, so they need not take turns. */
void workspace_remember(const char *workspace)
{
    static int lock = -1;
    static pid_t owner;
    struct workspace_place place;
    BUFFER(record, sizeof place + PATH_MAX);
    ARENA_SCOPE;

    /* A child may have closed its parent's descriptor, and used the number again. */
    if (owner == getpid())
        fd_close(&lock);
    owner = getpid();
    if ((lock = lock_record(workspace, LOCK_SH)) < 0)
        return;
    if (find_place(workspace, &place) == 0) {
        buffer_add(&record, &place, sizeof place);
        buffer_add_string(&record, workspace);
        if (!record.full && fd_write_all(lock, record.data, record.length) == 0)
            return;
    }
    /* It may describe an earlier folder at that path. */
    unlink(workspace_record_path(workspace));
}

/* Returns the workspace's path, or NULL. */
static const char *read_record(const char *file, struct workspace_place *place)
{
    BUFFER(record, sizeof *place + PATH_MAX);

    if (file_read(AT_FDCWD, file, &record) < 0 || record.length <= sizeof *place)
        return NULL;
    const char *path = arena_string(buffer_string(&record) + sizeof *place);
    memcpy(place, record.data, sizeof *place);
    return strcmp(digest_string(path), path_name(file)) == 0 ? path : NULL;
}

string_list workspaces_remembered(void)
{
    OWNED_DIR dir = dir_open(all_records());
    string_list paths = {0};

    dir_each (entry, dir) {
        const char *path =
            read_record(path_join(all_records(), entry->d_name), &(struct workspace_place){0});
        if (path)
            list_push(&paths, path);
    }
    return paths;
}

bool workspace_is_missing(const char *workspace)
{
    return lstat(workspace, &(struct stat){0}) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

static bool is_before_boot(int64_t moment)
{
    struct timespec up;

    return moment && clock_gettime(CLOCK_BOOTTIME, &up) == 0 &&
           moment / BILLION + 60 < time(NULL) - up.tv_sec;
}

static bool looks_unmounted(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);

    return !dir || !dir_next(dir) || path_under(folder, "/media") ||
           path_under(folder, "/run/media") || strcmp(folder, "/mnt") == 0;
}

/* FATE_DELETED is only a guess until the disks have been searched. */
static enum fate first_guess(struct known_workspace *workspace)
{
    const struct workspace_place *then = &workspace->place;
    const char *above = workspace->path;
    struct workspace_place now;

    if (!workspace_is_missing(above))
        return FATE_PRESENT;
    while (above[1] && workspace_is_missing(above))
        above = path_parent(above);
    if (!read_record(workspace_record_path(workspace->path), &workspace->place))
        return looks_unmounted(above) ? FATE_AWAY : FATE_UNKNOWN;
    if (find_place(above, &now) < 0 || !then->is_local)
        return FATE_AWAY;
    if (now.disk == then->disk && now.mount_length == then->mount_length &&
        is_same(now.mount, then->mount))
        return FATE_DELETED;
    return then->is_in_memory && is_before_boot(then->mount.born) ? FATE_DELETED : FATE_AWAY;
}

struct search {
    LIST(struct known_workspace *) sought;
    const char *state;
    struct folder_identity mount; /* that is being searched */
    bool has_failed;
};

/*
 * A move to another disk, mount or subvolume makes a new folder, of which only the name and the age
 * tell anything. Each subvolume of btrfs has a disk id of its own.
 */
static bool could_be(const struct search *search, const struct known_workspace *workspace,
                     const char *path, struct folder_identity found)
{
    const struct workspace_place *place = &workspace->place;
    const bool could_be_copy = strcmp(path_name(path), path_name(workspace->path)) == 0 &&
                               (!found.born || found.born >= place->folder.born);
    struct statfs disk;

    if (!could_be_copy && !is_same(found, place->folder))
        return false;
    if (statfs(path, &disk) < 0)
        return true;
    if (memcmp(&disk.f_fsid, &place->disk, sizeof place->disk) != 0)
        return could_be_copy;
    return is_same(found, place->folder) || !is_same(search->mount, place->mount);
}

static void search_folder(struct search *search, int parent, const char *name, const char *path,
                          int depth)
{
    struct statx status;

    if (look_at(parent, name, &status) < 0 || !S_ISDIR(status.stx_mode) ||
        (depth && status.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)))
        return;
    if (!depth)
        search->mount = identity_of(&status);
    list_each (each, &search->sought) {
        if ((*each)->fate == FATE_DELETED && could_be(search, *each, path, identity_of(&status))) {
            (*each)->fate = FATE_MOVED;
            (*each)->found_at = arena_string(path);
        }
    }
    list_keep(each, &search->sought, (*each)->fate == FATE_DELETED);
    if (depth == MOST_DEPTH || path_is_dependency_folder(name) || word_is_among(path, UNSEARCHED) ||
        strcmp(path, search->state) == 0)
        return;

    OWNED_DIR dir = dir_open_no_links(parent, name);
    search->has_failed |= !dir && errno != EACCES && errno != EPERM && errno != ENOENT;
    dir_each (entry, dir) {
        char inner[PATH_MAX];
        if (search->sought.count && dir_entry_type(dir, entry) == DT_DIR &&
            snprintf(inner, sizeof inner, "%s/%s", path[1] ? path : "", entry->d_name) < PATH_MAX)
            search_folder(search, dir->fd, entry->d_name, inner, depth + 1);
    }
}

/* Only a privileged process can ask whether an inode still exists. */
static void search_disks(struct search *search)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    string_list mounts = {0};

    search->has_failed = !table;
    for (const struct mntent *mount; table && (mount = getmntent(table));)
        if (word_is_among(mount->mnt_type, LOCAL_DISKS))
            list_push(&mounts, arena_string(mount->mnt_dir));
    if (table)
        endmntent(table);
    /* In a chroot, the table may lack it. */
    if (folder_is_local("/"))
        list_push(&mounts, "/");
    strings_sort_unique(&mounts);
    list_each (mount, &mounts)
        if (search->sought.count)
            search_folder(search, AT_FDCWD, *mount, *mount, 0);
}

void workspaces_judge(workspace_list *workspaces)
{
    struct search search = {.state = resolve_loosely(folder_state())};

    list_each (workspace, workspaces)
        if ((workspace->fate = first_guess(workspace)) == FATE_DELETED)
            list_push(&search.sought, workspace);
    if (search.sought.count)
        search_disks(&search);
    list_each (each, &search.sought)
        if (search.has_failed)
            (*each)->fate = FATE_AWAY;
}
