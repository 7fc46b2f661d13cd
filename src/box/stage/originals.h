/*
 * The text that a staged file's edits started from, which a three-way merge needs. A layer keeps
 * each as originals/1/DIGEST, where DIGEST is that of the merge base. A text is believed only if it
 * has that digest, and one that is missing costs no more than a conflict.
 */
#pragma once

#include "box/stage/entry.h"
#include "box/store.h"

#define ORIGINALS "originals"

/* Where the top layer keeps them. */
const char *originals_folder(const struct box *box);
/* Does nothing for binary content, in a dependency folder, or on a disk that is nearly full. */
void original_keep(const char *folder, const struct entry *entry, const char *digest,
                   const char *bytes, size_t length);
/* From whichever of the box's layers has it. */
bool original_read(const struct box *box, const char *digest, struct buffer *text);
/* Removes all but these. It sorts the list. */
void originals_prune(const char *folder, string_list *digests);
