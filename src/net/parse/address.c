#include "net/parse/address.h"

#include "util/arena.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define V4(bits, ...) {{[10] = 0xff, 0xff, __VA_ARGS__}}, ADDRESS_V4_OFFSET + (bits)
#define V6(bits, ...) {{__VA_ARGS__}}, bits

const struct address LOOPBACK_4 = {{[10] = 0xff, 0xff, 127, 0, 0, 1}}, LOOPBACK_6 = {{[15] = 1}};

static const char METADATA[] = "a cloud metadata address", LOOPBACK[] = "a loopback address",
                  UNSPECIFIED[] = "an unspecified address", LINK_LOCAL[] = "a link-local address",
                  MULTICAST[] = "a multicast address", PRIVATE[] = "a private address",
                  RESERVED[] = "a reserved address", PUBLIC[] = "a public address";

/* The first match counts. */
static const struct {
    struct address block;
    uint8_t prefix;
    enum address_reach reach;
    const char *name;
} ranges[] = {
    {V4(32, 169, 254, 169, 254), REACH_GUARDED, METADATA},
    {V4(24, 169, 254, 170), REACH_GUARDED, METADATA},                        /* AWS containers */
    {V4(32, 100, 100, 100, 200), REACH_GUARDED, METADATA},                   /* Alibaba */
    {V4(32, 168, 63, 129, 16), REACH_GUARDED, METADATA},                     /* Azure */
    {V4(32, 192, 0, 0, 192), REACH_GUARDED, METADATA},                       /* Oracle */
    {V6(32, 0xfd, 0x00, 0x0e, 0xc2), REACH_GUARDED, METADATA},               /* AWS */
    {V6(128, 0xfd, 0x20, 0, 0xce, [14] = 2, 0x54), REACH_GUARDED, METADATA}, /* Google */
    {V6(128, 0xfd, 0, 0, 0xc1, [12] = 169, 254, 169, 254), REACH_GUARDED, METADATA}, /* Oracle */
    {V4(8, 0), REACH_GUARDED, UNSPECIFIED},
    {V6(128, 0), REACH_GUARDED, UNSPECIFIED},
    {V4(8, 127), REACH_GUARDED, LOOPBACK},
    {V6(128, [15] = 1), REACH_GUARDED, LOOPBACK},
    {V4(16, 169, 254), REACH_GUARDED, LINK_LOCAL},
    {V6(10, 0xfe, 0x80), REACH_GUARDED, LINK_LOCAL},
    {V4(4, 224), REACH_GUARDED, MULTICAST},
    {V6(8, 0xff), REACH_GUARDED, MULTICAST},
    {V4(32, 255, 255, 255, 255), REACH_GUARDED, "the broadcast address"},
    {V4(8, 10), REACH_PRIVATE, PRIVATE},
    {V4(10, 100, 64), REACH_PRIVATE, PRIVATE},
    {V4(12, 172, 16), REACH_PRIVATE, PRIVATE},
    {V4(16, 192, 168), REACH_PRIVATE, PRIVATE},
    {V6(7, 0xfc), REACH_PRIVATE, PRIVATE},
    {V6(10, 0xfe, 0xc0), REACH_PRIVATE, PRIVATE},
    {V4(24, 192, 0, 0), REACH_PRIVATE, RESERVED},
    {V4(15, 198, 18), REACH_PRIVATE, RESERVED},
    {V4(4, 240), REACH_PRIVATE, RESERVED},
    {V4(32, 192, 88, 99, 2), REACH_PRIVATE, RESERVED}, /* a provider's 6a44 relay */
    /* Of 2001::/23, which is set aside for protocols, only these are globally reachable. */
    {V6(126, 0x20, 0x01, 0, 1), REACH_PUBLIC, PUBLIC},
    {V6(32, 0x20, 0x01, 0, 3), REACH_PUBLIC, PUBLIC},
    {V6(48, 0x20, 0x01, 0, 4, 0x01, 0x12), REACH_PUBLIC, PUBLIC},
    {V6(27, 0x20, 0x01, 0, 0x20), REACH_PUBLIC, PUBLIC},
    {V6(23, 0x20, 0x01), REACH_PRIVATE, RESERVED},
    {V4(0, 0), REACH_PUBLIC, PUBLIC},
    {V6(3, 0x20), REACH_PUBLIC, PUBLIC},
};

/* IPv6 ranges that carry an IPv4 address right after their prefix. */
static const struct {
    struct address block;
    uint8_t prefix;
} wrappers[] = {
    {V6(96, 0, 0x64, 0xff, 0x9b)},       /* NAT64 */
    {V6(96, 0, 0x64, 0xff, 0x9b, 0, 1)}, /* NAT64 of a site */
    {V6(16, 0x20, 0x02)},                /* 6to4 */
    {V6(96, [8] = 0xff, 0xff)},          /* translated */
    {V6(96, 0)},                         /* compatible */
};

static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : 16;
}

static bool parse_part(const char *at, const char *end, uint64_t *value)
{
    unsigned base = 10;

    if (at == end)
        return false;
    if (end - at > 1 && *at == '0') {
        base = (at[1] | 0x20) == 'x' ? 16 : 8;
        at += base == 16 ? 2 : 1;
    }
    for (*value = 0; at < end; at++) {
        *value = *value * base + digit_value(*at);
        if (digit_value(*at) >= base || *value > UINT32_MAX)
            return false;
    }
    return true;
}

bool address_parse_v4(const char *text, size_t length, struct address *address)
{
    const char *end = text + length;
    uint64_t whole = 0, part;

    for (unsigned bits_left = 32; bits_left; bits_left -= 8) {
        const char *dot = memchr(text, '.', end - text);
        /* The last part fills all the bits that are left. */
        if (!parse_part(text, dot ? dot : end, &part) || part >> (dot ? 8 : bits_left))
            return false;
        if (!dot) {
            *address = address_of_number((uint32_t)(whole | part));
            return true;
        }
        whole |= part << (bits_left - 8);
        text = dot + 1;
    }
    return false;
}

bool address_parse_v6(const char *text, size_t length, struct address *address)
{
    char copy[INET6_ADDRSTRLEN] = "";

    if (length >= sizeof copy || memchr(text, '\0', length))
        return false;
    memcpy(copy, text, length);
    return inet_pton(AF_INET6, copy, address->bytes) == 1;
}

void address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    char bare[INET6_ADDRSTRLEN];

    if (address_is_v4(address))
        inet_ntop(AF_INET, address->bytes + 12, text, ADDRESS_TEXT_SIZE);
    else if (inet_ntop(AF_INET6, address->bytes, bare, sizeof bare))
        snprintf(text, ADDRESS_TEXT_SIZE, "[%s]", bare);
}

struct address address_from_v4(const void *bytes)
{
    struct address address = {{[10] = 0xff, 0xff}};

    memcpy(address.bytes + 12, bytes, 4);
    return address;
}

struct address address_of_number(uint32_t number)
{
    return address_from_v4(&(uint32_t){htonl(number)});
}

bool address_is_v4(const struct address *address)
{
    return memcmp(address_from_v4(address->bytes + 12).bytes, address->bytes, 12) == 0;
}

struct address address_unwrap(const struct address *address)
{
    /* :: and ::1 look like the compatible form, and are not. */
    if (address_in_block(address, &(struct address){0}, ADDRESS_BITS - 1))
        return *address;
    for (size_t i = 0; i < COUNT(wrappers); i++)
        if (address_in_block(address, &wrappers[i].block, wrappers[i].prefix))
            return address_from_v4(address->bytes + wrappers[i].prefix / 8);
    return *address;
}

struct address address_mask(const struct address *address, unsigned prefix)
{
    struct address masked = {0};

    memcpy(masked.bytes, address->bytes, prefix / 8);
    if (prefix % 8)
        masked.bytes[prefix / 8] = (uint8_t)(address->bytes[prefix / 8] & 0xff00 >> prefix % 8);
    return masked;
}

bool address_in_block(const struct address *address, const struct address *block, unsigned prefix)
{
    return address_is_v4(address) == address_is_v4(block) &&
           memcmp(address_mask(address, prefix).bytes, block->bytes, sizeof block->bytes) == 0;
}

struct address_class address_classify(const struct address *address)
{
    struct address plain = address_unwrap(address);
    bool wrapped = address_is_v4(&plain) && !address_is_v4(address);

    for (size_t i = 0; i < COUNT(ranges); i++)
        if (address_in_block(&plain, &ranges[i].block, ranges[i].prefix))
            return (struct address_class){ranges[i].reach, ranges[i].name,
                                          wrapped ? ADDRESS_BITS : ranges[i].prefix};
    return (struct address_class){REACH_PRIVATE, RESERVED, 0};
}

bool address_is_loopback(const struct address *address)
{
    return address_is_v4(address) ? address->bytes[12] == 127
                                  : memcmp(address, &LOOPBACK_6, sizeof *address) == 0;
}
