/* Whatever a bundle or a key store held, what is made of it reads back the same. */
#include "net/parse/certificates.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void expect_same(const struct buffer *one, const struct buffer *other)
{
    if (one->length != other->length ||
        memcmp(buffer_string(one), buffer_string(other), one->length) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(bundle, SIZE_MAX / 2);
    BUFFER(bundle_again, SIZE_MAX / 2);
    BUFFER(store, SIZE_MAX / 2);
    BUFFER(store_again, SIZE_MAX / 2);

    buffer_add(&text, data, size);
    certificates_copy(buffer_string(&text), &bundle);
    certificates_copy(buffer_string(&bundle), &bundle_again);
    expect_same(&bundle, &bundle_again);
    certificates_for_java(data, size, "", buffer_string(&text), &store);
    certificates_for_java(store.data, store.length, "", "", &store_again);
    expect_same(&store, &store_again);
    return 0;
}
