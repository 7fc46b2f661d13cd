/* The profile parser, on any bytes. Includes find built-in profiles only. */
#include "policy/describe.h"
#include "policy/load.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct source source = {
        .label = "fuzz", .bytes = size ? (const char *)data : "", .length = size};
    struct profile_review review;

    profile_review(&source, "/work space", SOURCE_BUILTIN, &review);
    list_each (rule, &review.policy.paths)
        if (rule->path[0] != '/' || (rule->target && rule->target[0] != '/') ||
            (rule->glob && (!rule->glob[0] || rule->glob[0] == '/')))
            abort();
    describe_policy(&review.policy);
    arena_release();
    return 0;
}
