#include "git/files.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <unistd.h>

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

int git_file_load(int dir, const char *path, struct buffer *content)
{
    OWNED_FD fd = open_to_read(dir, path);

    return strict_result(git_file_read(fd, content), path);
}

const char *git_file_text(int fd, size_t most)
{
    BUFFER(text, most);

    return lseek(fd, 0, SEEK_SET) < 0 || git_file_read(fd, &text) < 0 ? NULL : buffer_text(&text);
}

struct lock_file lock_file_take(int dir, const char *file, int wait_ms)
{
    const char *name = arena_format("%s.lock", file);

    for (const int pause_ms = 10;; wait_ms -= pause_ms) {
        const int fd = open_no_links(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || errno != EEXIST || wait_ms <= 0)
            return (struct lock_file){dir, fd, name};
        usleep(pause_ms * 1000);
    }
}

void lock_file_release(struct lock_file *lock)
{
    if (lock->fd >= 0)
        file_abandon(lock->dir, lock->name);
    fd_close(&lock->fd);
}

const char *git_config_text(int dir, const char *path)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    return git_file_load(dir, path, &text) < 0 ? NULL : buffer_text(&text);
}

bool git_config_read(int dir, const char *path, struct git_config *config)
{
    const char *text = git_config_text(dir, path);

    if (text && git_config_parse(text, strlen(text), config))
        return true;
    *config = (struct git_config){.text = ""};
    return false;
}

int git_parse_confined(confined_work *work, const void *input, struct buffer *answer)
{
    if (confined_run(&(struct confined){.work = work, .input = input}, answer) == 0)
        return 0;
    errno = errno == EAGAIN ? ENOMEM : errno;
    return strict_result(-1, "a file of git's");
}

const struct git_config *git_config_parse_confined(const char *text)
{
    BUFFER(answer, PACK_LIMIT);

    errno = EBADMSG;
    if (!text || strlen(text) > GIT_CONFIG_MOST_BYTES)
        return NULL;
    if (text[0] && git_parse_confined(git_config_pack, text, &answer) < 0)
        return NULL;
    errno = EIO;
    return git_config_unpack(&(struct unpack){.at = answer.data, .left = answer.length});
}

const struct git_config *git_config_for_key(const char *common, const char *name)
{
    static const struct git_config empty;
    const char *text = git_config_text(AT_FDCWD, path_join(common, "config"));

    /* A key's name cannot be quoted or split, so most files need no parser. */
    for (const char *at = text; at && (at = strcasestr(at, name));) {
        at += strlen(name);
        if (at[strspn(at, " \t")] == '=')
            return git_config_parse_confined(text) ?: &empty;
    }
    return &empty;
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

const char *git_pointer_read(int fd, const char *prefix)
{
    BUFFER(text, PATH_MAX);

    if (strict_result(git_file_read(fd, &text), "a file of git's") < 0)
        return NULL;
    const char *rest = after_prefix(buffer_text(&text) ?: "", prefix) ?: "";
    size_t length = strlen(rest);
    while (length && strchr("\r\n", rest[length - 1]))
        length--;
    return length ? arena_slice(rest, length) : NULL;
}

size_t git_hash_size(const struct git_config *config)
{
    const char *format = git_config_get(config, "extensions", NULL, "objectformat");

    return format && strcmp(format, "sha256") == 0 ? 32 : 20;
}

size_t git_hash_size_in(const char *common)
{
    ARENA_SCOPE;

    return git_hash_size(git_config_for_key(common, "objectformat"));
}

bool git_id_parse(const char *hex, size_t size, unsigned char *id)
{
    struct base16_decode_ctx state;
    size_t length = size;

    if (strnlen(hex, 2 * size) < 2 * size)
        return false;
    base16_decode_init(&state);
    return base16_decode_update(&state, &length, id, 2 * size, hex) && length == size;
}

void git_hash(const char *type, const void *bytes, size_t length, size_t id_size, unsigned char *id)
{
    const struct nettle_hash *hash = id_size == SHA256_DIGEST_SIZE ? &nettle_sha256 : &nettle_sha1;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    ARENA_SCOPE;

    hash->init(&state);
    if (type) {
        const char *header = arena_format("%s %zu", type, length);
        hash->update(&state, strlen(header) + 1, (const uint8_t *)header);
    }
    hash->update(&state, length, bytes);
    hash->digest(&state, id_size, id);
}
