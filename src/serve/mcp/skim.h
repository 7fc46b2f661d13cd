/*
 * Finds the `id` of a message that cannot be parsed, in bounded memory. A client whose request gets
 * an error with no id goes on waiting for the answer.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A zeroed one is at a message's start. */
struct skim {
    char member[256]; /* the one of the outermost object that is being read, after a brace */
    size_t length, depth;
    bool in_string, is_escaped, is_over;
    json_t *id;
};

void skim_feed(struct skim *skim, const char *bytes, size_t length);
/* Hands over the id, or NULL if there were none or two, and starts afresh. */
json_t *skim_finish(struct skim *skim);
