/*
 * No record says which files were moved, so their times decide. mv and its like give the copy the
 * original's modification time, which is then older than the copy's birth. Such files are always
 * kept. Any other may have come by `cp` and `rm`, and is kept within a budget. The user is told
 * only where a move is likely, since most leftovers are caches and temporary files.
 */
#include "guard/moves.h"

#include "util/date.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/sorted.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum {
    MOST_LISTED = 10,
    MOST_LISTED_BYTES = 1500,
    CLOCK_TICK = 10000000, /* the longest by which the kernel's file times lag */
    /* How many names are read before it is cheaper to keep the leftovers than to go on. */
    LEAST_NAMES = 1000,
    NAMES_FOR_A_LEFTOVER = 32,
    BYTES_FOR_A_NAME = 1024,
};

struct budget {
    uint64_t files, bytes;
};

/* The tmpfs bounds the bytes of the first. Copying a whole cache after each build would be felt. */
static const struct budget usual_budget = {2000, UINT64_MAX}, cache_budget = {100, 8 << 20};
/* A box's folders are on disk, so nothing else bounds their bytes. */
static const struct budget box_budget = {2000, 256 << 20};

/*
 * Whether the step can have removed a file from the host's folders. Listing them beforehand would
 * slow every start, but a removal changes the times of a folder that is still there.
 */
struct removals {
    bool are_possible; /* a folder has changed, or not all could be checked */
    int64_t latest;    /* the last change to a folder that no new name in it explains, or 0 */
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

    return list_position(&walk->copies, &wanted, by_name_and_date);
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
    int64_t precision = status->stx_ctime.tv_nsec ? CLOCK_TICK : SECOND_NS + CLOCK_TICK;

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

/*
 * Walks the writable folders breadth first, following no link and entering no mount, and stops once
 * it has done work in proportion to the leftovers. It sets `has_original` in those that are copies.
 */
static struct removals find_removals(const string_list *writable, struct leftovers *leftovers)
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
    list_sort(&walk.copies, by_name_and_date);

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

/* Archives and packages store whole seconds, and the kernel's own times hardly ever are. */
static bool looks_unpacked(const struct leftover *file)
{
    return file->modified % SECOND_NS == 0;
}

/* A file server's clock may be ahead of this machine's. */
static bool is_from_the_future(const struct leftover *file)
{
    return file->modified > file->changed + SECOND_NS;
}

static bool came_with_its_date(const struct leftover *file)
{
    /* Package managers unpack into images and dependency caches. */
    if (file->has_original || (file->folder->is_layer && looks_unpacked(file)))
        return false;
    return file->modified < file->born || is_from_the_future(file);
}

/* An archive unpacks to a folder, so a file at the top with such a date is one that came alone. */
static bool has_date_of_a_users_file(const struct leftover *file)
{
    return came_with_its_date(file) && (!looks_unpacked(file) || !file->parent->parent);
}

static bool is_likely_moved(const struct leftovers *leftovers, const struct leftover *file,
                            const struct removals *removals)
{
    bool predates_step = file->modified < leftovers->began || is_from_the_future(file);

    if (predates_step && has_date_of_a_users_file(file))
        return true;
    /* The original goes after the copy is made. */
    if (file->has_original || removals->latest < file->born)
        return false;
    return came_with_its_date(file) || (!file->is_hidden && file->size);
}

static bool spend(struct budget *budget, const struct leftover *file)
{
    if (!budget->files || file->bytes > budget->bytes)
        return false;
    budget->files--;
    budget->bytes -= file->bytes;
    return true;
}

static void choose(struct leftovers *leftovers, const struct removals *removals)
{
    struct budget usual = usual_budget, cache = cache_budget;

    list_each (each, &leftovers->files) {
        struct leftover *file = *each;
        bool is_cache = file->has_original || (file->is_hidden && removals->latest < file->born);
        if (is_likely_moved(leftovers, file, removals))
            file->fate = LEFTOVER_MOVED;
        else if (came_with_its_date(file) || spend(is_cache ? &cache : &usual, file))
            file->fate = LEFTOVER_KEPT;
    }
}

struct tally {
    size_t count;
    uint64_t bytes;
    const char *first; /* its path inside */
};

static struct tally tally(const struct leftovers *leftovers, unsigned fate)
{
    struct tally sum = {0};
    char path[PATH_MAX];

    list_each (file, &leftovers->files) {
        if ((*file)->fate != fate)
            continue;
        if (!sum.count++)
            sum.first = arena_string(leftover_path(*file, path) ?: (*file)->name);
        sum.bytes += (*file)->size;
    }
    return sum;
}

static void discard(struct leftovers *leftovers, unsigned fate)
{
    list_each (file, &leftovers->files)
        if ((*file)->fate == fate)
            (*file)->fate = LEFTOVER_DISCARDED;
}

static const char *name_files(struct tally files)
{
    return files.count == 1 ? files.first
                            : arena_format("%s and %zu more", files.first, files.count - 1);
}

static void say_kept(const struct leftovers *leftovers, const char *folder, const char *terms)
{
    struct tally moved = tally(leftovers, LEFTOVER_MOVED);

    if (moved.count == 1)
        say_error("%s is in a private folder and may be the only copy, so it is kept as %s%s (%s)",
                  moved.first, folder, moved.first, terms);
    else if (moved.count)
        say_error("%s are in private folders and may be the only copies, so they are kept under "
                  "%s (%s)",
                  name_files(moved), folder, terms);
}

/* The files came from these folders, so one of them is likely to have the room. */
static const char *save_in_any(struct leftovers *leftovers, const string_list *folders)
{
    const char *saved = NULL;

    discard(leftovers, LEFTOVER_KEPT);
    for (size_t i = 0; i < folders->count && !saved; i++)
        saved = retention_save_in(leftovers, folders->items[i]);
    return saved;
}

/* What is kept only in case takes no room that moved files need, and never fills the disk. */
static void discard_beyond_room(struct leftovers *leftovers, uint64_t disk_limit)
{
    uint64_t room = retention_free_bytes() / 2;

    if (disk_limit && disk_limit < room)
        room = disk_limit;
    list_each (file, &leftovers->files)
        if ((*file)->fate == LEFTOVER_MOVED)
            room -= (*file)->bytes < room ? (*file)->bytes : room;
    list_each (file, &leftovers->files) {
        uint64_t bytes = (*file)->bytes + RETENTION_FILE_OVERHEAD;
        if ((*file)->fate != LEFTOVER_KEPT)
            continue;
        if (bytes <= room)
            room -= bytes;
        else
            (*file)->fate = LEFTOVER_DISCARDED;
    }
}

/* `*folder` stays NULL if nothing is kept. */
static int save(struct leftovers *leftovers, const struct move_sources *sources,
                const char **folder, struct error *error)
{
    struct tally moved = tally(leftovers, LEFTOVER_MOVED);

    discard_beyond_room(leftovers, sources->disk_limit);
    if (!moved.count && !tally(leftovers, LEFTOVER_KEPT).count)
        return 0;
    if ((*folder = retention_save(leftovers, moved.count))) {
        say_kept(leftovers, *folder, arena_format("for %d days", RETENTION_DAYS));
        return 0;
    }
    const char *problem = arena_format("cannot write in %s: %s", folder_state(), strerror(errno));
    if (moved.count && (*folder = save_in_any(leftovers, &sources->folders))) {
        say_kept(leftovers, *folder, problem);
        return 0;
    }
    discard(leftovers, LEFTOVER_KEPT);
    discard(leftovers, LEFTOVER_MOVED);
    if (!moved.count)
        return 0;
    return fail(error, "cannot keep %s, of which there may be no other copy: %s", name_files(moved),
                problem);
}

/* Whoever saves a file in the home folder under a plain name expects to find it again. */
static void say_home_is_private(const struct leftovers *leftovers, const char *home,
                                const char *folder)
{
    char path[PATH_MAX];

    list_each (each, &leftovers->files) {
        const struct leftover *file = *each;
        if (file->is_hidden || strcmp(file->folder->path, home) != 0 || !leftover_path(file, path))
            continue;
        if (file->fate == LEFTOVER_KEPT)
            say("the home folder is private, so ~/%s is kept only as %s%s, for up to %d days (to "
                "write a folder, %s)",
                path_under(path, home), folder, path, RETENTION_DAYS,
                remedy_flag("--write FOLDER"));
        else
            say("the home folder is private, so ~/%s was discarded (to write a folder, %s)",
                path_under(path, home), remedy_flag("--write FOLDER"));
        return;
    }
}

/* The first few paths of the files whose fate lies in a range, the moved ones first. */
static json_t *paths_json(const struct leftovers *leftovers, int highest, int lowest)
{
    json_t *paths = json_array();
    char path[PATH_MAX];
    size_t bytes = 0;

    for (int fate = highest; fate >= lowest; fate--) {
        list_each (file, &leftovers->files) {
            if (json_array_size(paths) == MOST_LISTED || bytes > MOST_LISTED_BYTES)
                return paths;
            if ((int)(*file)->fate != fate || !leftover_path(*file, path))
                continue;
            bytes += strlen(path);
            json_array_append_new(paths, escape_json(path));
        }
    }
    return paths;
}

static json_t *kept_json(const struct leftovers *leftovers, const char *folder)
{
    struct tally moved = tally(leftovers, LEFTOVER_MOVED), others = tally(leftovers, LEFTOVER_KEPT);

    if (!folder)
        return json_null();
    return json_pack("{so sI sI sI so}", "folder", escape_json(folder), "count",
                     (json_int_t)moved.count + (json_int_t)others.count, "moved",
                     (json_int_t)moved.count, "bytes",
                     (json_int_t)moved.bytes + (json_int_t)others.bytes, "paths",
                     paths_json(leftovers, LEFTOVER_MOVED, LEFTOVER_KEPT));
}

static json_t *discarded_json(const struct leftovers *leftovers)
{
    struct tally discarded = tally(leftovers, LEFTOVER_DISCARDED);

    if (!discarded.count)
        return json_null();
    return json_pack("{sI sI so}", "count", (json_int_t)discarded.count, "bytes",
                     (json_int_t)discarded.bytes, "paths",
                     paths_json(leftovers, LEFTOVER_DISCARDED, LEFTOVER_DISCARDED));
}

int moves_keep(struct leftovers *leftovers, const struct move_sources *sources, const char *home,
               json_t **report, struct error *error)
{
    const char *folder = NULL;

    if (leftovers->problem)
        say_error("cannot list all that the step left in its private folders: %s",
                  strerror(leftovers->problem));
    if (!leftovers->files.count && !leftovers->problem)
        return 0;
    struct removals removals = find_removals(&sources->folders, leftovers);
    if (removals.are_possible || sources->has_others)
        choose(leftovers, &removals);

    size_t moved = tally(leftovers, LEFTOVER_MOVED).count;
    int result = save(leftovers, sources, &folder, error);
    bool has_missed =
        tally(leftovers, LEFTOVER_MOVED).count < moved || (leftovers->problem && removals.latest);
    if (result == 0 && has_missed)
        result =
            fail(error, "cannot keep all that the step may have moved to its private folders: %s",
                 strerror(leftovers->problem ?: ENAMETOOLONG));
    if (!moved)
        say_home_is_private(leftovers, home, folder);
    *report = json_pack("{so so}", "kept", kept_json(leftovers, folder), "discarded",
                        discarded_json(leftovers));
    return result;
}

static unsigned fate_in_box(const struct leftover *file, int64_t box_created, struct budget *budget)
{
    /* The settings files that sbx provides are dated one second into 1970. */
    if (file->has_original || file->modified == SECOND_NS)
        return LEFTOVER_DISCARDED;
    /* A snapshot of a live box copies its caches with their dates. */
    if (has_date_of_a_users_file(file) && (!file->is_hidden || file->modified < box_created))
        return LEFTOVER_MOVED;
    if (came_with_its_date(file) && !file->is_hidden)
        return LEFTOVER_KEPT;
    bool is_cache = file->is_hidden && !has_date_of_a_users_file(file);
    return file->size && !is_cache && spend(budget, file) ? LEFTOVER_KEPT : LEFTOVER_DISCARDED;
}

/* Returns whether any file is to be kept. */
static bool choose_in_box(struct leftovers *leftovers)
{
    struct budget budget = box_budget;
    bool has_any = false;

    list_each (file, &leftovers->files) {
        (*file)->fate = fate_in_box(*file, leftovers->began, &budget);
        has_any |= (*file)->fate != LEFTOVER_DISCARDED;
    }
    return has_any;
}

int moves_keep_from_box(struct leftovers *leftovers, const char *workspace, struct error *error)
{
    struct leftovers any_time = *leftovers;
    string_list folders = {0};
    const char *folder = NULL;

    if (!choose_in_box(leftovers))
        return 0;
    /* Only for the originals, which may lie in folders of any age. */
    any_time.began = INT64_MAX;
    list_push(&folders, workspace);
    find_removals(&folders, &any_time);
    choose_in_box(leftovers);
    return save(leftovers, &(struct move_sources){0}, &folder, error);
}
