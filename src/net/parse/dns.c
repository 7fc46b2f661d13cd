#include "net/parse/dns.h"

#include <string.h>

enum {
    HEADER_SIZE = 12,
    LONGEST_LABEL = 63,
    LONGEST_NAME = 255,
    RESPONSE_OR_OPCODE = 0xf8,
    RECURSION_DESIRED = 0x01,
    AUTHORITATIVE_RESPONSE = 0x84,
    RECURSION_AVAILABLE = 0x80,
    LIFETIME_S = 60,
};

bool dns_query_parse(const uint8_t *bytes, size_t length, struct dns_query *query)
{
    char text[LONGEST_NAME + 1];
    size_t at = HEADER_SIZE, used = 0;
    bool is_plain = true;
    struct target target;
    struct error error;

    if (length < HEADER_SIZE || bytes[2] & RESPONSE_OR_OPCODE || bytes[4] != 0 || bytes[5] != 1)
        return false;
    for (size_t size; at < length && (size = bytes[at]); at += 1 + size) {
        if (size > LONGEST_LABEL || at + 1 + size > length || used + size + 1 >= LONGEST_NAME)
            return false;
        /* Inside a label, a dot or a colon would change what the text means. */
        is_plain &= !memchr(bytes + at + 1, '.', size) && !memchr(bytes + at + 1, ':', size);
        memcpy(text + used, bytes + at + 1, size);
        used += size;
        text[used++] = '.';
    }
    if (at + 5 > length)
        return false;

    *query = (struct dns_query){.length = at + 5};
    memcpy(query->head, bytes, query->length);
    if (bytes[at + 3] == 0 && bytes[at + 4] == 1)
        query->type = (uint16_t)(bytes[at + 1] << 8 | bytes[at + 2]);
    /* As a target, this one name reads as an address. */
    if (used == sizeof "localhost" && strncasecmp(text, "localhost.", used) == 0)
        memcpy(query->name, "localhost", used);
    else if (is_plain && used && target_parse(text, used - 1, 1, &target, &error) == 0)
        memcpy(query->name, target.name, sizeof query->name);
    return true;
}

size_t dns_answer_format(const struct dns_query *query, int code, const struct address *address,
                         uint8_t packet[DNS_PACKET_MAX])
{
    /* The name, as a pointer to the question's; type, class, lifetime and size. */
    static const uint8_t record[] = {0xc0, HEADER_SIZE, 0, DNS_TYPE_A, 0, 1,
                                     0,    0,           0, LIFETIME_S, 0, 4};

    memcpy(packet, query->head, query->length);
    packet[2] = AUTHORITATIVE_RESPONSE | (packet[2] & RECURSION_DESIRED);
    packet[3] = (uint8_t)(RECURSION_AVAILABLE | code);
    memset(packet + 6, 0, 6);
    if (!address)
        return query->length;
    packet[7] = 1;
    memcpy(packet + query->length, record, sizeof record);
    memcpy(packet + query->length + sizeof record, address->bytes + 12, 4);
    return query->length + sizeof record + 4;
}
