/* Writes a time in UTC. gmtime_r() would read the time zone file at each start. */
#pragma once

#include <time.h>

/* `date_in_utc(time).text` is as 2026-01-31T12:00:00. An earlier time than 1970 counts as that. */
struct date {
    char text[64];
} date_in_utc(time_t time);
