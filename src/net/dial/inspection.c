#include "net/dial/inspection.h"

#include "audit/log.h"
#include "net/dial/secret_source.h"
#include "net/dial/spawn.h"
#include "net/tls/messages.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PREFIX "sbx_"

enum {
    SHORTEST_SECRET = 8,
    SHORTEST_WITH_PREFIX = 20,
};

int inspection_fds[INSPECTION_FDS] = {-1, -1, -1};

/* Whether the CA can vouch for all of a pattern. A name constraint permits subdomains too. */
static bool vault_covers(const struct vault *vault, const struct host_pattern *pattern)
{
    for (size_t i = 0; i < vault->host_count; i++) {
        const struct host_pattern *has = &vault->hosts[i].pattern;
        if (has->kind != HOSTS_BLOCK && pattern->kind != HOSTS_BLOCK &&
            host_is_in_domain(pattern->name, has->name))
            return true;
        if (has->kind == HOSTS_BLOCK && pattern->kind == HOSTS_BLOCK &&
            has->prefix <= pattern->prefix &&
            host_pattern_is_localhost(has) >= host_pattern_is_localhost(pattern) &&
            address_in_block(&pattern->address, &has->address, has->prefix))
            return true;
    }
    return false;
}

/* A step that joins a box compares this, to see whether its secret has the same section. */
static void digest_terms(const struct secret *secret, char terms[DIGEST_HEX_SIZE])
{
    BUFFER(text, PACK_LIMIT);

    pack_string(&text, secret->name);
    pack_value(&text, secret->expires);
    pack_value(&text, secret->source.kind);
    list_each (word, &secret->source.words)
        pack_string(&text, *word);
    pack_string(&text, NULL);
    list_each (host, &secret->hosts) {
        char spelled[HOST_TEXT_SIZE];
        host_pattern_format(host, spelled);
        pack_string(&text, spelled);
    }
    digest_hex_into(buffer_string(&text), text.length, terms);
}

static int make_placeholder(struct kept_secret *kept)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    size_t at = kept->length < SHORTEST_WITH_PREFIX ? 0 : strlen(PREFIX);

    memcpy(kept->placeholder, PREFIX, at);
    for (uint32_t number; at < kept->length; at++) {
        if (getentropy(&number, sizeof number) < 0)
            return -1;
        kept->placeholder[at] = digits[number % (sizeof digits - 1)];
    }
    return 0;
}

static int add_secret(struct vault *vault, const struct secret *secret, const struct policy *policy,
                      const char *workspace, struct error *error)
{
    struct kept_secret *kept = &vault->secrets[vault->secret_count];
    const char *where = origin_text(&secret->origin);

    if (vault->secret_count == MOST_SECRETS || strlen(secret->name) >= sizeof kept->name)
        return fail(error, "%s: there can be %d secrets, with names of up to %d bytes", where,
                    MOST_SECRETS, SECRET_NAME_SIZE - 1);
    int length =
        secret_fetch_within(secret, policy, workspace, SECRET_COMMAND_MS, kept->value, error);
    if (length < 0)
        return -1;
    if (length < SHORTEST_SECRET)
        return fail(error,
                    "%s: the secret %s has under %d bytes, so masking it would damage ordinary "
                    "text (use a longer one)",
                    where, secret->name, SHORTEST_SECRET);
    kept->length = length;
    kept->expires_at = secret->expires ? vault_clock() + secret->expires : 0;
    memcpy(kept->name, secret->name, strlen(secret->name));
    digest_terms(secret, kept->terms);
    list_each (host, &secret->hosts)
        vault->hosts[vault->host_count++] =
            (struct vault_host){*host, (int)vault->secret_count, ""};
    vault->secret_count++;
    return make_placeholder(kept) < 0 ? fail_errno(error, "cannot make a placeholder") : 0;
}

static size_t count_refreshed(const struct policy *policy)
{
    size_t count = 0;

    list_each (rule, &policy->paths)
        count += rule->refresh != NULL;
    return count;
}

static int add_refresh(struct vault *vault, const struct path_rule *login, struct error *error)
{
    struct vault_host *host = &vault->hosts[vault->host_count++];
    struct request_pattern pattern;

    if (request_pattern_parse(arena_format("POST %s", login->refresh), &pattern, error) < 0)
        return -1;
    *host = (struct vault_host){pattern.host, -1, ""};
    if (snprintf(host->refresh, sizeof host->refresh, "%s", login->refresh) >= REFRESH_URL_SIZE)
        return fail(error, "%s: a `refresh` can have at most %d bytes", origin_text(&login->origin),
                    REFRESH_URL_SIZE - 1);
    return 0;
}

static bool has_refresh(const struct vault *vault, const char *url)
{
    for (size_t i = 0; vault && i < vault->host_count; i++)
        if (strcmp(vault->hosts[i].refresh, url) == 0)
            return true;
    return false;
}

/* Fetches the values and makes the placeholders. Returns the file's descriptor, or -1. */
static int vault_make(const struct policy *policy, const char *workspace, struct error *error)
{
    OWNED_FD fd = memfd_create("sbx-vault", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    size_t hosts = policy->requests.count + count_refreshed(policy);

    list_each (secret, &policy->secrets)
        hosts += secret->hosts.count;
    size_t size = sizeof(struct vault) + hosts * sizeof(struct vault_host);
    struct vault *vault = fd < 0 || ftruncate(fd, (off_t)size) < 0
                              ? NULL
                              : vault_map_as(fd, size, PROT_READ | PROT_WRITE);
    int result = 0;

    if (!vault)
        return fail_errno(error, "cannot make room for secrets");
    vault->size = size;
    list_each (secret, &policy->secrets)
        result = result ?: add_secret(vault, secret, policy, workspace, error);
    list_each (rule, &policy->requests)
        if (!vault_covers(vault, &rule->pattern.host))
            vault->hosts[vault->host_count++] = (struct vault_host){rule->pattern.host, -1, ""};
    list_each (rule, &policy->paths)
        if (rule->refresh)
            result = result ?: add_refresh(vault, rule, error);
    munmap(vault, size);
    if (result == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return fail_errno(error, "cannot seal the secrets");
    return result < 0 ? -1 : fd_take(&fd);
}

/* The one that was made from the same section, or NULL. */
static const struct kept_secret *find_secret(const struct vault *vault, const struct secret *secret)
{
    char terms[DIGEST_HEX_SIZE];

    digest_terms(secret, terms);
    for (size_t i = 0; vault && i < vault->secret_count; i++)
        if (strcmp(vault->secrets[i].terms, terms) == 0)
            return &vault->secrets[i];
    return NULL;
}

void inspection_redact(char *text, size_t length)
{
    if (inspection_fds[INSPECTION_VAULT] < 0)
        return;
    MAPPED_VAULT vault = vault_map(inspection_fds[INSPECTION_VAULT]);

    if (!vault)
        memset(text, '*', length);
    for (size_t i = 0; vault && i < vault->secret_count; i++) {
        const struct kept_secret *secret = &vault->secrets[i];
        for (char *at = text; (at = memmem(at, text + length - at, secret->value, secret->length));
             at += secret->length)
            memset(at, '*', secret->length);
    }
}

static void put_placeholders(const struct vault *vault, char *text)
{
    size_t length = strlen(text);

    for (size_t i = 0; i < vault->secret_count; i++) {
        struct mask mask = vault_mask(&vault->secrets[i]);
        mask_replace(&mask, text, length, length);
    }
}

/* In place, since init is a fork of this process, and /proc shows the original. */
int inspection_conceal(const struct policy *policy, placeholder_list *placeholders,
                       struct error *error)
{
    if (inspection_fds[INSPECTION_VAULT] < 0)
        return 0;
    MAPPED_VAULT vault = vault_map(inspection_fds[INSPECTION_VAULT]);

    if (!vault)
        return fail_errno(error, "cannot read the secrets");
    if (vault->secret_count)
        audit_redact_with(inspection_redact);
    for (char **entry = environ; entry && *entry; entry++)
        put_placeholders(vault, strchrnul(*entry, '='));
    *placeholders = (placeholder_list){0};
    for (size_t i = 0; i < vault->secret_count; i++)
        list_push(placeholders, (struct placeholder){arena_string(vault->secrets[i].name),
                                                     arena_string(vault->secrets[i].placeholder)});
    list_each (rule, &policy->env)
        if (rule->kind == ENV_SET)
            put_placeholders(vault, (char *)rule->value);
    return 0;
}

/* Passes a variable on with its paths made absolute, since the worker starts in /. */
static void pass_paths(string_list *environment, const char *name, const char *separator)
{
    const char *value = getenv(name);
    char cwd[PATH_MAX];
    BUFFER(entry, PACK_LIMIT);

    if (!value || !*value)
        return;
    char *rest = arena_string(value);
    for (const char *path; (path = strsep(&rest, separator));)
        if (*path)
            buffer_format(&entry, "%s%s", entry.length ? separator : "",
                          *path == '/' || !getcwd(cwd, sizeof cwd) ? path : path_join(cwd, path));
    list_push(environment, arena_format("%s=%s", name, buffer_string(&entry)));
}

static int start_worker(struct buffer *pem, struct error *error)
{
    int *fds = inspection_fds;
    struct error answer = {.text = "cannot set up TLS for secrets and request rules"};
    struct channel_fds received = {.count = 0};
    struct unpack in;
    string_list environment = {0};
    pid_t pid;

    pass_paths(&environment, "SSL_CERT_FILE", "");
    pass_paths(&environment, "SSL_CERT_DIR", ":");
    if (remedy_profile())
        list_push(&environment, arena_format(REMEDY_VARIABLE "=%s", remedy_profile()));
    if ((fds[INSPECTION_CHANNEL] = helper_exec(TLS_WORKER_ROLE, environment, &pid)) < 0 ||
        (fds[INSPECTION_PROCESS] = (int)syscall(SYS_pidfd_open, pid, 0)) < 0)
        return fail_errno(error, "%s", answer.text);
    channel_send(fds[INSPECTION_CHANNEL], &(struct tls_order){.type = TLS_BEGIN},
                 sizeof(struct tls_order), &(struct channel_fds){{fds[INSPECTION_VAULT]}, 1});
    channel_receive(fds[INSPECTION_CHANNEL], &answer, sizeof answer, &received);

    OWNED_FD certificate = received.count ? received.items[0] : -1;
    if (certificate >= 0 && unpack_open(certificate, pem, &in) == 0)
        return 0;
    helper_stop(&pid);
    return fail(error, "%s", *answer.text ? answer.text : "out of descriptors (raise ulimit -n)");
}

int inspection_begin(const struct policy *policy, const char *workspace, struct plan_inputs *inputs,
                     struct error *error)
{
    BUFFER(pem, PACK_LIMIT);

    if (!policy->secrets.count && !policy->requests.count && !count_refreshed(policy))
        return 0;
    if ((inspection_fds[INSPECTION_VAULT] = vault_make(policy, workspace, error)) < 0)
        return -1;
    if (inspection_conceal(policy, &inputs->placeholders, error) < 0 ||
        start_worker(&pem, error) < 0)
        return -1;
    inputs->authority = buffer_keep(&pem);
    return 0;
}

void inspection_leave_worker(void)
{
    fd_close(&inspection_fds[INSPECTION_CHANNEL]);
    fd_close(&inspection_fds[INSPECTION_PROCESS]);
}

/* Only a variable can be compared without running or reading anything. */
static bool has_other_value(const struct kept_secret *kept, const struct secret *secret)
{
    const char *now =
        secret->source.kind == SECRET_FROM_ENV ? getenv(secret->source.words.items[0]) : NULL;

    return now &&
           (strcspn(now, "\r\n") != kept->length || memcmp(now, kept->value, kept->length) != 0);
}

static int compare(const struct vault *vault, const struct policy *policy, struct error *error)
{
    char host[HOST_TEXT_SIZE];

    list_each (secret, &policy->secrets) {
        const struct kept_secret *kept = find_secret(vault, secret);
        if (!kept)
            return fail(error, "without the secret %s of %s", secret->name,
                        origin_text(&secret->origin));
        if (has_other_value(kept, secret))
            return fail(error, "with another value of the secret %s", secret->name);
    }
    if (vault && policy->was_reset && vault->secret_count > policy->secrets.count)
        return fail(error, "with secrets that this step drops");
    list_each (rule, &policy->paths)
        if (rule->refresh && !has_refresh(vault, rule->refresh))
            return fail(error, "without the `refresh` of %s", origin_text(&rule->origin));
    list_each (rule, &policy->requests) {
        host_pattern_format(&rule->pattern.host, host);
        if (!vault || !vault_covers(vault, &rule->pattern.host))
            return fail(error, "without a CA for %s, which the request rule of %s needs", host,
                        origin_text(&rule->origin));
    }
    return 0;
}

int inspection_join(int fd, const struct policy *policy, const char *box, struct error *error)
{
    MAPPED_VAULT vault = vault_map(fd);

    inspection_fds[INSPECTION_VAULT] = fd;
    if (fd >= 0 && !vault)
        return fail_errno(error, "cannot read the secrets of box %s", box);
    if (vault && vault->secret_count)
        audit_redact_with(inspection_redact);
    if (compare(vault, policy, error) == 0)
        return 0;
    error_append(error, ", and keeps what it started with (run `sbx box stop %s` first)", box);
    return fail_within(error, "box %s is live ", box);
}

void inspection_check_command(char *const *argv)
{
    MAPPED_VAULT vault = vault_map(inspection_fds[INSPECTION_VAULT]);

    for (size_t i = 0; vault && i < vault->secret_count; i++) {
        const struct kept_secret *secret = &vault->secrets[i];
        char *const *word = argv;
        while (*word && !strstr(*word, secret->value))
            word++;
        if (*word)
            say("the command line hands the step the real value of %s (write -c '... $%s ...', "
                "in single quotes)",
                secret->name, secret->name);
    }
}
