#include "net/dial/inspection.h"

#include "audit/log.h"
#include "net/helper.h"
#include "net/tls/messages.h"
#include "net/vault.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/say.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int inspection_fds[INSPECTION_FDS] = {-1, -1, -1};

static string_list worker_environment;

static void redact(char *text, size_t length)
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
        audit_redact_with(redact);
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

/* The worker starts in /. */
static void pass_paths(const char *name, const char *separator)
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
    list_push(&worker_environment, arena_format("%s=%s", name, buffer_string(&entry)));
}

static int execute_worker(void)
{
    const char *arguments[] = {TLS_WORKER_ROLE, NULL};

    execve("/proc/self/exe", (char **)arguments, (char **)worker_environment.items);
    return EXIT_NOT_EXECUTABLE;
}

static int start_worker(struct buffer *pem, struct error *error)
{
    int *fds = inspection_fds;
    struct tls_greeting greeting = {.error.text = "the TLS worker ended as it began"};
    struct channel_fds received = {.count = 0};
    struct unpack in;
    pid_t pid;

    pass_paths("SSL_CERT_FILE", "");
    pass_paths("SSL_CERT_DIR", ":");
    for (const char *const *entry = helper_environment(); *entry; entry++)
        list_push(&worker_environment, *entry);
    list_push(&worker_environment, NULL);
    if ((fds[INSPECTION_CHANNEL] = helper_start(execute_worker, &pid)) < 0 ||
        (fds[INSPECTION_PROCESS] = (int)syscall(SYS_pidfd_open, pid, 0)) < 0)
        return fail_errno(error, "cannot start the TLS worker");
    channel_send(fds[INSPECTION_CHANNEL], &(struct tls_order){.type = TLS_BEGIN},
                 sizeof(struct tls_order), &(struct channel_fds){{fds[INSPECTION_VAULT]}, 1});
    channel_receive(fds[INSPECTION_CHANNEL], &greeting, sizeof greeting, &received);

    OWNED_FD certificate = received.count ? received.items[0] : -1;
    if (certificate >= 0 && unpack_open(certificate, pem, &in) == 0)
        return 0;
    helper_stop(&pid);
    return fail(error, "%s",
                *greeting.error.text ? greeting.error.text
                                     : "out of descriptors (raise ulimit -n)");
}

int inspection_begin(const struct policy *policy, const char *workspace, struct plan_inputs *inputs,
                     struct error *error)
{
    BUFFER(pem, PACK_LIMIT);

    if (!policy->secrets.count && !policy->requests.count)
        return 0;
    if ((inspection_fds[INSPECTION_VAULT] = vault_make(policy, workspace, error)) < 0 ||
        inspection_conceal(policy, &inputs->placeholders, error) < 0 ||
        start_worker(&pem, error) < 0)
        return -1;
    inputs->authority = arena_string(buffer_string(&pem));
    return 0;
}

void inspection_leave_worker(void)
{
    fd_close(&inspection_fds[INSPECTION_CHANNEL]);
    fd_close(&inspection_fds[INSPECTION_PROCESS]);
}

/* Only a variable can be compared without running or reading anything. */
static bool has_other_value(const struct vault *vault, const struct secret *secret)
{
    const char *now =
        secret->source.kind == SECRET_FROM_ENV ? getenv(secret->source.words.items[0]) : NULL;

    for (size_t i = 0; now && i < vault->secret_count; i++) {
        const struct kept_secret *kept = &vault->secrets[i];
        if (strcmp(kept->name, secret->name) == 0)
            return strcspn(now, "\r\n") != kept->length ||
                   memcmp(now, kept->value, kept->length) != 0;
    }
    return false;
}

static int compare(const struct vault *vault, const struct policy *policy, struct error *error)
{
    char host[HOST_TEXT_SIZE];

    list_each (secret, &policy->secrets) {
        if (!vault || !vault_has_secret(vault, secret))
            return fail(error, "without the secret %s of %s", secret->name,
                        origin_text(&secret->origin));
        if (has_other_value(vault, secret))
            return fail(error, "with another value of the secret %s", secret->name);
    }
    if (vault && policy->was_reset && vault->secret_count > policy->secrets.count)
        return fail(error, "with secrets that this step drops");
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
    MAPPED_VAULT vault = fd < 0 ? NULL : vault_map(fd);

    inspection_fds[INSPECTION_VAULT] = fd;
    if (fd >= 0 && !vault)
        return fail_errno(error, "cannot read the secrets of box %s", box);
    if (vault && vault->secret_count)
        audit_redact_with(redact);
    if (compare(vault, policy, error) == 0)
        return 0;
    error_append(error, ", and keeps what it started with (run `sbx box stop %s` first)", box);
    return fail_within(error, "box %s is live ", box);
}

void inspection_check_command(char *const *argv)
{
    MAPPED_VAULT vault =
        inspection_fds[INSPECTION_VAULT] < 0 ? NULL : vault_map(inspection_fds[INSPECTION_VAULT]);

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
