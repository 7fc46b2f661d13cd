#include "box/disk_use.h"

#include "box/copy/cp.h"
#include "box/layers/layers.h"
#include "box/stage/entry.h"
#include "util/channel.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    OPEN_LEVELS = 64, /* deeper folders keep no descriptor, and are reached again by ".." */
    MOST_TRIES = 8,   /* to open a folder that a step keeps closing */
    LIST_AND_ENTER = S_IRUSR | S_IXUSR,
};

struct answer {
    struct disk_use use;
    int64_t problem; /* an errno value, or 0 */
};

/* All that follows is the child's, up to disk_count_begin(). */
static struct answer answer;

/* ---- Inodes ---- */

static struct {
    uint64_t *slots; /* 0 is free */
    size_t count, capacity;
} seen;

static bool insert(uint64_t *slots, size_t capacity, uint64_t key)
{
    size_t at = (key * 0x9e3779b97f4a7c15 >> 24) & (capacity - 1);

    for (; slots[at]; at = (at + 1) & (capacity - 1))
        if (slots[at] == key)
            return false;
    slots[at] = key;
    return true;
}

static bool make_room(void)
{
    const size_t capacity = MAX(2 * seen.capacity, 1024);
    uint64_t *slots = calloc(capacity, sizeof *slots);

    for (size_t i = 0; slots && i < seen.capacity; i++)
        if (seen.slots[i])
            insert(slots, capacity, seen.slots[i]);
    if (!slots)
        return false;
    free(seen.slots);
    seen.slots = slots;
    seen.capacity = capacity;
    return true;
}

/* Returns whether it is new. A file with one link can be met twice too, if a step moves it. */
static bool count_inode(const struct stat *status)
{
    if (2 * seen.count >= seen.capacity && !make_room()) {
        answer.problem = ENOMEM;
        return false;
    }
    if (!insert(seen.slots, seen.capacity, (status->st_ino ^ (uint64_t)status->st_dev << 40) ?: 1))
        return false;
    seen.count++;
    answer.use.bytes += file_space(status);
    return true;
}

/* ---- Trees ---- */

struct level {
    struct level *above;
    size_t depth;
    int folder; /* or -1 */
    ino_t inode;
    bool is_opened_up;
    mode_t mode;         /* as the step had it */
    struct buffer names; /* of the folders in it, as fields */
    size_t next;
};

/* A name that a step has removed or replaced meanwhile is no problem. */
static void note_problem(void)
{
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        answer.problem = errno;
}

/* For where there is no user namespace in which modes do not count. */
static bool open_up(struct level *level)
{
    struct stat status;

    if (errno != EACCES || fstat(level->folder, &status) < 0)
        return false;
    if ((status.st_mode & LIST_AND_ENTER) == LIST_AND_ENTER)
        return true;
    level->mode = status.st_mode & 07777;
    level->is_opened_up = chmod(fd_path(level->folder).text, level->mode | LIST_AND_ENTER) == 0;
    return level->is_opened_up;
}

static void close_again(const struct level *level)
{
    struct stat status;

    if (level->is_opened_up && fstat(level->folder, &status) == 0 &&
        (status.st_mode & 07777) == (level->mode | LIST_AND_ENTER))
        chmod(fd_path(level->folder).text, level->mode);
}

static int read_folder(struct level *level)
{
    OWNED_DIR dir = dir_open_no_links(level->folder, ".");
    struct stat status;

    dir_each (entry, dir) {
        if (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT)
                return -1;
        } else if (count_inode(&status) && S_ISDIR(status.st_mode)) {
            buffer_add_field(&level->names, entry->d_name);
        }
    }
    if (level->names.full)
        answer.problem = ENOMEM;
    return dir ? 0 : -1;
}

/* Returns the level to go on with. */
static struct level *descend(struct level *above, const char *name)
{
    const int parent = above ? above->folder : AT_FDCWD;
    int folder = open_as_folder(parent, name);
    struct stat status;

    for (int tries = 0; folder < 0 && above && tries < MOST_TRIES && open_up(above); tries++)
        folder = open_as_folder(parent, name);
    struct level *level = folder < 0 || fstat(folder, &status) < 0 ? NULL : malloc(sizeof *level);
    if (!level) {
        note_problem();
        fd_close(&folder);
        return above;
    }
    *level = (struct level){above, above ? above->depth + 1 : 0, folder, status.st_ino,
                            .names.limit = SIZE_MAX / 2};
    if (!above)
        count_inode(&status);
    else if (above->depth >= OPEN_LEVELS)
        fd_close(&above->folder);
    for (int tries = 0; read_folder(level) < 0; tries++) {
        if (tries == MOST_TRIES || !open_up(level)) {
            note_problem();
            break;
        }
    }
    return level;
}

static struct level *ascend(struct level *level)
{
    struct level *above = level->above;
    struct stat status;

    if (above && above->folder < 0) {
        above->folder = openat(level->folder, "..", O_PATH | O_CLOEXEC);
        /* If a step has moved it, ".." may lead anywhere. The next count finds what is left out. */
        if (fstat(above->folder, &status) < 0 || status.st_ino != above->inode)
            fd_close(&above->folder);
    }
    close_again(level);
    fd_close(&level->folder);
    buffer_free(&level->names);
    free(level);
    return above;
}

static void count_tree(const char *path)
{
    for (struct level *level = descend(NULL, path); level;) {
        if (level->folder < 0 || level->next >= level->names.length || level->names.full) {
            level = ascend(level);
            continue;
        }
        const char *name = level->names.data + level->next;
        level->next += strlen(name) + 1;
        level = descend(level, name);
    }
}

/* ---- A box ---- */

static void count_deleted(int proc, const struct process *process, dev_t disk)
{
    OWNED_DIR dir = dir_open_at(proc, path_join(process->folder, "fd"));
    struct statfs system;
    struct stat status;

    dir_each (entry, dir) {
        if (fstatat(dir->fd, entry->d_name, &status, 0) < 0 || !S_ISREG(status.st_mode) ||
            status.st_nlink)
            continue;
        OWNED_FD file = openat(dir->fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (status.st_dev == disk ||
            (fstatfs(file, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC))
            count_inode(&status);
    }
}

/* In the box's user namespace, its owner can read every file and process of the steps. */
static bool enter_namespace_of(const struct live_files *live)
{
    OWNED_FD users = live->mount_namespace < 0 ? -1 : ioctl(live->mount_namespace, NS_GET_USERNS);

    return geteuid() == 0 || (users >= 0 && setns(users, CLONE_NEWUSER) == 0);
}

static void count_live(const struct box *box, const struct live_files *live)
{
    const bool is_inside = enter_namespace_of(live);
    struct statfs system;
    struct stat folder;

    if (stat(box->folder, &folder) == 0)
        list_each (process, live->processes)
            count_deleted(live->proc, process, folder.st_dev);
    /* Not before: from a user namespace of its own, it could not look into them. */
    if (!is_inside)
        entry_ignore_modes();
    /* On a tmpfs it counts as memory. */
    if (live->private_root && statfs(live->private_root, &system) == 0 &&
        system.f_type != TMPFS_MAGIC)
        count_tree(live->private_root);
}

static void count_frozen(const struct box *box, const struct disk_use *before)
{
    const string_list ids = layers_held_alone(box);
    const uint64_t others = answer.use.bytes;
    struct disk_use *use = &answer.use;

    /* Ids are random. */
    list_each (id, &ids)
        use->frozen_digest += strtoull(*id, NULL, 16);
    if (use->frozen_digest == before->frozen_digest)
        use->bytes += before->frozen_bytes;
    else
        list_each (id, &ids)
            count_tree(stack_layer(box, *id));
    use->frozen_bytes = use->bytes - others;
}

static void count_box(const struct box *box, const struct disk_use *before,
                      const struct live_files *live)
{
    struct timespec used;

    if (live)
        count_live(box, live);
    else
        entry_ignore_modes();
    count_tree(box->folder);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    answer.use.cost_ms = (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / 1000000 + 1;
    count_frozen(box, before);
}

int disk_count_begin(struct disk_count *count, const struct box *box, const struct disk_use *before,
                     const struct live_files *live)
{
    const pid_t child = channel_fork(&count->answer);

    if (child) {
        count->child = MAX(child, 0);
        return child < 0 ? -1 : 0;
    }
    const int kept[] = {count->answer, live ? live->proc : -1, live ? live->mount_namespace : -1};
    fd_close_others(STDERR_FILENO + 1, kept, COUNT(kept));
    count_box(box, before, live);
    channel_send(count->answer, &answer, sizeof answer, NULL);
    _exit(0);
}

int disk_count_end(struct disk_count *count, struct disk_use *use)
{
    struct answer got;
    const ssize_t length = TEMP_FAILURE_RETRY(read(count->answer, &got, sizeof got));

    fd_close(&count->answer);
    waitpid(count->child, NULL, 0);
    count->child = 0;
    errno = length == sizeof got ? (int)got.problem : ECHILD;
    if (errno)
        return -1;
    *use = got.use;
    return 0;
}
