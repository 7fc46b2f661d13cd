/* Whatever parses must have one canonical spelling, and no name may be an address to libc. */
#include "net/parse/host.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_target(const char *text, size_t size)
{
    struct target first, second;
    char canonical[HOST_TEXT_SIZE];
    struct error error;

    if (target_parse(text, size, 80, &first, &error) < 0)
        return;
    target_format(&first, canonical);
    if (target_parse(canonical, strlen(canonical), 0, &second, &error) < 0 ||
        memcmp(&first, &second, sizeof first) != 0 || inet_aton(first.name, &(struct in_addr){0}))
        abort();
}

static void check_pattern(const char *text, size_t size)
{
    struct host_pattern first, second;
    char canonical[HOST_TEXT_SIZE];
    struct error error;

    if (host_pattern_parse(text, size, &first, &error) < 0)
        return;
    host_pattern_format(&first, canonical);
    if (host_pattern_parse(canonical, strlen(canonical), &second, &error) < 0 ||
        first.kind != second.kind || strcmp(first.name, second.name) != 0 ||
        memcmp(&first.address, &second.address, sizeof first.address) != 0 ||
        first.prefix != second.prefix || first.ports != second.ports || first.port != second.port)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_target((const char *)data, size);
    check_pattern((const char *)data, size);
    return 0;
}
