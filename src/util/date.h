/* Times of day: in nanoseconds, and as text. */
#pragma once

#include <stdint.h>
#include <time.h>

enum {
    SECOND_NS = 1000000000,
};

static inline int64_t time_in_nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

struct timespec time_split(int64_t nanoseconds);
int64_t time_now(void);

/*
 * `date_in_utc(time).text` is as 2026-01-31T12:00:00. An earlier time than 1970 counts as that.
 * gmtime_r() would read the time zone file at each start.
 */
struct date {
    char text[64];
} date_in_utc(time_t time);
