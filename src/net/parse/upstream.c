#include "net/parse/upstream.h"

#include <ctype.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int parse_login(const char *at, const char *end, char *login, struct error *error)
{
    unsigned char plain[UPSTREAM_LOGIN_MAX];
    bool has_password = memchr(at, ':', end - at);
    size_t length = 0;

    for (; at < end; at++) {
        if (length == sizeof plain - 1)
            return fail(error, "the user and password are too long");
        plain[length++] = *at;
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            plain[length - 1] = (unsigned char)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    if (!has_password)
        plain[length++] = ':';
    base64_encode_raw(login, length, plain);
    login[BASE64_ENCODE_RAW_LENGTH(length)] = '\0';
    return 0;
}

int upstream_parse(const char *text, struct upstream *upstream, struct error *error)
{
    *upstream = (struct upstream){0};
    if (strncasecmp(text, "http://", 7) == 0)
        text += 7;
    else if (strstr(text, "://"))
        return fail(error, "sbx can chain only to an http:// proxy");

    const char *at = strrchr(text, '@'), *host = at ? at + 1 : text;
    size_t length = strcspn(host, "/");
    if ((host[length] && host[length + 1]) ||
        target_parse(host, length, 80, &upstream->target, error) < 0)
        return fail(error, "a proxy is written http://[USER:PASSWORD@]HOST:PORT");
    return at ? parse_login(text, at, upstream->login, error) : 0;
}

/* "10.1/16" would be 10.0.0.1/16. */
static bool has_four_parts(const char *at, const char *end)
{
    unsigned parts = 1;

    for (; at < end; at++)
        parts += *at == '.';
    return parts == 4;
}

/* ADDRESS[/BITS] as curl and Go read it: IPv6 with no brackets, and any bits after the prefix. */
static bool read_block(const char *word, size_t length, struct host_pattern *block)
{
    const char *slash = memchr(word, '/', length), *end = word + length;
    unsigned bits = slash ? 0 : ADDRESS_BITS;

    if (!address_parse_v6(word, (slash ?: end) - word, &block->address) &&
        !(slash && has_four_parts(word, slash) &&
          address_parse_v4(word, slash - word, &block->address)))
        return false;
    for (const char *at = slash ? slash + 1 : end; at < end; at++)
        if (!isdigit((unsigned char)*at) || (bits = bits * 10 + (*at - '0')) > ADDRESS_BITS)
            return false;
    bits += memchr(word, ':', length) ? 0 : ADDRESS_V4_OFFSET;
    if (bits > ADDRESS_BITS || end[-1] == '/')
        return false;
    block->kind = HOSTS_BLOCK;
    block->prefix = (uint8_t)bits;
    block->address = address_mask(&block->address, bits);
    return true;
}

static bool covers(const char *word, size_t length, const struct target *target)
{
    struct host_pattern pattern = {0};
    struct error error;

    if (length == 1 && *word == '*')
        return true;
    /* A name covers its subdomains, with or without "." or "*." in front. */
    for (; length && (*word == '*' || *word == '.'); length--)
        word++;
    if ((!read_block(word, length, &pattern) &&
         host_pattern_parse(word, length, &pattern, &error) < 0) ||
        (pattern.ports == PORTS_ONE && pattern.port != target->port))
        return false;
    if (pattern.kind == HOSTS_BLOCK)
        return !*target->name &&
               address_in_block(&target->address, &pattern.address, pattern.prefix);
    return *pattern.name && host_is_in_domain(target->name, pattern.name);
}

bool upstream_is_bypassed(const char *list, const struct target *target)
{
    while (*(list += strspn(list, ", \t"))) {
        size_t length = strcspn(list, ", \t");
        if (covers(list, length, target))
            return true;
        list += length;
    }
    return false;
}
