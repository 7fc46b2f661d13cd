/* Only a script names an interpreter, in one word, and only an ELF file names a loader. */
#include "util/executable.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct executable found;

    executable_parse(data, size, &found);
    if ((found.interpreter[0] && memcmp(data, "#!", 2) != 0) ||
        strpbrk(found.interpreter, " \t\n") || strpbrk(found.through_env, " \t\n=") ||
        (found.loader_size && memcmp(data, ELFMAG, SELFMAG) != 0))
        abort();
    return 0;
}
