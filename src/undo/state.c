#include "undo/state.h"

#include "git/files.h"
#include "git/index.h"
#include "undo/table.h"
#include "util/date.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct path_state state_from(const struct stat *status)
{
    if (!status->st_mode)
        return (struct path_state){0};
    return (struct path_state){
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .links = (uint32_t)status->st_nlink,
        .inode = status->st_ino,
        .size = status->st_size,
        .modified = time_in_nanoseconds(status->st_mtim),
    };
}

int state_at(int folder, const char *name, struct path_state *state)
{
    char text[PATH_MAX];
    struct stat status;

    *state = (struct path_state){0};
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    *state = state_from(&status);
    if (!S_ISLNK(status.st_mode))
        return 0;
    ssize_t length = readlinkat(folder, name, text, sizeof text);
    if (length < 0)
        return -1;
    state->digest = table_hash(text, length);
    return 0;
}

void path_reader_close(struct path_reader *reader)
{
    fd_close(&reader->folder);
}

int path_reader_folder(struct path_reader *reader, const char *path)
{
    size_t length = strrchr(path, '/') + 1 - path;

    if (length >= sizeof reader->path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (reader->folder >= 0 && strncmp(reader->path, path, length) == 0 && !reader->path[length])
        return reader->folder;
    fd_close(&reader->folder);
    *(char *)mempcpy(reader->path, path, length) = '\0';
    reader->folder = open_as_folder(AT_FDCWD, reader->path);
    return reader->folder;
}

int path_reader_state(struct path_reader *reader, const char *path, struct path_state *state)
{
    int folder = path_reader_folder(reader, path);

    if (folder >= 0)
        return state_at(folder, path_name(path), state);
    *state = (struct path_state){0};
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
}

bool state_same_content(const struct path_state *a, const struct path_state *b)
{
    if ((a->mode ^ b->mode) & S_IFMT)
        return false;
    if (a->digest && b->digest)
        return a->digest == b->digest;
    return !S_ISREG(a->mode) || (a->size == b->size && a->modified == b->modified);
}

bool state_same(const struct path_state *a, const struct path_state *b)
{
    return a->mode == b->mode && state_same_content(a, b);
}

bool state_same_version(const struct path_state *a, const struct path_state *b)
{
    bool is_told_by_inode = S_ISREG(a->mode) && !(a->digest && b->digest);

    return state_same(a, b) && (!is_told_by_inode || a->inode == b->inode);
}

bool state_same_inode(const struct path_state *a, const struct path_state *b)
{
    return a->mode && !((a->mode ^ b->mode) & S_IFMT) && a->inode == b->inode;
}

bool path_is_git_index(const char *path)
{
    return strcmp(path_name(path), "index") == 0 && strstr(path, ".git/");
}

uint64_t state_index_digest(int folder, const char *name)
{
    BUFFER(bytes, INDEX_MOST_BYTES);

    if (git_file_load(folder, name, &bytes) < 0)
        return 0;
    ARENA_SCOPE;
    const char *text = git_staging_digest(buffer_string(&bytes), bytes.length);
    return table_hash(text, strlen(text));
}
