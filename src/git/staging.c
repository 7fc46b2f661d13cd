
#include "git/index.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_BYTES = 1 << 30,
    WORTH_REMEMBERING = 16 << 10,
    DIGEST_LENGTH = 64,
};

struct staging {
    struct buffer *text;
    size_t hash_size;
    const unsigned char *last;
};

static void add_entry(void *context, const struct index_entry *entry)
{
    struct staging *staging = context;
    const uint32_t fields[] = {entry->mode, entry->flags};

    buffer_add(staging->text, fields, sizeof fields);
    buffer_add(staging->text, entry->object, staging->hash_size);
    buffer_add(staging->text, entry->path, strlen(entry->path) + 1);
    staging->last = entry->object;
}

const char *git_staging_digest(const void *bytes, size_t length)
{
    const unsigned char *start = bytes;

    for (size_t hash_size = 20; hash_size <= 32; hash_size += 12) {
        BUFFER(text, MOST_BYTES);
        struct staging staging = {&text, hash_size, start};
        if (index_parse(start, length, hash_size, add_entry, &staging) && !text.full &&
            !memmem(staging.last, length - (staging.last - start), "link\0\0", 6))
            return digest_hex(buffer_string(&text), text.length);
    }
    return digest_hex(bytes, length);
}

static void remember(const char *record, const char *text)
{
    const char *temporary = arena_format("%s.%d", record, getpid());

    if (folder_make(path_parent(record)) == 0 && symlink(text, temporary) == 0 &&
        rename(temporary, record) < 0)
        unlink(temporary);
}

/* indexes/1/SHA-256-OF-THE-PATH is a link whose text is the digest and then the index's signature.
 */
const char *git_staging_digest_of(const char *index)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, index, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    BUFFER(bytes, MOST_BYTES);
    struct stat status;
    char known[256] = "";

    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    bool is_large = status.st_size >= WORTH_REMEMBERING;
    const char *record =
        arena_format("%s/indexes/1/%s", folder_state(), digest_hex(index, strlen(index)));
    const char *signature =
        arena_format(" %ju %jd %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                     (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    if (is_large && readlink(record, known, sizeof known - 1) > DIGEST_LENGTH &&
        strcmp(known + DIGEST_LENGTH, signature) == 0)
        return arena_slice(known, DIGEST_LENGTH);

    if (buffer_read(&bytes, fd) < 0)
        return NULL;
    const char *digest = git_staging_digest(buffer_string(&bytes), bytes.length);
    if (is_large)
        remember(record, arena_format("%s%s", digest, signature));
    return digest;
}
