#include "util/glob.h"

#include "util/dir.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

/* What is left of one glob: its components from here on, ending with NULL. */
struct position {
    const char **parts;
    const struct glob *glob;
};

struct positions {
    struct position *items;
    size_t count;
};

struct walk {
    void (*found)(void *context, const void *owner, const char *path);
    void *context;
    size_t most_positions;
    struct error *error;
    bool has_failed;
};

static bool is_any_depth(const char *part)
{
    return part && strcmp(part, "**") == 0;
}

/* Positions are added glob by glob, so a duplicate can only be among the last few. */
static void add_position(struct positions *set, struct position position)
{
    for (size_t i = set->count; i-- && set->items[i].glob == position.glob;)
        if (set->items[i].parts == position.parts)
            return;
    set->items[set->count++] = position;
    if (is_any_depth(position.parts[0]) && position.parts[1])
        add_position(set, (struct position){position.parts + 1, position.glob});
}

static void note_too_deep(struct walk *walk, const char *folder)
{
    error_set(walk->error, "a folder is nested too deeply to search: %s", folder);
    walk->has_failed = true;
}

static void note_failure(struct walk *walk, const char *folder)
{
    error_set_errno(walk->error, "cannot look for matches in %s", folder);
    walk->has_failed = true;
}

static bool fits(const char *folder, const struct dirent *entry)
{
    return strlen(folder) + strlen(entry->d_name) + 2 <= PATH_MAX;
}

static bool matches_folded(const char *pattern, const char *name)
{
    char *folded_pattern = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)pattern);
    char *folded_name = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
    bool matches = folded_pattern && folded_name && fnmatch(folded_pattern, folded_name, 0) == 0;

    free(folded_pattern);
    free(folded_name);
    return matches;
}

static bool matches_name(const struct position *at, const char *name)
{
    const char *pattern = at->parts[0];
    bool folds = at->glob->flags & GLOB_FOLDS;

    /* Folding can take a match away from a set such as [!a]. */
    if ((!folds || strchr(pattern, '[')) && fnmatch(pattern, name, 0) == 0)
        return true;
    return folds && (fnmatch(pattern, name, FNM_CASEFOLD) == 0 ||
                     (!is_all_ascii(name) && matches_folded(pattern, name)));
}

static void advance(struct walk *walk, const struct positions *here, const char *folder,
                    const struct dirent *entry, struct positions *next)
{
    next->count = 0;
    array_each (at, here->items, here->count) {
        bool any_depth = is_any_depth(at->parts[0]);
        if (!any_depth && !matches_name(at, entry->d_name))
            continue;
        if (any_depth && at->glob->flags & GLOB_SPARES_DEPENDENCIES &&
            path_is_dependency_folder(entry->d_name))
            continue;
        if (!at->parts[1] && !fits(folder, entry))
            note_too_deep(walk, folder);
        else if (!at->parts[1])
            walk->found(walk->context, at->glob->owner, path_join(folder, entry->d_name));
        else if (entry->d_type == DT_DIR || (entry->d_type == DT_LNK && !any_depth))
            add_position(next, (struct position){at->parts + !any_depth, at->glob});
    }
}

static void unlistable(struct walk *walk, const char *folder, const struct positions *here)
{
    struct stat status;

    if (errno != EACCES) {
        if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
            note_failure(walk, folder);
        return;
    }
    if (strict_stat(folder, &status) == 0 && status.st_uid != geteuid() &&
        strict_access(folder, X_OK) < 0)
        return;
    for (size_t i = 0; i < here->count; i++)
        walk->found(walk->context, here->items[i].glob->owner, arena_string(folder));
}

/* `folder` is a buffer of PATH_MAX bytes, which the walk extends and restores. */
static void visit(struct walk *walk, char *folder, const struct positions *here)
{
    OWNED_DIR dir = strict_opendir(folder);
    size_t length = strlen(folder);

    if (!dir) {
        unlistable(walk, folder, here);
        return;
    }
    struct positions next = {calloc(walk->most_positions, sizeof *next.items), 0};
    if (!next.items) {
        note_failure(walk, folder);
        return;
    }
    for (struct dirent *entry; (entry = dir_next(dir));) {
        entry->d_type = (unsigned char)dir_entry_type(dir, entry);
        advance(walk, here, folder, entry, &next);
        if (!next.count)
            continue;
        if (!fits(folder, entry)) {
            note_too_deep(walk, folder);
            continue;
        }
        stpcpy(stpcpy(folder + length, "/"), entry->d_name);
        visit(walk, folder, &next);
        folder[length] = '\0';
    }
    free(next.items);
}

static const char **split(const char *pattern, size_t *total)
{
    const char **parts = arena_alloc((strlen(pattern) / 2 + 2) * sizeof *parts);
    size_t count = 0;

    each_word (part, pattern, "/")
        if (strcmp(part, ".") != 0)
            parts[count++] = part;
    *total += count;
    return parts;
}

static int by_base(const void *a, const void *b)
{
    return path_compare(((const struct glob *)a)->base, ((const struct glob *)b)->base);
}

const char *glob_escape(const char *text)
{
    return with_backslashes(text, "*?[\\");
}

/* A glob whose base lies beneath `base` joins that walk, with the way there spelled literally. */
static const char *pattern_from(const char *base, const struct glob *glob)
{
    return arena_format("%s/%s", glob_escape(path_under(glob->base, base)), glob->pattern);
}

/* A walk tries every name against all its globs, so a glob of fixed depth is faster alone. */
static bool joins_walk(const struct glob *glob, const char *base)
{
    const char *way = path_under(glob->base, base);

    return way && (!*way || strstr(glob->pattern, "**"));
}

int glob_walk(const struct glob *globs, size_t count,
              void (*found)(void *context, const void *owner, const char *path), void *context,
              struct error *error)
{
    if (!count)
        return 0;
    struct glob *sorted = memcpy(arena_alloc(count * sizeof *globs), globs, count * sizeof *globs);
    struct walk walk = {found, context, .error = error};

    qsort(sorted, count, sizeof *sorted, by_base);
    for (size_t first = 0, end; first < count; first = end) {
        LIST(struct position) starts = {0};
        const char *base = sorted[first].base;
        walk.most_positions = 1;
        for (end = first; end < count && joins_walk(&sorted[end], base); end++) {
            const char **parts = split(pattern_from(base, &sorted[end]), &walk.most_positions);
            if (parts[0])
                list_push(&starts, (struct position){parts, &sorted[end]});
        }
        struct positions here = {arena_alloc(walk.most_positions * sizeof *here.items), 0};
        list_each (start, &starts)
            add_position(&here, *start);
        visit(&walk, strncpy(arena_alloc(PATH_MAX), base, PATH_MAX - 1), &here);
    }
    return walk.has_failed ? -1 : 0;
}

bool glob_matches(const char *pattern, const char *path)
{
    size_t wanted_count = 0, given_count = 0;
    const char **wanted = split(pattern, &wanted_count), **given = split(path, &given_count);
    const char **retry_wanted = NULL, **retry_given = NULL;

    while (*given) {
        if (is_any_depth(*wanted)) {
            retry_wanted = ++wanted;
            retry_given = given;
        } else if (*wanted && fnmatch(*wanted, *given, 0) == 0) {
            wanted++;
            given++;
        } else if (retry_wanted) {
            wanted = retry_wanted;
            given = ++retry_given;
        } else {
            return false;
        }
    }
    return !*wanted;
}
