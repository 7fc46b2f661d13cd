/* Whatever a step leaves in place of its screen is refused, or makes a PNG. */
#include "display/xwd.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct picture picture;
    struct error error;
    BUFFER(png, 1 << 12);

    if (xwd_parse(data, size, &picture, &error) < 0)
        return 0;
    png_write(&picture, 1 + size % 8, &png);
    if (!png.full && memcmp(png.data + png.length - 8, "IEND", 4) != 0)
        abort();
    return 0;
}
