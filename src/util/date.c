#include "util/date.h"

#include <stdbool.h>
#include <stdio.h>

enum {
    DAY_SECONDS = 24 * 60 * 60,
};

struct timespec time_split(int64_t nanoseconds)
{
    const int64_t rest = nanoseconds % SECOND_NS;

    return (struct timespec){nanoseconds / SECOND_NS - (rest < 0), (rest + SECOND_NS) % SECOND_NS};
}

int64_t time_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return time_in_nanoseconds(now);
}

static bool is_leap_year(int year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static int days_in_month(int year, int month)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};

    return days[month - 1] + (month == 2 && is_leap_year(year));
}

struct date date_in_utc(time_t time)
{
    time = time < 0 ? 0 : time;
    int days = (int)(time / DAY_SECONDS), seconds = (int)(time % DAY_SECONDS);
    int year = 1970, month = 1;
    struct date date;

    for (; days >= 365 + is_leap_year(year); year++)
        days -= 365 + is_leap_year(year);
    for (; days >= days_in_month(year, month); month++)
        days -= days_in_month(year, month);
    snprintf(date.text, sizeof date.text, "%04d-%02d-%02dT%02d:%02d:%02d", year, month, days + 1,
             seconds / 3600, seconds / 60 % 60, seconds % 60);
    return date;
}
