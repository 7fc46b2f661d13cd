/* Each folder's record is an empty file in the state folder: writable/1/SHA-256-OF-THE-PATH. */
#include "util/written.h"

#include "util/digest.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <string.h>
#include <unistd.h>

static const char *marker(const char *folder)
{
    return arena_format("%s/writable/1/%s", folder_state(), digest_string(folder));
}

void written_prepare(void)
{
    /* A home folder that does not exist is not sbx's to make. */
    if (!path_under(folder_state(), folder_home()) || strict_access(folder_home(), F_OK) == 0)
        folder_make(path_parent(marker("")));
}

bool written_record(const char *folder)
{
    return mknod(marker(folder), S_IFREG | 0600, 0) == 0;
}

void written_record_git(const char *folder)
{
    written_record(path_join(folder, ".git"));
}

bool written_has_git(const char *folder)
{
    return strict_access(marker(path_join(folder, ".git")), F_OK) == 0;
}

bool written_covers(const char *path, const string_list *now)
{
    const char *folder = path_parent(path);

    if (path_under_any(folder, now))
        return true;
    /* "/" is left out: after one `--write /`, even /bin would be in doubt for ever. */
    for (; folder[1]; folder = path_parent(folder))
        if (strict_access(marker(folder), F_OK) == 0)
            return true;
    return false;
}

const char *written_link(const struct resolved *resolved, const string_list *now)
{
    list_each (link, &resolved->links)
        if (strchr(link->path + 1, '/') && written_covers(link->path, now))
            return link->path;
    return NULL;
}
