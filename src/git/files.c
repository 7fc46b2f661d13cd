#include "git/files.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_INDEX_BYTES = 1 << 30,
    MOST_GITLINK_BYTES = 16 << 20,
    WORTH_REMEMBERING = 32 << 10,
    CLOCK_TICK_MS = 20,
};

int git_file_read(int fd, struct buffer *content)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = S_ISREG(status.st_mode) ? EFBIG : EINVAL;
    if (!S_ISREG(status.st_mode) || (size_t)status.st_size > content->limit)
        return -1;
    return buffer_read_file(content, fd, status.st_size);
}

bool git_config_read(int dir, const char *path, struct git_config *config)
{
    OWNED_FD fd = open_no_links(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    if (strict_result(git_file_read(fd, &text), path) == 0 &&
        git_config_parse(buffer_string(&text), text.length, config))
        return true;
    *config = (struct git_config){.text = ""};
    return false;
}

/* The space is claimed first, and blank lines cover the old end, so that one write does it all. */
int git_config_overwrite(int dir, const char *name, const char *text)
{
    OWNED_FD fd = open_no_links(dir, name, O_WRONLY | O_NONBLOCK, 0);
    BUFFER(padded, SIZE_MAX / 2);
    struct stat old;

    if (fd < 0 || fstat(fd, &old) < 0)
        return -1;
    buffer_add_string(&padded, text);
    while ((off_t)padded.length < old.st_size && padded.length < GIT_CONFIG_MOST_BYTES &&
           !padded.full)
        buffer_add(&padded, "\n", 1);
    errno = ENOMEM;
    if (padded.full)
        return -1;
    if (padded.length && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)padded.length) < 0 &&
        errno != EOPNOTSUPP)
        return -1;
    if (fd_write_all(fd, buffer_string(&padded), padded.length) < 0)
        return -1;
    return ftruncate(fd, (off_t)strlen(text));
}

const char *git_pointer_read(const char *file, const char *prefix)
{
    BUFFER(text, PATH_MAX);
    size_t skipped = strlen(prefix);

    if (file_read(AT_FDCWD, file, &text) < 0 || strncmp(buffer_string(&text), prefix, skipped) != 0)
        return NULL;
    while (text.length > skipped &&
           (text.data[text.length - 1] == '\n' || text.data[text.length - 1] == '\r'))
        text.length--;
    if (text.length == skipped || memchr(text.data, '\0', text.length))
        return NULL;
    return path_join(path_parent(file), arena_slice(text.data + skipped, text.length - skipped));
}

size_t git_hash_size(const struct git_config *config)
{
    const char *format = git_config_get(config, "extensions", NULL, "objectformat");

    return format && strcmp(format, "sha256") == 0 ? 32 : 20;
}

static bool read_one_index(int fd, size_t hash_size, index_visitor *visit, void *context,
                           bool *is_split)
{
    BUFFER(bytes, MOST_INDEX_BYTES);

    if (git_file_read(fd, &bytes) < 0 || !bytes.data)
        return false;
    /* The extension's name. A path that holds it only costs a look at the folder. */
    *is_split = memmem(bytes.data, bytes.length, "link", 4);
    return index_parse((unsigned char *)bytes.data, bytes.length, hash_size, visit, context);
}

int git_index_read(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                   void *context)
{
    bool is_split;
    int files = 1;

    if (!read_one_index(fd, hash_size, visit, context, &is_split))
        return 0;
    if (!is_split)
        return files;
    OWNED_DIR dir = strict_opendir(folder);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (strncmp(entry->d_name, "sharedindex.", 12) != 0)
            continue;
        OWNED_FD shared = openat(dir->fd, entry->d_name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (!read_one_index(shared, hash_size, visit, context, &is_split))
            return 0;
        files++;
    }
    return dir ? files : 0;
}

struct collection {
    struct buffer *paths; /* each ends with a NUL */
    bool take_all;
};

static void collect_gitlink(void *context, const struct index_entry *entry)
{
    struct collection *collection = context;

    /* Its path is that of some shared entry, and those are read afterwards. */
    collection->take_all |= index_entry_is_gitlink(entry) && !entry->path[0];
    if (entry->path[0] && (collection->take_all || index_entry_is_gitlink(entry)))
        buffer_add(collection->paths, entry->path, strlen(entry->path) + 1);
}

static void remember(const char *record, const struct buffer *content, const struct stat *index)
{
    const char *temporary = arena_format("%s.%d", record, getpid());
    struct timespec now;

    /* A change within the same tick of the clock would leave the signature as it is. */
    clock_gettime(CLOCK_REALTIME, &now);
    if ((now.tv_sec - index->st_ctim.tv_sec) * 1000 +
                (now.tv_nsec - index->st_ctim.tv_nsec) / 1000000 <
            CLOCK_TICK_MS ||
        folder_make(path_parent(record)) < 0)
        return;
    OWNED_FD fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 &&
        (fd_write_all(fd, content->data, content->length) < 0 || rename(temporary, record) < 0))
        unlink(temporary);
}

/*
 * So that a start does not grow with the workspace, what a large index held is kept in
 * gitlinks/1/SHA-256-OF-THE-FOLDER: the index's signature and then the paths, each ending with a
 * NUL.
 */
bool git_gitlinks(const char *folder, size_t hash_size, const struct timespec *distrust_from,
                  string_list *paths)
{
    OWNED_FD fd = open(path_join(folder, "index"), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    BUFFER(content, MOST_GITLINK_BYTES);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT;
    const char *signature =
        arena_format("%ju %jd %jd.%ld %zu", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                     (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec, hash_size);
    const char *record =
        status.st_size < WORTH_REMEMBERING
            ? NULL
            : arena_format("%s/gitlinks/1/%s", folder_state(), digest_hex(folder, strlen(folder)));

    if (record && distrust_from && !time_is_before(status.st_ctim, *distrust_from))
        unlink(record);
    if (!record || file_read(AT_FDCWD, record, &content) < 0 ||
        strcmp(buffer_string(&content), signature) != 0) {
        buffer_free(&content);
        buffer_add(&content, signature, strlen(signature) + 1);
        int files = git_index_read(fd, folder, hash_size, collect_gitlink,
                                   &(struct collection){&content, false});
        if (!files || content.full)
            return false;
        /* The shared part of a split index could change behind the same signature. */
        if (record && files == 1)
            remember(record, &content, &status);
    }
    for (size_t at = strlen(signature) + 1; at < content.length;
         at += strlen(content.data + at) + 1)
        list_push(paths, arena_string(content.data + at));
    return true;
}
