/*
 * No record says which files were moved, so their times decide. mv and its like give the copy the
 * original's modification time, which is then older than the copy's birth. Such files are always
 * kept. Any other may have come by `cp` and `rm`, and is kept within a budget. The user is told
 * only where a move is likely, since most leftovers are caches and temporary files.
 */
#include "guard/moves.h"

#include "guard/removals.h"
#include "guard/retention.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <string.h>

enum {
    SECOND = 1000000000,
    MOST_LISTED = 10,
    MOST_LISTED_BYTES = 1500,
};

struct budget {
    uint64_t files, bytes;
};

/* The tmpfs bounds the bytes of the first. Copying a whole cache after each build would be felt. */
static const struct budget usual_budget = {2000, UINT64_MAX}, cache_budget = {100, 8 << 20};
/* A box's folders are on disk, so nothing else bounds their bytes. */
static const struct budget box_budget = {2000, 256 << 20};

/* Archives and packages store whole seconds, and the kernel's own times hardly ever are. */
static bool looks_unpacked(const struct leftover *file)
{
    return file->modified % SECOND == 0;
}

/* A file server's clock may be ahead of this machine's. */
static bool is_from_the_future(const struct leftover *file)
{
    return file->modified > file->changed + SECOND;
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
                "write a folder, add --write FOLDER)",
                path_under(path, home), folder, path, RETENTION_DAYS);
        else
            say("the home folder is private, so ~/%s was discarded (to write a folder, add "
                "--write FOLDER)",
                path_under(path, home));
        return;
    }
}

static void list_paths(const struct leftovers *leftovers, unsigned fate, json_t *paths,
                       size_t *bytes)
{
    char path[PATH_MAX];

    list_each (file, &leftovers->files) {
        if (json_array_size(paths) == MOST_LISTED || *bytes > MOST_LISTED_BYTES)
            return;
        if ((*file)->fate != fate || !leftover_path(*file, path))
            continue;
        *bytes += strlen(path);
        json_array_append_new(paths, escape_json(path));
    }
}

static json_t *kept_json(const struct leftovers *leftovers, const char *folder)
{
    struct tally moved = tally(leftovers, LEFTOVER_MOVED), others = tally(leftovers, LEFTOVER_KEPT);
    size_t count = moved.count + others.count, listed_bytes = 0;
    uint64_t bytes = moved.bytes + others.bytes;

    if (!folder)
        return json_null();
    json_t *paths = json_array();
    list_paths(leftovers, LEFTOVER_MOVED, paths, &listed_bytes);
    list_paths(leftovers, LEFTOVER_KEPT, paths, &listed_bytes);
    return json_pack("{so sI sI sI so}", "folder", escape_json(folder), "count", (json_int_t)count,
                     "moved", (json_int_t)moved.count, "bytes", (json_int_t)bytes, "paths", paths);
}

static json_t *discarded_json(const struct leftovers *leftovers)
{
    struct tally discarded = tally(leftovers, LEFTOVER_DISCARDED);
    size_t listed_bytes = 0;

    if (!discarded.count)
        return json_null();
    json_t *paths = json_array();
    list_paths(leftovers, LEFTOVER_DISCARDED, paths, &listed_bytes);
    return json_pack("{sI sI so}", "count", (json_int_t)discarded.count, "bytes",
                     (json_int_t)discarded.bytes, "paths", paths);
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
    struct removals removals = removals_find(&sources->folders, leftovers);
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
    if (file->has_original || file->modified == SECOND)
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
    removals_find(&folders, &any_time);
    choose_in_box(leftovers);
    return save(leftovers, &(struct move_sources){0}, &folder, error);
}
