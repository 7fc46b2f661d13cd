/* The parsers of a profile and of a box's record, on any bytes. Includes find built-in profiles
 * only. */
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

    struct record record;
    const char *text = arena_format("version = 1\n%.*s", (int)size, source.bytes);
    struct policy policy = {0};
    if (record_parse(text, "fuzz", &record, &(struct error){0}) == 0)
        list_each (setting, &record.settings)
            if (setting->key->type != KEY_RESET)
                setting_apply(setting, "/work space", &policy, &(struct error){0});
    arena_release();
    return 0;
}
