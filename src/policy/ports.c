#include "policy/ports.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool take_port(const char **text, uint16_t *port)
{
    size_t digits = strspn(*text, "0123456789");
    unsigned long number = digits && digits <= 5 ? strtoul(*text, NULL, 10) : 0;

    *text += digits;
    *port = (uint16_t)number;
    return number && number <= UINT16_MAX;
}

int port_rule_parse(const char *text, struct port_rule *rule, struct error *error)
{
    const char *at = text;

    rule->host = rule->inside = 0;
    if (strcasecmp(text, "auto") == 0)
        return 0;
    /* As Docker's users write it. It is what sbx does anyway. */
    if (strncmp(at, "127.0.0.1:", 10) == 0 || strncasecmp(at, "localhost:", 10) == 0)
        at += 10;
    bool valid = take_port(&at, &rule->host);
    rule->inside = rule->host;
    if (valid && *at == ':') {
        at++;
        valid = take_port(&at, &rule->inside);
    }
    if (valid && (!*at || strcasecmp(at, "/tcp") == 0))
        return 0;
    return fail(error,
                "'%.60s' is not a port to publish: write 3000, 8080:80 (the host's port first) or "
                "auto. Ports are TCP, from 1 to 65535, and appear on the host's loopback only",
                text);
}

const char *port_rule_format(const struct port_rule *rule)
{
    return !rule->inside                ? "auto"
           : rule->host == rule->inside ? arena_format("%u", rule->host)
                                        : arena_format("%u:%u", rule->host, rule->inside);
}
