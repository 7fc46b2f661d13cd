#include "guard/links.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/path.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MOST_DEPTH = 64,
    MOST_ENTRIES = 2000000,
};

struct walk {
    struct sweep *sweep;
    size_t entries;
};

static bool has_changed(const struct sweep *sweep, const char *path)
{
    struct stat status;

    return lstat(path, &status) < 0 || sweep_is_since(sweep, status.st_ctim);
}

/* An old link can be brought here by renaming a folder above it, which dates that folder. */
static bool may_be_new(const struct sweep *sweep, const struct git_folder *folder, const char *path)
{
    if (!survey_find(sweep->survey, SURVEY_PRESENT, path_join(folder->path, "config")))
        return true;
    for (; strcmp(path, folder->path) != 0; path = path_parent(path))
        if (has_changed(sweep, path))
            return true;
    return false;
}

/* How many levels matter. Objects have names that no one chooses, and repositories have their turn.
 */
static int levels_of(const char *name)
{
    static const char *const shallow[] = {"objects", "lfs", "annex", "worktrees", "modules"};
    static const char *const deep[] = {"logs",     "refs",         "rr-cache",     "info",
                                       "reftable", "rebase-merge", "rebase-apply", "sequencer"};

    for (size_t i = 0; i < COUNT(shallow); i++)
        if (strcmp(name, shallow[i]) == 0)
            return 1;
    for (size_t i = 0; i < COUNT(deep); i++)
        if (strcmp(name, deep[i]) == 0)
            return MOST_DEPTH;
    return 0;
}

/* Returns false if it could not see everything. */
static bool walk_folder(struct walk *walk, const struct git_folder *folder, const char *path,
                        int levels)
{
    hold_unlock(&walk->sweep->writable, path);
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, path);
    bool is_top = path == folder->path, is_whole = dir;
    const char *rest = path_under(path, folder->path);
    /* NAME.sbx-held is a good name for a branch, and no part of one may begin with a dot. */
    bool names_refs = path_under(rest, "logs") || path_under(rest, "refs");

    for (struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (++walk->entries > MOST_ENTRIES)
            return false;
        int type = dir_entry_type(dir, entry),
            below = is_top ? levels_of(entry->d_name) : levels - 1;
        if ((type != DT_LNK && (type != DT_DIR || !below)) ||
            fnmatch(names_refs ? ".*" HELD_SUFFIX : "*" HELD_SUFFIX, entry->d_name, 0) == 0)
            continue;

        const char *child = path_join(path, entry->d_name);
        if (type == DT_LNK && may_be_new(walk->sweep, folder, child) &&
            sweep_is_exposed(walk->sweep, child))
            hold_with_prefix(walk->sweep, child, names_refs ? "." : "",
                             "git on the host would write through this link");
        if (type != DT_DIR || ((is_top || below > 1) && walk_folder(walk, folder, child, below)))
            continue;
        is_whole = false;
        if (is_top && !walk->sweep->step_is_running && sweep_is_exposed(walk->sweep, child))
            hold(walk->sweep, child, "it is too large or too deep to check for links");
    }
    return is_whole;
}

void links_sweep(struct sweep *sweep, const struct git_folder *folder)
{
    walk_folder(&(struct walk){sweep, 0}, folder, folder->path, MOST_DEPTH);
}
