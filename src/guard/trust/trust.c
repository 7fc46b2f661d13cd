/*
 * Remembered content is an empty file, trusted/1/XX/DIGEST in the state folder, where 1 is the
 * version and the digest is of the path and the content. Each of the 256 folders drops its oldest
 * record when it is full.
 */
#include "guard/trust/trust.h"

#include "guard/trust/history.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    MOST_IN_A_FOLDER = 256,
};

static const char *record_of(const char *path, const struct loaded_content *loaded)
{
    const char *both = arena_format("%s %s", loaded_content_digest(loaded), path);
    const char *digest = digest_string(both);

    return arena_format("%s/trusted/1/%.2s/%s", folder_state(), digest, digest + 2);
}

static void drop_oldest_if_full(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);
    string_list names = {0};
    const char *oldest = NULL;
    struct timespec oldest_time = {0};
    struct stat status;

    if (dir_names(dir, &names) < 0 || names.count < MOST_IN_A_FOLDER)
        return;
    list_each (name, &names) {
        if (fstatat(dir->fd, *name, &status, 0) == 0 &&
            (!oldest || time_is_before(status.st_mtim, oldest_time))) {
            oldest = *name;
            oldest_time = status.st_mtim;
        }
    }
    if (oldest)
        unlinkat(dir->fd, oldest, 0);
}

static bool has_bytes(const struct loaded_content *loaded)
{
    return S_ISREG(loaded->mode) || S_ISLNK(loaded->mode);
}

void trust_remember_loaded(const char *path, const struct loaded_content *loaded)
{
    if (!has_bytes(loaded))
        return;
    ARENA_SCOPE;
    const char *record = record_of(path, loaded);
    if (utimensat(AT_FDCWD, record, NULL, 0) < 0 && folder_make(path_parent(record)) == 0) {
        drop_oldest_if_full(path_parent(record));
        mknod(record, S_IFREG | 0600, 0);
    }
}

void trust_remember(const char *path, const struct guarded_content *content)
{
    LOADED_CONTENT(loaded);

    if (guarded_content_load(content, &loaded) == 0)
        trust_remember_loaded(path, &loaded);
}

void trust_remember_present(const char *path)
{
    LOADED_CONTENT(loaded);

    if (guarded_content_load_at(AT_FDCWD, path, &loaded) == 0)
        trust_remember_loaded(path, &loaded);
}

static bool is_remembered(const char *path, const struct loaded_content *loaded)
{
    struct loaded_content executable = {loaded->mode | S_IXUSR, loaded->bytes};

    return access(record_of(path, loaded), F_OK) == 0 ||
           access(record_of(path, &executable), F_OK) == 0;
}

static bool has_content(const char *path, const struct guarded_content *content, bool searches)
{
    LOADED_CONTENT(loaded);

    if (guarded_content_load(content, &loaded) < 0 || !has_bytes(&loaded))
        return false;
    ARENA_SCOPE;
    if (is_remembered(path, &loaded))
        return true;
    if (!searches || !history_has_content(path, &loaded))
        return false;
    trust_remember_loaded(path, &loaded);
    return true;
}

bool trust_has_content(const char *path, const struct guarded_content *content)
{
    return has_content(path, content, true);
}

bool trust_remembers_content(const char *path, const struct guarded_content *content)
{
    return has_content(path, content, false);
}
