#include "supervisor/limits/tail.h"

#include "util/arena.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>

static struct ring {
    _Atomic size_t total;
    char bytes[TAIL_BYTES];
} * rings;

int tail_begin(void)
{
    void *memory = mmap(NULL, TAIL_STREAMS * sizeof *rings, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    rings = memory == MAP_FAILED ? NULL : memory;
    return rings ? 0 : -1;
}

bool tail_is_kept(void)
{
    return rings;
}

void tail_add(enum tail_stream stream, const char *bytes, size_t length)
{
    if (!rings)
        return;
    struct ring *ring = &rings[stream];
    const size_t kept = MIN(length, TAIL_BYTES), at = ring->total % TAIL_BYTES;
    const size_t first = MIN(kept, TAIL_BYTES - at);

    bytes += length - kept;
    memcpy(ring->bytes + at, bytes, first);
    memcpy(ring->bytes, bytes + first, kept - first);
    ring->total += kept;
}

void tail_read(struct buffer *text)
{
    array_each (ring, rings, TAIL_STREAMS) {
        const size_t total = ring->total, at = total % TAIL_BYTES;
        if (total >= TAIL_BYTES)
            buffer_add(text, ring->bytes + at, TAIL_BYTES - at);
        buffer_add(text, ring->bytes, at);
        buffer_add(text, "\n", 1);
    }
}
