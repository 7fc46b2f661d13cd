/* However a hello is cut into packets, the verdict is the same, and its name is canonical. */
#include "net/parse/hello.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hello whole, part;
    enum hello_status status = hello_parse(data, size, &whole);
    enum hello_status early = hello_parse(data, size ? data[size - 1] * size / 256 : 0, &part);
    const char *name = whole.server.name;

    if ((early != HELLO_NEED_MORE && early != status) ||
        (status == HELLO_NEED_MORE && size >= HELLO_MAX))
        abort();
    if (status == HELLO_WHOLE &&
        (whole.length > size || hello_parse(data, whole.length - 1, &part) != HELLO_NEED_MORE ||
         hello_parse(data, whole.length, &part) != HELLO_WHOLE ||
         strcmp(name, part.server.name) != 0 ||
         name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-")]))
        abort();
    return 0;
}
