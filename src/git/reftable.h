/*
 * Reads and writes the tables of git's reftable format (Documentation/technical/reftable). A step
 * may have written the bytes, so the reader does no I/O and its memory is bounded. Indexes are
 * neither read nor written: git does without them, and adds them when it compacts.
 */
#pragma once

#include "git/refs.h"

enum {
    REFTABLE_MOST_BYTES = 1 << 30, /* of a stack, on disk and once read */
};

struct reftable_record {
    const char *name;
    size_t order; /* a later one replaces an earlier */
    bool is_log;
    const char *value, *peeled; /* of a ref; NULL for a deletion */
    struct reflog_entry entry;  /* of a log; it has no key if it is a deletion */
};

/* The tables that have been added, oldest first. A zeroed one is empty. */
struct reftable_stack {
    LIST(struct reftable_record) records;
    size_t id_size, block_size; /* 0 until there is a table */
    uint64_t last_update_index;
    size_t bytes_used;
};

/* Reflogs are compressed, so the calls below need zlib_load() to have succeeded. */

/* Returns whether the table is sound, and fits the stack. */
bool reftable_add(struct reftable_stack *stack, const uint8_t *bytes, size_t size);
ref_list reftable_refs(struct reftable_stack *stack);

/*
 * Writes the table that goes on top of a stack to make these updates, and returns its file's name.
 * NULL if an update does not fit the stack's blocks or its kind of id.
 */
const char *reftable_format(const struct reftable_stack *stack, const ref_update_list *updates,
                            struct buffer *table);
