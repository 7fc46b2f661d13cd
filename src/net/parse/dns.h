/* As much of DNS as a stub that forwards nothing needs. Bytes in, structs out. */
#pragma once

#include "net/parse/host.h"

enum {
    DNS_PACKET_MAX = 512,
    DNS_TYPE_A = 1,
    DNS_TYPE_PTR = 12,
    DNS_NO_ERROR = 0,
    DNS_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
};

struct dns_query {
    uint8_t head[12 + 255 + 4]; /* the header and the question, which an answer repeats */
    size_t length;
    uint16_t type;             /* 0 for a class other than the Internet's */
    char name[HOST_NAME_SIZE]; /* canonical; "" if it is no host's name */
};

/* Returns false for anything but one plain question, which deserves no answer. */
bool dns_query_parse(const uint8_t *bytes, size_t length, struct dns_query *query);
/* With one A record, or none if `address` is NULL. Returns its length. */
size_t dns_answer_format(const struct dns_query *query, int code, const struct address *address,
                         uint8_t packet[DNS_PACKET_MAX]);
