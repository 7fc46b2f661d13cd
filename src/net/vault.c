#include "net/vault.h"

#include "util/fd.h"
#include "util/pack.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "sbx_"

enum {
    SHORTEST_WITH_PREFIX = 20,
};

static struct vault *map(int fd, size_t size, int access)
{
    struct vault *vault = mmap(NULL, size, access, MAP_SHARED, fd, 0);

    if (vault == MAP_FAILED)
        return NULL;
    if (madvise(vault, size, MADV_DONTDUMP) == 0 && madvise(vault, size, MADV_DONTFORK) == 0)
        return vault;
    munmap(vault, size);
    return NULL;
}

const struct vault *vault_map(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);

    return size < 0 ? NULL : map(fd, size, PROT_READ);
}

void vault_unmap(const struct vault **vault)
{
    if (*vault)
        munmap((void *)*vault, (*vault)->size);
    *vault = NULL;
}

uint64_t vault_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

struct mask vault_mask(const struct kept_secret *secret)
{
    return (struct mask){secret->value, secret->placeholder, secret->length};
}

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

static int keep(struct vault *vault, const struct secret *secret, const struct policy *policy,
                const char *workspace, struct error *error)
{
    struct kept_secret *kept = &vault->secrets[vault->secret_count];
    const char *where = origin_text(&secret->origin);

    if (vault->secret_count == MOST_SECRETS || strlen(secret->name) >= sizeof kept->name)
        return fail(error, "%s: there can be %d secrets, with names of up to %d bytes", where,
                    MOST_SECRETS, SECRET_NAME_SIZE - 1);
    int length = secret_fetch(secret, policy, workspace, kept->value, error);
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
        vault->hosts[vault->host_count++] = (struct vault_host){*host, (int)vault->secret_count};
    vault->secret_count++;
    return make_placeholder(kept) < 0 ? fail_errno(error, "cannot make a placeholder") : 0;
}

int vault_make(const struct policy *policy, const char *workspace, struct error *error)
{
    OWNED_FD fd = memfd_create("sbx-vault", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    size_t hosts = policy->requests.count;

    list_each (secret, &policy->secrets)
        hosts += secret->hosts.count;
    size_t size = sizeof(struct vault) + hosts * sizeof(struct vault_host);
    struct vault *vault =
        fd < 0 || ftruncate(fd, (off_t)size) < 0 ? NULL : map(fd, size, PROT_READ | PROT_WRITE);
    int result = 0;

    if (!vault)
        return fail_errno(error, "cannot make room for secrets");
    vault->size = size;
    list_each (secret, &policy->secrets)
        result = result ?: keep(vault, secret, policy, workspace, error);
    list_each (rule, &policy->requests)
        if (!vault_covers(vault, &rule->pattern.host))
            vault->hosts[vault->host_count++] = (struct vault_host){rule->pattern.host, -1};
    munmap(vault, size);
    if (result == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return fail_errno(error, "cannot seal the secrets");
    return result < 0 ? -1 : fd_take(&fd);
}

bool vault_has_secret(const struct vault *vault, const struct secret *secret)
{
    char terms[DIGEST_HEX_SIZE];

    digest_terms(secret, terms);
    for (size_t i = 0; i < vault->secret_count; i++)
        if (strcmp(vault->secrets[i].terms, terms) == 0)
            return true;
    return false;
}

/* A constraint on a name permits its subdomains too. */
static bool is_within(const char *name, const char *domain)
{
    size_t length = strlen(name), tail = strlen(domain);

    return length >= tail && strcmp(name + length - tail, domain) == 0 &&
           (length == tail || name[length - tail - 1] == '.');
}

bool vault_covers(const struct vault *vault, const struct host_pattern *pattern)
{
    for (size_t i = 0; i < vault->host_count; i++) {
        const struct host_pattern *has = &vault->hosts[i].pattern;
        if (has->kind != HOSTS_BLOCK && pattern->kind != HOSTS_BLOCK &&
            is_within(pattern->name, has->name))
            return true;
        if (has->kind == HOSTS_BLOCK && pattern->kind == HOSTS_BLOCK &&
            has->prefix <= pattern->prefix &&
            host_pattern_is_localhost(has) >= host_pattern_is_localhost(pattern) &&
            address_in_block(&pattern->address, &has->address, has->prefix))
            return true;
    }
    return false;
}

uint64_t vault_serves(const struct vault *vault, const struct target *target)
{
    uint64_t served = 0;

    for (size_t i = 0; i < vault->host_count; i++) {
        struct vault_host host = vault->hosts[i];
        if (host.secret >= 0 &&
            policy_secret_serves(&(struct secret){.hosts = {&host.pattern, 1, 1}}, target))
            served |= UINT64_C(1) << host.secret;
    }
    return served;
}
