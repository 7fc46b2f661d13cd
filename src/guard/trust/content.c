#include "guard/trust/content.h"

#include "git/files.h"
#include "git/repository.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

void loaded_content_free(struct loaded_content *loaded)
{
    buffer_free(&loaded->bytes);
}

static int read_from_start(int fd, struct buffer *bytes)
{
    char block[1 << 14];

    while (!bytes->full) {
        ssize_t count = TEMP_FAILURE_RETRY(pread(fd, block, sizeof block, (off_t)bytes->length));
        if (count <= 0)
            return (int)count;
        buffer_add(bytes, block, count);
    }
    errno = EFBIG;
    return -1;
}

int guarded_content_load(const struct guarded_content *content, struct loaded_content *loaded)
{
    loaded->mode = content->mode;
    if (!content->text)
        return S_ISREG(content->mode) ? read_from_start(content->fd, &loaded->bytes) : 0;
    buffer_add_string(&loaded->bytes, content->text);
    errno = EFBIG;
    return loaded->bytes.full ? -1 : 0;
}

int guarded_content_load_at(int dir, const char *path, struct loaded_content *loaded)
{
    OWNED_FD place = open_place(dir, path);
    char text[PATH_MAX] = "";
    struct stat status;

    if (place < 0)
        return errno == ENOENT ? 0 : -1;
    if (fstat(place, &status) < 0)
        return -1;
    loaded->mode = status.st_mode == PLACEHOLDER_MODE ? 0 : status.st_mode;
    if (S_ISLNK(status.st_mode)) {
        if (readlinkat(place, "", text, sizeof text - 1) < 0)
            return -1;
        return guarded_content_load(&(struct guarded_content){status.st_mode, text, -1}, loaded);
    }
    if (!S_ISREG(status.st_mode))
        return 0;
    OWNED_FD fd = open(fd_path(place).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -1 : read_from_start(fd, &loaded->bytes);
}

int file_change_mode(int dir, const char *path, mode_t kept, mode_t added)
{
    OWNED_FD fd = open_no_links(dir, path, O_PATH, 0);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (kept && S_ISDIR(status.st_mode))
        added |= S_IXUSR;
    mode_t old = status.st_mode & ALLPERMS, new = (old & kept) | added;
    if (new == old || chmod(fd_path(fd).text, new) < 0)
        return -1;
    return (int)old;
}

static int create_file(const struct loaded_content *loaded, int dir, const char *name)
{
    OWNED_FD fd = open_no_links(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (fd < 0)
        return -1;
    if (fd_write_all(fd, buffer_string(&loaded->bytes), loaded->bytes.length) == 0)
        return fchmod(fd, loaded->mode & 0777);
    return file_abandon(dir, name);
}

int loaded_content_create(const struct loaded_content *loaded, int dir, const char *name)
{
    struct stat folder;
    int result;

    if (S_ISLNK(loaded->mode))
        result = symlinkat(buffer_string(&loaded->bytes), dir, name);
    else if (S_ISDIR(loaded->mode))
        result = mkdirat(dir, name, loaded->mode & 0777);
    else
        result = create_file(loaded, dir, name);
    return result < 0 || fstat(dir, &folder) < 0 ? -1 : file_copy_owner(dir, name, &folder);
}

const char *loaded_content_digest(const struct loaded_content *loaded)
{
    bool is_executable = S_ISREG(loaded->mode) && loaded->mode & 0111;

    return arena_format("%o%s-%s", (loaded->mode & S_IFMT) >> 12, is_executable ? "x" : "",
                        digest_hex(buffer_string(&loaded->bytes), loaded->bytes.length));
}

/* A mix of line ends is no checkout's work, and could change which lines a backslash joins. */
static bool strip_carriage_returns(const struct buffer *text, struct buffer *stripped)
{
    const char *at = buffer_string(text), *end = at + text->length;

    for (const char *newline; (newline = memchr(at, '\n', end - at)); at = newline + 1) {
        if (newline == at || newline[-1] != '\r')
            return false;
        buffer_add(stripped, at, newline - at - 1);
        buffer_add(stripped, "\n", 1);
    }
    buffer_add(stripped, at, end - at);
    return !stripped->full && stripped->length < text->length;
}

struct blob_ids loaded_content_blob_ids(const struct loaded_content *loaded, size_t id_size)
{
    struct blob_ids blobs = {.count = 1, .id_size = id_size};
    BUFFER(stripped, GUARDED_MOST_BYTES);

    git_hash("blob", buffer_string(&loaded->bytes), loaded->bytes.length, id_size, blobs.ids[0]);
    if (S_ISREG(loaded->mode) && strip_carriage_returns(&loaded->bytes, &stripped))
        git_hash("blob", stripped.data, stripped.length, id_size, blobs.ids[blobs.count++]);
    return blobs;
}

bool blob_ids_have(const struct blob_ids *blobs, const unsigned char *id)
{
    for (size_t i = 0; i < blobs->count; i++)
        if (memcmp(blobs->ids[i], id, blobs->id_size) == 0)
            return true;
    return false;
}

const char *work_tree_of(const char *path)
{
    const char *folder = path_parent(path);

    while (folder[1] && access(folder, F_OK) < 0)
        folder = path_parent(folder);
    return repository_enclosing(folder);
}
