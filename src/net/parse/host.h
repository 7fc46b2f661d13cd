/* Hosts and host rules. One parser gives the canonical form that is matched, dialled and shown. */
#pragma once

#include "net/parse/address.h"
#include "util/error.h"

enum {
    HOST_NAME_SIZE = 254,
    HOST_TEXT_SIZE = HOST_NAME_SIZE + 16,
};

/* Where a step asks to connect. */
struct target {
    char name[HOST_NAME_SIZE]; /* lower case, with no final dot; empty for an address */
    struct address address;
    uint16_t port;
};

struct host_pattern {
    enum {
        HOSTS_NONE,
        HOSTS_NAME,       /* example.com */
        HOSTS_SUBDOMAINS, /* "*.example.com"; name holds example.com */
        HOSTS_PUBLIC,     /* "*" */
        HOSTS_BLOCK,      /* an address or a CIDR block */
    } kind;
    char name[HOST_NAME_SIZE];
    struct address address;
    uint8_t prefix; /* of the 128 bits */
    enum {
        PORTS_WEB, /* none was written: 80 and 443 to `allow`, every port to `deny` */
        PORTS_ONE,
        PORTS_ANY,
    } ports;
    uint16_t port;
};

/* Reads one value of `allow` or `deny`. The error gives cause and cure, without file and line. */
int host_pattern_parse(const char *text, size_t length, struct host_pattern *pattern,
                       struct error *error);
/* The canonical spelling, which host_pattern_parse() reads back the same. */
void host_pattern_format(const struct host_pattern *pattern, char text[HOST_TEXT_SIZE]);
/* "localhost" is the block 127.0.0.1 with that name, and covers [::1] too. */
bool host_pattern_is_localhost(const struct host_pattern *pattern);
/* The ports that an `allow` lists. Returns how many: 0 if it is for any. */
size_t host_pattern_ports(const struct host_pattern *pattern, uint16_t ports[2]);

/*
 * Reads HOST:PORT from a step. The port may be left out unless `default_port` is 0. "localhost" is
 * one more spelling of 127.0.0.1.
 */
int target_parse(const char *text, size_t length, uint16_t default_port, struct target *target,
                 struct error *error);
/* Reads what target_format() wrote in another process, which may have left out the NUL. */
bool target_read(const char text[HOST_TEXT_SIZE], struct target *target);
/* Reads a host with no port, and sets none. An IPv6 address may have its brackets or not. */
bool target_parse_host(const char *text, size_t length, struct target *target);
/* The canonical HOST:PORT, which target_parse() reads back the same. */
void target_format(const struct target *target, char text[HOST_TEXT_SIZE]);
/* Whatever their ports. */
bool target_same_host(const struct target *a, const struct target *b);

/* At any depth. A name is not its own subdomain. */
bool host_is_subdomain(const char *name, const char *parent);
/* The domain itself, or a subdomain. */
bool host_is_in_domain(const char *name, const char *domain);
/* Whether every host of `inner` is one of `outer`, whatever their ports. */
bool host_pattern_includes(const struct host_pattern *outer, const struct host_pattern *inner);
/* The ports that a pattern means when it names none. */
bool port_is_web(uint16_t port);
bool host_pattern_names_port(const struct host_pattern *pattern, uint16_t port);
