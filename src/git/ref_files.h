/*
 * The text files in which git keeps refs: a loose ref, packed-refs, and a reftable's tables.list.
 * A step may have written them, so these calls do no I/O.
 */
#pragma once

#include "git/refs.h"
#include "util/buffer.h"

enum {
    REF_FILE_MOST_BYTES = 256 << 20,
};

/* The value in a loose ref, or NULL if it has none. */
const char *loose_ref_parse(const char *text);
/* Each ref gets the same `value` and `packed`. Returns whether the text is sound. */
bool packed_refs_parse(const char *text, ref_list *refs);
/* Copies a sound text, less the refs that are listed. */
void packed_refs_remove(const char *text, const ref_list *removed, struct buffer *rest);
/* Returns whether each line is a plain name. */
bool tables_list_parse(const char *text, string_list *names);
