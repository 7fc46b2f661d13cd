/* What loading does with the network's rules as a whole. */
#include "policy/load.h"

#include "util/digest.h"
#include "util/words.h"

#include <stdlib.h>

static bool opens_whole(const struct host_pattern *pattern, const struct host_pattern *host)
{
    return (pattern->kind == HOSTS_PUBLIC || host_pattern_includes(pattern, host)) &&
           host_pattern_names_port(pattern, 443);
}

/*
 * A request rule limits its host, whatever else allows it. These shipped profiles mean only to
 * grant a few downloads, and must not keep a user who also allows github.com from pushing there.
 */
static bool yields(const struct policy *policy, const struct origin *origin,
                   const struct host_pattern *host)
{
    if (!word_is_among(record_source(origin), "java pre-commit"))
        return false;
    list_each (rule, &policy->hosts)
        if (rule->allow && !rule->is_implied && opens_whole(&rule->pattern, host))
            return true;
    list_each (secret, &policy->secrets)
        list_each (pattern, &secret->hosts)
            if (opens_whole(pattern, host))
                return true;
    return false;
}

/* The `allow` that such a rule implies goes too, or it would stay open when a grant ends. */
void policy_drop_yielding_requests(struct policy *policy)
{
    __typeof__(policy->hosts) hosts = {0};

    list_keep(rule, &policy->requests, !yields(policy, &rule->origin, &rule->pattern.host));
    list_each (rule, &policy->hosts)
        if (!rule->is_implied || !yields(policy, &rule->origin, &rule->pattern))
            list_push(&hosts, *rule);
    policy->hosts = hosts;
}

uint64_t network_digest(const struct policy *policy)
{
    BUFFER(text, SIZE_MAX / 2);
    ARENA_SCOPE;

    buffer_format(&text, "%s %ju %ju %ju", policy->upstream ?: "unset",
                  (uintmax_t)policy->limits[LIMIT_UPLOAD].value,
                  (uintmax_t)policy->limits[LIMIT_DOWNLOAD].value,
                  (uintmax_t)policy->limits[LIMIT_RATE].value);
    list_each (rule, &policy->hosts)
        buffer_format(&text, "\nallow %d %s", rule->allow, host_pattern_text(&rule->pattern));
    list_each (rule, &policy->muted)
        buffer_format(&text, "\nmute %s", host_pattern_text(&rule->pattern));
    list_each (rule, &policy->published)
        buffer_format(&text, "\npublish %u %u", rule->host, rule->inside);
    list_each (rule, &policy->requests) {
        char pattern[REQUEST_TEXT_SIZE];
        request_pattern_format(&rule->pattern, pattern);
        buffer_format(&text, "\nrequest %d %s", rule->is_lapsed, pattern);
    }
    for (enum registry_kind kind = 0; kind < REGISTRY_KINDS; kind++)
        buffer_add_string(&text, policy->registries[kind].file ? "+" : "-");
    return strtoull(arena_slice(digest_hex(buffer_string(&text), text.length), 16), NULL, 16);
}
