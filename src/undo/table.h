/* A hash table from 64-bit hashes to numbers, on the heap. The caller tells equal hashes apart. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one is empty. */
struct table {
    struct table_slot {
        uint64_t hash;
        size_t value;
    } * slots;
    size_t count, capacity;
};

uint64_t table_hash(const void *bytes, size_t length);
/* `value` is not 0. Returns false if there is no memory. */
bool table_add(struct table *table, uint64_t hash, size_t value);
/* Each value with this hash in turn, and then 0. `*cursor` starts as 0. */
size_t table_next(const struct table *table, uint64_t hash, size_t *cursor);
void table_free(struct table *table);
