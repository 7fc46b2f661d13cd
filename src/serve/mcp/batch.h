/* The responses to a JSON-RPC batch, which go out as one list when the last is there. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum {
    MOST_IN_BATCH = 64,
};

/* Around the reading of its messages. The list goes to `send`. Returns false for lack of memory. */
bool batch_begin(void (*send)(const json_t *responses));
void batch_end(void);

/* While one is read: this is the id of one of its messages. Ids are told apart by their address. */
void batch_expect(json_t *id);
/* Returns whether the response is a batch's. A cancelled call's is NULL. */
bool batch_take(const json_t *id, json_t *response);
