/* A handshake ends alike byte by byte and in large pieces, in a target that the supervisor reads.
 */
#include "net/parse/socks.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t feed(struct socks_handshake *handshake, const uint8_t *data, size_t size, size_t most)
{
    size_t at = 0;

    for (size_t piece; (piece = socks_wanted(handshake)) && at < size; at += piece) {
        if (handshake->length + piece > SOCKS_MESSAGE_MAX)
            abort();
        piece = piece < most ? piece : most;
        piece = piece < size - at ? piece : size - at;
        socks_feed(handshake, data + at, piece);
    }
    return at;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct socks_handshake fast = {0}, slow = {0};
    char text[HOST_TEXT_SIZE];
    struct target again;
    struct error error;

    if (feed(&fast, data, size, size) != feed(&slow, data, size, 1) || fast.stage != slow.stage)
        abort();
    if (fast.stage != SOCKS_ACCEPTED)
        return 0;
    target_format(&fast.target, text);
    if (target_parse(text, strlen(text), 0, &again, &error) < 0 ||
        memcmp(&again, &slow.target, sizeof again) != 0)
        abort();
    return 0;
}
