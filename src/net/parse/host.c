#include "net/parse/host.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    LABEL_MAX = 63,
    QUOTE_MAX = 300,
};

struct span {
    const char *at;
    size_t length;
};

/* The arguments for "%.*s". */
#define QUOTED(span) (int)((span).length < QUOTE_MAX ? (span).length : QUOTE_MAX), (span).at

static const char LOCALHOST[] = "localhost";

static size_t count_of(struct span text, char c)
{
    size_t count = 0;

    for (size_t i = 0; i < text.length; i++)
        count += text.at[i] == c;
    return count;
}

static bool take_prefix(struct span *text, const char *prefix)
{
    size_t length = strlen(prefix);

    if (text->length < length || strncasecmp(text->at, prefix, length) != 0)
        return false;
    *text = (struct span){text->at + length, text->length - length};
    return true;
}

/* Ends the text at the first `mark`. Returns what followed it; `at` is NULL if there is none. */
static struct span cut(struct span *text, char mark)
{
    const char *found = memchr(text->at, mark, text->length);

    if (!found)
        return (struct span){0};
    struct span rest = {found + 1, text->length - (found + 1 - text->at)};
    text->length = found - text->at;
    return rest;
}

static bool parse_decimal(struct span text, unsigned most, unsigned *value)
{
    *value = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.at[i] < '0' || text.at[i] > '9')
            return false;
        *value = *value * 10 + (text.at[i] - '0');
        if (*value > most)
            return false;
    }
    return text.length > 0;
}

static int parse_port(struct span text, uint16_t *port, struct error *error)
{
    unsigned value;

    if (!parse_decimal(text, UINT16_MAX, &value) || value == 0)
        return fail(error, "the port must be a number from 1 to 65535");
    *port = (uint16_t)value;
    return 0;
}

/* Takes ":PORT" off the end, minding the colons of an address in brackets. */
static int cut_port(struct span *host, struct span *port, struct error *error)
{
    const char *bracket = memrchr(host->at, ']', host->length);
    size_t skipped = bracket ? bracket - host->at : 0;
    struct span tail = {host->at + skipped, host->length - skipped};

    *port = cut(&tail, ':');
    host->length = skipped + tail.length;
    if (port->at && !bracket && count_of(*port, ':'))
        return fail(error, "an IPv6 address goes in brackets, as in [2001:db8::1]:443");
    return 0;
}

static int parse_name(struct span text, char name[HOST_NAME_SIZE], struct error *error)
{
    size_t label = 0;

    if (text.length == 0)
        return fail(error, "the host is missing");
    if (text.length >= HOST_NAME_SIZE)
        return fail(error, "a name has at most %d characters", HOST_NAME_SIZE - 1);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = text.at[i];
        bool letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
        if (c >= 0x80)
            return fail(error, "write a non-ASCII name in punycode (xn--...), as idn2 prints it");
        if (c == '*' || (c == '.' && i == 0))
            return fail(error, "the only wildcards are *.example.com for subdomains, and * alone");
        if (c == '-' && i == 0)
            return fail(error, "a name cannot start with a hyphen");
        if (!letter && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.')
            return fail(error, "a name holds only letters, digits, dots, hyphens and underscores");
        if (c == '.' && (label == 0 || i + 1 == text.length))
            return fail(error, "a name cannot have two dots in a row");
        label = c == '.' ? 0 : label + 1;
        if (label > LABEL_MAX)
            return fail(error, "a name has at most %d characters between dots", LABEL_MAX);
        name[i] = (char)(letter ? c | 0x20 : c);
    }
    name[text.length] = '\0';
    return 0;
}

/* Resolvers read such a name as an address, so it must never pass as a name. */
static bool ends_in_number(const char *name)
{
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
    bool is_hex = last[0] == '0' && last[1] == 'x';

    if (is_hex)
        last += 2;
    return last[strspn(last, is_hex ? "0123456789abcdef" : "0123456789")] == '\0';
}

/* Fills one of `name` and `address`, which both come zeroed. */
static int parse_host(struct span text, char name[HOST_NAME_SIZE], struct address *address,
                      struct error *error)
{
    if (take_prefix(&text, "[")) {
        struct span after = cut(&text, ']');
        if (count_of(text, '%'))
            return fail(error, "an address cannot have a zone; leave out the %% and what follows");
        if (!after.at || after.length || !address_parse_v6(text.at, text.length, address))
            return fail(error, "brackets hold an IPv6 address, as in [2001:db8::1]:443");
        return 0;
    }
    if (text.length && text.at[text.length - 1] == '.')
        text.length--;
    if (parse_name(text, name, error) < 0)
        return -1;
    if (!ends_in_number(name))
        return 0;
    memset(name, 0, HOST_NAME_SIZE);
    if (!address_parse_v4(text.at, text.length, address))
        return fail(error, "it ends in a number but is not an IPv4 address, such as 192.0.2.1");
    return 0;
}

int target_parse(const char *text, size_t length, uint16_t default_port, struct target *target,
                 struct error *error)
{
    struct span host = {text, length}, port;

    *target = (struct target){.port = default_port};
    if (cut_port(&host, &port, error) < 0 ||
        parse_host(host, target->name, &target->address, error) < 0 ||
        ((port.at || !default_port) && parse_port(port, &target->port, error) < 0))
        return fail_within(error, "bad host and port: ");
    if (strcmp(target->name, LOCALHOST) == 0)
        *target = (struct target){"", LOOPBACK_4, target->port};
    return 0;
}

bool target_read(const char text[HOST_TEXT_SIZE], struct target *target)
{
    struct error error;

    return target_parse(text, strnlen(text, HOST_TEXT_SIZE), 0, target, &error) == 0;
}

bool target_parse_host(const char *text, size_t length, struct target *target)
{
    struct error error;

    if (length > 2 && text[0] == '[' && text[length - 1] == ']')
        return address_parse_v6(text + 1, length - 2, &target->address);
    if (memchr(text, ':', length))
        return address_parse_v6(text, length, &target->address);
    if (target_parse(text, length, 1, target, &error) < 0)
        return false;
    target->port = 0;
    return true;
}

void target_format(const struct target *target, char text[HOST_TEXT_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];

    if (!*target->name)
        address_format(&target->address, address);
    snprintf(text, HOST_TEXT_SIZE, "%s:%u", *target->name ? target->name : address, target->port);
}

bool target_same_host(const struct target *a, const struct target *b)
{
    return strcmp(a->name, b->name) == 0 &&
           (*a->name || memcmp(&a->address, &b->address, sizeof a->address) == 0);
}

static int refuse_path(struct error *error)
{
    return fail(error, "a host rule covers the whole host, so leave out the path "
                       "(only a `request` rule could limit paths)");
}

/* Leaves HOST[:PORT] of a pasted URL, and anything else as it is. */
static int strip_url(struct span *text, struct error *error)
{
    bool is_url = take_prefix(text, "https://") || take_prefix(text, "http://");

    if (!is_url && memmem(text->at, text->length, "://", 3))
        return fail(error, "leave out the scheme and write HOST:PORT");
    if (text->length && text->at[text->length - 1] == '/')
        text->length--;
    if (is_url && (count_of(*text, '/') || count_of(*text, '?') || count_of(*text, '#')))
        return refuse_path(error);
    return 0;
}

static int parse_block(struct span host, struct span bits, struct host_pattern *pattern,
                       struct error *error)
{
    bool is_v6 = count_of(host, '[');
    unsigned most = is_v6 ? ADDRESS_BITS : ADDRESS_BITS - ADDRESS_V4_OFFSET, prefix = most, number;
    char meant[HOST_TEXT_SIZE];

    if (parse_decimal(host, UINT16_MAX, &number) && !bits.at)
        return fail(error, "a port needs its host, as in example.com:%u", number);
    /* "10/8" would be 0.0.0.10/8, which nobody means. */
    if (bits.at && !is_v6 && count_of(host, '.') < 3)
        return fail(error, "write a block's address with all four parts, as in 10.0.0.0/8");
    if (bits.at && !parse_decimal(bits, most, &prefix))
        return fail(error, "after an address, a slash takes a prefix length from 0 to %u", most);
    pattern->kind = HOSTS_BLOCK;
    pattern->prefix = (uint8_t)(prefix + ADDRESS_BITS - most);

    struct address written = pattern->address;
    pattern->address = address_mask(&written, pattern->prefix);
    if (memcmp(&written, &pattern->address, sizeof written) == 0)
        return 0;
    host_pattern_format(pattern, meant);
    return fail(error, "the address has bits set after its prefix; the block that holds it is %s",
                meant);
}

static int parse_ports(struct span port, struct host_pattern *pattern, struct error *error)
{
    if (!port.at)
        return 0;
    pattern->ports = port.length == 1 && *port.at == '*' ? PORTS_ANY : PORTS_ONE;
    if (pattern->ports == PORTS_ONE && parse_port(port, &pattern->port, error) < 0) {
        error_append(error, ", or * for any");
        return -1;
    }
    return 0;
}

static int parse_pattern(struct span host, struct host_pattern *pattern, struct error *error)
{
    struct span port;
    char closed[ADDRESS_TEXT_SIZE];

    if (strip_url(&host, error) < 0 || cut_port(&host, &port, error) < 0)
        return -1;
    if (port.at && count_of(port, '/'))
        return refuse_path(error);
    if (parse_ports(port, pattern, error) < 0)
        return -1;
    if (host.length == 1 && *host.at == '*') {
        pattern->kind = HOSTS_PUBLIC;
        return 0;
    }

    bool subdomains = take_prefix(&host, "*.");
    struct span bits = cut(&host, '/');
    /* [2001:db8::/32] reads as [2001:db8::]/32. */
    if (bits.length && bits.at[bits.length - 1] == ']' && host.length < sizeof closed) {
        memcpy(closed, host.at, host.length);
        closed[host.length] = ']';
        host = (struct span){closed, host.length + 1};
        bits.length--;
    }
    if (parse_host(host, pattern->name, &pattern->address, error) < 0)
        return -1;
    if (!*pattern->name && subdomains)
        return fail(error, "an address has no subdomains; write a block, such as 192.0.2.0/24");
    if (!*pattern->name)
        return parse_block(host, bits, pattern, error);
    if (bits.at)
        return refuse_path(error);
    pattern->kind = subdomains ? HOSTS_SUBDOMAINS : HOSTS_NAME;
    if (!subdomains && strcmp(pattern->name, LOCALHOST) == 0) {
        pattern->kind = HOSTS_BLOCK;
        pattern->address = LOOPBACK_4;
        pattern->prefix = ADDRESS_BITS;
    }
    return 0;
}

int host_pattern_parse(const char *text, size_t length, struct host_pattern *pattern,
                       struct error *error)
{
    struct span whole = {text, length};

    *pattern = (struct host_pattern){0};
    /* Not quoted, since it may hold a password. */
    if (count_of(whole, '@'))
        return fail(error, "bad host: leave out the user name and the @");
    if (parse_pattern(whole, pattern, error) == 0)
        return 0;
    *pattern = (struct host_pattern){0};
    return fail_within(error, "bad host '%.*s': ", QUOTED(whole));
}

void host_pattern_format(const struct host_pattern *pattern, char text[HOST_TEXT_SIZE])
{
    static const char *const wildcards[] = {[HOSTS_NONE] = "",
                                            [HOSTS_NAME] = "",
                                            [HOSTS_SUBDOMAINS] = "*.",
                                            [HOSTS_PUBLIC] = "*",
                                            [HOSTS_BLOCK] = ""};

    if (pattern->kind == HOSTS_BLOCK && !host_pattern_is_localhost(pattern)) {
        address_format(&pattern->address, text);
        if (pattern->prefix < ADDRESS_BITS)
            snprintf(text + strlen(text), sizeof "/-128", "/%d",
                     pattern->prefix - (address_is_v4(&pattern->address) ? ADDRESS_V4_OFFSET : 0));
    } else {
        snprintf(text, HOST_TEXT_SIZE, "%s%s", wildcards[pattern->kind], pattern->name);
    }
    if (pattern->ports != PORTS_WEB)
        snprintf(text + strlen(text), sizeof ":65535", pattern->ports == PORTS_ANY ? ":*" : ":%u",
                 pattern->port);
}

bool host_pattern_is_localhost(const struct host_pattern *pattern)
{
    return pattern->kind == HOSTS_BLOCK && pattern->name[0];
}

size_t host_pattern_ports(const struct host_pattern *pattern, uint16_t ports[2])
{
    ports[0] = pattern->ports == PORTS_ONE ? pattern->port : 80;
    ports[1] = 443;
    return pattern->ports == PORTS_ONE ? 1 : pattern->ports == PORTS_WEB ? 2 : 0;
}

bool host_is_subdomain(const char *name, const char *parent)
{
    size_t length = strlen(name), tail = strlen(parent);

    return length > tail && name[length - tail - 1] == '.' &&
           strcmp(name + length - tail, parent) == 0;
}

bool host_is_in_domain(const char *name, const char *domain)
{
    return strcmp(name, domain) == 0 || host_is_subdomain(name, domain);
}

bool host_pattern_includes(const struct host_pattern *outer, const struct host_pattern *inner)
{
    if (outer->kind == HOSTS_BLOCK || inner->kind == HOSTS_BLOCK)
        return outer->kind == inner->kind && outer->prefix <= inner->prefix &&
               address_in_block(&inner->address, &outer->address, outer->prefix);
    return (outer->kind == inner->kind && strcmp(outer->name, inner->name) == 0) ||
           (outer->kind == HOSTS_SUBDOMAINS && host_is_subdomain(inner->name, outer->name));
}

bool port_is_web(uint16_t port)
{
    return port == 80 || port == 443;
}

bool host_pattern_names_port(const struct host_pattern *pattern, uint16_t port)
{
    return pattern->ports == PORTS_ONE ? pattern->port == port
                                       : pattern->ports == PORTS_ANY || port_is_web(port);
}
