/*
 * A step's folder is named DATE-TIME-RANDOM-SIZEk, in UTC. So the names alone give the order, the
 * age and the total size, and no index has to survive a crash or a full disk. The folders of joined
 * saves are DATE-TIME-RANDOM.NUMBER-SIZEk, and have the part before the dot in common.
 */
#include "guard/leftovers.h"

#include "util/date.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    DAY_S = 24 * 60 * 60,
};

static const struct area {
    const char *name;
    uint64_t most_kib;
    size_t most_steps;
} moved_area = {"moved/1", 10 << 20, 1000}, leftovers_area = {"leftovers/1", 1 << 20, 100};

/* The start of the names of joined saves, or empty. */
static char joined[32];

struct saving {
    const struct leftovers *leftovers;
    int top;
    void *linked; /* a tsearch() tree of the saved files that have other names */
};

static const char *date_name(time_t when)
{
    char text[32];
    struct tm parts;

    strftime(text, sizeof text, "%Y%m%d-%H%M%S", gmtime_r(&when, &parts));
    return arena_string(text);
}

static int by_inode(const void *a, const void *b)
{
    const struct leftover *one = a, *other = b;

    return (one->inode > other->inode) - (one->inode < other->inode);
}

static void leave_to_arena(void *file)
{
    (void)file;
}

/* A file with several names is saved once. */
static uint64_t kib_to_save(const struct leftovers *leftovers)
{
    void *linked = NULL;
    uint64_t kib = 0;

    list_each (file, &leftovers->files) {
        if ((*file)->fate == LEFTOVER_DISCARDED || tfind(*file, &linked, by_inode))
            continue;
        if ((*file)->has_hard_links)
            tsearch(*file, &linked, by_inode);
        kib += ((*file)->bytes + RETENTION_FILE_OVERHEAD) / 1024;
    }
    tdestroy(linked, leave_to_arena);
    return kib;
}

static const char *new_step(void)
{
    return arena_format("%s-%s", date_name(time(NULL)), random_digits(6));
}

void retention_join_saves(void)
{
    snprintf(joined, sizeof joined, "%s", new_step());
}

static const char *new_name(const struct leftovers *leftovers)
{
    static unsigned count;
    const char *start = *joined ? arena_format("%s.%u", joined, ++count) : new_step();

    return arena_format("%s-%" PRIu64 "k", start, kib_to_save(leftovers));
}

static bool are_joined(const char *one, const char *other)
{
    return strncmp(one, other, strcspn(one, ".") + 1) == 0;
}

static uint64_t size_in_name(const char *name)
{
    const char *dash = strrchr(name, '-');

    return dash ? strtoull(dash + 1, NULL, 10) : 0;
}

/* One that is being written is locked. */
static bool drop(int area, const char *name)
{
    OWNED_FD folder = open_no_links(area, name, O_RDONLY | O_DIRECTORY, 0);

    return folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0 && tree_remove(area, name) == 0;
}

/* Only an area that has grown drops what has not expired. */
static void prune(const struct area *area, const char *just_saved, bool has_grown)
{
    const char *path = path_join(folder_state(), area->name);
    const char *oldest = date_name(time(NULL) - (time_t)RETENTION_DAYS * DAY_S);
    OWNED_DIR dir = dir_open(path);
    string_list names = {0};

    dir_names(dir, &names);
    uint64_t kib = 0;
    list_each (name, &names)
        kib += are_joined(*name, just_saved) ? size_in_name(*name) : 0;
    list_keep(name, &names, !are_joined(*name, just_saved));
    strings_sort(&names);
    for (size_t i = 0, steps = 0; i < names.count; i++) {
        const char *name = names.items[names.count - 1 - i]; /* the newest first */
        bool has_expired = strcmp(name, oldest) < 0;
        kib += size_in_name(name);
        steps += !i || !are_joined(name, names.items[names.count - i]);
        bool fits = kib <= area->most_kib && steps < area->most_steps;
        if (!has_expired && (fits || !has_grown))
            continue;
        if (drop(dir->fd, name) && !has_expired && area == &moved_area)
            say_error("removed %s/%s, to make room for newer moved files", path, name);
    }
}

/* Makes what is missing of a relative path, which it edits and then restores. */
static int open_folder(int top, char *path, const struct leftover *model)
{
    int found = open_as_folder(top, path);
    char *slash = strrchr(path, '/');

    if (found >= 0 || errno != ENOENT)
        return found;
    if (slash)
        *slash = '\0';
    OWNED_FD above = slash ? open_folder(top, path, model ? model->parent : NULL) : dup(top);
    if (slash)
        *slash = '/';
    const char *name = slash ? slash + 1 : path;
    mode_t mode = model && model->parent ? (model->mode & 0777) | S_IRWXU : S_IRWXU;
    if (above < 0 || mkdirat(above, name, mode) < 0)
        return -1;
    return open_as_folder(above, name);
}

static int save_content(struct saving *saving, const struct leftover *file, const char *stored,
                        int dir)
{
    const struct leftover *const *first = tfind(file, &saving->linked, by_inode);
    char path[PATH_MAX];

    /* Or a step could fill the disk with a thousand names for one file. */
    if (first)
        return linkat(saving->top, leftover_path(*first, path) + 1, dir, file->name, 0);
    OWNED_FD to = open_no_links(dir, file->name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (to < 0)
        return -1;
    if (file->size) {
        OWNED_FD from = open_to_read(saving->leftovers->base, stored);
        if (from < 0 || fd_copy_sparse(from, to, (off_t)file->size) < 0)
            return -1;
    }
    if (fchmod(to, file->mode & 0777) < 0)
        return -1;
    if (file->has_hard_links && !tsearch(file, &saving->linked, by_inode))
        return -1;
    /* A network file system tells of a full disk only now. */
    return close(fd_take(&to));
}

static int save_link(int base, const char *stored, int dir, const char *name)
{
    const char *target = link_read(base, stored);

    return target ? symlinkat(target, dir, name) : -1;
}

static int save_file(struct saving *saving, const struct leftover *file)
{
    char stored[PATH_MAX], path[PATH_MAX];
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {file->modified / SECOND_NS, file->modified < 0 ? 0 : file->modified % SECOND_NS},
    };

    if (!leftover_stored_path(file, stored) || !leftover_path(file, path))
        return -1;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    OWNED_FD dir =
        slash == path ? dup(saving->top) : open_folder(saving->top, path + 1, file->parent);
    if (dir < 0)
        return -1;

    int made;
    if (S_ISDIR(file->mode))
        made = mkdirat(dir, file->name, (file->mode & 0777) | S_IRWXU);
    else if (S_ISLNK(file->mode))
        made = save_link(saving->leftovers->base, stored, dir, file->name);
    else
        made = save_content(saving, file, stored, dir);
    return made < 0 ? -1 : utimensat(dir, file->name, times, AT_SYMLINK_NOFOLLOW);
}

/* Too long a path, or one at which a newer layer of a box has something else. */
static bool is_problem_of_one_file(int problem)
{
    return problem == ENAMETOOLONG || problem == EEXIST || problem == ENOTDIR || problem == ELOOP;
}

static int save_files(const struct leftovers *leftovers, int top)
{
    struct saving saving = {leftovers, top, NULL};
    int problem = 0;

    list_each (file, &leftovers->files) {
        if ((*file)->fate == LEFTOVER_DISCARDED || save_file(&saving, *file) == 0)
            continue;
        if (!is_problem_of_one_file(errno)) {
            problem = errno;
            break;
        }
        (*file)->fate = LEFTOVER_DISCARDED;
    }
    tdestroy(saving.linked, leave_to_arena);
    errno = problem;
    return problem ? -1 : 0;
}

static const char *save_as(const struct leftovers *leftovers, int parent, const char *path)
{
    const char *name = path_name(path);

    if (parent < 0 || mkdirat(parent, name, 0700) < 0)
        return NULL;
    OWNED_FD top = open_no_links(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (top >= 0) {
        flock(top, LOCK_EX);
        if (save_files(leftovers, top) == 0)
            return path;
    }
    int problem = errno;
    tree_remove(parent, name);
    errno = problem;
    return NULL;
}

uint64_t retention_free_bytes(void)
{
    struct statvfs disk;

    if (statvfs(folder_state(), &disk) < 0 || !disk.f_blocks)
        return UINT64_MAX;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

const char *retention_save(const struct leftovers *leftovers, bool has_moved)
{
    const char *area = path_join(folder_state(), (has_moved ? moved_area : leftovers_area).name);
    const char *name = new_name(leftovers);

    if (folder_make(area) < 0)
        return NULL;
    OWNED_FD parent = open(area, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const char *saved = save_as(leftovers, parent, path_join(area, name));
    if (saved) {
        prune(&leftovers_area, name, !has_moved);
        prune(&moved_area, name, has_moved);
    }
    return saved;
}

const char *retention_save_in(const struct leftovers *leftovers, const char *parent)
{
    OWNED_FD dir = open_as_folder(AT_FDCWD, parent);

    return save_as(leftovers, dir, arena_format("%s/sbx-moved-%s", parent, new_name(leftovers)));
}
