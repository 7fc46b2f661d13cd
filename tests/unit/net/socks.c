#include "net/parse/socks.h"
#include "chance.h"
#include "unit.h"
#include "util/arena.h"

#include <string.h>

static struct socks_handshake handshake;
static struct socks_reply last;

/* In pieces of any size. Returns how many bytes the handshake took. */
static size_t feed(const void *bytes, size_t length)
{
    size_t at = 0;

    for (size_t piece; (piece = socks_wanted(&handshake)) && at < length; at += piece) {
        piece = 1 + below(piece < length - at ? piece : length - at);
        last = socks_feed(&handshake, (const char *)bytes + at, piece);
    }
    return at;
}

#define START(text) (handshake = (struct socks_handshake){0}, feed(text, sizeof(text) - 1))

static void feed_field(const void *bytes, size_t length)
{
    feed(&(uint8_t){(uint8_t)length}, 1);
    assert_int_equal(feed(bytes, length), length);
}

TEST(any_name_and_port_come_through_any_cuts_and_no_byte_more_is_taken)
{
    static const char secret[255];
    char written[HOST_NAME_SIZE], canonical[HOST_NAME_SIZE];

    for (int round = 0; round < ROUNDS; round++) {
        size_t port = 1 + below(65535);
        if (round % 2) {
            START("\5\2\1\2\1");
            feed_field(secret, below(256));
            feed_field(secret, below(256));
        } else {
            START("\5\2\2\0");
        }
        assert_int_equal(last.length, 2);
        assert_int_equal(last.bytes[1], 0);
        feed("\5\1\0\3", 4);
        feed_field(written, any_name(written, canonical));
        assert_int_equal(feed((uint8_t[]){(uint8_t)(port >> 8), (uint8_t)port, 'x'}, 3), 2);
        assert_int_equal(handshake.stage, SOCKS_ACCEPTED);
        assert_string_equal(handshake.target.name, canonical);
        assert_int_equal(handshake.target.port, port);
    }
}

static void assert_target(const char *expected)
{
    char text[HOST_TEXT_SIZE];

    assert_int_equal(handshake.stage, SOCKS_ACCEPTED);
    target_format(&handshake.target, text);
    assert_string_equal(text, expected);
}

TEST(an_address_is_the_same_in_every_form)
{
    START("\5\1\0\5\1\0\1\12\0\0\1\0P");
    assert_target("10.0.0.1:80");
    START("\5\1\0\5\1\0\4\0\0\0\0\0\0\0\0\0\0\377\377\12\0\0\1\0P");
    assert_target("10.0.0.1:80");
    START("\5\1\0\5\1\0\3\00410.1\0P");
    assert_target("10.0.0.1:80");
    START("\5\1\0\5\1\0\3\7fd00::1\0P");
    assert_target("[fd00::1]:80");
}

static void assert_refused(int code)
{
    assert_int_equal(handshake.stage, SOCKS_REFUSED);
    assert_int_equal(last.bytes[1], code);
}

TEST(what_cannot_be_served_is_refused_with_its_code)
{
    START("\5\0");
    assert_refused(0xff);
    START("\5\1\1");
    assert_refused(0xff);
    START("\5\1\2\2\0\0");
    assert_refused(1);
    START("\5\1\0\5\2\0\1\12\0\0\1\0P");
    assert_refused(SOCKS_UNKNOWN_COMMAND);
    START("\5\1\0\5\1\0\2");
    assert_refused(SOCKS_UNKNOWN_ADDRESS_TYPE);
    START("\5\1\0\5\1\0\1\12\0\0\1\0\0");
    assert_refused(SOCKS_FAILED);
    START("\5\1\0\5\1\0\3\0\0P");
    assert_refused(SOCKS_FAILED);
    START("\5\1\0\5\1\0\3\3x\0y\0P");
    assert_refused(SOCKS_FAILED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_name_and_port_come_through_any_cuts_and_no_byte_more_is_taken),
        cmocka_unit_test(an_address_is_the_same_in_every_form),
        cmocka_unit_test(what_cannot_be_served_is_refused_with_its_code),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
