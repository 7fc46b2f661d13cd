#include "util/pack.h"

#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void pack_bytes(struct buffer *out, const void *bytes, size_t length)
{
    pack_value(out, length);
    if (length)
        buffer_add(out, bytes, length);
}

void pack_string(struct buffer *out, const char *text)
{
    pack_bytes(out, text, text ? strlen(text) + 1 : 0);
}

int pack_seal(const struct buffer *out)
{
    errno = E2BIG;
    OWNED_FD fd = out->full ? -1 : memfd_create("sbx", MFD_CLOEXEC);

    return fd < 0 || fd_write_all(fd, out->data, out->length) < 0 ? -1 : fd_take(&fd);
}

int unpack_open(int fd, struct buffer *storage, struct unpack *in)
{
    if (lseek(fd, 0, SEEK_SET) < 0 || buffer_read(storage, fd) < 0)
        return -1;
    *in = (struct unpack){.at = buffer_string(storage), .left = storage->length};
    return 0;
}

static const char *take(struct unpack *in, size_t size)
{
    in->is_short |= size > in->left;
    if (in->is_short)
        return NULL;
    in->at += size;
    in->left -= size;
    return in->at - size;
}

void unpack_into(struct unpack *in, void *value, size_t size)
{
    const char *bytes = take(in, size);

    if (bytes)
        memcpy(value, bytes, size);
    else
        memset(value, 0, size);
}

const void *unpack_bytes(struct unpack *in, size_t *length)
{
    unpack_value(in, *length);
    const char *bytes = take(in, *length);

    *length = bytes ? *length : 0;
    return bytes;
}

const char *unpack_string(struct unpack *in)
{
    size_t length;
    const char *text = unpack_bytes(in, &length);

    in->is_short |= length && text[length - 1];
    return length && !in->is_short ? text : NULL;
}

void *unpack_array(struct unpack *in, size_t item_size, size_t *count)
{
    size_t length;
    const void *bytes = unpack_bytes(in, &length);

    *count = length / item_size;
    return length ? memcpy(arena_alloc(length), bytes, length) : NULL;
}

void pack_words(struct buffer *out, char *const *words)
{
    do
        pack_string(out, *words);
    while (*words++);
}

char **unpack_words(struct unpack *in)
{
    string_list words = {0};

    for (const char *word; (word = unpack_string(in));)
        list_push(&words, arena_string(word));
    list_push(&words, NULL);
    return (char **)words.items;
}
