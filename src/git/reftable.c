#include "git/reftable.h"

#include "util/digest.h"
#include "util/sorted.h"
#include "util/words.h"
#include "util/zlib.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <stdlib.h>

enum {
    HEADER_SIZE_SHA1 = 24,   /* version 1 */
    HEADER_SIZE_SHA256 = 28, /* version 2, which also names the hash */
    FOOTER_EXTRA = 44,       /* after its copy of the header: five positions and a CRC */
    BLOCK_HEADER_SIZE = 4,
    RESTART_SIZE = 3,
    MOST_RESTARTS = 0xffff,
    DEFAULT_BLOCK_SIZE = 4096,
    MOST_NAME_BYTES = 4096,
    LOG_KEY_EXTRA = 9, /* after the name: a NUL, and the update index with its bits flipped */
    REF_COST = 256,    /* in memory, beside its text */
    ENTRY_COST = 1024,
};

enum value_type {
    VALUE_DELETION,
    VALUE_ID, /* in a log, an entry */
    VALUE_PEELED,
    VALUE_SYMBOLIC,
};

/* Reading */

/* After a read past the end it is bad, and gives zeros. */
struct cursor {
    const uint8_t *at, *end;
    bool is_bad;
};

static const uint8_t *take(struct cursor *in, uint64_t size)
{
    in->is_bad |= size > (uint64_t)(in->end - in->at);
    if (in->is_bad)
        return NULL;
    in->at += size;
    return in->at - size;
}

static uint64_t number_at(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    for (size_t i = 0; bytes && i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

static uint64_t take_varint(struct cursor *in)
{
    uint64_t byte = number_at(take(in, 1), 1), number = byte & 0x7f;

    while (byte & 0x80) {
        in->is_bad |= number >= UINT64_MAX >> 7;
        byte = number_at(take(in, 1), 1);
        number = (number + 1) << 7 | (byte & 0x7f);
    }
    return number;
}

static const char *take_text(struct cursor *in)
{
    uint64_t size = take_varint(in);
    const uint8_t *bytes = take(in, size);

    return bytes ? arena_slice((const char *)bytes, size) : "";
}

static const char *take_id(struct cursor *in, size_t size)
{
    const uint8_t *bytes = take(in, size);
    char *hex = arena_alloc(2 * size + 1);

    if (bytes)
        base16_encode_update(hex, size, bytes);
    return hex;
}

static bool spend(struct reftable_stack *stack, size_t size)
{
    stack->bytes_used += size;
    return stack->bytes_used <= REFTABLE_MOST_BYTES;
}

static void take_value(struct cursor *in, unsigned type, size_t id_size,
                       struct reftable_record *record)
{
    take_varint(in); /* the update index */
    if (type == VALUE_ID || type == VALUE_PEELED)
        record->value = take_id(in, id_size);
    if (type == VALUE_PEELED)
        record->peeled = take_id(in, id_size);
    if (type == VALUE_SYMBOLIC)
        record->value = arena_format(REF_SYMBOLIC "%s", take_text(in));
    in->is_bad |= type > VALUE_SYMBOLIC;
}

static void take_entry(struct cursor *in, size_t id_size, struct reflog_entry *entry)
{
    const uint8_t *start = in->at;

    take(in, id_size); /* the old id */
    entry->id = take_id(in, id_size);
    take(in, take_varint(in)); /* the name */
    take(in, take_varint(in)); /* the address */
    take_varint(in);           /* the time */
    take(in, 2);               /* the zone */
    entry->message = take_text(in);
    if (in->is_bad)
        return;
    entry->bytes = start;
    entry->size = in->at - start;
    /* Without the old id, which `git stash drop` rewrites in the next entry. */
    entry->key = digest_hex(start + id_size, entry->size - id_size);
}

/* `bytes` is a block past its header: the records, and then where each restart is. */
static bool add_records(struct reftable_stack *stack, bool is_log, const uint8_t *bytes,
                        size_t size)
{
    size_t restarts_size = size < 2 ? 2 : 2 + RESTART_SIZE * number_at(bytes + size - 2, 2);
    size_t key_size = 0, extra = is_log ? LOG_KEY_EXTRA : 0;
    uint8_t key[MOST_NAME_BYTES];

    if (restarts_size > size)
        return false;
    for (struct cursor in = {bytes, bytes + size - restarts_size, false}; in.at < in.end;) {
        uint64_t kept = take_varint(&in), mixed = take_varint(&in), added = mixed >> 3;
        const uint8_t *suffix = take(&in, added);
        unsigned type = mixed & 7;
        if (!suffix || kept > key_size || kept + added > sizeof key || kept + added <= extra)
            return false;
        memcpy(key + kept, suffix, added);
        key_size = kept + added;

        size_t name_size = key_size - extra;
        if (memchr(key, '\0', name_size) ||
            !spend(stack, (is_log ? ENTRY_COST : REF_COST) + name_size))
            return false;
        struct reftable_record record = {.name = arena_slice((const char *)key, name_size),
                                         .order = stack->records.count,
                                         .is_log = is_log};
        if (is_log)
            record.entry.update_index = ~number_at(key + name_size + 1, 8);
        if (!is_log)
            take_value(&in, type, stack->id_size, &record);
        else if (type == VALUE_ID)
            take_entry(&in, stack->id_size, &record.entry);
        else if (type != VALUE_DELETION)
            return false;
        if (in.is_bad)
            return false;
        list_push(&stack->records, record);
    }
    return true;
}

/* A table without its footer. The file's header counts as part of the first block. */
struct table {
    const uint8_t *bytes;
    size_t size, header_size, block_size;
};

/* Where the content of the block at `start` begins, or 0 if there is none of this type. */
static size_t find_content(const struct table *table, size_t start, uint8_t type)
{
    size_t content = (start ?: table->header_size) + BLOCK_HEADER_SIZE;

    return content <= table->size && table->bytes[content - BLOCK_HEADER_SIZE] == type ? content
                                                                                       : 0;
}

static bool add_ref_blocks(struct reftable_stack *stack, const struct table *table)
{
    for (size_t start = 0, content; (content = find_content(table, start, 'r'));) {
        size_t end = start + number_at(table->bytes + content - 3, 3);
        if (end < content || end > table->size ||
            !add_records(stack, false, table->bytes + content, end - content))
            return false;
        bool is_padded = end < table->size && !table->bytes[end];
        if (is_padded && start + table->block_size <= end)
            return false;
        start = is_padded ? start + table->block_size : end;
    }
    return true;
}

static bool add_log_blocks(struct reftable_stack *stack, const struct table *table, size_t start)
{
    for (size_t content; (content = find_content(table, start, 'g'));) {
        size_t end = start + number_at(table->bytes + content - 3, 3);
        /* Twice, since the messages are copied out of it. */
        if (end <= content || !spend(stack, 2 * (end - content)))
            return false;
        unsigned long size = end - content, used = table->size - content;
        uint8_t *block = arena_alloc(size);
        if (zlib.uncompress2(block, &size, table->bytes + content, &used) != 0 ||
            size != end - content || !add_records(stack, true, block, size))
            return false;
        start = content + used;
    }
    return true;
}

bool reftable_add(struct reftable_stack *stack, const uint8_t *bytes, size_t size)
{
    if (size < HEADER_SIZE_SHA256 || memcmp(bytes, "REFT", 4) != 0 || !bytes[4] || bytes[4] > 2)
        return false;
    size_t header_size = bytes[4] == 1 ? HEADER_SIZE_SHA1 : HEADER_SIZE_SHA256;
    size_t footer_size = header_size + FOOTER_EXTRA;
    if (size < header_size + footer_size || !spend(stack, size))
        return false;

    const uint8_t *footer = bytes + size - footer_size;
    if (memcmp(footer, bytes, header_size) != 0 ||
        zlib.crc32(0, footer, (unsigned)footer_size - 4) != number_at(bytes + size - 4, 4))
        return false;
    const void *hash = bytes[4] == 1 ? (const void *)"sha1" : bytes + HEADER_SIZE_SHA1;
    size_t id_size = memcmp(hash, "sha1", 4) == 0 ? 20 : memcmp(hash, "s256", 4) == 0 ? 32 : 0;
    if (!id_size || (stack->id_size && stack->id_size != id_size))
        return false;

    struct table table = {bytes, size - footer_size, header_size, number_at(bytes + 5, 3)};
    uint64_t logs = number_at(footer + header_size + 24, 8);
    stack->id_size = id_size;
    stack->block_size = table.block_size ?: DEFAULT_BLOCK_SIZE;
    stack->last_update_index = number_at(bytes + 16, 8);
    return logs <= table.size && add_ref_blocks(stack, &table) &&
           add_log_blocks(stack, &table, logs);
}

static int by_key(const struct reftable_record *one, const struct reftable_record *other)
{
    uint64_t first = one->entry.update_index, second = other->entry.update_index;

    return strcmp(one->name, other->name)
               ?: one->is_log - other->is_log ?: (first > second) - (first < second);
}

static int by_key_then_newest(const void *a, const void *b)
{
    const struct reftable_record *one = a, *other = b;

    return by_key(one, other) ?: (one->order < other->order) - (one->order > other->order);
}

ref_list reftable_refs(struct reftable_stack *stack)
{
    ref_list refs = {0};

    list_sort(&stack->records, by_key_then_newest);
    list_each (record, &stack->records) {
        bool is_first = record == stack->records.items;
        if (!is_first && by_key(record - 1, record) == 0)
            continue;
        if (is_first || strcmp(record[-1].name, record->name) != 0)
            list_push(&refs, (struct ref){.name = record->name});
        struct ref *ref = &refs.items[refs.count - 1];
        if (!record->is_log)
            *ref = (struct ref){.name = record->name,
                                .value = record->value,
                                .peeled = record->peeled,
                                .is_written = true};
        else if (record->entry.key)
            list_push(&ref->log, record->entry);
    }
    return refs;
}

/* Writing. Each record has its whole key, and so is a restart point. */

struct writer {
    const struct reftable_stack *stack;
    struct buffer *table;
    struct buffer records, restarts; /* of the block that is being filled */
    size_t start;                    /* of that block */
    size_t last_ref_block, first_log_block;
    bool has_logs, has_failed;
};

static void put_number(struct buffer *out, uint64_t number, size_t size)
{
    while (size--)
        buffer_add(out, &(uint8_t){(uint8_t)(number >> 8 * size)}, 1);
}

static void put_varint(struct buffer *out, uint64_t number)
{
    uint8_t bytes[10];
    size_t at = sizeof bytes - 1;

    bytes[at] = number & 0x7f;
    while (number >>= 7)
        bytes[--at] = 0x80 | (--number & 0x7f);
    buffer_add(out, bytes + at, sizeof bytes - at);
}

static void put_id(struct writer *writer, struct buffer *out, const char *hex)
{
    writer->has_failed |= ref_id_size(hex) != writer->stack->id_size;
    for (; !writer->has_failed && *hex; hex += 2)
        put_number(out, strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16), 1);
}

static void put_compressed(struct writer *writer, const struct buffer *content)
{
    unsigned long size = 2 * content->length + 64;
    uint8_t *bytes = malloc(size);

    if (bytes && zlib.compress(bytes, &size, (const uint8_t *)content->data, content->length) == 0)
        buffer_add(writer->table, bytes, size);
    else
        writer->has_failed = true;
    free(bytes);
}

/* Of the block that is being filled, up to the end of its records. */
static size_t block_length(const struct writer *writer)
{
    return writer->table->length - writer->start + BLOCK_HEADER_SIZE + writer->records.length;
}

static void end_block(struct writer *writer, char type)
{
    if (!writer->records.length)
        return;
    buffer_add(&writer->records, writer->restarts.data, writer->restarts.length);
    put_number(&writer->records, writer->restarts.length / RESTART_SIZE, 2);
    writer->has_failed |= writer->records.full || writer->restarts.full;

    size_t length = block_length(writer);
    buffer_add(writer->table, &type, 1);
    put_number(writer->table, length, 3);
    if (type == 'r') {
        buffer_add(writer->table, writer->records.data, writer->records.length);
        writer->last_ref_block = writer->start;
    } else {
        put_compressed(writer, &writer->records);
        if (!writer->has_logs)
            writer->first_log_block = writer->start;
        writer->has_logs = true;
    }
    writer->start = writer->table->length;
    buffer_free(&writer->records);
    buffer_free(&writer->restarts);
}

static bool has_room(const struct writer *writer, char type, const struct buffer *record)
{
    /* Git reads no more than a block's size, and data that does not compress grows a little. */
    size_t margin = type == 'g' ? 32 + writer->stack->block_size / 1024 : 0;
    size_t restarts_size = writer->restarts.length + RESTART_SIZE + 2;

    return writer->restarts.length / RESTART_SIZE < MOST_RESTARTS &&
           block_length(writer) + record->length + restarts_size + margin <=
               writer->stack->block_size;
}

/* Blocks of refs are padded to one size, but for the last. */
static void pad_ref_block(struct writer *writer)
{
    size_t end = writer->last_ref_block + writer->stack->block_size;

    while (writer->table->length < end && !writer->table->full)
        put_number(writer->table, 0, 1);
    writer->start = writer->table->length;
}

static void put_record(struct writer *writer, char type, const struct buffer *record)
{
    if (!has_room(writer, type, record) && writer->records.length) {
        end_block(writer, type);
        if (type == 'r')
            pad_ref_block(writer);
    }
    writer->has_failed |= record->full || !has_room(writer, type, record);
    put_number(&writer->restarts, block_length(writer), RESTART_SIZE);
    buffer_add(&writer->records, record->data, record->length);
}

static void put_name(struct buffer *record, const char *name, size_t extra, enum value_type type)
{
    put_varint(record, 0);
    put_varint(record, (strlen(name) + extra) << 3 | type);
    buffer_add_string(record, name);
}

static void put_ref(struct writer *writer, const struct ref *ref, uint64_t update_index_offset)
{
    BUFFER(record, REFTABLE_MOST_BYTES);
    const char *target = after_prefix(ref->value ?: "", REF_SYMBOLIC);
    enum value_type type = ref->peeled ? VALUE_PEELED : VALUE_ID;

    if (!ref->value)
        type = VALUE_DELETION;
    else if (target)
        type = VALUE_SYMBOLIC;
    put_name(&record, ref->name, 0, type);
    put_varint(&record, update_index_offset);
    if (type == VALUE_ID || type == VALUE_PEELED)
        put_id(writer, &record, ref->value);
    if (type == VALUE_PEELED)
        put_id(writer, &record, ref->peeled);
    if (type == VALUE_SYMBOLIC) {
        put_varint(&record, strlen(target));
        buffer_add_string(&record, target);
    }
    put_record(writer, 'r', &record);
}

/* With no entry, it deletes the one that has this update index. */
static void put_entry(struct writer *writer, const char *name, uint64_t update_index,
                      const struct reflog_entry *entry)
{
    BUFFER(record, REFTABLE_MOST_BYTES);

    put_name(&record, name, LOG_KEY_EXTRA, entry ? VALUE_ID : VALUE_DELETION);
    put_number(&record, 0, 1);
    put_number(&record, ~update_index, 8);
    if (entry) {
        writer->has_failed |= ref_id_size(entry->id) != writer->stack->id_size;
        buffer_add(&record, entry->bytes, entry->size);
    }
    put_record(writer, 'g', &record);
}

/* From where the logs part, the old entries are deleted and the new ones added. Newest first. */
static void put_log(struct writer *writer, const struct ref_update *update, uint64_t first_index)
{
    const reflog *old = &update->old->log, *new = &update->new.log;
    size_t shared = reflog_shared(old, new);

    for (size_t i = new->count; i-- > shared;)
        if (new->items[i].bytes)
            put_entry(writer, update->new.name, first_index + i - shared, &new->items[i]);
    for (size_t i = old->count; i-- > shared;)
        put_entry(writer, update->new.name, old->items[i].update_index, NULL);
}

static void put_header(const struct writer *writer, uint64_t first_index, uint64_t last_index)
{
    bool is_sha1 = writer->stack->id_size == 20;

    buffer_add_string(writer->table, is_sha1 ? "REFT\1" : "REFT\2");
    put_number(writer->table, writer->stack->block_size, 3);
    put_number(writer->table, first_index, 8);
    put_number(writer->table, last_index, 8);
    buffer_add_string(writer->table, is_sha1 ? "" : "s256");
}

static void put_footer(const struct writer *writer, uint64_t first_index, uint64_t last_index)
{
    const uint64_t positions[] = {0, 0, 0, writer->first_log_block, 0};
    struct buffer *table = writer->table;
    size_t start = table->length;

    put_header(writer, first_index, last_index);
    for (size_t i = 0; i < COUNT(positions); i++)
        put_number(table, positions[i], 8);
    const uint8_t *footer = (const uint8_t *)buffer_string(table) + start;
    put_number(table, zlib.crc32(0, footer, (unsigned)(table->length - start)), 4);
}

const char *reftable_format(const struct reftable_stack *stack, const ref_update_list *updates,
                            struct buffer *table)
{
    struct writer writer = {.stack = stack,
                            .table = table,
                            .records.limit = REFTABLE_MOST_BYTES,
                            .restarts.limit = REFTABLE_MOST_BYTES};
    uint64_t first_index = stack->last_update_index + 1;
    size_t most_added = 1;

    list_each (update, updates) {
        size_t added = update->new.log.count - reflog_shared(&update->old->log, &update->new.log);
        most_added = added > most_added ? added : most_added;
    }
    uint64_t last_index = stack->last_update_index + most_added;
    put_header(&writer, first_index, last_index);
    list_each (update, updates)
        if (!strings_equal(update->new.value, update->old->value))
            put_ref(&writer, &update->new, last_index - first_index);
    end_block(&writer, 'r');
    list_each (update, updates)
        put_log(&writer, update, first_index);
    end_block(&writer, 'g');
    put_footer(&writer, first_index, last_index);
    if (writer.has_failed || table->full)
        return NULL;
    return arena_format("0x%012" PRIx64 "-0x%012" PRIx64 "-%s.ref", first_index, last_index,
                        random_digits(8));
}
