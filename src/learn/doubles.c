#include "learn/doubles.h"

#include "util/fd.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_COPY_BYTES = 64 << 20,
};

bool doubles_can_replace(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return false;
    /* An overlay cannot copy up what has an owner that the step's namespace does not map. */
    if (S_ISDIR(status.st_mode))
        return geteuid() == 0 || (status.st_uid == geteuid() && status.st_gid == getegid());
    return S_ISREG(status.st_mode) && status.st_size < MOST_COPY_BYTES && access(path, R_OK) == 0;
}

static int copy_file(const char *from, const struct stat *status, const char *to)
{
    BUFFER(content, MOST_COPY_BYTES);

    return file_read(AT_FDCWD, from, &content) < 0 ||
                   file_replace(AT_FDCWD, to, buffer_string(&content), content.length) < 0 ||
                   (geteuid() == 0 && chown(to, status->st_uid, status->st_gid) < 0)
               ? -1
               : chmod(to, (status->st_mode & ACCESSPERMS) | S_IWUSR);
}

int doubles_cast(const grant_list *grants, const char *copies, grant_list *out, struct error *error)
{
    list_each (grant, grants) {
        struct grant cast = *grant;
        struct stat status;
        if (grant->key != key_named("write") || grant->is_real) {
            list_push(out, cast);
            continue;
        }
        if (stat(grant->value, &status) < 0)
            return fail_errno(error, "cannot rehearse a write to %s", grant->value);
        if (S_ISDIR(status.st_mode))
            cast.key = key_named("scratch");
        else if (copy_file(grant->value, &status,
                           cast.copy = arena_format("%s/%zu", copies, out->count)) < 0)
            return fail_errno(error, "cannot copy %s to %s", grant->value, copies);
        list_push(out, cast);
    }
    return 0;
}
