#include "policy/source.h"

#include "policy/spelling.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SUFFIX ".ini"

enum {
    LARGEST_PROFILE = 1 << 20,
    PROFILE_FOLDERS = 2,
};

static const char *profile_folder(int index)
{
    return index == 0 ? path_join(folder_config(), "profiles") : "/etc/sbx/profiles";
}

bool source_is_path(const char *word)
{
    return strchr(word, '/') || fnmatch("*" SUFFIX, word, 0) == 0;
}

bool source_same(const struct source *a, const struct source *b)
{
    if (!a->path || !b->path)
        return a->bytes == b->bytes;
    return a->device == b->device && a->inode == b->inode;
}

static bool is_absent(const char *path, int code)
{
    /* After su or setpriv, HOME may still name someone else's folder. Its files are not ours. */
    if (code == EACCES)
        return path_under(path, folder_home()) && access(folder_home(), X_OK) < 0;
    return code == ENOENT || code == ENOTDIR;
}

/* A named pipe would hang, or read as empty, whenever nobody happens to be writing to it. */
static bool is_stream(int fd, const struct stat *status, int flags)
{
    struct statfs system;

    if (S_ISCHR(status->st_mode))
        return status->st_rdev == makedev(1, 3);
    return flags & SOURCE_PIPE && fstatfs(fd, &system) == 0 && system.f_type == PIPEFS_MAGIC &&
           fcntl(fd, F_SETFL, 0) == 0;
}

int source_read(const char *path, int flags, struct source *source, struct error *error)
{
    const int how = READ_FLAGS | O_CLOEXEC;
    OWNED_FD fd = open(path, how | O_NOFOLLOW);
    BUFFER(content, LARGEST_PROFILE);
    struct stat status;

    /* A link that leads nowhere is a profile that has gone missing, with its restrictions. */
    if (fd < 0 && errno == ELOOP)
        fd = open(path, how);
    else if (fd < 0 && flags & SOURCE_OPTIONAL && is_absent(path, errno))
        return 0;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the profile %s", path);
    if (!S_ISREG(status.st_mode) && !is_stream(fd, &status, flags))
        return fail(error, "the profile %s is %s", path,
                    S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
    if (buffer_read(&content, fd) < 0) {
        if (errno != EFBIG)
            return fail_errno(error, "cannot read the profile %s", path);
        return fail_as(error, EFBIG, "the profile %s is larger than 1 MiB, the limit for one file",
                       path);
    }
    *source = (struct source){path,          path,          buffer_keep(&content),  content.length,
                              status.st_dev, status.st_ino, S_ISREG(status.st_mode)};
    return 1;
}

static int refuse_name(const char *name, struct error *error)
{
    struct spelling spelling = {.typed = name};
    named_profiles profiles = source_list();

    list_each (profile, &profiles)
        spelling_offer(&spelling, profile->name);
    return fail(error,
                "there is no profile '%.100s'%s: `sbx policy list` shows the names, and a "
                "file is written ./%.100s",
                name, spelling_hint(&spelling, ""), name);
}

int source_look_up(const char *name, const struct source *asking, int flags, struct source *source,
                   struct error *error)
{
    bool found_asking = false;

    for (int i = 0; i < PROFILE_FOLDERS && !(flags & SOURCE_BUILTIN); i++) {
        const char *path = arena_format("%s/%s" SUFFIX, profile_folder(i), name);
        int found = source_read(path, SOURCE_OPTIONAL, source, error);
        if (found > 0 && asking && source_same(source, asking))
            found_asking = true;
        else if (found)
            return found;
    }
    for (size_t i = 0; i < builtin_profile_count; i++) {
        const struct builtin_profile *profile = &builtin_profiles[i];
        if (strcmp(profile->name, name) == 0) {
            *source = (struct source){
                .label = profile->name, .bytes = profile->text, .length = profile->length};
            return 1;
        }
    }
    if (found_asking) {
        *source = *asking;
        return 1;
    }
    return refuse_name(name, error);
}

static void list_once(named_profiles *profiles, const char *name, const char *path)
{
    list_each (profile, profiles)
        if (strcmp(profile->name, name) == 0)
            return;
    list_push(profiles, (struct named_profile){name, path});
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct named_profile *)a)->name, ((const struct named_profile *)b)->name);
}

named_profiles source_list(void)
{
    named_profiles profiles = {0};

    for (int i = 0; i < PROFILE_FOLDERS; i++) {
        const char *folder = profile_folder(i);
        OWNED_DIR dir = dir_open(folder);
        dir_each (entry, dir) {
            const char *file = entry->d_name;
            if (entry->d_type != DT_DIR && fnmatch("*" SUFFIX, file, FNM_PERIOD) == 0)
                list_once(&profiles, arena_slice(file, strlen(file) - strlen(SUFFIX)),
                          path_join(folder, file));
        }
    }
    for (size_t i = 0; i < builtin_profile_count; i++)
        list_once(&profiles, builtin_profiles[i].name, NULL);
    list_sort(&profiles, by_name);
    return profiles;
}
