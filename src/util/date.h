/* Splits a time into its date in UTC. gmtime_r() would read the time zone file at each start. */
#pragma once

#include <time.h>

struct date {
    int year, month, day; /* as they are written */
    int hour, minute, second;
};

/* For a time since 1970. */
struct date date_in_utc(time_t time);
