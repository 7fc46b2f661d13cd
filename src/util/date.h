/* The calendar, for the log. gmtime_r() would load the time zone's file, which UTC does not need.
 */
#pragma once

#include <time.h>

struct date {
    int year, month, day; /* as they are written */
    int hour, minute, second;
};

/* For a time since 1970. */
struct date date_in_utc(time_t time);
