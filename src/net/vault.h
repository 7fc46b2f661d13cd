/*
 * The secrets of a step or box, and the hosts of its CA, in a file in memory. Only the TLS worker
 * keeps it mapped. Any other process of sbx looks at it for a moment, so that none of those that
 * it forks, init above all, gets a copy of a value.
 */
#pragma once

#include "net/dial/secret_source.h"
#include "net/tls/heads.h"
#include "util/digest.h"

enum {
    SECRET_NAME_SIZE = 256,
    SHORTEST_SECRET = 8,
};

struct vault {
    size_t size;
    size_t secret_count, host_count;
    struct kept_secret {
        char name[SECRET_NAME_SIZE];
        char terms[DIGEST_HEX_SIZE]; /* a digest of its section */
        uint64_t expires_at;         /* by vault_clock(); 0: never */
        size_t length;               /* of each of these two */
        char value[SECRET_SIZE], placeholder[SECRET_SIZE];
    } secrets[MOST_SECRETS];
    struct vault_host {
        struct host_pattern pattern;
        int secret; /* its position, or -1 for the host of a request rule */
    } hosts[];
};

#define MAPPED_VAULT __attribute__((cleanup(vault_unmap))) const struct vault *

/* Fetches the values and makes the placeholders. Returns the file's descriptor, or -1. */
int vault_make(const struct policy *policy, const char *workspace, struct error *error);
/* Read-only, and left out of forks and core dumps. Returns NULL and errno. */
const struct vault *vault_map(int fd);
void vault_unmap(const struct vault **vault);

/* In milliseconds. It goes on while the machine sleeps. */
uint64_t vault_clock(void);
struct mask vault_mask(const struct kept_secret *secret);
/* Whether a secret was made from a section that reads the same. */
bool vault_has_secret(const struct vault *vault, const struct secret *secret);
/* Whether the CA can vouch for every host of the pattern. */
bool vault_covers(const struct vault *vault, const struct host_pattern *pattern);
/* A bit for each secret that may go to the target. */
uint64_t vault_serves(const struct vault *vault, const struct target *target);
