/* sbx policy why: whether a path or a host would be allowed, and by which rule. It runs nothing. */
#include "cli/verbs.h"

#include "net/dial/route.h"
#include "plan/access.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <string.h>

struct reply {
    const char *kind, *target;
    struct access access;
};

typedef LIST(struct reply) replies;

static bool means_host(const char *word)
{
    struct stat status;

    if (strstr(word, "://"))
        return true;
    if (strchr(word, '/') || strchr(".~", *word) || lstat(word, &status) == 0)
        return false;
    return strpbrk(word, ".:") || strcasecmp(word, "localhost") == 0;
}

static bool is_web_url(const char *word)
{
    return strncasecmp(word, "http://", 7) == 0 || strncasecmp(word, "https://", 8) == 0;
}

static int parse_target(const char *word, struct target *target, struct error *error)
{
    const char *scheme_end = strstr(word, "://"), *host = scheme_end ? scheme_end + 3 : word;
    uint16_t usual_port = !scheme_end || is_web_url(word) ? 443 : 0;

    if (strncasecmp(word, "http://", 7) == 0)
        usual_port = 80;
    if (target_parse(host, strcspn(host, "/?#"), usual_port, target, error) == 0)
        return 0;
    error_append(error, " (give one HOST[:PORT], or a path with a slash in it)");
    return -1;
}

/* A client sends no fragment, and a slash where the URL has no path. */
static struct reply ask_request(const struct policy *policy, const char *method, const char *url,
                                const struct target *target)
{
    const char *host = strstr(url, "://") + 3, *rest = host + strcspn(host, "/?#");
    const char *path =
        arena_format("%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
    struct request request = {method, strlen(method), strncasecmp(url, "https", 5) == 0,
                              target, path,           strlen(path)};
    struct request_verdict verdict = policy_decide_request(policy, &request);
    struct access access = {.allowed = verdict.allowed};

    if (verdict.rule)
        access.origin = verdict.rule->origin;
    access.why = *verdict.why ? arena_string(verdict.why) : NULL;
    access.advice.flag = *verdict.fix ? arena_string(verdict.fix) : NULL;
    return (struct reply){"request", arena_format("%s %s", method, url), access};
}

static const char *explain_allowed(const struct policy *policy, const struct target *target)
{
    const char *why = *target->name ? "; its addresses are checked when the step connects" : "";

    if (policy_has_request_rules(policy, target))
        why = arena_format("%s; only for what its request rules allow", why);
    list_each (secret, &policy->secrets)
        if (policy_secret_serves(secret, target))
            why = arena_format("%s; over TLS it may be sent the secret %s", why, secret->name);
    return *why ? why + strlen("; ") : NULL;
}

static int ask_network(const struct policy *policy, const char *method, const char *word,
                       replies *out, struct error *error)
{
    OWNED_FD netlink = -1;
    struct target target;
    char text[HOST_TEXT_SIZE];

    if (parse_target(word, &target, error) < 0)
        return -1;
    int is_own = *target.name ? 0 : route_is_local(&netlink, &target.address);
    if (is_own < 0)
        return fail_errno(error, "cannot tell whether %s is this machine", word);
    struct destination destination = {target.address, is_own};
    struct verdict verdict =
        policy_decide_network(policy, &target, *target.name ? NULL : &destination);
    struct access access = {.allowed = verdict.allowed};

    /* Also where only the port is wrong, since the answer then has the rule to add. */
    if (is_web_url(word) && policy_has_request_rules(policy, &target) &&
        (verdict.allowed || (!verdict.rule && !*verdict.fix))) {
        list_push(out, ask_request(policy, method, word, &target));
        return 0;
    }
    if (verdict.rule)
        access.origin = verdict.rule->origin;
    if (verdict.allowed)
        access.why = explain_allowed(policy, &target);
    else if (verdict.rule)
        access.why = "a deny rule covers it, which no allow lifts";
    else
        access.why = *verdict.why  ? arena_string(verdict.why)
                     : policy->ask ? "no rule allows it, so you would be asked"
                                   : "no rule allows it";
    access.advice.flag = *verdict.fix ? arena_string(verdict.fix) : NULL;
    target_format(&target, text);
    list_push(out, (struct reply){"network", arena_string(text), access});
    return 0;
}

/* `kind` is NULL for both. */
static int ask_spec(const struct policy *policy, const struct workspace *workspace,
                    const char *kind, const char *word, replies *out, struct error *error)
{
    bool in_home = *word == '~' && (!word[1] || word[1] == '/');
    const char *path =
        in_home ? arena_format("%s%s", folder_home(), word + 1) : path_join(workspace->cwd, word);
    struct spec spec;
    struct path_access reach;

    if (plan_build(policy, workspace, NULL, &spec, error) < 0 ||
        path_access_of(policy, workspace, &spec, path, &reach, error) < 0)
        return -1;
    if (!kind || *kind == 'r')
        list_push(out, (struct reply){"read", reach.path, reach.read});
    if (!kind || *kind == 'w')
        list_push(out, (struct reply){"write", reach.path, reach.write});
    return 0;
}

static void print_reply(const struct reply *reply)
{
    const struct access *access = &reply->access;

    verb_print("%s %s %s%s%s", access->allowed ? "allowed" : "denied", reply->kind, reply->target,
               access->why ? ": " : "", access->why ?: "");
    if (access->origin.file)
        verb_print("  by %s", origin_text(&access->origin));
    if (access->advice.flag)
        verb_print("  add %s", access->advice.flag);
    if (access->advice.warning)
        verb_print("  %s", access->advice.warning);
}

static json_t *reply_json(const struct reply *reply)
{
    const struct access *access = &reply->access;
    unsigned line = access->origin.line;

    return json_pack("{ss so sb so so so so sb so}", "kind", reply->kind, "target",
                     escape_json(reply->target), "allowed", access->allowed, "why",
                     escape_json(access->why), "file", escape_json(access->origin.file), "line",
                     line ? json_integer(line) : json_null(), "fix",
                     escape_json(access->advice.flag), "credential", access->advice.credential,
                     "warning", escape_json(access->advice.warning));
}

int policy_why(const struct options *options, struct error *error)
{
    const char *kind = options->words[1] ? options->words[0] : NULL;
    const char *word = options->words[1] ?: options->words[0];
    struct workspace workspace;
    struct policy policy;
    replies all = {0};
    const char *method = "GET";

    if (kind && *kind && !kind[strspn(kind, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] && is_web_url(word)) {
        method = kind;
        kind = NULL;
    }
    if (!word || !*word || (kind && strcmp(kind, "read") != 0 && strcmp(kind, "write") != 0))
        return fail(error, "usage: sbx policy why [read|write] PATH, HOST[:PORT], or [METHOD] URL");
    if (policy_load_shown(options, &workspace, &policy, error) < 0)
        return -1;
    int asked = !kind && means_host(word) ? ask_network(&policy, method, word, &all, error)
                                          : ask_spec(&policy, &workspace, kind, word, &all, error);
    if (asked < 0)
        return -1;

    json_auto_t *answers = json_array();
    bool allowed = false;
    list_each (reply, &all) {
        allowed |= reply->access.allowed;
        if (options->json)
            json_array_append_new(answers, reply_json(reply));
        else
            print_reply(reply);
    }
    if (options->json && verb_print_json(json_pack("{si sb sO}", "version", 1, "allowed", allowed,
                                                   "answers", answers),
                                         error) < 0)
        return -1;
    return allowed ? 0 : EXIT_NO;
}
