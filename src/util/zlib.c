#include "util/zlib.h"

#include <dlfcn.h>

struct zlib zlib;

int zlib_load(const char *user, struct error *error)
{
    void *library = dlopen("libz.so.1", RTLD_NOW);

    if (library)
        zlib = (struct zlib){dlsym(library, "uncompress2"), dlsym(library, "compress"),
                             dlsym(library, "compress2"), dlsym(library, "crc32")};
    if (!zlib.uncompress2 || !zlib.compress || !zlib.compress2 || !zlib.crc32)
        return fail(error, "%s needs libz.so.1, 1.2.11 or later (install zlib1g, or zlib)", user);
    return 0;
}
