#include "policy.h"

#include "util/path.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

const char *origin_text(const struct origin *origin)
{
    return origin->line && !origin_is_granted(origin)
               ? arena_format("%s:%u", origin->file, origin->line)
               : origin->file;
}

bool origin_is_granted(const struct origin *origin)
{
    return origin->file && strcmp(origin->file, GRANTED_ORIGIN) == 0;
}

const char *host_pattern_text(const struct host_pattern *pattern)
{
    char text[HOST_TEXT_SIZE];

    host_pattern_format(pattern, text);
    return arena_string(text);
}

const struct policy *policy_narrow(const struct policy *policy, struct narrowing narrowing)
{
    struct policy *narrow = memcpy(arena_alloc(sizeof *narrow), policy, sizeof *narrow);
    struct limit *time = &narrow->limits[LIMIT_TIME];

    if (narrowing.stages_writes && policy->workspace == WORKSPACE_WRITE)
        narrow->workspace = WORKSPACE_STAGE;
    if (narrowing.inherits_nothing) {
        narrow->was_reset = narrow->names_network = true;
        narrow->names_upload = narrow->names_download = false;
    }
    if (narrowing.time.value && (!time->value || narrowing.time.value < time->value))
        *time = narrowing.time;
    return narrow;
}

static bool names(const struct path_rule *rule, const char *path)
{
    const char *rest = path_under(path, path_clean(rule->path));

    if (!rest || !rule->glob)
        return rest && (!*rest || rule->kind == PATH_UNMASK);
    return glob_matches(rule->glob, rest);
}

bool policy_unhides(const struct policy *policy, const struct path_rule *rule, const char *match)
{
    enum path_kind opposite = rule->kind == PATH_MASK ? PATH_UNMASK : PATH_UNHIDE;

    if (rule->origin.is_default ||
        (rule->kind != PATH_MASK && (rule->kind != PATH_HIDE || !rule->glob)))
        return false;
    /* A flag, or the same file: what a repository tracks must not open what the user hides. */
    list_each (later, &policy->paths)
        if (later > rule && later->kind == opposite &&
            (!later->origin.line || origin_is_granted(&later->origin) ||
             strcmp(later->origin.file, rule->origin.file) == 0) &&
            names(later, match))
            return true;
    return false;
}

bool policy_unmasks(const struct policy *policy, const char *path)
{
    list_each (rule, &policy->paths) {
        bool lifts =
            rule->kind == PATH_UNMASK || rule->kind == PATH_READ || rule->kind == PATH_WRITE;
        if (lifts && !rule->origin.is_default && names(rule, path))
            return true;
    }
    return false;
}

struct glob path_rule_glob(const struct path_rule *rule, const char *base)
{
    bool restricts = rule->kind != PATH_UNGUARD;

    return (struct glob){base, rule->glob, rule,
                         (restricts ? GLOB_FOLDS : 0) |
                             (rule->is_bare_name ? GLOB_SPARES_DEPENDENCIES : 0)};
}

bool policy_has_image(const struct policy *policy)
{
    return policy->image.reference || (policy->rootfs && *policy->rootfs);
}

unsigned program_lists(const program_rule_list *rules)
{
    unsigned count = 0;

    list_each (rule, rules)
        count = rule->list < count ? count : rule->list + 1;
    return count;
}

void program_lists_add(program_rule_list *rules, const program_rule_list *more)
{
    unsigned first = program_lists(rules);

    list_each (rule, more) {
        list_push(rules, *rule);
        rules->items[rules->count - 1].list += first;
        rules->items[rules->count - 1].is_closed = true;
    }
}

bool policy_watches(const struct policy *policy)
{
    return policy->watched[WATCH_EXEC].file || policy->watched[WATCH_WRITE].file ||
           policy->watched[WATCH_READ].file;
}

bool policy_withholds_variable(const struct policy *policy, const char *name)
{
    list_each (secret, &policy->secrets)
        if (strcmp(secret->name, name) == 0 || (secret->source.kind == SECRET_FROM_ENV &&
                                                strcmp(secret->source.words.items[0], name) == 0))
            return true;
    return false;
}

bool policy_passes_variable(const struct policy *policy, const char *name)
{
    bool passed = false, dropped = false;

    if (policy_withholds_variable(policy, name))
        return false;
    list_each (rule, &policy->env) {
        bool may_match = *rule->name == *name || strchr("*?[\\", *rule->name);
        if (rule->kind == ENV_SET || !may_match || fnmatch(rule->name, name, 0) != 0)
            continue;
        /* The default's exact names yield to `drop`, or nothing could take them away. */
        if (rule->kind == ENV_PASS && !rule->origin.is_default && !strpbrk(rule->name, "*?["))
            return true;
        passed |= rule->kind == ENV_PASS;
        dropped |= rule->kind == ENV_DROP;
    }
    return passed && !dropped;
}

static bool covers_port(const struct host_rule *rule, uint16_t port)
{
    if (rule->pattern.ports == PORTS_ONE)
        return rule->pattern.port == port;
    /* Whoever denies a host means all of it, whichever ports another rule opens. */
    return rule->pattern.ports == PORTS_ANY || !rule->allow || port_is_web(port);
}

static bool covers_address(const struct host_rule *rule, const struct address *address)
{
    const struct host_pattern *block = &rule->pattern;
    struct address plain = address_unwrap(address);

    return address_in_block(address, &block->address, block->prefix) ||
           (host_pattern_is_localhost(block) && !address_is_v4(address) &&
            address_is_loopback(address)) ||
           (!rule->allow && address_in_block(&plain, &block->address, block->prefix));
}

static bool covers_host(const struct host_rule *rule, const struct target *target,
                        const struct destination *destination)
{
    switch (rule->pattern.kind) {
    case HOSTS_NAME:
        return strcmp(target->name, rule->pattern.name) == 0;
    case HOSTS_SUBDOMAINS:
        return host_is_subdomain(target->name, rule->pattern.name);
    case HOSTS_PUBLIC:
        return true;
    case HOSTS_BLOCK:
        return destination && covers_address(rule, &destination->address);
    default:
        return false;
    }
}

/* By the name or the address that the step asked for, with no lookup. */
static bool covers_as_written(const struct host_rule *rule, const struct target *target)
{
    return covers_host(rule, target,
                       *target->name ? NULL : &(struct destination){target->address, false});
}

static struct address_class classify(const struct destination *destination)
{
    struct address_class class = address_classify(&destination->address);

    if (destination->is_own && class.reach != REACH_GUARDED)
        return (struct address_class){REACH_GUARDED, "an address of this machine", ADDRESS_BITS};
    return class;
}

bool policy_rule_singles_out(const struct host_rule *rule, const struct destination *destination)
{
    /* Not a block that merely includes it: 0.0.0.0/0 must not open the metadata service. */
    return rule->allow && rule->pattern.kind == HOSTS_BLOCK &&
           covers_address(rule, &destination->address) &&
           rule->pattern.prefix >= classify(destination).prefix;
}

/* For an allow rule that covers the destination. */
static bool reaches(const struct host_rule *rule, const struct destination *destination,
                    enum address_reach reach)
{
    if (reach == REACH_GUARDED)
        return policy_rule_singles_out(rule, destination);
    return reach == REACH_PUBLIC || rule->pattern.kind == HOSTS_NAME ||
           rule->pattern.kind == HOSTS_BLOCK;
}

static struct verdict refuse_by_rule(const struct host_rule *rule)
{
    struct verdict verdict = {.rule = rule};
    char pattern[HOST_TEXT_SIZE];

    host_pattern_format(&rule->pattern, pattern);
    if (rule->origin.line)
        snprintf(verdict.why, sizeof verdict.why, "by deny = %s at %s:%u", pattern,
                 rule->origin.file, rule->origin.line);
    else
        snprintf(verdict.why, sizeof verdict.why, "by --deny %s", pattern);
    return verdict;
}

/* `class` is NULL where the address is not what stands in the way. */
static struct verdict refuse_unlisted(const struct target *target, const struct address *address,
                                      const struct address_class *class)
{
    struct verdict verdict = {0};
    char text[ADDRESS_TEXT_SIZE];
    bool by_name = *target->name && !(class && class->reach == REACH_GUARDED);

    address_format(address, text);
    if (class && *target->name)
        snprintf(verdict.why, sizeof verdict.why, "it resolves to %s, %s", text, class->name);
    else if (class)
        snprintf(verdict.why, sizeof verdict.why, "it is %s", class->name);
    snprintf(verdict.fix, sizeof verdict.fix,
             port_is_web(target->port) ? "--allow %s" : "--allow %s:%u",
             by_name ? target->name : text, target->port);
    return verdict;
}

/* `destination` is NULL to go by what the step asked for. */
static bool names_host(const struct host_pattern *pattern, const struct target *target,
                       const struct destination *destination)
{
    /* As for a deny, so that no other spelling of the address escapes. */
    const struct host_rule rule = {.pattern = *pattern};
    return destination ? covers_host(&rule, target, destination) : covers_as_written(&rule, target);
}

/* Of a host. NULL if it has none, and lapsed only if all are. */
static const struct request_rule *first_request_rule(const struct policy *policy,
                                                     const struct target *target)
{
    const struct request_rule *first = NULL;

    list_each (rule, &policy->requests)
        if (names_host(&rule->pattern.host, target, NULL) &&
            (!first || (first->is_lapsed && !rule->is_lapsed)))
            first = rule;
    return first;
}

static bool rule_applies(const struct request_rule *rule, const struct request_rule *first,
                         const struct target *target)
{
    return rule->is_lapsed == first->is_lapsed &&
           host_pattern_names_port(&rule->pattern.host, target->port) &&
           names_host(&rule->pattern.host, target, NULL);
}

static void explain_rules(const struct request_rule *rule, const char *text,
                          char why[2 * HOST_TEXT_SIZE])
{
    if (rule->origin.line)
        snprintf(why, 2 * HOST_TEXT_SIZE, "%s; see %s:%u", text, rule->origin.file,
                 rule->origin.line);
    else
        snprintf(why, 2 * HOST_TEXT_SIZE, "%s", text);
}

/* A connection on which the rules could allow no request, or would not be asked. */
static bool evades_requests(const struct policy *policy, const struct target *target,
                            const struct destination *destination, struct verdict *refusal)
{
    const struct request_rule *first = first_request_rule(policy, target);

    list_each (rule, &policy->requests) {
        if (first && rule_applies(rule, first, target))
            return false;
        if (!first && destination && names_host(&rule->pattern.host, target, destination)) {
            explain_rules(rule, "it resolves to an address that has request rules", refusal->why);
            return true;
        }
    }
    if (!first)
        return false;
    /* With no fix, so that nobody is asked: no `allow` and no answer would lift it. */
    explain_rules(first, "the host has request rules, and none is for this port", refusal->why);
    return true;
}

struct verdict policy_decide_network(const struct policy *policy, const struct target *target,
                                     const struct destination *destination)
{
    struct address_class class = {.reach = REACH_PUBLIC};
    const struct host_rule *reached = NULL;
    bool listed = false;

    if (destination)
        class = classify(destination);
    list_each (rule, &policy->hosts) {
        if (!covers_port(rule, target->port) || !covers_host(rule, target, destination))
            continue;
        if (!rule->allow)
            return refuse_by_rule(rule);
        /* An address rule lists no name: the lookup alone would carry data out. */
        listed |= !*target->name || rule->pattern.kind != HOSTS_BLOCK;
        if (reaches(rule, destination, class.reach))
            reached = rule;
    }
    struct verdict refusal = {0};
    if (evades_requests(policy, target, destination, &refusal))
        return refusal;
    if (listed && reached && (destination || *target->name))
        return (struct verdict){.allowed = true, .rule = reached};
    return refuse_unlisted(target, destination ? &destination->address : &target->address,
                           listed && destination ? &class : NULL);
}

/* Or one profile could silence another's `deny`, which no `allow` of its own would lift. */
static bool may_mute(const struct host_rule *mute, const struct verdict *refusal)
{
    return *refusal->fix ||
           (refusal->rule &&
            (!mute->origin.line || strcmp(mute->origin.file, refusal->rule->origin.file) == 0));
}

bool policy_mutes(const struct policy *policy, const struct target *target,
                  const struct verdict *refusal)
{
    list_each (rule, &policy->muted)
        if (may_mute(rule, refusal) && covers_port(rule, target->port) &&
            covers_as_written(rule, target))
            return true;
    return false;
}

bool policy_has_request_rules(const struct policy *policy, const struct target *target)
{
    return first_request_rule(policy, target);
}

bool policy_secret_serves(const struct secret *secret, const struct target *target)
{
    list_each (host, &secret->hosts) {
        /* Here an address counts only as it is written: one that wraps it is another machine. */
        struct host_rule rule = {.allow = true, .pattern = *host};
        if (covers_port(&rule, target->port) && covers_as_written(&rule, target))
            return true;
    }
    return false;
}

/* With a ? for each byte that a terminal or a log should not get. */
static void copy_printable(char *out, size_t size, const char *text, size_t length)
{
    length = length < size ? length : size - 1;
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(text[i] > ' ' && text[i] <= '~' ? text[i] : '?');
    out[length] = '\0';
}

/* `path` is the canonical one that a new rule would allow, or NULL. A query may hold a token. */
static void describe_refusal(const struct request *request, const char *path,
                             struct request_verdict *verdict)
{
    const char *query = memchr(request->path, '?', request->path_length);
    char method[32], host[HOST_TEXT_SIZE], site[HOST_TEXT_SIZE + 8], shown[REQUEST_PATH_SIZE];

    target_format(request->target, host);
    if (request->target->port == (request->is_tls ? 443 : 80))
        *strrchr(host, ':') = '\0';
    snprintf(site, sizeof site, "http%s://%s", request->is_tls ? "s" : "", host);
    copy_printable(method, sizeof method, request->method, request->method_length);
    copy_printable(shown, sizeof shown, request->path,
                   query ? (size_t)(query - request->path) : request->path_length);
    snprintf(verdict->what, sizeof verdict->what, "%s %s%s", method, site, shown);

    size_t length = path ? strcspn(path, "?") : 0;
    bool has_name =
        path && !url_path_names_method(path) &&
        request_method_bit(request->method, request->method_length) != REQUEST_METHOD_OTHER;
    if (path && length < REQUEST_PATH_SIZE)
        snprintf(verdict->fix, sizeof verdict->fix, "--request '%s %s%.*s'",
                 has_name ? method : "*", site, (int)length, path);
}

struct request_verdict policy_decide_request(const struct policy *policy,
                                             const struct request *request)
{
    const struct request_rule *first = first_request_rule(policy, request->target);
    struct request_verdict verdict = {0};
    struct url_path path;

    if (!first)
        return (struct request_verdict){.allowed = true};
    const char *problem = url_path_normalise(request->path, request->path_length, &path);
    if (problem) {
        snprintf(verdict.why, sizeof verdict.why, "the path is ambiguous: it %s", problem);
        describe_refusal(request, NULL, &verdict);
        return verdict;
    }

    bool names_method = url_path_names_method(path.literal);
    uint32_t method = names_method ? REQUEST_METHOD_OTHER
                                   : request_method_bit(request->method, request->method_length);
    bool is_plain = strcmp(path.literal, path.resolved) == 0;
    list_each (rule, &policy->requests)
        if (rule->pattern.methods & method && rule->pattern.is_tls == request->is_tls &&
            rule_applies(rule, first, request->target) &&
            url_path_matches(rule->pattern.path, path.literal) &&
            (is_plain || url_path_matches(rule->pattern.path, path.resolved)))
            return (struct request_verdict){.allowed = true, .rule = rule};
    const char *why = "no request rule allows it";
    if (names_method)
        why = "its query names a method, so only a rule for any method allows it";
    else if (!is_plain)
        why = "no request rule allows the path both as sent and with its dots and doubled slashes "
              "resolved";
    else if (url_path_hides_delimiter(path.literal))
        why = "no request rule allows it, and no wildcard matches an encoded /, ? or #";
    explain_rules(first, why, verdict.why);
    describe_refusal(request, is_plain ? path.literal : NULL, &verdict);
    return verdict;
}
