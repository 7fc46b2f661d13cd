#include "net/dial/upstream.h"

#include <string.h>

/* Of the first of these variables that is set. */
static const char *first_value(const struct network_rules *rules, const char *const *names,
                               const char **name)
{
    for (; *names; names++) {
        const char *value = network_rules_variable(rules, *name = *names);
        if (*value)
            return value;
    }
    return NULL;
}

static bool is_local_name(const char *name)
{
    const char *dot = strrchr(name, '.');

    return strcmp(dot ? dot + 1 : name, "localhost") == 0;
}

int upstream_choose(const struct network_rules *rules, const struct target *target, bool is_plain,
                    struct upstream_choice *choice, struct error *error)
{
    static const char *const plain[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL};
    static const char *const other[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY",
                                        NULL};
    static const char *const bypass[] = {"no_proxy", "NO_PROXY", NULL};
    const char *url = rules->policy.upstream, *name;

    choice->source = "upstream";
    if (!url)
        url = first_value(rules, is_plain || target->port == 80 ? plain : other, &choice->source);
    if (!url || !*url || is_local_name(target->name) ||
        upstream_is_bypassed(first_value(rules, bypass, &name) ?: "", target))
        return 0;
    if (upstream_parse(url, &choice->upstream, error) == 0)
        return 1;
    error_append(error, " (name another with --upstream, or add --upstream none)");
    return fail_within(error, "%s cannot be used: ", choice->source);
}

void upstream_explain(const struct upstream_choice *choice, int status, struct error *error)
{
    char proxy[HOST_TEXT_SIZE];

    target_format(&choice->upstream.target, proxy);
    error_set(error, "the upstream proxy %s ", proxy);
    /* tinyproxy says 401 to a wrong password. */
    if (status == 407 || status == 401)
        error_append(error, "%s (%d); give Basic credentials in %s, as http://USER:PASSWORD@%s",
                     *choice->upstream.login ? "rejects the user and password" : "wants a login",
                     status, choice->source, proxy);
    else if (status == 403)
        error_append(error,
                     "forbids it (403); ask its administrator, or list the host in no_proxy");
    else if (status)
        error_append(error, "answered %d", status);
    else
        error_append(error, "gave no HTTP answer; check %s", choice->source);
}
