#include "policy/ambient.h"

static const enum limit_kind limit_kinds[] = {LIMIT_UPLOAD, LIMIT_DOWNLOAD, LIMIT_RATE};

/* FNV-1a. It only has to notice an edit, by someone who may set any rule anyway. */
static void mix(uint64_t *digest, uint64_t number, const char *text)
{
    for (unsigned shift = 0; shift < 64; shift += 8)
        *digest = (*digest ^ (uint8_t)(number >> shift)) * 0x100000001b3;
    do
        *digest = (*digest ^ (uint8_t)*text) * 0x100000001b3;
    while (*text++);
}

static void mix_hosts(uint64_t *digest, const struct host_rule *rules, size_t count)
{
    char pattern[HOST_TEXT_SIZE];

    mix(digest, count, "");
    for (size_t i = 0; i < count; i++) {
        host_pattern_format(&rules[i].pattern, pattern);
        mix(digest, rules[i].allow, pattern);
    }
}

uint64_t ambient_network_digest(const struct policy *policy)
{
    uint64_t digest = 0xcbf29ce484222325;

    mix(&digest, policy->upstream != NULL, policy->upstream ?: "");
    for (size_t i = 0; i < COUNT(limit_kinds); i++)
        mix(&digest, policy->limits[limit_kinds[i]].value, "");
    mix_hosts(&digest, policy->hosts.items, policy->hosts.count);
    mix_hosts(&digest, policy->muted.items, policy->muted.count);
    list_each (rule, &policy->published)
        mix(&digest, (uint64_t)rule->host << 16 | rule->inside, "");
    list_each (rule, &policy->requests) {
        char pattern[REQUEST_TEXT_SIZE];
        request_pattern_format(&rule->pattern, pattern);
        mix(&digest, rule->is_lapsed, pattern);
    }
    return digest;
}
