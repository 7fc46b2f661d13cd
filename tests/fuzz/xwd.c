/* Whatever a step leaves in place of its screen is refused, or makes a PNG. */
#include "display/xwd.h"
#include "util/zlib.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{

    struct error error;
    BUFFER(png, 1 << 12);

    if (zlib_load("this test", &error) < 0)
        abort();
    if (xwd_to_png(data, size, 1 + size % 8, &png, &error) < 0)
        return 0;
    if (!png.full && memcmp(png.data + png.length - 8, "IEND", 4) != 0)
        abort();
    return 0;
}
