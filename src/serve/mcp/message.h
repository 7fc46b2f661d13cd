/* Splits the client's stream into JSON-RPC 2.0 messages, one a line, and checks them. No I/O. */
#pragma once

#include "util/buffer.h"

#include <jansson.h>

enum {
    MESSAGE_MAX = 4 << 20,
    /* Of values and keys in one message. Parsed, an empty object takes 80 times its length. */
    MESSAGE_MOST_VALUES = 50000,
};

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* It lasts until the function that is given it returns. */
struct message {
    enum {
        MESSAGE_REQUEST,
        MESSAGE_NOTIFICATION,
        MESSAGE_INVALID,
        MESSAGE_BATCH,
    } kind;
    json_t *id; /* a string or an integer; NULL if none can be told */
    const char *method;
    json_t *params;      /* an object, or NULL; of a batch, the list */
    enum rpc_error code; /* these two for an invalid one */
    char problem[256];
};

/*
 * Finds the `id` of a message that cannot be parsed, in bounded memory. A client whose request gets
 * an error with no id goes on waiting for the answer.
 */
struct id_scanner {
    char member[256]; /* the current member of the outermost object, after a brace */
    size_t length, depth;
    bool in_string, is_escaped, is_over;
    json_t *id; /* NULL if there were none, or two */
};

/* Set `line.limit` and `take`. */
struct message_reader {
    struct buffer line;
    struct id_scanner scanner;
    void (*take)(const struct message *message);
};

/* Blank lines are passed over, and so are responses, since the server asks nothing. */
void message_feed(struct message_reader *reader, const char *bytes, size_t length);

/* The same for one value, such as a batch's. */
void message_dispatch(json_t *root, void (*take)(const struct message *message));

/* A member of a request's `_meta`, or NULL. */
json_t *message_meta(const struct message *message, const char *key);
/* Whether it is a string or an integer, as an id and a progress token must be. */
bool message_is_id(const json_t *value);

/* A string's text. NULL for another type, or if a NUL would cut it short. */
const char *message_text(const json_t *value);
