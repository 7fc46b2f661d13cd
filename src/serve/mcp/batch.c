#include "serve/mcp/batch.h"

#include <stdlib.h>
#include <sys/queue.h>

struct batch {
    json_t *awaited, *responses;
    void (*send)(const json_t *responses);
    LIST_ENTRY(batch) link;
};

static LIST_HEAD(, batch) batches;
static struct batch *being_read;

bool batch_begin(void (*send)(const json_t *responses))
{
    if (!(being_read = malloc(sizeof *being_read)))
        return false;
    *being_read = (struct batch){.awaited = json_array(), .responses = json_array(), .send = send};
    LIST_INSERT_HEAD(&batches, being_read, link);
    return true;
}

static void send_if_whole(struct batch *batch)
{
    if (batch == being_read || json_array_size(batch->awaited))
        return;
    LIST_REMOVE(batch, link);
    if (json_array_size(batch->responses))
        batch->send(batch->responses);
    json_decref(batch->awaited);
    json_decref(batch->responses);
    free(batch);
}

void batch_end(void)
{
    struct batch *batch = being_read;

    being_read = NULL;
    send_if_whole(batch);
}

void batch_expect(json_t *id)
{
    if (id)
        json_array_append(being_read->awaited, id);
}

static struct batch *stop_awaiting(const json_t *id)
{
    for (struct batch *batch = LIST_FIRST(&batches); batch; batch = LIST_NEXT(batch, link))
        for (size_t i = 0; i < json_array_size(batch->awaited); i++)
            if (json_array_get(batch->awaited, i) == id) {
                json_array_remove(batch->awaited, i);
                return batch;
            }
    return NULL;
}

bool batch_take(const json_t *id, json_t *response)
{
    struct batch *batch = id ? stop_awaiting(id) : being_read;

    if (!batch)
        return false;
    if (response)
        json_array_append(batch->responses, response);
    send_if_whole(batch);
    return true;
}
