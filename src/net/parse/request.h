/* The value of a `request` rule. No I/O, no allocation. */
#pragma once

#include "net/parse/host.h"
#include "net/parse/url_path.h"

enum {
    REQUEST_PATH_SIZE = URL_PATTERN_SIZE,
    REQUEST_METHOD_OTHER = 1 << 30, /* all that a rule cannot name, and only "*" has */
    REQUEST_TEXT_SIZE = REQUEST_PATH_SIZE + HOST_TEXT_SIZE + 160,
};

/* Plain data, with no pointer in it. */
struct request_pattern {
    uint32_t methods; /* a bit for each; all of them for "*" */
    bool is_tls;
    struct host_pattern host;     /* a name, its subdomains or one address; never PORTS_WEB */
    char path[REQUEST_PATH_SIZE]; /* canonical, with any query */
};

/* Reads "METHODS URL-PATTERN". The error gives cause and cure, without file and line. */
int request_pattern_parse(const char *text, struct request_pattern *pattern, struct error *error);
/* The canonical spelling, which request_pattern_parse() reads back the same. */
void request_pattern_format(const struct request_pattern *pattern, char text[REQUEST_TEXT_SIZE]);

uint32_t request_method_bit(const char *method, size_t length);
