#include "policy/quantity.h"
#include "unit.h"
#include "util/arena.h"

#include <string.h>

TEST(every_spelling_gives_its_value_and_prints_back)
{
    static const struct {
        enum quantity kind;
        const char *text;
        uint64_t value;
    } cases[] = {
        {QUANTITY_TIME, "90", 90000},
        {QUANTITY_TIME, "500ms", 500},
        {QUANTITY_TIME, "0.001", 1},
        {QUANTITY_TIME, "1.5m", 90000},
        {QUANTITY_TIME, "1.1s", 1100},
        {QUANTITY_TIME, ".5s", 500},
        {QUANTITY_TIME, "1h30m", 5400000},
        {QUANTITY_TIME, "1 hour 30 Minutes", 5400000},
        {QUANTITY_TIME, "2d", 172800000},
        {QUANTITY_TIME, "NONE", 0},
        {QUANTITY_SIZE, "4097", 4097},
        {QUANTITY_SIZE, "512M", 512 << 20},
        {QUANTITY_SIZE, "512 MB", 512 << 20},
        {QUANTITY_SIZE, "512\u00a0mb", 512 << 20},
        {QUANTITY_SIZE, "2GiB", 2ULL << 30},
        {QUANTITY_SIZE, "1.5k", 1536},
        {QUANTITY_COUNT, "0256", 256},
        {QUANTITY_COUNT, "2147483647", INT32_MAX},
        {QUANTITY_RATE, "100/s", 360000},
        {QUANTITY_RATE, "30 /min", 1800},
        {QUANTITY_RATE, "7/h", 7},
        {QUANTITY_RATE, "0.5/s", 1800},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error;
        uint64_t value;
        if (quantity_parse(cases[i].kind, cases[i].text, &value, &error) < 0)
            fail_msg("%s", error.text);
        assert_int_equal(value, cases[i].value);
        const char *printed = quantity_format(cases[i].kind, value);
        assert_int_equal(quantity_parse(cases[i].kind, printed, &value, &error), 0);
        assert_int_equal(value, cases[i].value);
    }
}

TEST(what_is_unclear_zero_or_huge_is_refused)
{
    static const struct {
        enum quantity kind;
        const char *text, *message;
    } cases[] = {
        {QUANTITY_TIME, "", "not a time"},
        {QUANTITY_TIME, "-1", "not a time"},
        {QUANTITY_TIME, "1h30", "not a time"},
        {QUANTITY_TIME, "1m1h", "not a time"},
        {QUANTITY_TIME, "1 5s", "not a time"},
        {QUANTITY_TIME, "1,5m", "not a time"},
        {QUANTITY_TIME, "1:30", "not a time"},
        {QUANTITY_TIME, "1e3", "not a time"},
        {QUANTITY_TIME, "inf", "not a time"},
        {QUANTITY_TIME, "0", "none for no limit"},
        {QUANTITY_TIME, "0.1ms", "too small"},
        {QUANTITY_TIME, "18446744073709551617", "too large"},
        {QUANTITY_SIZE, "1G512M", "not a size"},
        {QUANTITY_SIZE, "1.2.3M", "not a size"},
        {QUANTITY_SIZE, "50%", "not a size"},
        {QUANTITY_SIZE, "16777216T", "too large"},
        {QUANTITY_COUNT, "1.024", "not a whole number"},
        {QUANTITY_COUNT, "1 024", "not a whole number"},
        {QUANTITY_COUNT, "0x10", "not a whole number"},
        {QUANTITY_COUNT, "4294967297", "too large"},
        {QUANTITY_RATE, "100", "not a rate"},
        {QUANTITY_RATE, "100s", "not a rate"},
        {QUANTITY_RATE, "0/s", "too small"},
        {QUANTITY_TIME, "5/s", "not a time"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error = {0};
        uint64_t value;
        if (quantity_parse(cases[i].kind, cases[i].text, &value, &error) == 0 ||
            !strstr(error.text, cases[i].message))
            fail_msg("'%s' gave '%s'", cases[i].text, error.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_gives_its_value_and_prints_back),
        cmocka_unit_test(what_is_unclear_zero_or_huge_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
