/* IP addresses: every spelling, blocks, and the classes that rules treat apart. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ADDRESS_TEXT_SIZE = 48,
    ADDRESS_BITS = 128,
    ADDRESS_V4_OFFSET = 96, /* the bits in front of an IPv4 address */
};

/* IPv6, or IPv4 as ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

enum address_reach {
    REACH_GUARDED, /* loopback, metadata and the like: only by an address rule of its own */
    REACH_PRIVATE,
    REACH_PUBLIC,
};

struct address_class {
    enum address_reach reach;
    const char *name; /* fits "ADDRESS is NAME" */
    uint8_t prefix;   /* of the range that puts the address in this class */
};

/* All that inet_aton(3) reads: one to four parts, each decimal, octal or hex. */
bool address_parse_v4(const char *text, size_t length, struct address *address);
/* Without brackets. */
bool address_parse_v6(const char *text, size_t length, struct address *address);
/* IPv6 comes in brackets. */
void address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);

extern const struct address LOOPBACK_4, LOOPBACK_6;

struct address address_from_v4(const void *bytes);
/* `number` is IPv4, in the CPU's byte order. */
struct address address_of_number(uint32_t number);
bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
/* The IPv4 address that a NAT64, 6to4 or similar address leads to; else the address itself. */
struct address address_unwrap(const struct address *address);
/* With all bits after the prefix cleared. */
struct address address_mask(const struct address *address, unsigned prefix);
/* An IPv6 block holds no IPv4 address, however short its prefix. */
bool address_in_block(const struct address *address, const struct address *block, unsigned prefix);
struct address_class address_classify(const struct address *address);
