/* The parser of git's index, versions 2 to 4. No I/O. */
#include "git/index.h"

enum {
    HEADER_SIZE = 12,
    STAT_SIZE = 40,
    FLAG_EXTENDED = 0x4000,
    LONG_NAME = 0xfff,
    MOST_PATH = 16384,
};

struct index {
    const unsigned char *bytes;
    size_t length, hash_size;
    uint32_t version;
    index_visitor *visit;
    void *context;
    char path[MOST_PATH];
    size_t path_length;
};

static uint32_t number(const unsigned char *bytes)
{
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* Version 4 says how much of the previous path to drop. A block's first entry has none to keep. */
static bool read_kept_length(struct index *index, size_t *at, bool first, size_t *kept)
{
    size_t dropped = 0;

    for (bool more = true; more; dropped += more) {
        if (*at >= index->length || dropped > MOST_PATH)
            return false;
        more = index->bytes[*at] & 0x80;
        dropped = dropped << 7 | (index->bytes[(*at)++] & 0x7f);
    }
    *kept = first ? 0 : index->path_length - dropped;
    return first || dropped <= index->path_length;
}

static bool read_entry(struct index *index, size_t *at, bool first)
{
    size_t start = *at, kept = 0;

    if (start > index->length || index->length - start < STAT_SIZE + index->hash_size + 4)
        return false;
    const unsigned char *fields = index->bytes + start;
    unsigned flags = number(fields + STAT_SIZE + index->hash_size) >> 16;
    *at += STAT_SIZE + index->hash_size + (flags & FLAG_EXTENDED ? 4 : 2);
    if (index->version == 4 && !read_kept_length(index, at, first, &kept))
        return false;

    const char *name = (const char *)index->bytes + *at;
    size_t length = strnlen(name, index->length - *at);
    index->path_length = kept + length;
    /* Git trusts the stated length. Where it is not the real one, the two would part ways. */
    if (length == index->length - *at || index->path_length >= MOST_PATH ||
        ((flags & LONG_NAME) != LONG_NAME && (flags & LONG_NAME) != index->path_length))
        return false;
    memcpy(index->path + kept, name, length + 1);
    *at = index->version == 4 ? *at + length + 1 : start + ((*at - start + length + 8) & ~7UL);

    uint32_t extended = flags & FLAG_EXTENDED ? number(fields + STAT_SIZE + index->hash_size) : 0;
    struct index_entry entry = {
        .path = index->path,
        .modified = number(fields + 8),
        .modified_ns = number(fields + 12),
        .inode = number(fields + 20),
        .mode = number(fields + 24),
        .size = number(fields + 36),
        .flags = (flags & ~LONG_NAME) | extended << 16,
        .object_at = (uint32_t)start + STAT_SIZE,
    };
    memcpy(entry.object, fields + STAT_SIZE, index->hash_size);
    index->visit(index->context, &entry);
    return true;
}

static bool read_entries(struct index *index, size_t at, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (!read_entry(index, &at, i == 0))
            return false;
    return true;
}

static bool read_blocks(struct index *index, size_t at, size_t end, uint32_t count)
{
    for (; at + 8 <= end; at += 8) {
        uint32_t in_block = number(index->bytes + at + 4);
        if (in_block > count || !read_entries(index, number(index->bytes + at), in_block))
            return false;
        count -= in_block;
    }
    return true;
}

/* With several threads git reads the entries that an offset table names, which may be others. */
static bool read_offset_table(struct index *index, uint32_t count)
{
    /* Git takes the last extension to be of SHA-1's size, whatever the hash. */
    const size_t last_size = 8 + 4 + 20;

    if (index->length < HEADER_SIZE + last_size + index->hash_size)
        return true;
    size_t last = index->length - index->hash_size - last_size;
    if (memcmp(index->bytes + last, "EOIE", 4) != 0)
        return true;
    for (size_t at = number(index->bytes + last + 8), end; at + 8 <= last; at = end) {
        end = at + 8 + number(index->bytes + at + 4);
        if (memcmp(index->bytes + at, "IEOT", 4) == 0)
            return end <= index->length && read_blocks(index, at + 12, end, count);
    }
    return true;
}

bool index_parse_unconfined(const unsigned char *bytes, size_t length, size_t hash_size,
                            index_visitor *visit, void *context)
{
    struct index index;

    if (length < HEADER_SIZE || memcmp(bytes, "DIRC", 4) != 0)
        return false;
    index.bytes = bytes;
    index.length = length;
    index.hash_size = hash_size;
    index.version = number(bytes + 4);
    index.visit = visit;
    index.context = context;
    index.path_length = 0;
    return index.version >= 2 && index.version <= 4 &&
           read_entries(&index, HEADER_SIZE, number(bytes + 8)) &&
           read_offset_table(&index, number(bytes + 8));
}
