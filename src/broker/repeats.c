#include "broker/repeats.h"

#include "util/arena.h"
#include "util/loop.h"

#include <sys/random.h>

enum {
    SLOTS = 8192,
    LIFE_MS = 1000,
};

struct repeats {
    uint64_t seed; /* to change it is to forget every key */
    uint64_t keys[SLOTS];
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

uint64_t repeats_hash(uint64_t seed, const char *path)
{
    for (; *path; path++)
        seed = mix(seed, (unsigned char)*path);
    return seed ?: 1;
}

uint64_t repeats_seed(void)
{
    uint64_t seed;

    return getrandom(&seed, sizeof seed, 0) < 0 ? clock_ms() : seed;
}

struct repeats *repeats_new(void)
{
    struct repeats *repeats = arena_alloc(sizeof *repeats);

    repeats->seed = repeats_seed();
    return repeats;
}

uint64_t repeats_key(const struct repeats *repeats, const char *path, unsigned manner)
{
    return repeats_hash(mix(mix(repeats->seed, clock_ms() / LIFE_MS), manner), path);
}

bool repeats_has(const struct repeats *repeats, uint64_t key)
{
    return repeats->keys[key % SLOTS] == key;
}

void repeats_add(struct repeats *repeats, uint64_t key)
{
    repeats->keys[key % SLOTS] = key;
}

void repeats_forget(struct repeats *repeats)
{
    repeats->seed = mix(repeats->seed, 1);
}
