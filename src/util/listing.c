#include "util/listing.h"

#include "util/dir.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>

enum {
    MOST_NAMES = 400, /* past these, lookups are cheaper */
};

static int by_name(const void *a, const void *b)
{
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

struct listing listing_read(const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    struct listing listing = {0};

    if (!dir)
        return listing;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0) {
        if (listing.names.count == MOST_NAMES || !is_all_ascii(entry->d_name))
            return listing;
        list_push(&listing.names, arena_string(entry->d_name));
    }
    listing.folder = errno ? NULL : folder;
    list_sort(&listing.names, by_name);
    return listing;
}

static bool has_match(const string_list *names, const char *pattern)
{
    size_t literal = strcspn(pattern, "*?[\\");

    list_each (name, names)
        if (strncasecmp(pattern, *name, literal) == 0 && fnmatch(pattern, *name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool listing_lacks(const struct listing *listing, const char *path, const char *glob)
{
    const char *rest = listing->folder ? path_under(path, listing->folder) : NULL;
    char first[NAME_MAX + 1];

    if (!rest || strstr(rest, ".."))
        return false;
    const char *way = *rest || !glob ? rest : glob;
    size_t length = strcspn(way, "/");
    if (!length || length > NAME_MAX)
        return false;
    *(char *)mempcpy(first, way, length) = '\0';
    if (strcmp(first, ".") == 0 || !is_all_ascii(first))
        return false;
    return *rest ? !list_search(&listing->names, &(const char *){first}, by_name)
                 : !has_match(&listing->names, first);
}
