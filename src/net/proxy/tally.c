#include "net/proxy/tally.h"

#include "util/fd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct counter *counters;
static uint32_t *slots; /* by descriptor */
static size_t capacity;

void tally_open(int memory)
{
    void *mapped =
        mmap(NULL, COUNTER_SLOTS * sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);

    counters = mapped == MAP_FAILED ? NULL : mapped;
    fd_close(&memory);
}

static bool make_room(size_t fd)
{
    size_t larger = 2 * fd + 1;

    if (fd < capacity)
        return true;
    uint32_t *moved = reallocarray(slots, larger, sizeof *slots);
    if (!moved)
        return false;
    memset(moved + capacity, 0, (larger - capacity) * sizeof *slots);
    slots = moved;
    capacity = larger;
    return true;
}

static uint32_t take_slot(int fd)
{
    uint32_t slot = (size_t)fd < capacity ? slots[fd] : 0;

    if (slot)
        slots[fd] = 0;
    return slot;
}

static void end_slot(uint32_t slot)
{
    if (counters && slot)
        counters[slot].has_ended = true;
}

void tally_begin(int outer, uint32_t slot)
{
    tally_end(outer);
    if (outer >= 0 && make_room(outer))
        slots[outer] = slot;
    else
        end_slot(slot);
}

void tally_move(int from, int outer)
{
    tally_begin(outer, take_slot(from));
}

void tally_add(int outer, enum direction direction, size_t bytes)
{
    if (counters)
        counters[(size_t)outer < capacity ? slots[outer] : 0].bytes[direction] += bytes;
}

void tally_end(int outer)
{
    end_slot(take_slot(outer));
}
