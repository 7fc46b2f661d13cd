#include "util/account.h"

#include "util/fd.h"
#include "util/strict_stat.h"

#include <pwd.h>
#include <stdio.h>

enum {
    MOST_BYTES = 256 << 20,
};

bool account_find(uid_t uid, struct account *account)
{
    BUFFER(text, MOST_BYTES);
    const struct passwd *entry = NULL;

    /* From memory, since fgetpwent() asks the kernel for its place twice a line. */
    FILE *file = file_read(AT_FDCWD, "/etc/passwd", &text) == 0 && text.length
                     ? fmemopen(text.data, text.length, "r")
                     : NULL;
    while (file && (entry = fgetpwent(file)) && entry->pw_uid != uid)
        continue;
    strict_result(entry ? 0 : -1, "/etc/passwd");
    if (file)
        fclose(file);
    bool is_local = entry;
    if (!entry && !(entry = getpwuid(uid)))
        return false;
    *account = (struct account){arena_string(entry->pw_name), arena_string(entry->pw_dir),
                                arena_string(entry->pw_shell), entry->pw_gid, is_local};
    return true;
}
