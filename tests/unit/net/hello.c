#include "net/parse/hello.h"
#include "chance.h"
#include "unit.h"
#include "util/arena.h"

#include <string.h>

struct bytes {
    uint8_t at[2 * HELLO_MAX];
    size_t length;
};

static struct bytes extensions, self;
static struct hello hello;

static void put(struct bytes *to, size_t number, size_t width)
{
    while (width--) {
        size_t shifted = width < sizeof number ? number >> 8 * width : 0;
        to->at[to->length++] = (uint8_t)shifted;
    }
}

static void put_vector(struct bytes *to, const void *bytes, size_t length)
{
    put(to, length, 2);
    memcpy(to->at + to->length, bytes, length);
    to->length += length;
}

static void add_name(const char *name, size_t length, size_t times)
{
    put(&extensions, 0, 2);
    put(&extensions, 2 + times * (3 + length), 2);
    put(&extensions, times * (3 + length), 2);
    while (times--) {
        put(&extensions, 0, 1);
        put_vector(&extensions, name, length);
    }
}

static void add_other(size_t size)
{
    put(&extensions, 1 + below(65535), 2);
    put(&extensions, size, 2);
    put(&extensions, 0, size);
}

/* Wraps the extensions in a hello, and that in records of the given size. */
static enum hello_status parse(size_t record)
{
    static struct bytes message;

    message.length = self.length = 0;
    put(&message, 1, 1);
    put(&message, 43 + extensions.length, 3);
    put(&message, 0x0303, 2);
    put(&message, 0, 33);
    put(&message, 0x000213010100, 6);
    put_vector(&message, extensions.at, extensions.length);
    extensions.length = 0;
    for (size_t at = 0; at < message.length; at += record) {
        put(&self, 0x160301, 3);
        put_vector(&self, message.at + at,
                   message.length - at < record ? message.length - at : record);
    }
    return hello_parse(self.at, self.length, &hello);
}

TEST(the_name_is_found_however_records_and_packets_cut_the_hello)
{
    char written[HOST_NAME_SIZE], canonical[HOST_NAME_SIZE];

    for (int round = 0; round < ROUNDS; round++) {
        add_other(below(2000));
        add_name(written, any_name(written, canonical), 1);
        add_other(below(50));
        assert_int_equal(parse(1 + below(round % 2 ? 8 : 3000)), HELLO_WHOLE);
        assert_int_equal(hello_parse(self.at, below(self.length), &hello), HELLO_NEED_MORE);
        assert_int_equal(hello_parse(self.at, self.length + below(9), &hello), HELLO_WHOLE);
        assert_int_equal(hello.length, self.length);
        assert_true(hello.has_name);
        assert_string_equal(hello.server.name, canonical);
    }
}

TEST(a_hello_may_have_no_name_or_an_address)
{
    assert_int_equal(parse(100), HELLO_WHOLE);
    assert_false(hello.has_name);
    add_name("2001:db8::1", 11, 1);
    assert_int_equal(parse(100), HELLO_WHOLE);
    assert_true(hello.has_name);
    assert_string_equal(hello.server.name, "");
    assert_int_equal(hello.server.address.bytes[15], 1);
}

TEST(a_name_that_servers_could_read_in_two_ways_is_malformed)
{
    add_name("a.test", 6, 2);
    assert_int_equal(parse(100), HELLO_MALFORMED);
    add_name("a.test", 6, 1);
    add_name("b.test", 6, 1);
    assert_int_equal(parse(100), HELLO_MALFORMED);
    add_name("a.test\0.b.test", 14, 1);
    assert_int_equal(parse(100), HELLO_MALFORMED);
    add_name("a.test:443", 10, 1);
    assert_int_equal(parse(100), HELLO_MALFORMED);
    add_name("", 0, 1);
    assert_int_equal(parse(100), HELLO_MALFORMED);
}

TEST(a_hello_is_bounded_in_size)
{
    add_other(30000);
    assert_int_equal(parse(16384), HELLO_WHOLE);
    add_other(33000);
    assert_int_equal(parse(16384), HELLO_MALFORMED);
    add_other(6000);
    parse(1);
    assert_int_equal(hello_parse(self.at, HELLO_MAX, &hello), HELLO_MALFORMED);
}

TEST(other_protocols_are_told_apart_and_an_odd_start_hides_no_hello)
{
    assert_int_equal(hello_parse("G", 1, &hello), HELLO_NOT_TLS);
    assert_int_equal(hello_parse("\x16\0\0\0\3S", 6, &hello), HELLO_NOT_TLS);
    assert_int_equal(hello_parse("\x15\3\1\0\2\1Z", 7, &hello), HELLO_MALFORMED);
    assert_int_equal(hello_parse("\x15\2\0\0\2\1Z", 7, &hello), HELLO_MALFORMED);
    assert_int_equal(hello_parse("\x15\1\0\0\7\0", 6, &hello), HELLO_NOT_TLS);
    assert_int_equal(hello_parse("\x16\3\1\0\0", 5, &hello), HELLO_MALFORMED);
    assert_int_equal(hello_parse("\x14\3\3\0\1\1", 6, &hello), HELLO_MALFORMED);
    assert_int_equal(hello_parse("\x14\3\3\0\0", 5, &hello), HELLO_MALFORMED);
    assert_int_equal(hello_parse("\x14\3\3\0", 4, &hello), HELLO_NEED_MORE);
    assert_int_equal(hello_parse("\x14\3\0\0\2", 5, &hello), HELLO_NOT_TLS);
    assert_int_equal(hello_parse("\x14\0", 2, &hello), HELLO_NOT_TLS);
    add_name("a.test", 6, 1);
    parse(100);
    self.at[1] = 2;
    assert_int_equal(hello_parse(self.at, self.length, &hello), HELLO_WHOLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_name_is_found_however_records_and_packets_cut_the_hello),
        cmocka_unit_test(a_hello_may_have_no_name_or_an_address),
        cmocka_unit_test(a_name_that_servers_could_read_in_two_ways_is_malformed),
        cmocka_unit_test(a_hello_is_bounded_in_size),
        cmocka_unit_test(other_protocols_are_told_apart_and_an_odd_start_hides_no_hello),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
