/* One event of the log in words. Any member may be missing or of any type. No I/O, no escaping. */
#pragma once

#include "util/buffer.h"

#include <jansson.h>
#include <stdint.h>

/* "" and 0 for what is missing. */
const char *event_text(const json_t *event, const char *member);
uint64_t event_number(const json_t *event, const char *member);

/* What follows the event's name. Paths are given from `workspace`, which may be "". */
void phrase_event(struct buffer *out, json_t *event, const char *workspace);
/* A list of words, quoted as for a shell. */
void phrase_words(struct buffer *out, const json_t *words);
/* ", 12 B up, 3.4 MiB down" */
void phrase_traffic(struct buffer *out, uint64_t uploaded, uint64_t downloaded);
/* A path in the workspace loses that part. */
const char *phrase_path(const char *path, const char *workspace);
