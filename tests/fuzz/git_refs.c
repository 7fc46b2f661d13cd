/*
 * No file of refs makes a parser read outside it. And a table that is written from another's refs
 * reads back with the same values and logs.
 */
#include "git/refs.h"
#include "git/reftable.h"
#include "util/zlib.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_text(const char *text)
{
    BUFFER(rest, REF_FILE_MOST_BYTES);
    string_list names;
    ref_list refs;

    loose_ref_parse(text);
    tables_list_parse(text, &names);
    if (!packed_refs_parse(text, &refs))
        return;
    list_each (ref, &refs)
        ref_name_is_valid(ref->name);
    packed_refs_remove(text, &refs, &rest);
    if (!packed_refs_parse(buffer_string(&rest), &refs) || refs.count)
        abort();
}

static void try_table(const uint8_t *data, size_t size)
{
    struct reftable_stack stack = {0}, copy = {0};
    BUFFER(table, 1 << 20);
    ref_list none = {0};

    if (!reftable_add(&stack, data, size))
        return;
    ref_list refs = reftable_refs(&stack);
    ref_update_list updates = refs_merge(&none, &refs, &none);
    ref_list merged = refs_updated(&none, &updates);
    /* Git never counts this far. */
    stack.last_update_index &= UINT32_MAX;
    if (!reftable_format(&stack, &updates, &table))
        return;
    if (!reftable_add(&copy, (const uint8_t *)table.data, table.length))
        abort();
    ref_list read = reftable_refs(&copy);
    if (!refs_are_same(&merged, &read))
        abort();
    list_each (ref, &merged)
        if (reflog_shared(&ref->log, &refs_find(&read, ref->name)->log) != ref->log.count)
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;

    if (zlib_load("a reftable", &error) < 0)
        abort();
    try_text(arena_slice((const char *)data, size));
    try_table(data, size);
    arena_release();
    return 0;
}
