#include "supervisor/limits/affinity.h"

#include "util/arena.h"

#include <unistd.h>

enum {
    MOST_CPUS = 8192,
};

size_t affinity_choose(unsigned count, cpu_set_t **set)
{
    const size_t size = CPU_ALLOC_SIZE(MOST_CPUS);

    *set = arena_alloc(size);
    if (sched_getaffinity(0, size, *set) < 0)
        return 0;
    unsigned all = CPU_COUNT_S(size, *set), first = (unsigned)getpid() * 2654435761U / 65536 % all;
    for (unsigned cpu = 0, rank = 0; cpu < MOST_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, size, *set) && (rank++ + first) % all >= count)
            CPU_CLR_S(cpu, size, *set);
    return size;
}
