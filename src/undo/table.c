#include "undo/table.h"

#include "util/digest.h"

#include <stdlib.h>

/* The high half is folded in, since the low bits choose the slot. */
uint64_t table_hash(const void *bytes, size_t length)
{
    const uint64_t hash = fnv_add(FNV_START, bytes, length);

    return hash ^ hash >> 32;
}

static void place(struct table *table, struct table_slot slot)
{
    size_t at = slot.hash;

    while (table->slots[at & (table->capacity - 1)].value)
        at++;
    table->slots[at & (table->capacity - 1)] = slot;
    table->count++;
}

bool table_add(struct table *table, uint64_t hash, size_t value)
{
    if (2 * table->count >= table->capacity) {
        struct table larger = {.capacity = table->capacity ? 4 * table->capacity : 64};
        larger.slots = calloc(larger.capacity, sizeof *larger.slots);
        if (!larger.slots)
            return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].value)
                place(&larger, table->slots[i]);
        free(table->slots);
        *table = larger;
    }
    place(table, (struct table_slot){hash, value});
    return true;
}

size_t table_next(const struct table *table, uint64_t hash, size_t *cursor)
{
    while (table->capacity) {
        const struct table_slot *slot = &table->slots[(hash + (*cursor)++) & (table->capacity - 1)];
        if (!slot->value || slot->hash == hash)
            return slot->value;
    }
    return 0;
}

void table_free(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}
