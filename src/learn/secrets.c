#include "learn/secrets.h"

#include "audit/advice.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 200000,
    LINK_COST = 10, /* in entries: a link is held against every known store */
    MOST_DEPTH = 64,
};

struct search {
    const char *skipped;
    size_t spent;
    char objection[PATH_MAX + 64];
};

/* Returns whether there is an objection. */
static bool search_folder(struct search *search, const char *folder, int depth)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    /* A step could still open the names that it guesses there. */
    if (!dir && access(path_join(folder, "."), X_OK) == 0)
        snprintf(search->objection, sizeof search->objection,
                 "%s cannot be searched for credentials", folder);
    for (const struct dirent *entry; dir && !*search->objection && (entry = dir_next(dir));) {
        void *mark = arena_mark();
        const char *path = path_join(folder, entry->d_name);
        int type = dir_entry_type(dir, entry);
        search->spent += type == DT_LNK ? LINK_COST : 1;
        if (search->spent > MOST_ENTRIES || depth > MOST_DEPTH)
            strcpy(search->objection, "it is too large to search for credentials");
        else if (type == DT_LNK ? advice_credentials(path) != CREDENTIALS_NONE
                                : advice_is_named_as_store(path))
            snprintf(search->objection, sizeof search->objection,
                     "WARNING: it holds credentials, such as %s", path);
        else if (type == DT_DIR && strcmp(path, search->skipped) != 0)
            search_folder(search, path, depth + 1);
        arena_rewind(mark);
    }
    return *search->objection;
}

const char *secrets_objection(const char *folder, const char *skipped)
{
    struct search search = {.skipped = skipped};

    return search_folder(&search, resolve_loosely(folder), 0) ? arena_string(search.objection)
                                                              : NULL;
}

bool secrets_has_dot_file(const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, resolve_loosely(folder));

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (entry->d_name[0] == '.')
            return true;
    return false;
}
