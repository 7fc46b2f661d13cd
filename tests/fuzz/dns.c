/* An answer repeats its question, fits a packet, and is never taken for a question itself. */
#include "net/parse/dns.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t packet[DNS_PACKET_MAX];
    struct dns_query query;

    if (!dns_query_parse(data, size, &query))
        return 0;

    size_t length = dns_answer_format(&query, DNS_NO_ERROR, &(struct address){0}, packet);
    if (query.length > size || query.length > sizeof query.head || length > sizeof packet ||
        memcmp(packet, data, 2) != 0 || memcmp(packet + 12, data + 12, query.length - 12) != 0 ||
        query.name[strspn(query.name, "abcdefghijklmnopqrstuvwxyz0123456789._-")] ||
        dns_query_parse(packet, length, &query))
        abort();
    return 0;
}
