#include "net/parse/dns.h"
#include "chance.h"
#include "unit.h"
#include "util/arena.h"

#include <string.h>

static uint8_t packet[DNS_PACKET_MAX];
static struct dns_query query;

/* Writes a question for an address. Returns its length. */
static size_t ask(const char *name)
{
    size_t at = 12;

    memset(packet, 0, sizeof packet);
    packet[0] = (uint8_t)below(256);
    packet[5] = 1;
    while (*name) {
        size_t size = strcspn(name, ".");
        packet[at] = (uint8_t)size;
        memcpy(packet + at + 1, name, size);
        at += 1 + size;
        name += size + (name[size] == '.');
    }
    packet[at + 2] = DNS_TYPE_A;
    packet[at + 4] = 1;
    return at + 5;
}

TEST(any_name_is_read_in_canonical_form_and_answered_as_it_was_written)
{
    char written[HOST_NAME_SIZE], canonical[HOST_NAME_SIZE];
    struct address address = address_from_v4((uint8_t[]){198, 18, 0, 9});
    uint8_t answer[DNS_PACKET_MAX];

    for (int round = 0; round < ROUNDS; round++) {
        any_name(written, canonical);
        size_t length = ask(written);
        assert_false(dns_query_parse(packet, below(length), &query));
        assert_true(dns_query_parse(packet, length + below(12), &query));
        assert_string_equal(query.name, canonical);
        assert_int_equal(query.type, DNS_TYPE_A);

        assert_int_equal(dns_answer_format(&query, DNS_NO_ERROR, &address, answer), length + 16);
        assert_memory_equal(answer, packet, 2);
        assert_memory_equal(answer + 12, packet + 12, length - 12);
        assert_memory_equal(answer + length + 12, address.bytes + 12, 4);
        assert_false(dns_query_parse(answer, length + 16, &query));
    }
}

TEST(a_label_that_would_read_as_something_else_gives_no_name)
{
    for (size_t i = 0; i < sizeof ".: "; i++) {
        size_t length = ask("a-b.test");
        packet[14] = ".: "[i];
        assert_true(dns_query_parse(packet, length, &query));
        assert_string_equal(query.name, "");
    }
}

TEST(a_pointer_or_an_overlong_name_is_no_question)
{
    const char *label = arena_format("%063d", 0);

    assert_true(dns_query_parse(
        packet, ask(arena_format("%s.%s.%s.x%.60s", label, label, label, label)), &query));
    assert_int_equal(strlen(query.name), HOST_NAME_SIZE - 1);
    assert_false(dns_query_parse(
        packet, ask(arena_format("%s.%s.%s.x%.61s", label, label, label, label)), &query));
    ask("a.test");
    packet[12] = 0xc0;
    assert_false(dns_query_parse(packet, sizeof packet, &query));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_name_is_read_in_canonical_form_and_answered_as_it_was_written),
        cmocka_unit_test(a_label_that_would_read_as_something_else_gives_no_name),
        cmocka_unit_test(a_pointer_or_an_overlong_name_is_no_question),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
