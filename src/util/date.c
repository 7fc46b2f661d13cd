#include "util/date.h"

#include <stdbool.h>

enum {
    DAY_SECONDS = 24 * 60 * 60,
};

static bool is_leap_year(int year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static int days_in_year(int year)
{
    return 365 + is_leap_year(year);
}

static int days_in_month(int year, int month)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};

    return days[month - 1] + (month == 2 && is_leap_year(year));
}

struct date date_in_utc(time_t time)
{
    int days = (int)(time / DAY_SECONDS), seconds = (int)(time % DAY_SECONDS);
    int year = 1970, month = 1;

    for (; days >= days_in_year(year); year++)
        days -= days_in_year(year);
    for (; days >= days_in_month(year, month); month++)
        days -= days_in_month(year, month);
    return (struct date){year, month, days + 1, seconds / 3600, seconds / 60 % 60, seconds % 60};
}
