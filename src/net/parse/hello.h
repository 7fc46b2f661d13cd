/* The server name in a TLS ClientHello (RFC 8446 4.1.2 and 5.1, RFC 6066 3). */
#pragma once

#include "net/parse/host.h"

enum {
    HELLO_MAX = 32768, /* with its records' headers; this many bytes always get a verdict */
};

enum hello_status {
    HELLO_NOT_TLS,
    HELLO_NEED_MORE,
    HELLO_MALFORMED,
    HELLO_WHOLE,
};

struct hello {
    size_t length; /* of the records that hold it */
    bool has_name;
    struct target server; /* canonical, with port 0; an address if the client wrote one */
};

/*
 * Takes all that a client has sent so far. More bytes change no verdict but HELLO_NEED_MORE.
 * `hello` means something only if it is whole.
 */
enum hello_status hello_parse(const void *bytes, size_t length, struct hello *hello);
