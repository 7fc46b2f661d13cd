/* A breadth-first walk of the writable folders, which follows no link and enters no mount. */
#include "guard/removals.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <stdlib.h>
#include <string.h>

enum {
    SECOND = 1000000000,
    CLOCK_TICK = 10000000, /* the longest by which the kernel's file times lag */
    /* How many names are read before it is cheaper to keep the leftovers than to go on. */
    LEAST_NAMES = 1000,
    NAMES_FOR_A_LEFTOVER = 32,
    BYTES_FOR_A_NAME = 1024,
};

struct folder {
    const char *path;
    uint32_t major, minor; /* of its device */
    int64_t modified;
    bool is_gits; /* where lock files come and go all the time */
};

struct walk {
    int64_t began;
    uint64_t names_left;
    LIST(struct folder) folders;
    LIST(struct leftover *) copies; /* those that came with their dates, sorted by name */
    struct removals found;
};

static int by_name_and_date(const void *a, const void *b)
{
    const struct leftover *one = *(struct leftover *const *)a;
    const struct leftover *other = *(struct leftover *const *)b;

    return strcmp(one->name, other->name)
               ?: (one->modified > other->modified) - (one->modified < other->modified);
}

/* The position of the first copy that does not sort before this name and date. */
static size_t find_copy(const struct walk *walk, const char *name, int64_t modified)
{
    const struct leftover *wanted = &(struct leftover){.name = name, .modified = modified};
    size_t low = 0, high = walk->copies.count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (by_name_and_date(&walk->copies.items[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_copy_named(const struct walk *walk, const char *name)
{
    size_t at = find_copy(walk, name, INT64_MIN);

    return at < walk->copies.count && strcmp(walk->copies.items[at]->name, name) == 0;
}

/* An original accounts for one copy only, since another file may just look the same. */
static void match_copy(struct walk *walk, const char *name, const struct statx *original)
{
    int64_t modified = nanoseconds(original->stx_mtime);
    uint64_t size = S_ISDIR(original->stx_mode) ? 0 : original->stx_size;

    for (size_t at = find_copy(walk, name, modified); at < walk->copies.count; at++) {
        struct leftover *copy = walk->copies.items[at];
        if (copy->modified != modified || strcmp(copy->name, name) != 0)
            return;
        if (!copy->has_original && copy->size == size) {
            copy->has_original = true;
            return;
        }
    }
}

static void add_folder(struct walk *walk, const char *path, const struct statx *status)
{
    int64_t precision = status->stx_ctime.tv_nsec ? CLOCK_TICK : SECOND + CLOCK_TICK;

    if (nanoseconds(status->stx_ctime) >= walk->began - precision)
        walk->found.are_possible = true;
    /* What a new folder holds came from an old one, which shows that. */
    if (nanoseconds(status->stx_btime) > walk->began)
        return;
    list_push(&walk->folders,
              (struct folder){
                  .path = path,
                  .major = status->stx_dev_major,
                  .minor = status->stx_dev_minor,
                  .modified = nanoseconds(status->stx_mtime),
                  .is_gits = strstr(path, "/.git/") || strcmp(path_name(path), ".git") == 0,
              });
}

/* Making a file sets its birth time, and renaming it sets its change time. */
static bool arrived_at(const struct walk *walk, const struct statx *entry, int64_t time)
{
    int64_t born = nanoseconds(entry->stx_btime), changed = nanoseconds(entry->stx_ctime);

    return changed >= walk->began &&
           (llabs(born - time) <= CLOCK_TICK || llabs(changed - time) <= CLOCK_TICK);
}

static void read_folder(struct walk *walk, struct folder folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder.path);
    bool is_unexplained = !folder.is_gits && folder.modified >= walk->began;
    struct statx status;

    if (!dir) {
        walk->found.are_possible = true;
        return;
    }
    for (const struct dirent *entry; walk->names_left && (entry = dir_next(dir));) {
        const char *name = entry->d_name;
        walk->names_left--;
        if (!is_unexplained && dir_entry_type(dir, entry) != DT_DIR && !has_copy_named(walk, name))
            continue;
        if (file_examine(dir->fd, name, &status) < 0) {
            walk->found.are_possible = true;
            continue;
        }
        is_unexplained &= !arrived_at(walk, &status, folder.modified);
        match_copy(walk, name, &status);
        if (!S_ISDIR(status.stx_mode))
            continue;
        if (status.stx_dev_major == folder.major && status.stx_dev_minor == folder.minor)
            add_folder(walk, path_join(folder.path, name), &status);
        else
            walk->found.are_possible = true;
    }
    if (is_unexplained && walk->names_left && folder.modified > walk->found.latest)
        walk->found.latest = folder.modified;
}

struct removals removals_find(const string_list *writable, struct leftovers *leftovers)
{
    struct walk walk = {
        .began = leftovers->began,
        .names_left = LEAST_NAMES + NAMES_FOR_A_LEFTOVER * leftovers->files.count +
                      leftovers->bytes / BYTES_FOR_A_NAME,
    };
    struct statx status;

    list_each (file, &leftovers->files)
        if ((*file)->modified < (*file)->born)
            list_push(&walk.copies, *file);
    if (walk.copies.count)
        qsort(walk.copies.items, walk.copies.count, sizeof(struct leftover *), by_name_and_date);

    list_each (path, writable) {
        bool exists = file_examine(AT_FDCWD, *path, &status) == 0;
        if (exists)
            add_folder(&walk, *path, &status);
        if (!exists || !folder_is_local(*path))
            walk.found.are_possible = true;
    }
    for (size_t i = 0; i < walk.folders.count && walk.names_left; i++)
        read_folder(&walk, walk.folders.items[i]);
    walk.found.are_possible |= !walk.names_left;
    return walk.found;
}
